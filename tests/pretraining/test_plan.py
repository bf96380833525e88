"""How the options of `pretrain`, a stored run and the facts of its records become a plan."""

import dataclasses
import typing

import pytest

from bertsmith import PretrainOptions
from bertsmith.errors import BertsmithError
from bertsmith.options import value_type
from bertsmith.pretraining import plan as planning
from bertsmith.pretraining.options import OriginalOptions
from bertsmith.runs.plan import DataFacts, Origin, Plan
from bertsmith.runs.stored import StoredRun

# An epoch is 1,000 steps of the default batch, and holds the text ten times.
FACTS = planning.ScheduleFacts(
    rows_per_epoch=32_000, passes_per_epoch=10, max_seq_length=128, hidden_size=128
)
NEW = StoredRun()
ADAPT = {"init_checkpoint": "start"}


def resolve(flags, stored=NEW, options_class=PretrainOptions, **facts):
    return resolve_options(options_class(output_dir="run", **flags), stored, **facts)


def resolve_options(options, stored, **facts):
    settings = planning.resolve_settings(options, stored)
    settings = planning.fit_to_records(settings, options, has_vocabulary=True, stored_masks=None)
    schedule = planning.resolve_schedule(options, stored, settings, dataclasses.replace(FACTS, **facts))
    return Plan(origin=Origin(), data=DataFacts(train_data="data"), settings=settings, schedule=schedule)


def run_of(flags, **facts):
    """The run that a first start with these flags leaves."""
    return StoredRun(step=5, plan=resolve(flags, **facts), flags=flags)


def assert_has(plan, expected):
    assert {name: plan.to_dict()[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("flags", "facts", "expected"),
    [
        ({}, {}, {"recipe": "fast", "learning_rate": 3e-3, "num_train_steps": 1000, "num_warmup_steps": 50}),
        ({}, {}, {"precision": "bfloat16", "optimizer": "adamw", "beta_2": 0.98, "pack_sequences": True}),
        ({}, {"hidden_size": 256}, {"learning_rate": 1.5e-3, "learning_rate_chosen_by": "the recipe"}),
        ({"train_batch_size": 8}, {}, {"learning_rate": 1.5e-3, "num_train_steps": 4000}),
        ({}, {"rows_per_epoch": 32}, {"num_train_steps": 100, "num_warmup_steps": 30}),
        ({}, {"rows_per_epoch": 32e7}, {"num_train_steps": 1_000_000}),
        (ADAPT, {}, {"recipe": "adapt", "masked_lm_prob": 0.3, "learning_rate": 7.5e-5}),
        (ADAPT, {"rate_from_trials": 2e-3}, {"learning_rate": 2e-3, "learning_rate_chosen_by": "trials"}),
        (ADAPT, {"rows_per_epoch": 64}, {"num_train_steps": 2}),
        (ADAPT, {"rows_per_epoch": 320_000}, {"num_train_steps": 2000}),
        (
            {"recipe": "original"},
            {},
            {"learning_rate": 5e-5, "num_train_steps": 100_000, "num_warmup_steps": 10_000},
        ),
        (
            {"recipe": "original"},
            {},
            {"precision": "float32", "optimizer": "bert_adam", "dropout_prob": None},
        ),
        ({"learning_rate": 0}, {}, {"learning_rate": 0, "learning_rate_chosen_by": None}),
        (
            {"num_train_epochs": 0.5, "warmup_proportion": 0.4},
            {},
            {"num_train_steps": 500, "num_warmup_steps": 200},
        ),
        ({"train_hours": 2}, {"steps_in_train_hours": 77}, {"num_train_steps": 77, "train_hours": 2}),
        ({"num_warmup_steps": 0}, {}, {"num_warmup_steps": 0}),
        ({"schedule": "wsd", "num_train_steps": 9000}, {}, {"num_warmup_steps": 100}),
        ({"dynamic_masking": False} | ADAPT, {}, {"dynamic_masking": False, "masked_lm_prob": None}),
    ],
)
def test_a_new_run(flags, facts, expected):
    assert_has(resolve(flags, **facts), expected)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"train_batch_size": 8, "random_seed": 3}, {}, {"train_batch_size": 8, "random_seed": 3}),
        (
            {"train_batch_size": 8},
            {"train_batch_size": 32},
            {"train_batch_size": 32, "num_train_steps": 4000},
        ),
        ({"schedule": "wsd"}, {"schedule": "linear"}, {"schedule": "linear"}),
        ({"freeze": "embeddings"} | ADAPT, {}, {"freeze": "embeddings", "recipe": "adapt"}),
        ({"freeze": "embeddings"} | ADAPT, {"freeze": "none"}, {"freeze": None}),
        ({"eval_file": "held"}, {"eval_file": ""}, {"eval_file": ""}),
        ({"input_file": "a,b", "input_weights": "1,3"}, {"input_weights": ""}, {"input_weights": None}),
        ({"recompute_activations": True}, {"recompute_activations": False}, {"recompute_activations": False}),
        # A longer run keeps its rate and the warm-up that it has had.
        ({}, {"num_train_steps": 5000}, {"learning_rate": 3e-3, "num_warmup_steps": 50}),
        (
            {"warmup_proportion": 0.1},
            {"num_train_steps": 5000, "warmup_proportion": 0.1},
            {"num_warmup_steps": 100},
        ),
        ({"warmup_proportion": 0.1}, {"warmup_proportion": 0.2}, {"num_warmup_steps": 200}),
        ({"num_train_epochs": 2}, {"num_train_steps": 2000}, {"num_train_epochs": 2}),
        ({"num_train_epochs": 2}, {"num_train_steps": 3000}, {"num_train_epochs": None}),
        ({"num_train_epochs": 2}, {"train_batch_size": 16}, {"num_train_steps": 4000}),
        ({"train_hours": 1}, {}, {"num_train_steps": 70}),
        ({"train_hours": 1}, {"train_hours": 3}, {"num_train_steps": 210}),
        ({}, {"learning_rate": 3e-3}, {"learning_rate_chosen_by": "the recipe"}),
        ({}, {"learning_rate": 1e-3}, {"learning_rate": 1e-3, "learning_rate_chosen_by": None}),
        # Another recipe replaces what the old one chose, but not what flags gave.
        (
            {},
            {"recipe": "original"},
            {"optimizer": "bert_adam", "learning_rate": 5e-5, "precision": "bfloat16"},
        ),
        (
            {"optimizer": "lamb", "learning_rate": 0.1},
            {"recipe": "original"},
            {"optimizer": "lamb", "learning_rate": 0.1},
        ),
    ],
)
def test_a_resumed_run(first, second, expected):
    assert_has(resolve(second, run_of(first, steps_in_train_hours=70)), expected)


def other_value(field):
    """A valid value for a flag that differs from every recipe's default."""
    kind = value_type(field)
    if typing.get_origin(kind) is typing.Literal:
        return {"recipe": "original", "precision": "float16", "schedule": "wsd", "optimizer": "lamb"}[
            field.name
        ]
    if kind is bool:
        return field.name in ("recompute_activations", "do_whole_word_mask")
    return {int: 7, float: 0.25}.get(kind, "1")


@pytest.mark.parametrize(
    "field",
    [field for field in dataclasses.fields(PretrainOptions) if field.name in resolve({}).to_dict()],
    ids=lambda field: field.name,
)
def test_each_flag_of_the_plan_reaches_it_and_is_kept(field):
    assert field.default is None, "A default other than None could not be told from a flag that was given."
    if field.name in ("init_checkpoint", "max_seq_length"):  # These come from the model and the records.
        return
    value = other_value(field)
    run = run_of({field.name: value}, steps_in_train_hours=70)
    assert run.plan.to_dict()[field.name] == value != resolve({}).to_dict()[field.name]
    assert resolve({}, run) == run.plan


def test_equal_options_act_alike():
    run = run_of({"train_batch_size": 8, "random_seed": 3, "schedule": "wsd"})
    copied = dataclasses.replace(PretrainOptions(output_dir="run"), num_train_steps=7)
    assert copied == PretrainOptions(output_dir="run", num_train_steps=7)
    expected = {"train_batch_size": 8, "random_seed": 3, "schedule": "wsd", "num_train_steps": 7}
    assert_has(resolve_options(copied, run), expected)
    assert not dataclasses.replace(PretrainOptions(output_dir="run"), do_eval=True).trains


@pytest.mark.parametrize(
    ("stored", "options_class", "recipe"),
    [
        (NEW, OriginalOptions, "original"),
        (run_of({}), OriginalOptions, "fast"),
        (StoredRun(step=5), PretrainOptions, "original"),
    ],
)
def test_the_originals_script_and_its_runs_have_its_recipe(stored, options_class, recipe):
    assert resolve({}, stored, options_class).settings.recipe == recipe


@pytest.mark.parametrize(
    ("flags", "stored", "is_timed", "is_tried"),
    [
        ({}, NEW, False, False),
        (ADAPT, NEW, False, True),
        (ADAPT | {"learning_rate": 1e-4}, NEW, False, False),
        (ADAPT | {"train_hours": 1}, NEW, True, True),
        (ADAPT, run_of(ADAPT), False, False),
        ({"recipe": "adapt"}, run_of({}), False, True),
        ({"train_hours": 1}, run_of({}), True, False),
        ({"train_hours": 2}, run_of({"train_hours": 1}, steps_in_train_hours=70), False, False),
    ],
)
def test_speed_and_rates_are_measured_only_once(flags, stored, is_timed, is_tried):
    options = PretrainOptions(output_dir="run", **flags)
    settings = planning.resolve_settings(options, stored)
    assert planning.needs_timing(options, stored) == is_timed
    assert planning.needs_rate_trials(options, stored, settings) == is_tried


def test_records_without_a_vocabulary_keep_their_masks():
    def fitted(**flags):
        options = PretrainOptions(output_dir="run", **flags)
        settings = planning.resolve_settings(options, NEW)
        return planning.fit_to_records(settings, options, has_vocabulary=False, stored_masks=20)

    assert (fitted().dynamic_masking, fitted().max_predictions_per_seq) == (False, 20)
    assert fitted(dynamic_masking=True).dynamic_masking
    for flag in ({"masked_lm_prob": 0.2}, {"do_whole_word_mask": False}):
        with pytest.raises(BertsmithError, match="cannot change stored masks"):
            fitted(**flag)
