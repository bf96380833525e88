"""How the options of `finetune`, a stored run and the facts of its data become a plan."""

import dataclasses

import pytest

from bertsmith import FinetuneOptions
from bertsmith.errors import BertsmithError
from bertsmith.finetuning.plan import ScheduleFacts, resolve_schedule, resolve_settings
from bertsmith.runs.plan import DataFacts, Origin, Plan
from bertsmith.runs.stored import StoredRun

# An epoch is 100 steps of the default batch.
FACTS = ScheduleFacts(
    rows_per_epoch=3200,
    has_held_out=True,
    hidden_size=128,
    is_student=False,
    starts_from_sentence_vectors=False,
    learning_rate=4e-4,
    enough_steps=1000,
    student_lr_multiplier=2.5,
    sentence_vectors_lr_multiplier=0.25,
)
REQUIRED = {"task": "classify", "init_checkpoint": "start", "train_file": "train", "output_dir": "run"}
NEW = StoredRun()


def resolve(flags, stored=NEW, **facts):
    options = FinetuneOptions(**REQUIRED | flags)
    settings = resolve_settings(options, stored)
    schedule = resolve_schedule(options, stored, settings, dataclasses.replace(FACTS, **facts))
    return Plan(origin=Origin(), data=DataFacts(train_data="data"), settings=settings, schedule=schedule)


def assert_has(plan, expected):
    assert {name: plan.to_dict()[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("flags", "facts", "expected"),
    [
        (
            {},
            {},
            {"num_train_epochs": 10, "num_train_steps": 1000, "num_warmup_steps": 100, "learning_rate": 4e-4},
        ),
        ({}, {"rows_per_epoch": 32}, {"num_train_epochs": 20, "learning_rate": 8e-4}),
        ({}, {"rows_per_epoch": 320_000}, {"num_train_epochs": 2, "learning_rate": 2e-4}),
        ({}, {"hidden_size": 256}, {"learning_rate": 2e-4}),
        ({}, {"hidden_size": 768}, {"learning_rate": 5e-5}),
        (
            {},
            {"is_student": True, "rows_per_epoch": 32_000},
            {"num_train_steps": 3000, "learning_rate": 1e-3},
        ),
        ({}, {"starts_from_sentence_vectors": True}, {"num_train_epochs": 5, "learning_rate": 1e-4}),
        ({"task": "embed"}, {}, {"train_batch_size": 64}),
        ({"task": "embed", "train_batch_size": 32}, {}, {"train_batch_size": 32}),
        ({"learning_rate": 0, "warmup_proportion": 0}, {}, {"learning_rate": 0, "num_warmup_steps": 0}),
    ],
)
def test_a_new_run(flags, facts, expected):
    assert_has(resolve(flags, **facts), expected)


@pytest.mark.parametrize(
    "flags",
    [
        {
            "train_batch_size": 7,
            "eval_batch_size": 7,
            "random_seed": 7,
            "precision": "float16",
            "freeze": "1",
        },
        {"gradient_accumulation_steps": 7, "recompute_activations": True},
        {"save_checkpoints_steps": 7, "keep_checkpoint_max": 7, "save_summary_steps": 7},
        {
            "learning_rate": 0.25,
            "num_train_epochs": 0.25,
            "warmup_proportion": 0.25,
            "early_stopping_patience": 7,
        },
        {"head_start": "mean", "eval_file": "held", "eval_share": 0.25},
        {"teacher": "teacher", "unlabeled_file": "texts", "input_encoding": "gbk", "column_names": "a,b"},
        {"task": "qa", "repair_answers": True},
    ],
)
def test_each_flag_reaches_the_plan_and_is_kept(flags):
    plan = resolve(flags)
    task = flags.get("task", "classify")
    assert_has(plan, {name: value for name, value in flags.items() if name != "task"})
    assert resolve({"task": task}, StoredRun(step=5, plan=plan)) == plan


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({}, {"num_train_epochs": 20}, {"num_train_steps": 2000, "learning_rate": 4e-4}),
        ({}, {"train_batch_size": 16}, {"num_train_epochs": 10, "num_train_steps": 2000}),
        ({"train_batch_size": 16}, {"train_batch_size": 32}, {"train_batch_size": 32}),
        ({"early_stopping_patience": 3}, {"early_stopping_patience": 0}, {"early_stopping_patience": None}),
    ],
)
def test_a_resumed_run(first, second, expected):
    assert_has(resolve(second, StoredRun(step=5, plan=resolve(first))), expected)


def test_patience_needs_held_out_data():
    with pytest.raises(BertsmithError, match="needs an --eval_file"):
        resolve({"early_stopping_patience": 3}, has_held_out=False)
