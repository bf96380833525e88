"""Corpora, vocabularies and flags as people really give them."""

import bz2
import gzip
import json
import lzma
import subprocess
import sys

import numpy as np
import pytest

from bertsmith import files
from bertsmith.files.remote import reader, stores
from bertsmith.jobs import input_files
from bertsmith.text.vocabulary import Vocabulary
from tests.data.support import (
    FIXTURES,
    MASK,
    SEP,
    contents,
    numbered_corpus,
    read,
    unmasked,
    write_vocabulary,
)

TEXT, VOCAB = (FIXTURES / "corpus.txt").read_text(), (FIXTURES / "vocab.txt").read_text()


@pytest.fixture
def records_of(create, tmp_path):
    """The bytes of the records made from files with these contents."""

    def records(*texts, vocab=VOCAB, **flags):
        paths = [tmp_path / f"{index}.txt" for index in range(len(texts))]
        for path, content in [*zip(paths, texts, strict=True), (tmp_path / "vocab", vocab)]:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        records.outcome = create(input_file=",".join(map(str, paths)), vocab_file=tmp_path / "vocab", **flags)
        return contents(tmp_path / "out").get("train") if (tmp_path / "out").exists() else None

    return records


SAME_CORPUS = {
    "byte order mark": ["\ufeff" + TEXT],
    "UTF-16": [TEXT.encode("utf-16")],
    "CRLF": [TEXT.replace("\n", "\r\n")],
    "CR": [TEXT.replace("\n", "\r")],
    "several blank lines": ["\n\n" + TEXT.replace("\n\n", "\n\n\n\n") + "\n\n"],
    "blank line of spaces": [TEXT.replace("\n\n", "\n \t\u3000\n")],
    "no final newline": [TEXT.rstrip()],
    "gzip": [gzip.compress(TEXT.encode())],
    "bzip2": [bz2.compress(TEXT.encode())],
    "xz": [lzma.compress(TEXT.encode())],
    "a file a document": TEXT.split("\n\n"),
    "separators inside lines": [TEXT.replace(", ", ",\u2028").replace(" the ", " \x85the\x0c ")],
    "zero-width line": [TEXT.replace("tea.\n", "tea.\n\u200b\u200d\n")],
}


@pytest.mark.parametrize("name", SAME_CORPUS)
def test_the_same_text_gives_the_same_bytes(records_of, name):
    assert records_of(*SAME_CORPUS[name]) == records_of(TEXT)


def test_a_vocabulary_saved_on_windows(records_of):
    assert records_of(TEXT, vocab="\ufeff" + VOCAB.replace("\n", "\r\n")) == records_of(TEXT)


def test_ids_are_line_numbers_after_a_line_separator_entry(records_of):
    assert records_of(TEXT, vocab="\u2028\n" + VOCAB) == records_of(TEXT, vocab="unused\n" + VOCAB)


def test_other_encodings_when_named_or_replaced(records_of):
    text = TEXT.replace("tea", "téa")
    assert records_of(text.encode("latin-1"), input_encoding="latin-1") == records_of(text)
    assert records_of(TEXT.encode().replace(b"tea", b"tea\xff"), on_bad_bytes="replace") == records_of(TEXT)


def test_cutting_and_grouping_files_changes_no_byte(corpus, small_tasks, tmp_path):
    with open(corpus.flags["input_file"]) as file:
        documents = file.read().split("\n\n")
    (tmp_path / "many").mkdir()
    for index, document in enumerate([*documents, ""]):
        (tmp_path / "many" / f"{index:03}.txt").write_text(document)
    expected = corpus.create(tmp_path / "one").shards[0].sha256
    for pattern in ("many", "many/*.txt", "many/00*,{0}/many/0[1-9]*"):
        input_file = f"{tmp_path}/{pattern.format(tmp_path)}"
        assert corpus.create(tmp_path / "out", input_file=input_file).shards[0].sha256 == expected


def test_the_seed_decides_the_bytes(records_of):
    assert records_of(TEXT, random_seed=-1) == records_of(TEXT, random_seed=-1) != records_of(TEXT)


def test_special_tokens_in_the_text_are_text(records_of, tmp_path):
    records_of(TEXT.replace("tea", "[MASK] [SEP]"), vocab=VOCAB + "[\n]\nmask\nsep\n")
    ids = unmasked(read(tmp_path / "out" / "train"))
    assert not (ids == MASK).any() and ((ids == SEP).sum(axis=1) == 2).all()
    assert (ids == Vocabulary.load(tmp_path / "vocab").ids["mask"]).any()


REFUSED = {
    "whitespace": ({"text": " \n\t\n"}, ["0.txt holds no text"]),
    "only invisible text": ({"text": "\u200b\n"}, ["no text in"]),
    "GBK": ({"text": (TEXT + "中文\n").encode("gbk")}, ["0.txt, line 14", "--input_encoding", "=replace"]),
    "one sentence a document": (
        {"text": "tea\n\ntea\n", "next_sentence_prediction": True},
        ["--next_sentence_prediction=false"],
    ),
    "mostly unknown words": ({"text": TEXT + "der " * 50}, ["most often for: der", "--max_unknown_share"]),
    "endless line": ({"text": "word " * 3_300_000}, ["0.txt, line 1", "16,000,000"]),
    "no [MASK]": ({"vocab": VOCAB.replace("[MASK]\n", "")}, ["vocab", "lacks [MASK]"]),
    "scores": ({"vocab": VOCAB.replace("\n", "\t-1.5\n")}, ["vocab, line 1", "tab"]),
    "tokenizer.json": ({"vocab": json.dumps({"version": "1.0", "model": {}})}, ["tokenizer.json"]),
    "too many shards": ({"num_shards": 500}, ["too few for 500 files"]),
    "shares over one": ({"mask_token_prob": 0.95}, ["0.95", "0.1", "more than 1"]),
    "too short": ({"max_seq_length": 4}, ["--max_seq_length is 4", "at least 5"]),
    "remote scratch": ({"scratch_dir": "memory://scratch"}, ["--scratch_dir"]),
    "no output": ({"output_file": " , "}, ["--output_file is empty"]),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refusals_name_the_cause_and_leave_nothing(records_of, tmp_path, name):
    flags, words = REFUSED[name]
    records_of(flags.get("text", TEXT), status=1, **{k: v for k, v in flags.items() if k != "text"})
    assert all(word in records_of.outcome.err for word in words), records_of.outcome.err
    assert not list(tmp_path.glob("out/*"))


def test_paths_that_are_refused(create, tmp_path):
    (corpus := tmp_path / "corpus.txt").write_text(TEXT)
    (tmp_path / "link").symlink_to(corpus)
    for flags, words in [
        ({"input_file": f"{corpus},{tmp_path}/*.text"}, "nothing matches"),
        ({"input_file": "-"}, "standard input is not a regular file"),
        ({"input_file": corpus, "output_file": tmp_path / "link"}, "is also an input"),
        ({"output_file": FIXTURES / "vocab.txt"}, "is also an input"),
        ({"output_file": tmp_path}, "is not a file"),
        ({"output_file": f"{tmp_path}/a,{tmp_path}/./a"}, "is also written for --output_file"),
        ({"vocab_file": tmp_path / "vocab.txt"}, "There is no file"),
    ]:
        assert words in create(status=1, **flags).err
    assert contents(tmp_path) == dict.fromkeys(["corpus.txt", "link"], TEXT.encode())


def test_a_bad_byte_deep_in_a_cut_file_is_named_by_its_line(create, corpus, small_tasks, tmp_path):
    with open(corpus.flags["input_file"], "rb") as file:
        text = file.read()
    (tmp_path / "bad").write_bytes(text * 12 + b"\xff\n")
    line = 12 * text.count(b"\n") + 1
    assert f"bad, line {line}:" in create(input_file=tmp_path / "bad", num_workers=1, status=1).err
    assert not contents(tmp_path / "out")


WARNED = {
    "length 512": (
        {"max_seq_length": 512, "max_predictions_per_seq": 20},
        ["only 4%", "--max_predictions_per_seq=77"],
    ),
    "cased vocabulary": (
        {"vocab": VOCAB + "The\nBread\nA\nBy\n", "do_lower_case": True},
        ["cased", "--do_lower_case=false"],
    ),
    "uncased vocabulary": ({"do_lower_case": False}, ["% of the tokens are [UNK]", "The", "case=true"]),
    "unknown words": (
        {"text": TEXT.replace("the", "der"), "max_unknown_share": 0.5},
        ["% of the tokens are [UNK], most often for: der"],
    ),
    "mostly single lines": (
        {"text": TEXT + "\ntea\n" * 50, "next_sentence_prediction": True},
        ["% of the labels are 'random'"],
    ),
}


@pytest.mark.parametrize("name", WARNED)
def test_warnings(records_of, name):
    flags, words = WARNED[name]
    assert records_of(flags.get("text", TEXT), **{k: v for k, v in flags.items() if k != "text"})
    assert all(word in records_of.outcome.err for word in ["warning", *words]), records_of.outcome.err


@pytest.mark.parametrize(
    ("singles", "others", "has_pairs"),
    [(60, [], False), (60, [3] * 40, False), (60, [400] * 10, True), (0, [2] * 50, True)],
)
def test_pairs_are_made_unless_most_would_come_from_documents_of_one_sentence(
    records_of, tmp_path, singles, others, has_pairs
):
    assert records_of("\n".join("the tea .\n" * count for count in [1] * singles + others))
    assert read(tmp_path / "out/train")["segment_ids"].any() == has_pairs
    assert ("no pairs" in records_of.outcome.out) != has_pairs and "warning" not in records_of.outcome.err


@pytest.mark.parametrize(
    ("length", "share", "most"), [(32, 0.15, 20), (128, 0.15, 20), (512, 0.15, 77), (128, 0.4, 52)]
)
def test_the_limit_on_predictions_follows_the_length_and_the_rate(records_of, tmp_path, length, share, most):
    records_of(TEXT.replace("\n\n", "\n") * 10, max_seq_length=length, masked_lm_prob=share)
    features = read(tmp_path / "out/train")
    assert features["masked_lm_ids"].shape[1] == most and "warning" not in records_of.outcome.err
    assert features["masked_lm_weights"].sum() / features["input_mask"].sum() == pytest.approx(
        share, abs=0.01
    )


def test_a_limit_on_predictions_far_above_the_length_is_refused(create):
    assert "a record has only" in create(max_predictions_per_seq=513, status=1).err


@pytest.mark.parametrize("flags", [{}, {"next_sentence_prediction": False}])
def test_paragraphs_on_lines_give_the_records_that_their_sentences_give(records_of, flags):
    sentences = ["The ferry leaves at dawn.", "The baker folds the dough.", "The bell rang."]
    documents, flags = [sentences * count for count in (20, 31, 9)], flags | {"max_unknown_share": 1}
    joined, apart = ("\n\n".join(map(between.join, documents)) for between in " \n")
    assert records_of(joined, **flags) == records_of(apart, **flags)


def test_casing_comes_with_a_models_folder_and_flags_win(create, tmp_path):
    (model := tmp_path / "model").mkdir()
    write_vocabulary(model / "vocab.txt", ["Café", "Cafe", "café", "cafe"])
    (model / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    (tmp_path / "text").write_text("Café\nCafé\n")
    for flags, token, casing in [
        ({}, "Café", [False, False]),
        ({"strip_accents": True}, "Cafe", [False, True]),
        ({"do_lower_case": True, "strip_accents": False}, "café", [True, False]),
        ({"do_lower_case": True}, "cafe", [True, True]),
    ]:
        create(input_file=tmp_path / "text", vocab_file=model, **flags)
        manifest = json.loads((tmp_path / "out" / "train.manifest.json").read_text())
        ids = np.unique(unmasked(read(tmp_path / "out" / "train"))[:, 1])
        assert [manifest["vocabulary"]["tokens"][i] for i in ids] == [token]
        assert list(manifest["casing"].values()) == casing


def test_the_originals_command_line_runs_without_tensorflow(tmp_path):
    flags = numbered_corpus(tmp_path).flags | {"output_file": "new/folder/tf_examples.tfrecord"}
    original = "do_lower_case=True max_seq_length=128 max_predictions_per_seq=20 masked_lm_prob=0.15 "
    original += "random_seed=12345 dupe_factor=5 short_seq_prob=0.1 nodo_whole_word_mask"
    words = [f"--{word}" for word in [*original.split(), *map("=".join, flags.items())]]
    script = FIXTURES.parents[2] / "create_pretraining_data.py"
    done = subprocess.run(
        [sys.executable, "-X", "importtime", script, *words], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert "numpy" in done.stderr and "tensorflow" not in done.stderr and "warning:" not in done.stderr
    assert "record 2" in done.stdout and "[MASK]→w" in done.stdout
    assert f"{len(read(tmp_path / flags['output_file'])['input_ids']):,} in 1 file" in done.stdout


def test_a_remote_file_is_probed_once_and_each_range_is_read_forwards(
    create, corpus, small_tasks, tmp_path, monkeypatch
):
    with open(corpus.flags["input_file"]) as file:
        files.write_text(path := f"memory://{tmp_path.name}/text", text := file.read() * 40)
    monkeypatch.setattr(input_files, "MIN_TASK_BYTES", task_bytes := len(text) // 3 + 1)
    starts = []

    def read_range(self, url, start, stop, real=stores.Store.read_range):
        if url == path:
            starts.append(start)
        return real(self, url, start, stop)

    monkeypatch.setattr(stores.Store, "read_range", read_range)
    monkeypatch.setattr(reader, "_FIRST_BLOCK_BYTES", len(text))
    create(input_file=path, vocab_file=corpus.flags["vocab_file"], do_whole_word_mask=True, dupe_factor=1)
    assert starts == [0, 0, task_bytes - 1, 2 * task_bytes - 1]
