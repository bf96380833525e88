"""Reading transformers folders, and the hub through a stand-in. tests/peers has transformers itself."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from unittest import mock

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.errors import BertsmithError
from bertsmith.formats import hub, names
from bertsmith.formats.loading import load_model
from bertsmith.formats.sources import find_vocabulary, open_model
from bertsmith.model import ARCHITECTURES
from bertsmith.model.architecture import all_shapes
from bertsmith.text.casing import Casing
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
    ours, renames = list(all_shapes(kind(9, num_hidden_layers=layers), task)), kind.renames(task)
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


@pytest.fixture
def fetched(folder, tmp_path, monkeypatch):
    """Serves `folder` as someone/model, and returns the cache folder that downloads go to."""
    repository = tmp_path / "cache" / "models--someone--model"
    cache = repository / "snapshots" / "0123abc"
    cache.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(cache.name)

    def list_repo_files(name, *, revision):
        if name != "someone/model":
            raise ConnectionError
        return os.listdir(folder)

    def hf_hub_download(name, file, *, revision):
        assert revision == cache.name or (revision is None and file == "config.json")
        return str(shutil.copy(folder / file, cache))

    monkeypatch.setattr(huggingface_hub, "list_repo_files", list_repo_files)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", hf_hub_download)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.chdir(tmp_path)
    return cache


@pytest.mark.parametrize("sharded", [False, True])
def test_the_hub_gives_weights_only_when_they_are_needed(sharded, model, folder, fetched):
    if sharded:
        shard(folder)
    assert find_vocabulary("someone/model") == (VOCABULARY, Casing())
    assert not list(fetched.glob("*.safetensors"))
    assert_same_model(load_model("someone/model"), model)


def test_a_pickle_on_the_hub_is_not_even_downloaded(folder, fetched):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(BertsmithError, match="someone/model has no safetensors"):
        load_model("someone/model")
    assert not list(fetched.glob("*.bin"))


def test_a_repository_without_a_model_is_refused(folder, fetched):
    for path in folder.iterdir():
        path.unlink()
    with pytest.raises(BertsmithError, match="has no config or vocabulary"):
        load_model("someone/model")


def test_a_name_that_cannot_be_fetched_may_be_a_mistyped_path(fetched):
    with pytest.raises(BertsmithError, match=r"no file or folder runs/tiny, and .*ConnectionError"):
        load_model("runs/tiny")


@pytest.mark.parametrize("absent", ["config.json", "model.safetensors"])
def test_a_half_cached_model_without_a_network(absent, folder, fetched, monkeypatch):
    shutil.copytree(folder, fetched, ignore=shutil.ignore_patterns(absent), dirs_exist_ok=True)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", mock.Mock(side_effect=ConnectionError))
    assert find_vocabulary("someone/model")[0] == VOCABULARY
    with pytest.raises(BertsmithError, match="could not be fetched"):
        load_model("someone/model")


def test_a_revision_and_an_offline_cache_of_only_some_files(tmp_path):
    name, program = "google/bert_uncased_L-2_H-128_A-2", "import sys, bertsmith.formats.sources as s"
    commit = Path(huggingface_hub.hf_hub_download(name, "config.json", cache_dir=tmp_path)).parent.name
    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}

    def offline(model):
        command = [
            sys.executable,
            "-c",
            f"{program}; print(s.open_model('{model}').assets.config.hidden_size)",
        ]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert [offline(each).stdout for each in (name, f"{name}@{commit}", f"{name}@main")] == ["128\n"] * 3
    assert "could not be fetched" in offline(f"{name}@other").stderr


def test_paths_are_not_looked_up_on_the_hub(run, monkeypatch):
    monkeypatch.chdir(run.parent)
    assert all(map(hub.is_name, ["google-bert/bert-base-chinese", "bert-base-uncased", "a/b-v1.1"]))
    paths = ["run/tiny", "./a", "/a/b", "a/b/c", "a/", "tiny", "a/vocab.txt", "a/model.ckpt-5", "ram://a", ""]
    assert not any(map(hub.is_name, paths))
