"""A RoBERTa whose `pad_token_id` is not its padding token's. tests/peers has transformers itself."""

import dataclasses
import json

import numpy as np
import pytest

from bertsmith.formats import huggingface_writer
from bertsmith.formats.loading import load_model
from bertsmith.formats.onnx.encoders import build
from bertsmith.formats.onnx.runtime import Session
from bertsmith.model.architecture import POSITION_EMBEDDINGS
from bertsmith.model.embeddings import positions_skipping
from bertsmith.text.vocabulary import Vocabulary
from tests.data.support import FIXTURES
from tests.formats.encoders import byte_level_vocabulary, hidden_states, inputs_for, random_encoder
from tests.formats.models import VOCABULARY, save_run
from tests.pretraining import support

TEXTS = ["the cat sat", "a dog ☃ ran on the mat"]
PAIRS = ["on ☃ the mat", "cat"]
# The token that has the id 1, which is the default `pad_token_id`.
ORDERS = {
    "<s>": ("<pad>", "<s>", "</s>", "<unk>", "<mask>"),
    "</s>": ("<s>", "</s>", "<unk>", "<pad>", "<mask>"),
}


def saved_by_transformers(folder, token):
    folder.mkdir()
    vocabulary = byte_level_vocabulary(folder / "tokenizer.json", ORDERS[token])
    huggingface_writer.write(random_encoder("roberta", vocabulary), str(folder))
    (folder / "bertsmith.json").unlink()
    return folder


def pad_token_id(folder):
    return json.loads((folder / "config.json").read_text())["pad_token_id"]


def test_a_skipped_token_is_not_counted_and_each_packed_example_counts_anew():
    ids = np.array([[7, 5, 7, 5, 5, 7, 5]], np.int32)
    assert positions_skipping(7, ids, None).numpy().tolist() == [[-1, 0, -1, 1, 2, -1, 3]]
    packed = np.array([[0, 1, 2, 3, 0, 1, 2]], np.int32)
    assert positions_skipping(7, ids, packed).numpy().tolist() == [[-1, 0, -1, 1, 0, -1, 1]]


def test_a_first_token_with_that_id_moves_every_position_one_row_back(tmp_path):
    model = load_model(saved_by_transformers(tmp_path / "model", "<s>"))
    config = dataclasses.replace(
        model.config, skips_pad_token_id=False, first_position=1, max_position_embeddings=65
    )
    inputs = inputs_for(model, TEXTS)
    expected = hidden_states(dataclasses.replace(model, config=config), inputs)
    np.testing.assert_allclose(hidden_states(model, inputs), expected, atol=1e-6)


@pytest.mark.parametrize("token", ORDERS)
def test_such_a_model_stays_the_same_in_a_run_an_export_and_onnx(cli, token, tmp_path):
    model = load_model(saved_by_transformers(tmp_path / "model", token))
    assert model.config.skips_pad_token_id
    cli("export", checkpoint=save_run(model, tmp_path / "run"), export_dir=tmp_path / "out")
    assert pad_token_id(tmp_path / "out") == 1
    inputs = inputs_for(model, TEXTS, PAIRS)
    expected = hidden_states(model, inputs)
    np.testing.assert_array_equal(hidden_states(load_model(tmp_path / "out"), inputs), expected)
    build(model).save(str(tmp_path / "model.onnx"))
    served = Session(str(tmp_path / "model.onnx")).outputs(inputs)["last_hidden_state"]
    np.testing.assert_allclose(served[inputs["input_mask"] > 0], expected, atol=1e-4)


def test_an_export_of_an_earlier_release_still_counts_every_token(cli, tmp_path):
    old = tmp_path / "old"
    old.mkdir()
    model = random_encoder("roberta", byte_level_vocabulary(tmp_path / "bpe.json", ORDERS["<s>"]))
    huggingface_writer.write(model, str(old))
    config = json.loads((old / "config.json").read_text())
    del config["transformers_version"]
    (old / "config.json").write_text(json.dumps(config))
    cli("export", checkpoint=old, export_dir=tmp_path / "new")
    assert pad_token_id(tmp_path / "new") == 0
    inputs = inputs_for(model, TEXTS)
    for folder in (old, tmp_path / "new"):
        np.testing.assert_array_equal(hidden_states(load_model(folder), inputs), hidden_states(model, inputs))


@pytest.mark.parametrize("has_padding", [True, False])
def test_our_export_names_an_id_that_no_text_has(cli, has_padding, tmp_path):
    vocabulary = Vocabulary(token for token in VOCABULARY.tokens if has_padding or token != "[PAD]")
    model = random_encoder("roberta", vocabulary)
    source = save_run(model, tmp_path / "run")
    inputs = inputs_for(model, TEXTS, PAIRS)
    for folder in (tmp_path / "export", tmp_path / "export of the export"):
        cli("export", checkpoint=source, export_dir=folder)
        assert pad_token_id(folder) == (VOCABULARY.pad_id if has_padding else len(vocabulary))
        np.testing.assert_array_equal(hidden_states(load_model(folder), inputs), hidden_states(model, inputs))
        source = folder


@support.without_xla()
@pytest.mark.parametrize(("token", "first_row"), [("<s>", 1), ("</s>", 2)])
def test_a_transferred_vocabulary_brings_its_own_padding_id(cli, token, first_row, tmp_path):
    start = saved_by_transformers(tmp_path / "start", token)
    records = {
        "input_file": FIXTURES / "corpus.txt",
        "vocab_file": FIXTURES / "vocab.txt",
        "max_seq_length": 32,
    }
    cli("create-data", output_file=tmp_path / "records", **records)
    flags = {"input_file": tmp_path / "records", "init_checkpoint": start, "transfer_vocabulary": True}
    flags |= {"learning_rate": 0, "num_train_steps": 1, "output_dir": tmp_path / "run"}
    cli("pretrain", export_dir=tmp_path / "out", **flags)
    exported = load_model(tmp_path / "out")
    assert exported.vocabulary.tokens[pad_token_id(tmp_path / "out")] == "[PAD]"
    np.testing.assert_array_equal(
        exported.weights[POSITION_EMBEDDINGS][exported.config.first_position :],
        load_model(start).weights[POSITION_EMBEDDINGS][first_row:],
    )
