"""What the labels of a file are taken to mean, and what many of them cost."""

import json
import tracemalloc

import numpy as np
import pytest

from bertsmith.errors import BertsmithError
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.options import LabelOptions
from bertsmith.finetuning.predict import TASKS
from bertsmith.finetuning.scoring import score_all
from bertsmith.finetuning.task import MAX_LABELS
from bertsmith.formats.assets import Assets
from bertsmith.model.task_heads import TaskInfo
from bertsmith.progress import no_progress
from bertsmith.readers.data_file import DataFile
from tests.formats.models import CONFIG, VOCABULARY, Casing
from tests.text.saving import parquet


def make(name, stored=None, **flags):
    return TASKS[name](Assets(CONFIG, VOCABULARY, Casing(), stored), LabelOptions(**flags))


@pytest.fixture
def saved(tmp_path):
    """`saved(cells)` is a table with those labels. Other content is saved as it is."""

    def save(content):
        if isinstance(content, list):
            content = "".join(json.dumps({"text": "cat", "label": cell}) + "\n" for cell in content)
        (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
        return DataFile(str(tmp_path / "data"))

    return save


@pytest.fixture
def read(saved):
    return lambda task, content, use="train": [each.label for each in task.read(saved(content), use)]


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        ([2, 0, 1], {}, "bca"),
        ([3, 1, 2], {}, "bca"),
        ([1, 0], {}, "ac"),
        ([3, 2], {}, "ba"),
        (["a", "b"], {}, "ab"),
        ([2, -1, 0, 1], {}, "bca"),
        ([1, 2], {"label_numbers": "1,2,3"}, "ca"),
        ([4, 0, 2], {"label_numbers": "0,2,4"}, "bca"),
        ([1, -1, 0], {"label_numbers": "-1,0,1"}, "bca"),
    ],
)
def test_names_keep_their_order_and_their_numbers(read, cells, flags, expected):
    task = make("classify", label_names="c,a,b", **flags)
    assert (read(task, cells), task.labels) == (list(expected), ("c", "a", "b"))


def test_names_may_be_numbers_or_repeat_or_be_ignored(read):
    assert read(make("classify", label_names="1,2,3"), [0, 1, 2]) == ["1", "2", "3"]
    assert read(make("classify", label_names="1,0,-1"), [-1, 0, 1]) == ["-1", "0", "1"]
    task = make("classify", label_names="low,low,middle,high", ignore_labels="middle")
    assert (read(task, [1, 2, 3, 4]), task.labels) == (["low", "low", "high"], ("low", "high"))


def test_the_names_in_parquet_keep_their_order(read):
    rows = [{"text": "cat", "label": label} for label in (2, -1, 1)]
    task = make("classify")
    assert read(task, parquet(rows, {"label": {"names": ["c", "a", "b"]}})) == ["b", "a"]
    assert task.labels == ("c", "a", "b")


def test_the_numbering_is_stored_with_its_names(read):
    trained = make("classify", label_names="c,a,b")
    read(trained, [1, 2, 3])
    assert read(trained, [1, 2], "evaluate") == ["c", "a"]
    assert read(make("classify", trained.info), [1, 2], "evaluate") == ["c", "a"]
    assert read(make("classify", trained.info, label_names="a,b"), [0, 1], "evaluate") == ["a", "b"]


def test_an_older_run_keeps_its_labels_and_its_length(read):
    stored = TaskInfo("classify", ("-", "a", "b"), {"label_names": "c,b,a", "max_seq_length": 16})
    task = make("classify", stored)
    assert (read(task, [1, 2, "-"]), task.labels, task.max_length) == (["b", "a", "-"], stored.labels, 16)


def test_a_named_tag_that_training_lacks_is_in_the_head(saved):
    task = make("tag", label_names="O,B-TOWN,I-TOWN")
    task.read(saved('{"tokens": ["in", "Marl"], "ner_tags": [0, 1]}'), "train")
    (sentence,) = task.read(saved('{"tokens": ["Upper", "Marl"], "ner_tags": [1, 2]}'), "evaluate")
    assert (task.labels, sentence.tags) == (("O", "B-TOWN", "I-TOWN"), ["B-TOWN", "I-TOWN"])


@pytest.mark.parametrize(
    "cells", [["yes", "no", "-"], ["yes", "no", -1], ["yes", "no", "nan"], [0, 1, "NA"], [0, 1, -100]]
)
def test_rows_with_no_label_are_left_out_and_counted(read, caplog, cells):
    caplog.set_level("INFO")
    task = make("classify")
    assert read(task, cells) == read(task, cells, "evaluate") == list(map(str, cells[:2]))
    assert f"leaves out 1 of 3 rows ('{cells[2]}')" in caplog.text


@pytest.mark.parametrize(
    "cells", [[-1, 1], ["+", "-"], [-2, -1, 0, 1], ["none", "rude", "spam"], [".", "?"], [1, 2, "a, b"]]
)
def test_what_is_plainly_a_class_is_one(read, cells):
    assert read(make("classify"), cells) == list(map(str, cells))


@pytest.mark.parametrize(
    ("name", "cells", "message"),
    [
        ("classify", [0, 1, -1], "line 3: '-1' could be a label.*--ignore_labels=-1"),
        ("classify", ["EU", "AS", "NA"], "line 3: 'NA' could be a label"),
        ("classify", ["spam", "-"], "line 2: '-' could be a label"),
        ("classify", [3, 0.5, 4.25], "line 2: .* look like scores.*--task=regress"),
        ("classify", ["3,5", "1,25"], "look like scores"),
        ("classify", list(range(100, 900, 7)), "look like scores"),
        ("classify", [4, 27, "4,27"], "line 3: .* look like lists.*--task=multilabel"),
        ("classify", ["[a, b]", "[a]"], "line 1: .* look like lists"),
        ("multilabel", ["a;b", "NA"], "line 2: 'NA' could be a label"),
        ("multilabel", ["a;b", "-"], "line 2: '-' could be a label"),
        ("multilabel", ["a", "(a, b)"], r"line 2: '\(a' looks like a part of a list"),
        ("multilabel", ["a", 'c("a", "b")'], "line 2: .* looks like a part of a list"),
        ("multilabel", ["a", "[a, b"], "line 2: .* looks like a part of a list"),
        ("multilabel", ["a", "b", "a b"], "line 3: 'a b' looks like several labels.*--label_separator"),
        ("multilabel", [[0.25, 0.75], [1, 0]], "line 1: '0.25' looks like a label's weight"),
    ],
)
def test_a_label_with_two_readings_stops_the_run_until_a_flag_settles_it(read, name, cells, message):
    with pytest.raises(BertsmithError, match=f"{message}.*--labels_as_written"):
        read(make(name), cells)
    assert len(read(make(name, labels_as_written=True), cells)) == len(cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["[joy, anger]", "[joy]", "[]"],
        ["{joy,anger}", "{joy}", "{}"],
        ["('joy', 'anger')", "('joy',)", "()"],
        ["{'joy', 'anger'}", '["joy"]', ""],
    ],
)
def test_lists_in_brackets_are_read(read, cells):
    assert read(make("multilabel"), cells) == [("joy", "anger"), ("joy",), ()]


@pytest.mark.parametrize("flags", [{}, {"label_separator": ";"}])
def test_a_label_may_hold_digits_spaces_and_parentheses(read, flags):
    found = read(make("multilabel", **flags), ["Windows 10 64-bit;mac (old)"])
    assert found == [("Windows 10 64-bit", "mac (old)")]


def test_each_label_may_have_a_column(read):
    task = make("multilabel", label_column="urgent,billing,praise")
    content = "id,text,billing,urgent,praise\n1,a,0,1,0\n2,b,TRUE,1.0,0\n3,c,0,0,0\n"
    assert read(task, content) == [("urgent",), ("urgent", "billing"), ()]
    assert task.labels == ("urgent", "billing", "praise")
    with pytest.raises(BertsmithError, match="line 5: the urgent is '2'"):
        read(make("multilabel", task.info), content + "4,d,0,2,0\n", "evaluate")


@pytest.mark.parametrize(
    ("cells", "flags", "expected"),
    [
        (["3,5", "1,250", "-1"], {}, [3.5, 1.25, -1]),
        (["1,250", "2"], {"decimal_mark": "comma"}, [1.25, 2]),
        (["1,250", "2.5"], {"decimal_mark": "point"}, [1250, 2.5]),
        (["1.234,5", "2"], {"decimal_mark": "comma"}, [1234.5, 2]),
    ],
)
def test_scores_may_have_a_decimal_comma(read, cells, flags, expected):
    assert read(make("regress", **flags), "text;score\n" + "".join(f"a;{x}\n" for x in cells)) == expected


@pytest.mark.parametrize(
    ("name", "cells", "flags", "message"),
    [
        ("classify", [1, 2], {"label_names": "a,b,c"}, "from 0 or from 1.*--label_numbers"),
        ("classify", [0, 1, 2, 3], {"label_names": "a,b,c"}, "from neither 0 nor 1"),
        ("classify", [-1, 0, 1], {"label_names": "a,b,c"}, "from neither 0 nor 1"),
        ("classify", [0, 1], {"label_names": "a,b", "label_numbers": "0"}, "each of the 2 names its own"),
        ("classify", ["a", "d"], {"label_names": "a,b"}, "line 2: the label 'd' is not among a, b"),
        ("multilabel", ["", ""], {}, "has no labels"),
        ("multilabel", ["1,0,1", "0,1"], {}, "line 2: this row has 2 zeros and ones"),
        ("multilabel", ["1,0,1"], {"label_names": "a,b"}, "each of 3 labels, and --label_names has 2"),
        ("regress", ["2", "1,250"], {}, "line 2: the comma .* decimals or thousands.*--decimal_mark"),
        ("regress", ["2.5", "3,5"], {}, "line 2: the score '3,5' is not a number"),
    ],
)
def test_what_cannot_be_read_in_one_way_is_refused(read, name, cells, flags, message):
    with pytest.raises(BertsmithError, match=message):
        read(make(name, **flags), cells)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classify", "multilabel"])
def test_ten_thousand_labels_cost_little_memory_and_there_is_a_limit(saved, read, name):
    task, count = make(name), 10_000
    logits = np.where(np.arange(count) == 0, 1.0, -1.0)
    output = {"logits": logits if name == "multilabel" else logits[None], "loss": 0}
    file = saved(list(range(count)))
    tracemalloc.start()
    scores = score_all(Examples.read(task, file.path, "train"), lambda _: [output] * 32, 32, no_progress)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (scores.metrics[task.MAIN_METRIC], len(scores.table) < 200, peak < 50e6) == (1 / count, True, True)
    listed = task.details([output["logits"]])["probabilities"]
    assert len(listed) == 1000 and max(listed, key=listed.get) == "0"
    with pytest.raises(BertsmithError, match="has 50,001 labels, and the limit is 50,000"):
        read(make(name), list(range(MAX_LABELS + 1)))
