"""The part of a corpus that create-data sets aside."""

import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bertsmith.data import held_out
from bertsmith.errors import BertsmithError
from bertsmith.modeling import BertConfig
from bertsmith.records.sets import open_records
from tests.data.support import FIRST_WORD, FIXTURES, contents, numbered_corpus, read, unmasked


def words_in(path):
    ids = np.unique(unmasked(read(path)))
    return set(ids[ids >= FIRST_WORD].tolist())


def split(corpus, output, **flags):
    """The ids in the training records, and those in the held-out ones."""
    summary = corpus.create(output, **flags)
    return words_in(output), words_in(summary.held_out.shard.path) if summary.held_out else set()


@pytest.mark.parametrize("pairs", [True, False])
def test_whole_documents_are_set_aside_and_reach_no_training_record(corpus, small_tasks, tmp_path, pairs):
    trained, held = split(corpus, tmp_path / "train", next_sentence_prediction=pairs)
    words = len(corpus.document_of) - FIRST_WORD
    assert not trained & held and len(trained | held) == words
    assert 0.08 * words < len(held) <= 0.1 * words
    held_documents = set(corpus.document_of[list(held)])
    assert not held_documents & set(corpus.document_of[list(trained)])

    listed = json.loads((tmp_path / "train.manifest.json").read_text())["held_out"]
    assert (listed["documents"], listed["tokens"]) == (len(held_documents), len(held))
    assert listed["has_whole_documents"]
    assert listed["shard"]["path"] == "train.heldout"
    assert listed["shard"]["count"] == len(read(tmp_path / "train.heldout")["input_ids"])


def test_a_single_document_gives_its_end(tmp_path):
    trained, held = split(numbered_corpus(tmp_path, [[10] * 100]), tmp_path / "train")
    assert trained == set(range(FIRST_WORD, FIRST_WORD + 900))
    assert held == set(range(FIRST_WORD + 900, FIRST_WORD + 1000))
    assert not open_records(str(tmp_path / "train")).listed_held_out[0].has_whole_documents


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(1, 60), min_size=1, max_size=60), min_size=1, max_size=12))
def test_any_corpus_is_divided_without_loss_or_overlap(tmp_path_factory, documents):
    folder = tmp_path_factory.mktemp("any")
    trained, held = split(numbered_corpus(folder, documents), folder / "train", dupe_factor=1)
    words = sum(map(sum, documents))
    assert not trained & held and len(trained | held) == words
    assert len(held) <= words // 10 + 60  # The end of a document begins with a whole sentence.
    assert bool(held) == (words >= held_out.MIN_CORPUS_TOKENS)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [(399, 0), (2000, 200), (1_000_000, 15_000), (5_000_000, 50_000), (10**10, 150_000)],
)
def test_the_part_is_small_and_bounded(tokens, expected):
    assert held_out.token_budget(tokens) == expected


def test_sentences_that_training_has_too_are_not_held_out(tmp_path):
    corpus = numbered_corpus(tmp_path, [[10] * 5] * 40)
    text = tmp_path / "corpus.txt"
    boilerplate = text.read_text().splitlines()[0]
    text.write_text(text.read_text().replace("\n\n", f"\n{boilerplate}\n\n"))
    trained, held = split(corpus, tmp_path / "train")
    assert len(held) >= 150 and not trained & held and FIRST_WORD in trained


@pytest.mark.parametrize("position", ["after a heading", "before a heading"])
def test_a_copy_within_another_sentence_is_not_held_out(tmp_path, position):
    corpus = numbered_corpus(tmp_path, [[30], *[[3, 10, 10, 10]] * 40])
    text = tmp_path / "corpus.txt"
    boilerplate, *documents = (each.splitlines() for each in text.read_text().split("\n\n") if each.strip())
    for lines in documents:
        parts = [lines[0], *boilerplate]
        lines[0] = " ".join(parts if position == "after a heading" else reversed(parts))
    text.write_text("\n\n".join("\n".join(lines) for lines in documents))
    trained, held = split(corpus, tmp_path / "train")
    assert FIRST_WORD in trained and not trained & held
    assert held and len(held) % 30 == 0  # Each document keeps its three sentences of ten words.


def test_a_corpus_of_repeats_gets_no_part_and_says_so(tmp_path, caplog):
    caplog.set_level("INFO", "bertsmith")
    corpus = numbered_corpus(tmp_path, [[10] * 5])
    (tmp_path / "corpus.txt").write_text(((tmp_path / "corpus.txt").read_text() + "\n") * 40)
    assert corpus.create(tmp_path / "train").held_out is None
    assert "occurs in the training text too" in caplog.text


def test_no_way_to_name_the_records_brings_the_part_into_training(corpus, tmp_path):
    summary = corpus.create(f"{tmp_path}/a,{tmp_path}/b", num_shards=2, compression="gzip", dupe_factor=1)
    for pattern in (f"{tmp_path}/a,{tmp_path}/b", str(tmp_path), f"{tmp_path}/*", f"{tmp_path}/*-of-*"):
        records = open_records(pattern)
        assert records.count == summary.records
        assert records.held_out_parts().shards == (summary.held_out.shard,)
    by_name = open_records(f"{tmp_path}/b.heldout")
    assert by_name.count == summary.held_out.shard.count and by_name.vocabulary
    assert by_name.held_out_parts() is None


def test_the_flag_turns_it_off_and_removes_the_old_part(corpus, tmp_path):
    corpus.create(tmp_path / "train", dupe_factor=1)
    trained, _ = split(corpus, tmp_path / "train", hold_out=False, dupe_factor=1)
    assert len(trained) == len(corpus.document_of) - FIRST_WORD
    assert set(contents(tmp_path)) == {"train", "train.manifest.json"}


def test_the_originals_script_sets_nothing_aside(corpus, tmp_path):
    flags = corpus.flags | {"output_file": tmp_path / "script" / "train", "dupe_factor": 1}
    words = [f"--{name}={value}" for name, value in flags.items()]
    subprocess.run([sys.executable, FIXTURES.parents[2] / "create_pretraining_data.py", *words], check=True)
    corpus.create(tmp_path / "command" / "train", hold_out=False, dupe_factor=1)
    assert contents(tmp_path / "script") == contents(tmp_path / "command")


def test_a_users_file_of_that_name_is_neither_replaced_nor_skipped(corpus, tmp_path):
    corpus.create(tmp_path / "train.heldout", hold_out=False, dupe_factor=1)
    (tmp_path / "train.heldout.manifest.json").unlink()
    with pytest.raises(BertsmithError, match=r"train\.heldout is yours"):
        corpus.create(tmp_path / "train", dupe_factor=1)
    corpus.create(tmp_path / "train", hold_out=False, dupe_factor=1)
    assert len(open_records(str(tmp_path)).shards) == 2


def test_a_damaged_part_is_named(corpus, cli, tmp_path):
    corpus.create(tmp_path / "train", dupe_factor=1)
    assert (
        "records in " + str(tmp_path / "train.heldout") in cli("inspect", tmp_path / "train", verify=True).out
    )
    part = tmp_path / "train.heldout"
    part.write_bytes(part.read_bytes()[::-1])
    assert "train.heldout" in cli("inspect", tmp_path / "train", verify=True, status=1).err
    part.unlink()
    with pytest.raises(BertsmithError, match="is missing or has been changed"):
        open_records(str(tmp_path / "train")).held_out_parts()


@pytest.mark.parametrize(
    ("positions", "flags", "expected"), [(40, {}, 40), (512, {}, 128), (40, {"max_seq_length": 128}, 128)]
)
def test_the_default_length_fits_the_model(cli, tmp_path, positions, flags, expected):
    (tmp_path / "vocab.txt").write_bytes((FIXTURES / "vocab.txt").read_bytes())
    config = BertConfig(86, 8, 1, 2, 16, max_position_embeddings=positions)
    (tmp_path / "bert_config.json").write_text(config.to_json_string())
    paths = {"input_file": FIXTURES / "corpus.txt", "vocab_file": tmp_path, "output_file": tmp_path / "out/a"}
    assert f" of {expected}\n" in cli("create-data", **paths, **flags).out
    assert open_records(str(tmp_path / "out/a")).max_seq_length == expected
