"""However a run is cut short, the same command ends with the same bits."""

import functools
import itertools
import os
import resource
import signal
import subprocess
import sys

import pytest

from bertsmith import files
from bertsmith.estimator.evaluation import Evaluation
from bertsmith.estimator.model_dir import ModelDir
from bertsmith.formats import checkpoint
from bertsmith.formats.assets import Assets
from bertsmith.formats.history import read_history
from bertsmith.records.feed import RecordFeed
from tests.pretraining import support

pytestmark = pytest.mark.slow

SETTINGS = {
    "num_train_steps": 12,
    "save_checkpoints_steps": 4,
    "eval_every_steps": 4,
    "save_summary_steps": 2,
    "pack_sequences": True,
    "dynamic_masking": True,
}


@pytest.fixture(scope="module")
def flags(common_flags, inputs):
    return common_flags | SETTINGS | {"eval_file": inputs / "held"}


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert run_process(folder, flags)[0] == 0
    return folder / "run"


def run_process(folder, flags, prepare=None, xla=False):
    (log := folder / "log").unlink(missing_ok=True)
    process = support.start_pretraining(log, flags | {"output_dir": folder / "run"}, prepare=prepare, xla=xla)
    return support.exit_status(process), log.read_text()


def assert_ended_like(unbroken, folder):
    def course(folder):
        return [(e["mode"], e["step"], e["loss"]) for e in read_history(str(folder)) if e["mode"] == "eval"]

    support.assert_same_weights(support.weights(folder), support.weights(unbroken))
    support.assert_same_weights(support.weights(folder / "best"), support.weights(unbroken / "best"))
    assert course(folder) == course(unbroken)
    steps = [entry["step"] for entry in read_history(str(folder)) if entry["mode"] == "train"]
    assert steps == sorted(set(steps))


def die_before_renaming(name):
    def rename(source, target, rename=os.replace):
        if os.fspath(target).endswith(name):
            signal.raise_signal(signal.SIGKILL)
        rename(source, target)

    os.replace = rename


def test_kills_between_compiled_steps_and_in_the_middle_of_saves(flags, tmp_path):
    (whole := tmp_path / "whole").mkdir()
    assert run_process(whole, flags, xla=True)[0] == 0
    for die in (
        functools.partial(support.raise_signal_at, 6, signal.SIGKILL),
        functools.partial(die_before_renaming, "run/model.ckpt-8.index"),
        functools.partial(die_before_renaming, "run/checkpoint"),
    ):
        assert run_process(tmp_path, flags, die, xla=True)[0] == -signal.SIGKILL
    status, log = run_process(tmp_path, flags, xla=True)
    assert status == 0 and "Resuming at step 8" in log
    assert_ended_like(whole / "run", tmp_path / "run")
    assert not list((tmp_path / "run").rglob("*.partial"))


def signal_during(owner, name, number, call=1):
    """Makes this process signal itself on entering the `call`th call of a function."""
    real, calls = getattr(owner, name), itertools.count(1)

    def replaced(*arguments, **keywords):
        if next(calls) == call:
            signal.raise_signal(number)
        return real(*arguments, **keywords)

    setattr(owner, name, replaced)


def test_a_signal_at_any_stage_exits_with_75_and_loses_no_evaluation(flags, unbroken, tmp_path):
    flags = flags | {"do_eval": True, "export_dir": tmp_path / "export"}
    for owner, name, call, saved in [
        (RecordFeed, "estimated_rows", 1, "before the first step"),
        (Evaluation, "over", 2, "at step 4."),  # The first is that of step 0.
        (Evaluation, "over", 3, "at step 12."),
        (ModelDir, "recording", 1, "at step 12."),  # As training starts.
        (Assets, "save", 1, "Evaluation at step 12:"),  # In the export, after the evaluation that was owed.
        (Evaluation, "over", 1, "at step 12."),  # Now none is owed, so --do_eval makes its own.
    ]:
        status, log = run_process(
            tmp_path, flags, functools.partial(signal_during, owner, name, signal.SIGUSR1, call)
        )
        assert status == 75 and saved in log and "Traceback" not in log, log
    assert not (tmp_path / "export").exists()
    assert run_process(tmp_path, flags)[0] == 0 and (tmp_path / "export/vocab.txt").exists()
    assert_ended_like(unbroken, tmp_path / "run")


def test_a_signal_while_tensorflow_is_imported(tmp_path):
    (tmp_path / "tensorflow.py").write_text("import signal; signal.raise_signal(signal.SIGUSR1)")
    command = [
        sys.executable,
        "-m",
        "bertsmith",
        "pretrain",
        "--do_train",
        "--input_file=a",
        "--output_dir=b",
    ]
    assert subprocess.run(command, cwd=tmp_path).returncode == 75


def test_the_time_limit_stops_a_long_loop(pretrain, tmp_path):
    forever = dict.fromkeys(("num_train_steps", "iterations_per_loop", "save_summary_steps"), 10**8)
    outcome = pretrain(max_run_minutes=0.1, save_checkpoints_steps=10**8, status=75, **forever)
    assert "Stopped by the time limit" in outcome.err


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))  # Enough for all but a checkpoint.


def test_signals_cost_nothing_and_a_full_disk_or_a_damaged_checkpoint_only_steps(flags, unbroken, tmp_path):
    flags, folder = flags | {"keep_checkpoint_max": 2}, tmp_path / "run"
    for step, number, expected in [(2, signal.SIGTERM, 75), (8, signal.SIGINT, 130)]:
        status, log = run_process(tmp_path, flags, functools.partial(support.raise_signal_at, step, number))
        assert status == expected and f"saved at step {step}." in log
    status, log = run_process(tmp_path, flags, limit_file_size)
    assert status == 1 and "model.ckpt-12" in log and "Traceback" not in log
    assert checkpoint.list_steps(str(folder)) == [4, 8]

    data = folder / "model.ckpt-8.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[::-1])
    status, log = run_process(tmp_path, flags)
    assert status == 0 and "model.ckpt-8 is damaged" in log and "Resuming at step 4" in log
    assert_ended_like(unbroken, folder)
    assert checkpoint.list_steps(str(folder)) == [8, 12]


def test_a_second_trainer_is_refused(pretrain, tmp_path):
    with files.exclusive(str(tmp_path / "run/.lock"), refusal=""):
        assert "Another trainer is using" in pretrain(status=1).err


def test_a_rerun_says_what_it_does(pretrain, inputs, tmp_path):
    pretrain()
    assert "Nothing is left to train" in pretrain().err

    changes = {"num_train_steps": 8, "train_batch_size": 4, "input_file": inputs / "held"}
    assert "other weights" in pretrain(init_checkpoint=tmp_path / "gone", status=1, **changes).err
    log = pretrain(init_checkpoint=tmp_path / "run/model.ckpt-6", **changes).err
    assert "Resuming at step 6" in log
    assert "num_train_steps was 6 and is 8" in log and "train_batch_size was 8 and is 4" in log
    assert "the training data changed" in log

    other = support.write_config(tmp_path, num_attention_heads=4)
    assert (
        "has 4 attention heads, but the checkpoint was trained with 2"
        in pretrain(bert_config_file=other, status=1).err
    )
