"""The rule for what is held out, in `finetune`, `evaluate`, `compare` and distillation."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bertsmith
from bertsmith.errors import BertsmithError
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.held_out import fingerprints_of, split
from bertsmith.finetuning.options import TaskOptions
from bertsmith.finetuning.predict import TASKS
from bertsmith.finetuning.run import plan_finetuning
from bertsmith.finetuning.settings import FinetuneSettings
from bertsmith.model.task_heads import TaskInfo
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.rows import Text
from bertsmith.runs.stored import StoredRun, read_run
from bertsmith.runs.summary import read_outcome
from bertsmith.text.fingerprints import fingerprint
from tests.finetuning.samples import FILLERS, MAKERS, read_results, small_model
from tests.formats.models import save_run
from tests.pretraining import support

TEXTS = [f"{one} {other} {key}" for one in FILLERS for other in FILLERS for key in ("cat", "dog")]


def table(texts):
    return "text,label\n" + "".join(f"{text},{text.split()[-1].lower()}\n" for text in texts)


@pytest.fixture
def asked(tmp_path):
    (tmp_path / "train.csv").write_text(table(TEXTS[:40]))
    return {
        "task": "classify",
        "init_checkpoint": save_run(small_model(), tmp_path / "start"),
        "train_file": tmp_path / "train.csv",
        "output_dir": tmp_path / "run",
        "num_train_epochs": 1,
    }


def inputs_of(flags, stored=None):
    return plan_finetuning(bertsmith.FinetuneOptions(**flags), stored or StoredRun())[1]


def test_only_case_and_spacing_leave_a_fingerprint_as_it_is():
    assert fingerprint("Die Straße, café") == fingerprint(" die\tSTRASSE ,\u00a0cafe\u0301\n")
    others = [("a b",), ("a", "b"), ("b", "a"), ("a b.",), ("á b",), ("a b", ""), ("\ud800",)]
    assert len({fingerprint(*texts) for texts in others}) == len(others)


@given(st.lists(st.tuples(st.integers(0, 11), st.sampled_from("xy"), st.booleans())), st.floats(0.2, 0.8))
def test_a_split_loses_nothing_and_keeps_all_copies_on_one_side(copies, share):
    rows = [(number, "x", False) for number in range(12)] + copies
    examples = [
        Text(line, (f" {TEXTS[number].upper()}" if is_respelt else TEXTS[number],), label)
        for line, (number, label, is_respelt) in enumerate(rows)
    ]
    task = TASKS["classify"](small_model().assets, TaskOptions())
    training, held_out = split(Examples(task, DataFile("file"), examples, [[]] * len(examples)), share)
    assert sorted(training.examples + held_out.examples) == examples
    sides = [{rows[example.line][0] for example in side.examples} for side in (training, held_out)]
    assert sides[0].isdisjoint(sides[1]) and len(sides[1]) == round(12 * share)


@pytest.mark.parametrize("task", [*MAKERS, "embed"])
def test_every_task_keeps_copies_out_of_its_held_out_share(asked, task):
    if task == "embed":  # The same query with other passages is a copy.
        content = "query,passage\n" + "".join(f"{TEXTS[at % 9]},{TEXTS[at]}\n" for at in range(9, 60))
    else:
        content = MAKERS[task](60, seed=1, longest=1)
    asked["train_file"].write_text(content)
    inputs = inputs_of(asked | {"task": task, "eval_share": 0.3})
    sides = [fingerprints_of(inputs.task, side.examples) for side in (inputs.training, inputs.held_out.data)]
    assert set(sides[0]).isdisjoint(sides[1]) and not inputs.held_out.is_seen.any()
    assert len(set(sides[1])) < len(sides[1])


def test_training_rows_in_an_eval_file_are_counted_and_scored_apart(cli, asked, tmp_path):
    rng = random.Random(0)
    unseen = "".join(f"{text},{rng.choice(['cat', 'dog'])}\n" for text in TEXTS[40:])
    (tmp_path / "unseen.csv").write_text("text,label\n" + unseen)
    (tmp_path / "dev.csv").write_text(table(f"  {text.upper()}" for text in TEXTS[:8]) + unseen)
    printed = cli("finetune", **asked, eval_file=tmp_path / "dev.csv").out
    results = read_results(tmp_path / "run")
    assert results["eval_seen_examples"] == 8 and "was trained on 8 of the scored examples" in printed
    assert f"{results['eval_accuracy']:.4f}   unseen: {results['eval_accuracy_unseen']:.4f}" in printed

    def evaluate(model, name):
        options = bertsmith.EvaluateOptions(checkpoint=tmp_path / model, eval_file=tmp_path / name)
        return bertsmith.evaluate(options).metrics

    alone = evaluate("run", "unseen.csv")
    assert alone == pytest.approx({name: results[f"{name}_unseen"] for name in alone}, rel=1e-5)
    assert evaluate("run/best", "dev.csv")["eval_seen_examples"] == 8
    # An export does not tell what it was trained on, and its usual scores are the same.
    cli("export", checkpoint=tmp_path / "run", export_dir=tmp_path / "out")
    assert evaluate("out", "dev.csv") == pytest.approx({name: results[name] for name in alone}, rel=1e-5)
    on_purpose = cli("evaluate", checkpoint=tmp_path / "run", eval_file=asked["train_file"]).out
    assert "So these scores are not held out" in on_purpose

    # A model that is trained further has still seen them.
    further = {"init_checkpoint": tmp_path / "run", "train_file": tmp_path / "unseen.csv"}
    inputs = inputs_of(asked | further | {"eval_file": asked["train_file"]})
    assert inputs.held_out.is_seen.all()


def test_a_file_of_nothing_but_training_rows_is_refused_unless_it_is_the_training_file(cli, asked, tmp_path):
    (tmp_path / "dev.csv").write_text(table(reversed(TEXTS[:30])))
    refusal = cli("finetune", status=1, **asked, eval_file=tmp_path / "dev.csv").err
    assert "Every example of --eval_file" in refusal and not (tmp_path / "run").exists()
    assert inputs_of(asked | {"eval_file": asked["train_file"]}).held_out.is_seen.all()

    asked["checkpoints"] = asked.pop("init_checkpoint")
    for name in ("dev.csv", "train.csv"):
        assert (
            "Every example of --test_file" in cli("compare", status=1, **asked, test_file=tmp_path / name).err
        )


@support.in_this_process()
def test_compare_gives_the_score_without_training_rows_and_says_each_thing_once(cli, asked, tmp_path):
    (tmp_path / "test.csv").write_text(table(TEXTS[30:]))
    models = f"{asked.pop('init_checkpoint')},{save_run(small_model(), tmp_path / 'other')}"
    flags = {"checkpoints": models, "test_file": tmp_path / "test.csv", "learning_rates": 0.01}
    outcome = cli("compare", num_seeds=1, **asked, **flags)
    first, _ = json.loads((tmp_path / "run/comparison.json").read_text())["models"]
    # The held-out share has chosen the epoch, so its rows count as seen too.
    assert first["seen_examples"] == 10
    assert first["mean_unseen"] == first["runs"][0]["test"]["eval_accuracy_unseen"]
    assert "unseen" in outcome.out.splitlines()[0] and "trained or tuned on 10 of the scored" in outcome.out
    before_the_runs = outcome.err.partition("Still to train")[0]  # Runs are silent in processes of their own.
    assert before_the_runs.count("Labels:") == before_the_runs.count("train.csv: reading") == 1


def test_a_student_learns_no_held_out_text_and_its_teachers_rows_are_not_held_out(cli, asked, tmp_path):
    cli("finetune", **asked | {"output_dir": tmp_path / "teacher"})
    asked |= {"teacher": tmp_path / "teacher", "unlabeled_file": asked["train_file"]}
    outcome = cli("finetune", **asked, eval_share=0.2)
    assert "leaving out 8 of 40 texts" in outcome.err and "32 rows for the teacher" in outcome.err
    assert "So these scores are not held out" in outcome.out and "held-out accuracy" not in outcome.out
    assert [read_outcome(str(tmp_path / "run"))[role]["score"] for role in ("teacher", "student")] == [
        None
    ] * 2

    (tmp_path / "dev.csv").write_text(table(TEXTS[35:]))
    del asked["train_file"]
    outcome = cli("finetune", **asked | {"eval_file": tmp_path / "dev.csv", "output_dir": tmp_path / "other"})
    results = read_results(tmp_path / "other")
    assert results["eval_seen_examples"] == 5 and "held-out accuracy" in outcome.out
    score = read_outcome(str(tmp_path / "other"))["student"]["score"]
    assert score == pytest.approx(results["eval_accuracy_unseen"])
    with pytest.raises(BertsmithError, match="Every text of --unlabeled_file"):
        inputs_of(asked | {"eval_file": asked["unlabeled_file"]})


def test_a_run_of_an_earlier_release_keeps_its_split(cli, asked, tmp_path):
    asked["train_file"].write_text(table(TEXTS[:10] * 4))
    cli("finetune", **asked, eval_share=0.25)
    plan = json.loads((tmp_path / "run/run.json").read_text())
    del plan["settings"]["holds_out_copies"]
    (tmp_path / "run/run.json").write_text(json.dumps(plan))
    held_out = inputs_of(asked, read_run(str(tmp_path / "run"), FinetuneSettings)).held_out
    # Release 40138df held out these lines.
    assert [example.line for example in held_out.data.examples] == [3, 4, 5, 6, 13, 20, 25, 26, 29, 36]
    assert held_out.is_seen.all()


@pytest.fixture
def student(asked, tmp_path):
    """`student(name, content)` gives the texts that a teacher would read from that file."""
    teacher = save_run(small_model(TaskInfo("classify", ("cat", "dog"))), tmp_path / "teacher")

    def read(name, content, **flags):
        (tmp_path / name).write_text(content)
        inputs = inputs_of(asked | {"teacher": teacher, "unlabeled_file": tmp_path / name} | flags)
        return [text for example in inputs.distillation.texts.examples for text in example.texts]

    return read


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("texts.txt", "the cat\n\ndog\n"),
        ("texts.txt", "text\tlabel\nthe cat\tcat\ndog\tdog\n"),
        ("texts.txt", '{"text": "the cat"}\n{"text": "dog"}\n'),
        ("texts.csv", "text\nthe cat\ndog\n"),
        ("texts.csv", "id,text\r\n1,the cat\r\nid,text\r\n2,dog\r\n"),
        ("texts.csv", "the cat\ndog\n"),
    ],
)
def test_unlabelled_texts_are_read_like_any_table(student, asked, name, content, has_header):
    flags = {}
    if not has_header:
        asked["train_file"].write_text("the cat,cat\nthe dog,dog\n")
        flags = {"column_names": "said,label", "text_column": "said"}
    assert student(name, content, **flags) == ["the cat", "dog"]


def test_unlabelled_texts_without_a_header_follow_the_training_files_names(student, asked):
    with pytest.raises(BertsmithError, match=r"end its name in \.txt"):
        student("texts.csv", "the cat, sat\ndog, ran\n")
    asked["train_file"].write_text("cat\tthe cat\ndog\tthe dog\n")
    assert student("texts.txt", "cat\tthe cat\ndog\tdog\n", column_names="label,text") == ["the cat", "dog"]
    flags = {"column_names": "label,text", "max_unknown_share": 1}
    assert student("texts.txt", "the cat, sat\ndog, ran\n", **flags)[1] == "dog, ran"


@pytest.mark.parametrize(
    ("content", "message", "flag"),
    [
        ("text,label\n好好好,x\n好 cat,y\n", "44% of the tokens in .* are .UNK.", {"max_unknown_share": 0.5}),
        ("text,label\ncat,DELIVERY\ndog,delivery\n", "line 3: 'delivery' and", {"labels_as_written": True}),
        ("text,label\ncat,top up\ndog,Top  up.\n", "would count as two labels", {"labels_as_written": True}),
        ("text,label\n,x\n ,y\n", "a text is empty in 2 of 2 rows", None),
        ("text,label\n,x\n,y\ncat,y\n", "a text is empty in 2 of 3 rows", None),
        ("text_a,text_b,label\ncat,,x\ndog,,y\n", "a text is empty in 2 of 2 rows", None),
    ],
)
def test_a_file_from_which_little_can_be_learned_is_refused(asked, content, message, flag):
    asked["train_file"].write_text(content)
    with pytest.raises(BertsmithError, match=message):
        inputs_of(asked)
    if flag:
        assert len(inputs_of(asked | flag).task.labels) == 2
