"""Whether a run starts, goes on, is finished or is refused, as a table over two plans."""

import dataclasses
import subprocess
import sys

import pytest

from bertsmith.finetuning.settings import FinetuneSettings
from bertsmith.formats.assets import Assets
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.task_heads import TaskInfo
from bertsmith.pretraining.settings import PretrainSettings
from bertsmith.runs.decision import Action, decide
from bertsmith.runs.plan import Plan
from bertsmith.runs.stored import StoredRun

START, RESUME, FINISHED, REFUSE = Action.START, Action.RESUME, Action.FINISHED, Action.REFUSE
VALUES = {
    "init_checkpoint": "/models/start",
    "first_weights": "weights",
    "train_data": "data",
    "learning_rate": 0.1,
    "num_train_steps": 100,
    "num_warmup_steps": 10,
}
MODEL = Assets(BertConfig(30), None, None)
TWO_EPOCHS = {"num_train_epochs": 2.0}
PATIENT = {"early_stopping_patience": 2, "eval_every_steps": 10}


def plan(settings_class=PretrainSettings, **changes):
    return dataclasses.replace(Plan.from_dict(VALUES | changes, settings_class), unrecorded=frozenset())


def stored(step, old_plan, model=MODEL, **fields):
    return StoredRun(step=step, model=model, plan=old_plan, **fields)


@pytest.mark.parametrize(
    ("step", "old", "new", "action", "changed"),
    [
        (0, {}, {"train_data": "other", "first_weights": "other"}, START, []),
        (50, {}, {}, RESUME, []),
        (50, {}, {"learning_rate": 0.2}, RESUME, ["learning_rate"]),
        (50, {}, {"train_data": "other", "train_batch_size": 8}, RESUME, ["train_data", "train_batch_size"]),
        (50, {}, {"num_train_steps": 60}, RESUME, ["num_train_steps"]),
        (50, {}, {"num_train_steps": 50}, REFUSE, ["num_train_steps"]),
        (100, {}, {}, FINISHED, []),
        (100, {}, {"num_train_steps": 200}, RESUME, ["num_train_steps"]),
        (100, {}, {"num_train_steps": 200, "eval_data": "other"}, RESUME, ["eval_data", "num_train_steps"]),
        (100, {}, {"num_train_steps": 50}, REFUSE, ["num_train_steps"]),
        (100, {}, {"learning_rate": 0.2}, REFUSE, ["learning_rate"]),
        (100, {}, {"train_data": "other"}, REFUSE, ["train_data"]),
        (100, {}, {"eval_data": "other"}, REFUSE, ["eval_data"]),
        (100, {}, {"random_seed": 1}, REFUSE, ["random_seed"]),
        (100, {}, {"dropout_prob": 0.3}, REFUSE, ["dropout_prob"]),
        # These do not affect the result.
        (100, {}, {"save_checkpoints_steps": 7, "gradient_accumulation_steps": 2}, FINISHED, []),
        (100, {}, {"input_file": "/moved", "eval_batch_size": 3}, FINISHED, []),
        # Half the batch makes twice the steps of the same epochs, which is no longer a run.
        (
            100,
            TWO_EPOCHS,
            TWO_EPOCHS | {"train_batch_size": 16, "num_train_steps": 200},
            REFUSE,
            ["train_batch_size", "num_train_steps"],
        ),
        (100, TWO_EPOCHS, {"num_train_epochs": 4.0, "num_train_steps": 200}, RESUME, ["num_train_steps"]),
        (
            100,
            {"train_hours": 1.0},
            {"train_hours": 2.0, "num_train_steps": 200},
            RESUME,
            ["num_train_steps"],
        ),
    ],
)
def test_a_pretraining_run(step, old, new, action, changed):
    decision = decide(stored(step, plan(**old)), plan(**new), MODEL)
    assert (decision.action, list(decision.changes)) == (action, changed)
    assert ("a finished run" in decision.refusal) == (action is REFUSE and step == 100)
    assert ("an unfinished run at step 50" in decision.refusal) == (action is REFUSE and step == 50)


@pytest.mark.parametrize(
    ("step", "best_step", "old", "new", "action", "refusal"),
    [
        (50, 0, {}, {"learning_rate": 0.2}, RESUME, ""),
        (50, 0, {}, {"train_data": "other"}, REFUSE, "another run: the training data changed"),
        (50, 0, {}, {"teacher_data": "other"}, REFUSE, "another run: the teacher or its texts changed"),
        (50, 0, {"head_start": "cls"}, {"head_start": "mean"}, REFUSE, "head_start was cls and is mean"),
        (100, 0, {}, {"train_data": "other"}, REFUSE, "another run: the training data changed"),
        (100, 0, {}, {"train_data": "other", "num_train_steps": 200}, REFUSE, "another run"),
        (50, 40, PATIENT, PATIENT, RESUME, ""),
        (50, 30, PATIENT, PATIENT, FINISHED, ""),
        (50, 30, PATIENT, PATIENT | {"learning_rate": 0.2}, REFUSE, "with --early_stopping_patience=0"),
        (50, 30, PATIENT, PATIENT | {"num_train_steps": 200}, REFUSE, "with --early_stopping_patience=0"),
        (50, 30, PATIENT, PATIENT | {"early_stopping_patience": 3}, RESUME, ""),
        (50, 30, PATIENT, {}, RESUME, ""),
    ],
)
def test_a_fine_tuning_run(step, best_step, old, new, action, refusal):
    run = stored(step, plan(FinetuneSettings, **old), best_step=best_step)
    decision = decide(run, plan(FinetuneSettings, **new), MODEL)
    assert decision.action is action and refusal in decision.refusal


@pytest.mark.parametrize("step", [50, 100])
@pytest.mark.parametrize(
    ("new", "model", "refusal"),
    [
        (
            {"init_checkpoint": "/other", "first_weights": "other"},
            MODEL,
            "other weights than those now in /other",
        ),
        ({"first_weights": "retrained"}, MODEL, "other weights than those now in /models/start"),
        ({}, Assets(BertConfig(30, num_attention_heads=4), None, None), "num_attention_heads 12, not 4"),
        ({}, Assets(BertConfig(30), None, None, TaskInfo("qa")), "another task"),
    ],
)
def test_another_model_is_refused_even_for_a_longer_run(step, new, model, refusal):
    decision = decide(stored(step, plan()), plan(num_train_steps=200, **new), model)
    assert decision.action is REFUSE and refusal in decision.refusal


@pytest.mark.parametrize(("step", "action"), [(50, RESUME), (100, REFUSE)])
def test_the_settings_that_are_stored_with_the_model_count_too(step, action):
    def model(dropout, threshold):
        task = TaskInfo("multilabel", ("a", "b"), {"threshold": threshold})
        return Assets(BertConfig(30, hidden_dropout_prob=dropout), None, None, task)

    decision = decide(stored(step, plan(), model(0.1, 0.5)), plan(), model(0.3, 0.2))
    assert decision.action is action
    assert decision.changes == {"hidden_dropout_prob": (0.1, 0.3), "threshold": (0.5, 0.2)}


def test_what_an_earlier_release_did_not_record_is_no_change():
    old_plan = Plan.from_dict(VALUES, FinetuneSettings)
    new_plan = plan(FinetuneSettings, eval_data="held", head_start="random")
    assert decide(stored(100, old_plan), new_plan, MODEL).action is FINISHED


@pytest.mark.parametrize(("step", "action"), [(50, RESUME), (100, FINISHED)])
def test_a_run_of_the_original_takes_any_plan(step, action):
    assert decide(stored(step, None), plan(init_checkpoint=None, first_weights=None), MODEL).action is action


@pytest.mark.parametrize("settings_class", [PretrainSettings, FinetuneSettings])
def test_a_plan_is_read_back_as_it_was_stored(settings_class):
    original = plan(settings_class, freeze="embeddings", eval_file="/held", train_hours=0.5)
    assert Plan.from_dict(original.to_dict(), settings_class) == original


def test_planning_and_deciding_need_no_tensorflow():
    modules = "bertsmith.runs.decision, bertsmith.pretraining.plan, bertsmith.finetuning.plan"
    program = f"import sys, {modules}; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
