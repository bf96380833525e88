"""The program on an export's card gives what `predict` does, on texts that are too long as well."""

import json
import random
import re

import pytest

import bertsmith
from bertsmith.model.task_heads import TaskInfo
from tests.finetuning.samples import read_predictions
from tests.formats.models import random_model, save_run
from tests.peers.environments import run_peer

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
        TaskInfo("tag", ("O", "B-a", "I-a", "B-b"), {"max_seq_length": 11}),
        [{"tokens": t.split()} for t in TEXTS],
        "tags",
    ),
    "answers": (TaskInfo("qa", (), ANSWERING), QUESTIONS, "answer"),
}
RUNNER = """
import json, sys
found = {}
for name, (program, rows) in json.load(open(sys.argv[1])).items():
    exec(program, scope := {})
    found[name] = [scope["predict"](*row.values()) for row in rows]
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("cards")


@pytest.fixture(scope="module")
def theirs(root):
    jobs = {}
    for name, (task, rows, _) in CASES.items():
        run, folder = save_run(random_model(task), root / name), root / f"{name}-export"
        bertsmith.export(bertsmith.ExportOptions(checkpoint=run, export_dir=folder, format="huggingface"))
        (program,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
        jobs[name] = program.replace("path/to/this/folder", str(folder)), rows
    (root / "jobs").write_text(json.dumps(jobs))
    return json.loads(run_peer("transformers", "-c", RUNNER, root / "jobs").splitlines()[-1])


@pytest.mark.parametrize("name", CASES)
def test_the_cards_program_predicts_as_we_do(theirs, root, name):
    _, rows, field = CASES[name]
    (root / "rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    paths = {"checkpoint": root / name, "input_file": root / "rows.jsonl", "output_file": root / "ours.jsonl"}
    bertsmith.predict(bertsmith.PredictOptions(**paths))
    ours = [prediction[field] for prediction in read_predictions(root / "ours.jsonl")]
    assert theirs[name] == (pytest.approx(ours, abs=1e-4) if field == "score" else ours)
    assert len(set(map(str, ours))) > 1
