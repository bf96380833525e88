"""From examples to rows and back. Logits that favour the right labels must decode to those labels."""

import dataclasses
import itertools
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.errors import BertsmithError
from bertsmith.finetuning.classify import Classify
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.options import FinetuneOptions, PredictOptions, TaskOptions
from bertsmith.finetuning.predict import TASKS
from bertsmith.finetuning.qa import AnswerQuestions, best_span
from bertsmith.finetuning.tag import Tag
from bertsmith.formats import assets
from bertsmith.model.task_heads import TaskInfo
from bertsmith.progress import no_progress
from bertsmith.readers.conll import Sentence
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.rows import Text
from bertsmith.readers.squad import Question
from tests.formats.models import CONFIG, VOCABULARY, Casing

FILE, TAGS = DataFile("file"), ("O", "B-X", "I-X")
WORDS = st.sampled_from(["the", "Café", "CAFE\u0301", "İs", "running", "北", "京", "好", ".", "x" * 30])


def make(task_class, labels=(), **flags):
    described = assets.Assets(CONFIG, VOCABULARY, Casing(), TaskInfo("tag", labels))
    return task_class(described, TaskOptions(**flags))


def test_cut_texts_and_unknown_tokens_are_counted(caplog):
    task = make(Classify, ("a", "b"), max_seq_length=8)
    task.encode(FILE, [Text(1, ("好 " * 7,), "a"), Text(2, ("cat " * 6,), "b")], is_for_training=False)
    assert "file: cut 1 of 2 rows to 8 tokens" in caplog.text
    assert "38% of the tokens in file are [UNK]" in caplog.text


def test_labels_are_sorted_unless_the_head_already_has_them():
    seen = list(enumerate(["10", "9", "9", "yes", "yes", "Yes."], 1))
    new, old = make(Classify, ("9", "10")), make(Classify, ("yes", "10", "Yes.", "9"))
    with pytest.raises(BertsmithError, match=r"file, line 6: 'Yes\.' and 'yes' would count as two labels"):
        new.learn_labels(FILE, seen, {})
    new.settings["labels_as_written"] = old.settings["labels_as_written"] = True
    new.learn_labels(FILE, seen, {})
    old.learn_labels(FILE, seen, {})
    assert (new.labels, old.labels) == (("Yes.", "yes", "9", "10"), ("yes", "10", "Yes.", "9"))


def test_many_labels_give_a_list_of_confusions():
    task = make(Classify, tuple("abcdefghijk"))
    table = task.score([Text(1, (), x) for x in "abbbc"], [{"label": x} for x in "cbkkc"]).table
    assert table[1:] == [["b", "k", 2], ["a", "c", 1]]


@given(st.lists(st.tuples(WORDS | st.just("\u200b"), st.sampled_from(TAGS))), st.integers(8, 24))
def test_every_word_is_labelled_once_on_its_first_piece(pairs, limit):
    task = make(Tag, TAGS, max_seq_length=limit)
    sentence = Sentence(1, [word for word, _ in pairs], [tag for _, tag in pairs])
    (rows,) = task.rows(FILE, [sentence])
    assert all(len(row.inputs.input_ids) <= limit for row in rows)
    labelled = [
        row.inputs.input_ids[at] for row in rows for at, label in enumerate(row.labels) if label is not None
    ]
    assert labelled == [[*task.tokenizer.encode(word), VOCABULARY.unk_id][0] for word in sentence.words]
    assert (
        task.decode(sentence, rows, [np.eye(3)[[label or 0 for label in row.labels]] for row in rows])["tags"]
        == sentence.tags
    )


def pointing_at_labels(rows):
    return [np.eye(len(row.inputs.input_ids))[list(row.labels)] for row in rows]


@given(st.lists(WORDS), st.lists(WORDS.filter(lambda w: len(w) < 6), min_size=1, max_size=3), st.lists(WORDS))
def test_an_answer_comes_back_as_the_same_characters(before, inside, after):
    task = make(AnswerQuestions, max_seq_length=16, doc_stride=3, null_score_diff_threshold=0.0)
    prefix, answer = "".join(f"{word}\u200b \n" for word in before), " ".join(inside)
    span = len(prefix), len(prefix + answer)
    question = Question(1, "id", "cat .", " ".join([prefix + answer, *after]), (answer,), span)
    (rows,) = task.rows(FILE, [question])
    assert all(len(row.inputs.input_ids) <= 16 and row.inputs.second_start == 4 for row in rows)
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


@pytest.fixture
def examples(tmp_path):
    """Each row's label is its index."""

    def read(**flags):
        rows = (f"{'cat ' * (length - 2)},{index}\n" for index, length in enumerate(LENGTHS))
        (tmp_path / "train").write_text("text,label\n" + "".join(rows))
        paths = dict.fromkeys(("output_dir", "init_checkpoint", "train_file"), "unused")
        model = assets.Assets(dataclasses.replace(CONFIG, max_position_embeddings=512), VOCABULARY, Casing())
        task = Classify(model, FinetuneOptions(task="classify", **paths, **flags))
        return Examples.read(task, str(tmp_path / "train"), "train")

    return read


def training_batches(examples, *, seed=1, start_step=0):
    params = {"batch_size": 8, "seed": seed, "start_step": start_step}
    return list(examples.for_training(102, params).as_numpy_iterator())


def rows_in(batches):
    return [int(index) for batch in batches for index in batch["labels"][batch["label_weights"] > 0]]


def test_an_epoch_has_each_row_once_and_little_padding(examples):
    batches = training_batches(examples())
    first, second = rows_in(batches[:51]), rows_in(batches[51:])
    assert sorted(first) == sorted(second) == list(range(403)) and first != second
    assert {len(batch["input_ids"]) for batch in batches} == {8}
    assert sum(batch["input_mask"].sum() for batch in batches) == 2 * LENGTHS.sum()
    assert sum(batch["input_mask"].size for batch in batches) < 1.1 * 2 * LENGTHS.sum()


def test_batches_depend_only_on_the_seed_and_the_step(examples):
    batches = training_batches(examples())
    assert rows_in(training_batches(examples(), start_step=60)) == rows_in(batches[60:])
    assert rows_in(training_batches(examples(), seed=2)) != rows_in(batches)


def test_a_tpu_gets_one_shape(examples):
    data, shapes = examples(use_tpu=True, tpu_name="unused"), set()
    assert {batch["input_ids"].shape for batch in training_batches(data)} == {(8, 99)}

    def compute(features):
        shapes.add(features["input_ids"].shape)
        return [{"logits": np.zeros((1, 403)), "loss": 0}] * 8

    assert len(list(data.predictions(compute, 8, no_progress))) == 403
    assert shapes == {(8, 99)}


def test_the_data_is_described_by_its_longest_row_and_its_digest(examples):
    assert examples().describe().startswith("403 rows of up to 99 tokens (")
    assert examples(max_seq_length=256).describe() == examples().describe()


CELLS = st.lists(st.sampled_from(["text", "content", "label", "id", "tokens", "O", "a", ",", " ", "#", "é"]))
WRITERS = {
    "classify": lambda texts: "text\n" + "".join(f'"{text}"\n' for text in texts),
    "regress": lambda texts: "".join(json.dumps({"text": text}) + "\n" for text in texts),
    "multilabel": lambda texts: "id\ttext\n" + "".join(f"id\t{text}\n" for text in texts),
    "tag": lambda texts: "".join(json.dumps({"tokens": text.split()}) + "\n" for text in texts),
    "qa": lambda texts: "".join(json.dumps({"question": text, "context": text}) + "\n" for text in texts),
}


@pytest.mark.parametrize(
    ("name", "plain_text"), [*((name, False) for name in WRITERS), ("classify", True), ("tag", True)]
)
@given(texts=st.lists(CELLS.map("".join), min_size=1))
def test_each_row_of_input_gets_one_prediction(tmp_path_factory, name, plain_text, texts):
    path = tmp_path_factory.getbasetemp() / "rows"
    path.write_text("".join(f"{text}\n" for text in texts) if plain_text else WRITERS[name](texts))
    options = PredictOptions(checkpoint="model", input_file=path, output_file="out", plain_text=plain_text)
    task = TASKS[name](assets.Assets(CONFIG, VOCABULARY, Casing(), TaskInfo(name, TAGS)), options)
    examples = task.read(file := DataFile(str(path)), "predict")
    logits = np.zeros({"multilabel": 3, "qa": (2, 99)}.get(name, (99, 3)))
    groups = zip(examples, task.encode(file, examples, is_for_training=False), strict=True)
    lines = [task.decode(example, rows, [logits] * len(rows))["line"] for example, rows in groups]
    assert lines == list(range(lines[0], lines[0] + len(texts)))


@pytest.mark.parametrize(
    "cells",
    [
        [[0, 2], [], [1]],
        ["2,0", "", "1"],
        ["0 | 2 | 0", " ", "1.0"],
        ["0 2", "", "1;"],
        ["['0', '2']", "[]", "[1]"],
        [[1, 0, 1], [0, 0, 0], [0, 1, 0]],
        ["[1. 0. 1.]", "[0. 0. 0.]", "[0. 1. 0.]"],
        [[True, False, True], [False, False, False], [False, True, False]],
        ["1,0,1", "", "0,1,0"],
        ["[True, False, True]", "[]", "[False  True False]"],
    ],
)
def test_several_labels_may_be_written_in_many_ways(tmp_path, cells):
    (tmp_path / "train").write_text(json.dumps([{"text": "a", "labels": cell} for cell in cells]))
    task = make(TASKS["multilabel"])
    examples = task.read(DataFile(str(tmp_path / "train")), "train")
    assert [list(task.targets(each.label)) for each in examples] == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]
    np.testing.assert_allclose(task.new_head(seed=0)["output_bias"], [np.log(1 / 2)] * 3, rtol=1e-6)
