"""Reading transformers folders. tests/peers has transformers itself."""

import json
import struct

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.errors import BertsmithError
from bertsmith.formats import names
from bertsmith.formats.loading import load_model
from bertsmith.formats.sources import find_vocabulary, open_model
from bertsmith.model import ARCHITECTURES
from bertsmith.model.architecture import all_shapes
from tests.formats.models import TASKS, VOCABULARY, assert_same_model, edit_json


@pytest.fixture
def folder(transformers_folder):
    """As transformers would have saved it: without our notes."""
    (transformers_folder / "bertsmith.json").unlink()
    return transformers_folder


def edit_tensors(folder, change):
    path = folder / "model.safetensors"
    safetensors.numpy.save_file(change(safetensors.numpy.load_file(path)), path)


def shard(folder):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    places = {name: f"model-0000{i % 2 + 1}-of-00002.safetensors" for i, name in enumerate(tensors)}
    for file in set(places.values()):
        safetensors.numpy.save_file({n: v for n, v in tensors.items() if places[n] == file}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


@given(
    st.sampled_from([*ARCHITECTURES.values()]), st.integers(1, 30), st.sampled_from([None, *TASKS.values()])
)
def test_names_convert_there_and_back(kind, layers, task):
    ours, renames = (
        list(all_shapes(kind(9, num_hidden_layers=layers), task)),
        kind.renames(task and task.head),
    )
    assert [names.from_transformers(names.to_transformers(name, renames), renames) for name in ours] == ours


@pytest.mark.parametrize(
    "change",
    [
        lambda t: {n.replace("m.weight", "m.gamma").replace("Norm.bias", "Norm.beta"): t[n] for n in t},
        lambda t: {name.removeprefix("bert."): value for name, value in t.items()},
        lambda t: t | {"bert.embeddings.position_ids": np.arange(24)[None]},
        lambda t: t | {"cls.predictions.decoder.weight": t["bert.embeddings.word_embeddings.weight"]},
        lambda t: {name.replace("predictions.bias", "predictions.decoder.bias"): t[name] for name in t},
        lambda t: {name: value.astype(np.float64) for name, value in t.items()},
    ],
    ids=["gamma and beta", "no prefix", "buffers", "tied copy", "decoder bias", "float64"],
)
def test_other_ways_to_save_the_weights(change, model, folder):
    edit_tensors(folder, change)
    assert_same_model(load_model(folder), model)


def test_shards(model, folder):
    shard(folder)
    assert_same_model(load_model(folder), model)
    assert_same_model(load_model(folder / "model-00002-of-00002.safetensors"), model)
    (folder / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(BertsmithError, match="lacks model-00002-of-00002"):
        load_model(folder)


@pytest.mark.parametrize(
    "absent",
    [
        ["vocab.txt"],
        ["tokenizer.json"],
        ["tokenizer_config.json"],
        ["tokenizer.json", "tokenizer_config.json"],
    ],
)
def test_either_tokenizer_file_is_enough(absent, model, folder):
    for name in absent:
        (folder / name).unlink()
    assert_same_model(load_model(folder), model)


def test_added_tokens_are_appended(folder):
    (folder / "added_tokens.json").write_text(json.dumps({"covid": len(VOCABULARY)}))
    assert find_vocabulary(str(folder))[0].tokens == (*VOCABULARY.tokens, "covid")


def test_the_config_tells_the_tasks_of_one_class_apart(folder, caplog):
    edit_json(folder / "config.json", architectures=["BertForSequenceClassification"])
    assert open_model(str(folder)).assets.task.labels == ("LABEL_0", "LABEL_1")
    assert not caplog.text
    edit_json(folder / "config.json", problem_type="multi_label_classification")
    assert open_model(str(folder)).assets.task.name == "multilabel"
    edit_json(folder / "config.json", problem_type=None, id2label={"0": "LABEL_0"})
    assert open_model(str(folder)).assets.task.name == "regress"


@pytest.mark.parametrize(("theirs", "ours"), [("gelu", "gelu_erf"), ("gelu_pytorch_tanh", "gelu")])
def test_gelu_keeps_its_meaning(theirs, ours, folder):
    edit_json(folder / "config.json", hidden_act=theirs)
    assert load_model(folder).config.hidden_act == ours


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"model_type": "albert"}, "model_type=albert.*roberta.*modernbert"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("config.json", {"is_decoder": True}, "is_decoder=True"),
        ("config.json", {"hidden_act": "silu"}, "hidden_act=silu"),
        ("config.json", {"hidden_size": "16"}, "hidden_size is '16'"),
        ("config.json", {"architectures": ["BertForTokenClassification"], "id2label": {"1": "a"}}, "from 0"),
        ("tokenizer.json", {"model": {"vocab": [["a", -1.0]]}}, "not as transformers writes it"),
        ("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "MeCab"),
        ("tokenizer_config.json", {"tokenizer_class": None, "do_lower_case": "false"}, "without quotes"),
    ],
)
def test_other_architectures_and_odd_settings_are_refused(file, changes, message, folder):
    edit_json(folder / file, **changes)
    with pytest.raises(BertsmithError, match=message):
        load_model(folder)


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "tokenizer_config.json"])
def test_no_value_of_the_wrong_type_gives_a_traceback(file, model, folder):
    (folder / "vocab.txt").unlink()
    clean, refused = json.loads((folder / file).read_text()), 0
    for key in clean:
        for value in (None, "x", 1.5, [1], {"a": 1}):
            (folder / file).write_text(json.dumps(clean | {key: value}))
            try:
                assert load_model(folder).vocabulary == model.vocabulary
            except BertsmithError:
                refused += 1
    assert refused


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t | {"cls.predictions.decoder.weight": np.zeros((73, 16), np.float32)}, "not tied"),
        (lambda t: t | {"bert.pooler.dense.weight": np.zeros((16, 16), np.int8)}, "unquantised"),
    ],
)
def test_weights_that_would_compute_something_else_are_refused(change, message, folder):
    edit_tensors(folder, change)
    with pytest.raises(BertsmithError, match=message):
        load_model(folder)


@pytest.mark.parametrize("content", [b"version https://git-lfs", struct.pack("<Q", 2**60) + b"{}", b""])
def test_a_file_that_is_not_safetensors_is_refused(content, folder):
    (folder / "model.safetensors").write_bytes(content)
    with pytest.raises(BertsmithError, match=r"is damaged.*git lfs pull"):
        load_model(folder)


def test_a_pickle_is_refused_by_name(folder):
    pickle = (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    for name in (folder, pickle):
        with pytest.raises(BertsmithError, match=f"{name} has no safetensors weights.*pickle"):
            load_model(name)
