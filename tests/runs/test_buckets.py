"""A run in a bucket, for which fsspec's store in memory stands in. tests/peers has a real S3 server."""

import contextlib
import os
import signal
import tempfile
import threading
import time
import uuid
from unittest import mock

import fsspec
import pytest

from bertsmith import files
from bertsmith.errors import BertsmithError, TrainingStopped
from bertsmith.estimator import Estimator, RunConfig
from bertsmith.estimator import model_dir as folder
from bertsmith.files.remote import faults, stores
from bertsmith.formats import checkpoint
from bertsmith.formats.history import read_history
from bertsmith.formats.loading import load_model
from bertsmith.records import streaming
from bertsmith.records.feed import RecordFeed
from tests.estimator.test_estimator import line_fn, points
from tests.formats.models import random_model, save_run
from tests.pretraining import support

MEMORY = fsspec.filesystem("memory")


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setenv(faults.PATIENCE_VARIABLE, "0")
    return f"memory://{uuid.uuid4().hex}/run"


def train(run, steps, progress=lambda *_: None, **settings):
    config = RunConfig(jit_compile=False, save_summary_steps=1, save_checkpoints_steps=10, **settings)
    Estimator(line_fn, run, config).train(lambda: points().repeat(), max_steps=steps, progress=progress)


@contextlib.contextmanager
def before_each(method, action):
    """Calls `action(url)` before each such request. The URL is the last of the request's paths."""
    real = getattr(stores._Memory, method)

    def request(self, *arguments):
        action([each for each in arguments if isinstance(each, str)][-1])
        return real(self, *arguments)

    with mock.patch.object(stores._Memory, method, request):
        yield


@contextlib.contextmanager
def every_state(bucket):
    """Yields a list that collects each state in which a kill could leave the bucket, without its locks."""
    states = []

    def note(_):
        paths = [path for path in MEMORY.find(bucket) if "lock/" not in path and "/probe-" not in path]
        state = {path: MEMORY.cat_file(path) for path in paths}
        if state not in states:
            states.append(state)

    with before_each("write", note), before_each("delete", note), before_each("copy", note):
        yield states
    note(bucket)


def restore(bucket, state):
    files.remove(bucket)
    for path, content in state.items():
        MEMORY.pipe_file(path, content)


@pytest.mark.parametrize("request_name", ["info", "ls", "cat_file"])
def test_an_outage_neither_starts_the_run_again_nor_condemns_a_checkpoint(run, request_name):
    train(run, 20)
    outage = mock.patch.object(type(MEMORY), request_name, side_effect=ConnectionError("unreachable"))
    with outage, pytest.raises(OSError, match="unreachable"):
        train(run, 30)
    assert len(read_history(run)) == 20 and checkpoint.list_steps(run) == [10, 20]


def test_a_damaged_checkpoint_is_passed_over(run, caplog):
    train(run, 20)
    files.write_bytes(f"{run}/model.ckpt-20{checkpoint.DATA_SUFFIX}", b"cut")
    train(run, 30)
    assert f"{run}/model.ckpt-20 is damaged" in caplog.text
    assert [entry["step"] for entry in read_history(run)] == list(range(1, 31))


@pytest.mark.parametrize(("seconds", "uploads"), [(60, 4), (0, 25)])
def test_the_history_is_uploaded_at_checkpoints_and_once_a_minute(run, monkeypatch, seconds, uploads):
    monkeypatch.setattr(folder, "SECONDS_BETWEEN_UPLOADS", seconds)
    written = []
    with before_each("write", written.append):
        train(run, 25)
    assert written.count(f"{run}/metrics.jsonl") == uploads
    assert [entry["step"] for entry in read_history(run)] == list(range(1, 26))


def test_a_resumed_run_has_one_file_of_events_and_its_profile(run):
    train(run, 10)
    train(run, 20, profile_steps=2)
    assert len(files.glob(f"{run}/events.*.bertsmith")) == 1
    assert files.glob(f"{run}/plugins/profile/**/*.xplane.pb")


def test_steps_go_on_during_an_upload_and_the_local_disk_holds_one_checkpoint(run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    has_reached_step_20 = threading.Event()
    staged = []

    def hold_up(url):
        assert has_reached_step_20.wait(60)
        staged.append(len(list(tmp_path.rglob("model.ckpt-*.index"))))

    with before_each("upload", hold_up):
        train(run, 50, progress=lambda stage, step, *_: step == 20 and has_reached_step_20.set())
    assert staged == [1] * 10
    assert checkpoint.list_steps(run) == [10, 20, 30, 40, 50] and not list(tmp_path.iterdir())


def test_a_signal_during_the_last_upload_is_answered(run):
    def signal_once(url):
        if url.endswith(".index"):
            time.sleep(0.5)  # By then the loop has ended.
            os.kill(os.getpid(), signal.SIGTERM)

    with before_each("upload", signal_once), pytest.raises(TrainingStopped, match="saved at step 5"):
        train(run, 5)
    assert checkpoint.list_steps(run) == [5]


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_streamed_records_come_in_the_order_of_local_ones(run, cli, tmp_path, monkeypatch, compression):
    monkeypatch.setattr(streaming, "RECORDS_PER_CHUNK", 7)
    monkeypatch.setattr(streaming, "_MOST_OPEN_SHARDS", 2)  # Shards are closed too early, and opened again.
    flags = {"input_file": support.CORPUS, "vocab_file": support.VOCAB, "max_seq_length": 32, "num_shards": 3}
    batches = []
    for place in (run, tmp_path):
        cli("create-data", **flags, output_file=f"{place}/train", compression=compression)
        dataset = RecordFeed(support.open_records(f"{place}/train")).for_training({"batch_size": 16})
        batches.append([batch["input_ids"].numpy().tolist() for batch in dataset.take(30)])
    assert batches[0] == batches[1]


def test_a_failed_upload_stops_the_run_and_costs_no_checkpoint(run):
    def fail(url):
        if "ckpt-20" in url:
            raise faults.failure(url, "unreachable")

    with before_each("upload", fail), pytest.raises(OSError, match="unreachable"):
        train(run, 10**6, keep_checkpoint_max=1)
    assert checkpoint.list_steps(run) == [10]


@pytest.mark.slow
def test_after_a_kill_a_run_ends_as_on_disk(run, pretrain, inputs, tmp_path):
    """tests/long tries every moment."""
    check_kills(run, pretrain, inputs, tmp_path, moments=slice(5, None, 9))


def check_kills(run, pretrain, inputs, tmp_path, *, moments):
    bucket = run.removesuffix("/run")
    flags = {"save_checkpoints_steps": 3, "eval_every_steps": 3, "keep_checkpoint_max": 1, "do_eval": True}
    flags |= {"eval_file": inputs / "held"}
    pretrain(**flags, export_dir=tmp_path / "model")
    flags |= {"output_dir": run, "export_dir": f"{bucket}/model"}
    with every_state(bucket) as states:
        pretrain(**flags)

    # Another name for an event file makes no other case.
    cases = {frozenset(path for path in state if "events.out" not in path): state for state in states}
    assert len(cases) > 25
    for state in list(cases.values())[moments]:
        restore(bucket, state)
        pretrain(**flags)
        support.assert_same_weights(support.weights(run), support.weights(tmp_path / "run"))
        support.assert_same_weights(support.weights(f"{run}/best"), support.weights(tmp_path / "run/best"))
        support.assert_same_weights(
            load_model(f"{bucket}/model").weights, load_model(tmp_path / "model").weights
        )
        assert files.read_text(f"{run}/eval_results.txt") == (tmp_path / "run/eval_results.txt").read_text()


@pytest.mark.parametrize("format", ["checkpoint", "huggingface"])
def test_an_export_is_the_old_model_or_the_new_one_or_none(run, cli, tmp_path, format):
    bucket = run.removesuffix("/run")
    old, new = random_model(num_hidden_layers=1), random_model(num_hidden_layers=2)
    flags = {"export_dir": f"{bucket}/model", "format": format}
    cli("export", checkpoint=save_run(old, tmp_path / "old"), **flags)
    names = files.list_dir(f"{bucket}/model")
    with every_state(bucket) as states:
        cli("export", checkpoint=save_run(new, tmp_path / "new"), **flags)

    layers = []
    for state in states:
        restore(bucket, state)
        try:
            layers.append(load_model(f"{bucket}/model").config.num_hidden_layers)
            assert set(names) <= set(files.list_dir(f"{bucket}/model"))
        except BertsmithError:
            layers.append(None)
        cli("export", checkpoint=tmp_path / "new", **flags)
        assert files.list_dir(f"{bucket}/model") == names
    assert list(dict.fromkeys(layers)) == [1, None, 2]


def test_a_users_file_in_a_half_replaced_export_is_kept(run, cli, tmp_path):
    flags = {"checkpoint": save_run(random_model(), tmp_path / "run"), "export_dir": run}
    with before_each("copy", mock.Mock(side_effect=faults.failure(run, "unreachable"))):
        cli("export", **flags, status=1)
    files.write_text(f"{run}/notes.txt", "mine")
    assert "notes.txt is yours" in cli("export", **flags, status=1).err


def test_a_set_of_records_is_the_old_one_or_the_new_one_or_refused(run, cli):
    bucket = run.removesuffix("/run")
    flags = {"input_file": support.CORPUS, "vocab_file": support.VOCAB, "output_file": f"{bucket}/train"}
    flags |= {"max_seq_length": 32, "num_shards": 2}
    cli("create-data", **flags, random_seed=1)
    with every_state(bucket) as states:
        cli("create-data", **flags)
    whole = states[-1]

    found = []
    for state in states:
        restore(bucket, state)
        try:
            found.append(support.open_records(f"{bucket}/train*").fingerprint)
            cli("inspect", f"{bucket}/train", verify=True)
        except BertsmithError as error:
            assert "being renamed" in str(error)
        cli("create-data", **flags)
        assert {path: MEMORY.cat_file(path) for path in MEMORY.find(bucket)} == whole
    assert len(set(found)) == 2
