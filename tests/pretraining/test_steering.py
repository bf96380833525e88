"""Budgets, mixtures, schedules, and what a run keeps from one start to the next."""

import json
import math
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import bertsmith
from bertsmith.estimator.schedules import WarmupStableDecay
from bertsmith.estimator.timing import Timing
from bertsmith.formats import checkpoint
from bertsmith.formats.history import by_part, metrics_of, read_history
from bertsmith.formats.loading import load_model
from bertsmith.pretraining.forecast import Pace
from bertsmith.records.sets import open_records
from bertsmith.runs.stored import read_settings
from tests.pretraining import support

pytestmark = pytest.mark.slow

NO_STEPS = {"num_train_steps": None, "num_warmup_steps": None}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def story(tmp_path_factory, inputs):
    """`run` is made longer by a command with nothing but the new length. `long` had that from the start."""
    folder = tmp_path_factory.mktemp("story")
    flags = {
        "do_train": True,
        "input_file": f"{inputs / 'train'},{inputs / 'held'}",
        "input_weights": "1,3",
        "eval_file": f"{inputs / 'train'},{inputs / 'held'}",
        "bert_config_file": inputs / "config.json",
        "recipe": "fast",
        "schedule": "wsd",
        "learning_rate": 0.01,
        "num_warmup_steps": 2,
        "train_batch_size": 8,
        "eval_batch_size": 50,
        "dropout_prob": 0.2,
        "random_seed": 7,
        "keep_checkpoint_max": 1,
    }
    with support.without_xla():
        for name, steps in (("long", 20), ("run", 10)):
            bertsmith.pretrain(
                bertsmith.PretrainOptions(output_dir=folder / name, num_train_steps=steps, **flags)
            )
        shutil.copytree(folder / "run", folder / "short")
        bertsmith.pretrain(
            bertsmith.PretrainOptions(output_dir=folder / "run", num_train_steps=20, do_train=True)
        )
    return folder


def test_a_longer_wsd_run_ends_like_one_that_was_long_from_the_start(story):
    assert checkpoint.list_steps(str(story / "short")) == [8, 10]
    assert checkpoint.list_steps(str(story / "run")) == [16, 20]
    support.assert_same_weights(support.weights(story / "run"), support.weights(story / "long"))
    assert read_settings(str(story / "run")) == read_settings(str(story / "long"))
    for name in ("run", "long"):
        assert [e["step"] for e in read_history(str(story / name)) if e["mode"] == "eval"] == [0, 20]


def test_the_shorter_runs_model_is_kept(story):
    for kept in ("decayed-10", "decayed-10/best"):
        np.testing.assert_equal(load_model(story / "run" / kept).weights, load_model(story / "short").weights)


@given(st.integers(1, 300), st.integers(0, 300), st.integers(0, 100))
def test_wsd_begins_alike_at_any_length_and_ends_at_zero(steps, more, warmup):
    short, long = (WarmupStableDecay(0.5, each, warmup) for each in (steps, steps + more))
    rates, longer = (schedule(tf.range(steps + 1, dtype=tf.int64)).numpy() for schedule in (short, long))
    np.testing.assert_array_equal(rates[: short.decay_start], longer[: short.decay_start])
    assert (rates[warmup : short.decay_start] == 0.5).all() and rates[-1] == 0
    assert (np.diff(rates[max(warmup, short.decay_start) :]) < 0).all()


def test_a_finished_run_refuses_other_settings_and_names_them(story, cli, inputs, tmp_path):
    run = shutil.copytree(story / "long", tmp_path / "run")
    before = contents(run)

    def refusal(**flags):
        return cli("pretrain", output_dir=run, export_dir=tmp_path / "out", status=1, **flags).err

    error = refusal(input_weights="3,1", learning_rate=0.02, num_train_steps=20)
    assert "holds a finished run" in error and "input_weights was 1,3 and is 3,1" in error
    assert "learning_rate was 0.01 and is 0.02" in error
    assert "the training data changed" in refusal(input_file=inputs / "held", input_weights="")
    assert "the held-out data changed" in refusal(eval_file=inputs / "held")
    assert "num_train_steps was 20 and is 10" in refusal(num_train_steps=10)
    assert "other weights" in refusal(init_checkpoint=story / "short", num_train_steps=30)
    assert contents(run) == before and not (tmp_path / "out").exists()


def test_each_eval_entry_has_the_metrics_that_it_would_have_alone(story, pretrain, inputs):
    parts = by_part(metrics_of(read_history(str(story / "long"))[-1]))
    assert list(parts) == ["", "train", "held"]
    pretrain(output_dir=story / "long", do_train=False, do_eval=True, eval_file=inputs / "held")
    alone = support.read_results(story / "long")
    assert parts["held"] | {"global_step": 20} == pytest.approx(alone, rel=1e-4)
    assert parts["held"]["loss"] != parts["train"]["loss"]


def test_every_start_is_on_record_and_the_card_has_no_path(story, cli, inputs, tmp_path):
    first, second = json.loads(cli("inspect", story / "run", json=True).out)["starts"]
    assert (first["step"], second["step"]) == (0, 8)
    assert (
        second["command"]
        == f"bertsmith pretrain --output_dir={story}/run --do_train=true --num_train_steps=20"
    )
    assert second["flags"]["input_file"] == f"{inputs}/train,{inputs}/held"
    assert first["corpus"][str(support.CORPUS)] == support.CORPUS.stat().st_size
    shown = cli("inspect", story / "run").out
    assert shown.count(f"TensorFlow {tf.__version__}") == 1 and "at step 8" in shown
    assert str(support.CORPUS) in cli("inspect", inputs / "train").out

    shutil.copytree(story / "run", tmp_path / "copy")
    notes = json.loads((tmp_path / "copy/bertsmith.json").read_text())
    notes["facts"]["init_checkpoint"] = str(story / "short")
    (tmp_path / "copy/bertsmith.json").write_text(json.dumps(notes))
    cli("export", checkpoint=tmp_path / "copy/best", export_dir=tmp_path / "out", format="huggingface")
    card, notes = ((tmp_path / "out" / name).read_text() for name in ("README.md", "bertsmith.json"))
    assert f"TensorFlow {tf.__version__}" in card and "| corpus | 2 files" in card and "| short |" in card
    assert "| from step 8 | num_train_steps was 10 and is 20 |" in card
    assert str(tmp_path.parent) not in card + notes and "fixtures" not in card + notes


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 1, "starts": [{"step": 1}]}'])
def test_a_damaged_record_of_starts_costs_only_itself(story, cli, tmp_path, content):
    (shutil.copytree(story / "run", tmp_path / "run") / "starts.json").write_text(content)
    outcome = cli("inspect", tmp_path / "run")
    assert "starts.json is damaged" in outcome.err and "masked_lm_loss" in outcome.out


def test_several_runs_share_a_table_and_a_plot(story, cli, inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(story)
    lines = cli("inspect", "short", "run", plot=tmp_path / "both.svg").out.splitlines()
    assert lines[0].split() == ["short", "run"] and ["num_train_steps", "10", "20"] in map(str.split, lines)
    assert not any(line.startswith("recipe") for line in lines)
    assert "short: evaluation on held" in (tmp_path / "both.svg").read_text()
    assert list(json.loads(cli("inspect", "short,run", json=True).out)["runs"]) == ["short", "run"]
    assert "only runs, or only records" in cli("inspect", "run", inputs / "train", status=1).err


@support.without_xla()
def test_a_default_that_is_typed_wins_over_the_folder(story, cli, inputs, tmp_path):
    (shutil.copytree(story / "short", tmp_path / "run") / "starts.json").unlink()  # As in a released run.
    given = {"input_file": inputs / "train", "input_weights": "", "schedule": "linear"}
    log = cli(
        "pretrain",
        do_train=True,
        output_dir=tmp_path / "run",
        train_batch_size=32,
        num_train_steps=40,
        **given,
    ).err
    before, after = (read_settings(str(folder)) for folder in (story / "short", tmp_path / "run"))
    rewarming = ("rewarm_start", "rewarm_end", "rewarm_share")
    changed = {name for name in before if before[name] != after.get(name)}
    assert changed == {*given, "train_batch_size", "num_train_steps", "train_data", "train_rows", *rewarming}
    assert "warms up again" in log


def test_epochs_and_a_share_of_warmup(pretrain, inputs, tmp_path):
    count = open_records(str(inputs / "train")).count
    assert "are 0.5" in pretrain(**NO_STEPS, num_train_epochs=0.5, warmup_proportion=0.4).err
    settings, steps = read_settings(str(tmp_path / "run")), math.ceil(count / 16)
    assert (settings["num_train_steps"], settings["num_warmup_steps"]) == (steps, int(0.4 * steps))


def test_hours_are_turned_into_steps_once(pretrain, tmp_path):
    assert "measure the speed" in pretrain(**NO_STEPS, train_hours=0.0005).err
    steps = checkpoint.last_step(str(tmp_path / "run"))
    same, longer = (pretrain(**NO_STEPS, train_hours=hours).err for hours in (0.0005, 0.001))
    assert f"at step {steps:,} of {steps:,}" in same and "measure the speed" not in same + longer
    assert checkpoint.last_step(str(tmp_path / "run")) == 2 * steps


@given(st.floats(0.5, 1000), st.floats(0.01, 10), st.floats(0, 100), st.integers(1, 1000))
def test_the_steps_fill_the_time(hours, step, evaluation, period):
    pace = Pace(Timing(60, step, evaluation, 1, 1), 1, period)
    steps = pace.steps_in(hours, 100, 0)
    assert pace.seconds_for(steps) <= 3600 * hours - 100 + 1e-3 < pace.seconds_for(steps + 1) + 1


def test_a_dry_run_reports_costs_and_writes_nothing(pretrain, inputs, tmp_path):
    flags = {"input_file": f"{inputs / 'train'},{inputs / 'held'}", "input_weights": "0.5,0.5"}
    flags |= {"eval_file": inputs / "held", "pack_sequences": True, "export_dir": tmp_path / "export"}
    report = pretrain(xla=True, dry_run=True, num_train_steps=None, train_hours=0.02, **flags).out
    for name in ("epochs of", "sequences per second", "time evaluating", "total time", "peak memory", "disk"):
        assert name in report
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "messages"),
    [
        ({"input_weights": "0.3,0.7"}, ["0.3,0.7", "train: 2 against 1"]),
        ({"input_weights": "-1"}, ["is -1 for --input_file=", "none below 0"]),
        ({"input_weights": "0"}, ["not all 0"]),
        ({"input_weights": "nan"}, ["Give numbers"]),
        ({"input_weights": "30%"}, ["Give numbers"]),
        ({"input_weights": "1,1e-9", "input_file": "a,b"}, ["at least 0.0001"]),
        ({"train_hours": 2}, ["--num_train_steps=6", "--train_hours=2"]),
        ({"num_train_steps": 100_000, "num_train_epochs": 3}, ["=100000", "--num_train_epochs=3"]),
        ({"warmup_proportion": 0.1}, ["--num_warmup_steps=1", "--warmup_proportion=0.1"]),
        ({"num_train_steps": None, "train_hours": 0}, ["nothing would be trained"]),
        ({"dry_run": True, "do_train": False, "do_eval": True}, ["Add --do_train"]),
        ({"recipe": "adapt"}, ["--init_checkpoint"]),
        ({"transfer_vocabulary": True}, ["--init_checkpoint"]),
        ({"freeze": "embeddings"}, ["--init_checkpoint"]),
        ({"freeze": "layers"}, ["a number of layers"]),
    ],
)
def test_what_cannot_be_planned_is_refused(pretrain, tmp_path, flags, messages):
    error = pretrain(status=1, **flags).err
    assert all(message in error for message in messages) and not list(tmp_path.iterdir())


def test_a_new_vocabulary_with_frozen_layers(story, pretrain, cli, tmp_path):
    old = load_model(story / "long")
    specials, tokens = old.vocabulary.tokens[:5], [t for t in old.vocabulary.tokens[5:] if t != "the"]
    (tmp_path / "vocab.txt").write_text("\n".join([*tokens[::-1], *specials]))
    cli(
        "create-data",
        input_file=support.CORPUS,
        vocab_file=tmp_path / "vocab.txt",
        output_file=tmp_path / "new",
        max_seq_length=32,
        max_unknown_share=1,
    )
    flags = {"input_file": tmp_path / "new", "init_checkpoint": story / "long", "bert_config_file": None}
    assert "--transfer_vocabulary" in pretrain(status=1, **flags).err
    flags |= {"transfer_vocabulary": True, "recipe": "adapt"}
    assert "names 2 layers, and the model has 1" in pretrain(status=1, freeze=2, **flags).err
    pretrain(freeze=1, **flags)

    new = load_model(tmp_path / "run")
    assert new.config.vocab_size == len(new.vocabulary) == 85
    same = {name for name, value in new.weights.items() if np.array_equal(value, old.weights[name])}
    assert same == {name for name in new.weights if "/layer_0/" in name}
