"""Models of every task, and inputs on which the programs on their cards must agree with `predict`."""

import json
import random
import re

import pytest

import bertsmith
from bertsmith.model.task_heads import TaskInfo
from tests.finetuning.samples import read_predictions

rng = random.Random(0)
WORDS = ["the", "Cat", "dogs", "ran", "running", "北京", "café", "[SEP]"]
TEXTS = [" ".join(rng.choices(WORDS, k=count)) for count in (1, 2, 5, 9, 14, 30, 3, 40, 7, 11)]
PAIRS = list(zip(TEXTS, TEXTS[3:] + TEXTS[:3], strict=True))
ROWS = [{"text": first, "text_pair": second} for first, second in PAIRS]
QUESTIONS = [{"question": first, "context": second} for first, second in PAIRS]
CUT = {"max_seq_length": 14, "truncation": "head_tail"}
ANSWERING = {"max_seq_length": 20, "doc_stride": 4, "max_answer_length": 3, "null_score_diff_threshold": -1.0}
# The model's task, its file's rows, and the field of a prediction that the program returns.
CASES = {
    "pairs": (TaskInfo("classify", tuple("abcdef"), CUT), ROWS, "label"),
    "scores": (TaskInfo("regress", ("score",), CUT), ROWS, "score"),
    "tail": (
        TaskInfo("regress", ("score",), CUT | {"truncation": "tail"}),
        [{"text": t} for t in TEXTS],
        "score",
    ),
    "labels": (TaskInfo("multilabel", tuple("abcdefgh"), CUT | {"threshold": 0.8}), ROWS, "labels"),
    "tags": (
        TaskInfo("tag", ("O", "B-a", "I-a", "E-a", "S-b", "place"), {"max_seq_length": 11}),
        [{"text": t} for t in [*TEXTS, "the cat, dog-ran. $5"]],
        "entities",
    ),
    "answers": (TaskInfo("qa", (), ANSWERING), QUESTIONS, "answer"),
}


def program_in(folder):
    (program,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    return program.replace("path/to/this/folder", str(folder))


def assert_predicted(theirs, name, model, folder):
    _, rows, field = CASES[name]
    lines = [row["text"] if field == "entities" else json.dumps(row) for row in rows]
    (path := folder / ("rows.txt" if field == "entities" else "rows.jsonl")).write_text("\n".join(lines))
    paths = {"checkpoint": model, "input_file": path, "output_file": folder / "ours.jsonl"}
    bertsmith.predict(bertsmith.PredictOptions(**paths, plain_text=field == "entities"))
    ours = [prediction[field] for prediction in read_predictions(folder / "ours.jsonl")]
    if field == "entities":
        ours = [[[each["type"], each["text"]] for each in found] for found in ours]
    assert theirs == (pytest.approx(ours, abs=1e-4) if field == "score" else ours)
    assert len(set(map(str, ours))) > 1
