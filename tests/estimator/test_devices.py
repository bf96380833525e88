import json
import signal
import socket
from functools import partial
from unittest import mock

import pytest
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator import Estimator, EstimatorSpec, RunConfig, devices
from bertsmith.formats import checkpoint
from bertsmith.modeling import dropout
from bertsmith.optimization import create_optimizer
from tests.pretraining import support

STEPS = 12


def two_logical_cpus():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def start_workers(log, flags, prepare=(None, None)):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    return [
        support.start_pretraining(
            f"{log}{index}",
            flags,
            environment={
                "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
            },
            prepare=prepare[index],
        )
        for index in range(2)
    ]


@pytest.fixture(scope="module")
def flags(common_flags, inputs):
    """Packed rows hold very different numbers of masked tokens. Batches of 5 leave a replica short."""
    return common_flags | {
        "num_train_steps": STEPS,
        "save_checkpoints_steps": 4,
        "eval_every_steps": STEPS,
        "dropout_prob": 0,
        "pack_sequences": True,
        "dynamic_masking": True,
        "eval_file": inputs / "held",
        "do_eval": True,
        "eval_batch_size": 5,
    }


@pytest.fixture(scope="module")
def one_device(flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    assert support.exit_status(support.start_pretraining(folder / "log", flags | {"output_dir": folder})) == 0
    return folder


def assert_same_run(folder, expected):
    support.assert_same_weights(support.weights(folder), support.weights(expected), 1e-5)
    assert support.read_results(folder) == pytest.approx(support.read_results(expected), rel=1e-4)


def test_two_replicas_under_xla_give_the_results_of_one(flags, one_device, tmp_path):
    flags = flags | {"output_dir": tmp_path, "gradient_accumulation_steps": 2}
    process = support.start_pretraining(tmp_path / "log", flags, prepare=two_logical_cpus, xla=True)
    assert support.exit_status(process) == 0, (tmp_path / "log").read_text()
    assert "Training on 2 CPUs" in (tmp_path / "log").read_text()
    assert_same_run(tmp_path, one_device)


def test_two_workers_survive_a_kill_and_a_signal_and_give_the_results_of_one(flags, one_device, tmp_path):
    flags = flags | {"output_dir": tmp_path / "run", "iterations_per_loop": 1}
    log = tmp_path / "log"

    chief, other = start_workers(log, flags, (None, partial(support.raise_signal_at, 6, signal.SIGKILL)))
    assert [support.exit_status(other), support.exit_status(chief)] == [-signal.SIGKILL, 1]
    assert "Lost contact with another process" in (tmp_path / "log0").read_text()
    assert "Traceback" not in (tmp_path / "log0").read_text()

    workers = start_workers(log, flags, (None, partial(support.raise_signal_at, 6, signal.SIGTERM)))
    assert list(map(support.exit_status, workers)) == [75, 75], (tmp_path / "log0").read_text()
    assert checkpoint.list_steps(str(tmp_path / "run")) == [4, 6]

    assert list(map(support.exit_status, start_workers(log, flags))) == [0, 0]
    assert "Training on 2 CPUs in 2 processes" in (tmp_path / "log1").read_text()
    assert_same_run(tmp_path / "run", one_device)
    assert len(list((tmp_path / "run").glob("events.*"))) == 1


def train_on_dropped_ones(folder):
    two_logical_cpus()

    def model_fn(features, mode):
        # Row r of the batch reaches row r of the weight, so its gradient shows that replica's mask.
        weight = tf.compat.v1.get_variable("weight", [2, 64], initializer=tf.zeros)
        loss = tf.reduce_sum(dropout(tf.gather(weight, features), 0.5))
        return EstimatorSpec(mode, loss=loss, train_op=create_optimizer(loss, 0.1, 1, 0))

    estimator = Estimator(model_fn, folder, RunConfig(jit_compile=False))
    estimator.train(lambda: tf.data.Dataset.from_tensors([0, 1]))


def test_replicas_get_distinct_rows_and_dropout(tmp_path):
    process = support.processes.Process(target=train_on_dropped_ones, args=(str(tmp_path),))
    process.start()
    assert support.exit_status(process) == 0
    kept = support.weights(tmp_path)["weight"] != 0
    assert 15 < kept[0].sum() < 50 and 15 < kept[1].sum() < 50 and 15 < (kept[0] != kept[1]).sum() < 50


@pytest.fixture
def connect(monkeypatch):
    """`devices.connect` with an empty cache, and with `tf.distribute`'s strategies mocked."""
    for name in ("_tpu", "_cpus_or_gpus"):
        monkeypatch.setattr(devices, name, getattr(devices, name).__wrapped__)
    for name in ("TPUStrategy", "MirroredStrategy", "MultiWorkerMirroredStrategy"):
        monkeypatch.setattr(tf.distribute, name, mock.Mock(return_value=mock.Mock(num_replicas_in_sync=8)))
    return lambda **settings: devices.connect(RunConfig(**settings))


def test_a_tpu_is_resolved_connected_and_initialised_in_that_order(connect, monkeypatch):
    calls = mock.Mock()
    calls.initialize.return_value = mock.Mock(num_tasks=1, num_tpus_per_task=8)
    monkeypatch.setattr(devices.resolvers, "TPUClusterResolver", calls.resolve)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", calls.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", calls.initialize)

    found = connect(use_tpu=True, tpu_name="name", tpu_zone="zone", gcp_project="project", num_tpu_cores=8)
    resolver = calls.resolve.return_value
    assert calls.mock_calls == [
        mock.call.resolve(tpu="name", zone="zone", project="project"),
        mock.call.connect(resolver),
        mock.call.initialize(resolver),
    ]
    tf.distribute.TPUStrategy.assert_called_once_with(resolver, experimental_device_assignment=None)
    assert str(found) == "8 TPU cores"

    calls.connect.side_effect = ValueError("no such TPU")
    with pytest.raises(BertsmithError, match="Cannot use the TPU 'local': no such TPU"):
        connect(use_tpu=True)


def test_all_gpus_are_used_with_memory_growth(connect, monkeypatch):
    gpus = [tf.config.LogicalDevice(f"/device:GPU:{index}", "GPU") for index in range(2)]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", grow := mock.Mock())
    assert connect().kind == "GPU"
    assert grow.mock_calls == [mock.call(gpu, True) for gpu in gpus]
    tf.distribute.MirroredStrategy.assert_called_once_with(["/device:GPU:0", "/device:GPU:1"])


def test_slurm_variables_give_a_cluster(connect, monkeypatch):
    variables = {"STEP_NUM_TASKS": 3, "STEP_NODELIST": "node[1-2]", "STEP_TASKS_PER_NODE": "2,1"}
    for name, value in (variables | {"PROCID": 2, "JOB_ID": 701}).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    found = connect()
    (resolver,) = tf.distribute.MultiWorkerMirroredStrategy.call_args.args
    assert resolver.cluster_spec().as_dict() == {"worker": ["node1:20016", "node1:20017", "node2:20016"]}
    assert (resolver.task_id, found.processes, found.is_chief) == (2, 3, False)


@pytest.mark.parametrize(
    "text",
    [
        "{worker",
        '{"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 2}}',
        '{"cluster": {"worker": ["a:1"], "ps": ["b:1"]}, "task": {"type": "worker", "index": 0}}',
    ],
)
def test_a_bad_tf_config_is_refused(connect, monkeypatch, text):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(BertsmithError, match="TF_CONFIG"):
        connect()
