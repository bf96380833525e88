"""From examples to rows and back. Logits that favour the right labels must decode to those labels."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.downstream.finetuning.batches import Batches
from bertsmith.downstream.finetuning.classify import Classify, truncate
from bertsmith.downstream.finetuning.conll import Sentence
from bertsmith.downstream.finetuning.options import TaskOptions
from bertsmith.downstream.finetuning.qa import AnswerQuestions, best_span
from bertsmith.downstream.finetuning.reading import DataFile
from bertsmith.downstream.finetuning.squad import Question
from bertsmith.downstream.finetuning.tables import Text
from bertsmith.downstream.finetuning.tag import Tag
from bertsmith.downstream.finetuning.task import NO_LABEL, Row
from bertsmith.formats import assets
from tests.formats.models import CONFIG, VOCABULARY, Casing

FILE, TAGS = DataFile("file"), ("O", "B-X", "I-X")
WORDS = st.sampled_from(["the", "Café", "CAFE\u0301", "İs", "running", "北", "京", "好", ".", "x" * 30])


def make(task_class, labels=(), **flags):
    described = assets.Assets(CONFIG, VOCABULARY, Casing(), assets.Task("tag", labels))
    return task_class(described, TaskOptions(**flags))


@pytest.mark.parametrize(
    ("truncation", "kept"),
    [("head", range(8)), ("tail", range(12, 20)), ("head_tail", [0, 1, *range(14, 20)])],
)
def test_truncation(truncation, kept):
    assert truncate([list(range(20))], 10, truncation) == [list(kept)]
    assert truncate([[7], list(range(20))], 12, truncation) == [[7], list(kept)]


@given(st.integers(0, 20), st.integers(0, 20), st.integers(8, 30))
def test_the_longer_of_a_pair_gives_way_a_token_at_a_time(first, second, limit):
    pair = [list(range(first)), list(range(second))]
    kept = truncate(pair, limit, "head")
    while sum(map(len, pair)) + 3 > limit:
        pair[len(pair[0]) <= len(pair[1])].pop()
    assert kept == pair


def test_cut_texts_and_unknown_tokens_are_counted(caplog):
    task = make(Classify, ("a", "b"), max_seq_length=8)
    task.encode(FILE, [Text(1, ("好 " * 7,), "a"), Text(2, ("cat " * 6,), "b")])
    assert "file: cut 1 of 2 rows to 8 tokens" in caplog.text
    assert "38% of the tokens in file are [UNK]" in caplog.text


def test_labels_are_sorted_unless_the_head_already_has_them(caplog):
    seen = list(enumerate(["10", "9", "9", "yes", "yes", "Yes."], 1))
    new, old = make(Classify, ("9", "10")), make(Classify, ("yes", "10", "Yes.", "9"))
    new.learn_labels(FILE, seen)
    old.learn_labels(FILE, seen)
    assert (new.labels, old.labels) == (("Yes.", "yes", "9", "10"), ("yes", "10", "Yes.", "9"))
    assert "file, line 6: 'Yes.' and 'yes' count as two labels" in caplog.text


def test_many_labels_give_a_list_of_confusions():
    task = make(Classify, tuple("abcdefghijk"))
    table = task.score([Text(1, (), x) for x in "abbbc"], [{"label": x} for x in "cbkkc"]).table
    assert table[1:] == [["b", "k", 2], ["a", "c", 1]]


@given(st.lists(st.tuples(WORDS | st.just("\u200b"), st.sampled_from(TAGS))), st.integers(8, 24))
def test_every_word_is_labelled_once_on_its_first_piece(pairs, limit):
    task = make(Tag, TAGS, max_seq_length=limit)
    sentence = Sentence(1, [word for word, _ in pairs], [tag for _, tag in pairs])
    (rows,) = task.rows(FILE, [sentence])
    assert all(len(row.input_ids) <= limit for row in rows)
    labelled = [
        row.input_ids[at] for row in rows for at, label in enumerate(row.label_ids) if label != NO_LABEL
    ]
    assert labelled == [[*task.encoder.encode(word), VOCABULARY.unk_id][0] for word in sentence.words]
    assert task.decode(sentence, rows, [np.eye(3)[row.label_ids] for row in rows])["tags"] == sentence.tags


def pointing_at_labels(rows):
    return [np.eye(len(row.input_ids))[list(row.label_ids)] for row in rows]


@given(st.lists(WORDS), st.lists(WORDS.filter(lambda w: len(w) < 6), min_size=1, max_size=3), st.lists(WORDS))
def test_an_answer_comes_back_as_the_same_characters(before, inside, after):
    task = make(AnswerQuestions, max_seq_length=16, doc_stride=3, null_score_diff_threshold=0.0)
    prefix, answer = "".join(f"{word}\u200b \n" for word in before), " ".join(inside)
    span = len(prefix), len(prefix + answer)
    question = Question(1, "id", "cat .", " ".join([prefix + answer, *after]), (answer,), span)
    (rows,) = task.rows(FILE, [question])
    assert all(len(row.input_ids) <= 16 and row.second_start == 4 for row in rows)
    found = task.decode(question, rows, pointing_at_labels(rows))
    assert (found["answer"], found["start"], found["end"]) == (answer, *span)


@pytest.mark.parametrize(
    ("passage", "threshold", "answered"),
    [("cat " * 40, 0.0, False), ("cat " * 40, 2.5, True), ("cat", None, True), ("", None, False)],
)
def test_no_answer_must_lead_by_the_threshold(passage, threshold, answered):
    task = make(AnswerQuestions, null_score_diff_threshold=threshold)
    question = Question(1, None, "the " * 99, passage)
    (rows,) = task.rows(FILE, [question])
    assert task.decode(question, rows, pointing_at_labels(rows))["answer"] == "cat" * answered


def test_an_answer_longer_than_a_window_is_named(caplog):
    make(AnswerQuestions).rows(FILE, [Question(5, None, "x", "cat " * 30, ("cat " * 30,), (0, 120))])
    assert "file, line 5: no window holds the whole answer" in caplog.text


@given(st.integers(1, 12), st.integers(1, 15), st.integers(0, 99))
def test_the_best_span_is_that_of_a_full_search(length, longest, seed):
    starts, ends = np.random.default_rng(seed).normal(size=(2, length))
    spans = itertools.combinations_with_replacement(range(length), 2)
    assert best_span(starts, ends, longest) == max(
        (starts[a] + ends[b], a, b) for a, b in spans if b - a < longest
    )


LENGTHS = np.random.default_rng(0).integers(3, 100, 403)
ROWS = [Row(np.ones(length, np.int32), 2, [index]) for index, length in enumerate(LENGTHS)]


def training_batches(*, seed=1, start_step=0, one_shape=False):
    params = {"batch_size": 8, "num_train_steps": 102, "seed": seed, "start_step": start_step}
    return list(Batches(ROWS, 1, one_shape).for_training(params).as_numpy_iterator())


def rows_in(batches):
    return [int(index) for batch in batches for index in batch["label_ids"][batch["label_weights"] > 0]]


def test_an_epoch_has_each_row_once_and_little_padding():
    batches = training_batches()
    first, second = rows_in(batches[:51]), rows_in(batches[51:])
    assert sorted(first) == sorted(second) == list(range(403)) and first != second
    assert {len(batch["input_ids"]) for batch in batches} == {8}
    assert sum(batch["input_mask"].sum() for batch in batches) == 2 * LENGTHS.sum()
    assert sum(batch["input_mask"].size for batch in batches) < 1.1 * 2 * LENGTHS.sum()


def test_batches_depend_only_on_the_seed_and_the_step():
    batches = training_batches()
    assert rows_in(training_batches(start_step=60)) == rows_in(batches[60:])
    assert rows_in(training_batches(seed=2)) != rows_in(batches)


def test_a_tpu_gets_one_shape():
    assert {batch["input_ids"].shape for batch in training_batches(one_shape=True)} == {(8, 99)}
    dataset = Batches(ROWS, 1, one_shape=True).for_prediction({"batch_size": 8})
    assert dataset.element_spec["input_ids"].shape == (8, 99)
