"""A run on an object store, for which TensorFlow's in-memory file system stands in."""

from unittest import mock

import pytest
import tensorflow as tf
from tensorflow.python.lib.io import _pywrap_file_io
from tensorflow.python.training import py_checkpoint_reader

from bertsmith import files
from bertsmith.estimator import Estimator, RunConfig, events
from bertsmith.estimator import model_dir as folder
from bertsmith.formats import checkpoint
from bertsmith.formats.history import read_history
from tests.estimator.test_estimator import line_fn, points

OUTAGE = "Error executing an HTTP request: libcurl code 6 meaning 'Couldn't resolve host name'"


@pytest.fixture
def run(tmp_path):
    return f"ram://{tmp_path.name}/run"


def train(run, steps):
    config = RunConfig(jit_compile=False, save_summary_steps=1, save_checkpoints_steps=10)
    Estimator(line_fn, run, config).train(lambda: points().repeat(), max_steps=steps)


def test_an_outage_does_not_start_the_run_again(run, monkeypatch):
    train(run, 20)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="HTTP request"):
        for name in ("Stat", "IsDirectory"):
            patch.setattr(
                _pywrap_file_io, name, mock.Mock(side_effect=tf.errors.UnavailableError(None, None, OUTAGE))
            )
        train(run, 30)
    assert len(read_history(run)) == 20 and checkpoint.list_steps(run) == [10, 20]


@pytest.mark.parametrize(
    "words",
    ["{}", "Unable to read file (a). Perhaps the file is corrupt or has format changes (failed to read: {})"],
)
def test_a_network_error_does_not_condemn_a_checkpoint(run, monkeypatch, words):
    def reader(prefix, real=py_checkpoint_reader.CheckpointReader):
        if prefix.endswith(b"-20"):
            raise RuntimeError(words.format(OUTAGE))
        return real(prefix)

    train(run, 20)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="HTTP request"):
        patch.setattr(py_checkpoint_reader, "CheckpointReader", reader)
        train(run, 30)
    assert len(read_history(run)) == 20 and checkpoint.list_steps(run) == [10, 20]


@pytest.mark.parametrize(("seconds", "uploads"), [(60, [10, 10, 5]), (0, [1] * 25)])
def test_the_history_is_uploaded_at_checkpoints_and_once_a_minute(run, monkeypatch, seconds, uploads):
    monkeypatch.setattr(folder, "SECONDS_BETWEEN_UPLOADS", seconds)
    monkeypatch.setattr(files, "open_binary", opened := mock.Mock(wraps=files.open_binary))
    with mock.patch.object(
        events.EventWriter, "add", autospec=True, side_effect=events.EventWriter.add
    ) as add:
        train(run, 25)
    assert [len(call.args) - 1 for call in add.mock_calls] == [0, *uploads]
    assert opened.mock_calls.count(mock.call(f"{run}/metrics.jsonl", "ab")) == len(uploads)
    assert [entry["step"] for entry in read_history(run)] == list(range(1, 26))
