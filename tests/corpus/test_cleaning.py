"""What `prepare` drops: repeats, the text of a task, and all but a sample."""

import dataclasses
import itertools
import json
import tempfile
import textwrap
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bertsmith.corpus import cleaning, exclusion, reading, repeats
from bertsmith.jobs import input_files
from bertsmith.readers import documents as document_reader
from tests.corpus.support import as_corpus, as_json_lines, crawl, prepare_into, read_documents, sentence
from tests.text.saving import parquet

A, B, C, D, E = map(sentence, range(5))


def deduplicated(documents):
    """The rule of --deduplicate, for sentences that are either long or "Yes."."""
    kept = []
    seen = set()
    for number, document in enumerate(documents):
        repeated = sum(len(line) for line in document if line in seen)
        is_dropped = document in documents[:number] or repeated > cleaning.MOSTLY * len("".join(document))
        lines = []
        for line in document:
            if line not in seen:
                lines.append(line)
            if line != "Yes.":
                seen.add(line)
        if not is_dropped:
            kept.append(lines)
    return kept


@settings(max_examples=20)
@given(
    st.lists(
        st.lists(st.sampled_from(["Yes.", *map(sentence, range(12))]), min_size=1, max_size=6), min_size=1
    ),
    st.integers(100, 2000),
    st.integers(2, 30),
)
def test_any_division_into_tasks_drops_what_the_rule_does(documents, task_bytes, partition_hashes):
    with (
        tempfile.TemporaryDirectory() as name,
        mock.patch.object(input_files, "MIN_TASK_BYTES", task_bytes),
        mock.patch.object(repeats, "HASHES_PER_PARTITION", partition_hashes),
    ):
        folder = Path(name)
        (folder / "raw").write_text(as_corpus(documents))
        report = prepare_into(
            folder, folder / "raw", deduplicate=True, heldout_file=None, heldout_fraction=None
        )
        expected = deduplicated(documents)
        assert (folder / "corpus.txt").read_text() == as_corpus(expected)
    assert (report.documents.kept, report.documents.repeated) == (
        len(expected),
        len(documents) - len(expected),
    )
    assert dataclasses.astuple(report.training) == (
        len(expected),
        sum(map(len, expected)),
        len(as_corpus(expected)),
    )


def test_long_sentences_go_and_short_ones_stay(prepare):
    respelt = A.upper().replace(" ", "\u00a0 ").replace(".", " .")
    documents = [[A, "Yes.", B], [C, respelt, "Yes.", D, D], [A, B, C, "No."], ["Yes."], ["yes ."]]
    outcome = prepare(as_corpus(documents), deduplicate=True)
    assert outcome.corpus == as_corpus([[A, "Yes.", B], [C, "Yes.", D], ["Yes."]])
    assert "documents in kept repeated raw 3 2" in outcome.words
    assert "repeated sentences dropped 2" in outcome.words


def test_a_chinese_sentence_is_long_at_ten_characters(prepare):
    rain, agreed, left = "今天早上下了一场很大的雨。", "大家都同意了。", "他们第二天一早就坐船离开了港口。"
    outcome = prepare(as_corpus([[rain, agreed], [left, rain, agreed]]), deduplicate=True)
    assert outcome.corpus == as_corpus([[rain, agreed], [left, agreed]])


@pytest.mark.parametrize("deduplicate", [False, True])
def test_no_long_held_out_sentence_is_trained_on(tmp_path, small_tasks, deduplicate):
    documents = crawl()
    (tmp_path / "raw").write_text(as_json_lines(documents))
    report = prepare_into(tmp_path, tmp_path / "raw", deduplicate=deduplicate)
    training, heldout = (read_documents(tmp_path / name) for name in ("corpus.txt", "heldout.txt"))
    trained, held = (set(itertools.chain(*side)) for side in (training, heldout))
    assert trained & held == {"Yes."} and len(heldout) > 30
    assert report.documents.kept + report.documents.repeated == len(documents)
    assert report.documents.kept == len(training) + len(heldout)
    if not deduplicate:  # Then no sentence is lost, and the training documents are whole.
        assert trained | held == set(itertools.chain(*documents))
        assert all(document in documents for document in training)


def test_a_held_out_part_that_is_all_repeats_is_refused(prepare):
    text = as_corpus(itertools.permutations([A, B, C, D]))
    assert "is in the training text too" in prepare(text, heldout_file="heldout.txt", status=1).err


def test_a_document_in_fragments_stays_one_document(prepare, monkeypatch, small_tasks):
    monkeypatch.setattr(document_reader, "MAX_PART_CHARACTERS", 100)
    monkeypatch.setattr(reading, "MAX_DOCUMENT_CHARACTERS", 300)
    first = list(map(sentence, range(100)))
    second = list(map(sentence, range(200)))
    outcome = prepare(as_corpus([first, second, ["Yes."]]), deduplicate=True)
    assert outcome.corpus == as_corpus([first, second[100:], ["Yes."]])


def quoted(cell):
    return '"' + cell.replace('"', '""') + '"'


TEST_TEXT = 'The keeper said, "Nobody climbs these stairs after dark." Then he locked the door.'
TEST_WORDS = TEST_TEXT.replace(",", " ,").replace(".", " .").split()
QUERY = "Where is my card?"
QUOTED = quoted(TEST_TEXT)
TASK_FILES = {
    "a.txt": f"{TEST_TEXT}\n{QUERY}\n",
    "upper.txt": f"{TEST_TEXT.upper().replace(' ', '  ')}\r\n{QUERY.lower()}".encode("utf-16"),
    "a.csv": f"id,text,label\n1,{QUOTED},a\n2,{QUERY},b\n",
    "semicolons.csv": f"0;{QUOTED}\n1;{QUERY}\n",
    "one-column.csv": f"text\n{QUOTED}\n{QUERY}\n",
    "a.tsv": f'0\t"stray\n1\t{TEST_TEXT}\n1\t{QUERY}\n',
    "a.jsonl": json.dumps({"query": QUERY, "pos": ["Other.", TEST_TEXT]}),
    "squad.json": json.dumps(
        {"data": [{"paragraphs": [{"context": TEST_TEXT, "qas": [{"question": QUERY}]}]}]}, indent=1
    ),
    "tokens.jsonl": "\n".join(json.dumps({"tokens": words}) for words in (TEST_WORDS, QUERY.split())),
    "tags.tsv": "\n".join("".join(f"{word}\tO\n" for word in words) for words in (TEST_WORDS, QUERY.split())),
    "nouns.txt": "\n".join(
        "".join(f"{word} NOUN\n" for word in words) for words in (TEST_WORDS, QUERY.split())
    ),
    "lists.csv": "tokens\n" + "".join(f"{quoted(str(words))}\n" for words in (TEST_WORDS, QUERY.split())),
    "spaced.tsv": "".join(
        f"{' '.join(words)}\t{'O ' * len(words)}\n" for words in (TEST_WORDS, QUERY.split())
    ),
    "wrapped.txt": f"{textwrap.fill(TEST_TEXT, 25)}\n\n{QUERY}",
    "fasttext.txt": f"__label__a {TEST_TEXT}\n__label__b {QUERY}",
    "a.parquet": parquet([{"text": TEST_TEXT, "label": 1}, {"text": QUERY, "label": 0}]),
}


@pytest.mark.parametrize("name", TASK_FILES)
def test_the_text_of_any_task_file_is_excluded(prepare, tmp_path, name):
    content = TASK_FILES[name]
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    outcome = prepare(as_corpus([[A, TEST_TEXT, B], [QUERY], [TEST_TEXT], [C, "Yes."]]), exclude_file=name)
    assert outcome.corpus == as_corpus([[A, B], [C, "Yes."]])
    assert "documents in kept excluded raw 2 2" in outcome.words


def test_a_passage_is_found_though_it_was_cut_and_lost_its_line_breaks(prepare, tmp_path):
    long_sentence = "The keeper climbs the stairs every night, and he trims the wick before he sleeps."
    (tmp_path / "test.txt").write_text(f"Key points - {A} {long_sentence[:50]}\nYes.")
    rest = [B, "Yes.", C, D, E]
    assert prepare(
        as_corpus([["Key points", f"- {A}", long_sentence, *rest]]), exclude_file="test.txt"
    ).corpus == (as_corpus([rest]))


def test_a_task_file_is_utf8_whatever_the_corpus_is(prepare, tmp_path):
    text = "Паром отправился из гавани на рассвете."
    raw = f"{A}\n\n{text}".encode("cp1251")
    flags = {"exclude_file": "test.txt", "input_encoding": "cp1251"}
    (tmp_path / "test.txt").write_text(text)
    assert prepare(raw, **flags).corpus == f"{A}\n"
    (tmp_path / "test.txt").write_text(text, "cp1251")
    assert (
        "line 1: the byte 0xcf is not valid utf-8. Save the file as UTF-8"
        in prepare(raw, status=1, **flags).err
    )
    (tmp_path / "test.txt").write_text(B)
    assert "no text of --exclude_file was found" in prepare(raw, **flags).out


def test_what_cannot_be_excluded_is_refused(prepare, tmp_path, monkeypatch):
    (tmp_path / "test.txt").write_text("\n")
    assert "test.txt holds no text" in prepare(A, exclude_file="test.txt", status=1).err
    assert "--exclude_file: nothing matches" in prepare(A, exclude_file="missing", status=1).err
    assert "contains all the text" in prepare(A, exclude_file="raw", status=1).err
    assert "also an input" in prepare(A, exclude_file="test.txt", output_file="test.txt", status=1).err
    monkeypatch.setattr(exclusion, "MAX_EXCLUDED_BYTES", 10)
    assert "which is the limit" in prepare(A, exclude_file="raw", status=1).err


def test_a_sample_is_repeatable_and_lies_within_a_larger_one(prepare):
    def sample(fraction, **flags):
        outcome = prepare(
            as_corpus([sentence(number), "Yes."] for number in range(1000)), sample_fraction=fraction, **flags
        )
        documents = set(outcome.corpus.strip().split("\n\n"))
        assert f"kept not sampled raw {len(documents)} {1000 - len(documents)}" in outcome.words
        return documents

    tenth = sample(0.1)
    assert 70 < len(tenth) < 130
    assert tenth == sample(0.1) != sample(0.1, random_seed=1)
    assert tenth < sample(0.3)
    assert "Raise --sample_fraction" in prepare(A, sample_fraction=1e-9, status=1).err
