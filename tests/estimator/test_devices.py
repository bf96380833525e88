import contextlib
import json
import os
import re
import signal
import socket
import sys
import threading
import time
from functools import partial
from unittest import mock

import pytest
import tensorflow as tf
from tensorflow.python.ops import collective_ops

from bertsmith.errors import BertsmithError
from bertsmith.estimator import Estimator, EstimatorSpec, RunConfig, devices, inference
from bertsmith.formats import checkpoint
from bertsmith.modeling import dropout
from bertsmith.optimization import create_optimizer
from bertsmith.records.feed import RecordFeed
from tests.pretraining import support

pytestmark = pytest.mark.slow

STEPS = 12


def two_logical_cpus():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)


def ask_for_nccl():
    """Chooses as for GPUs, which a CPU ignores, and prints what each all-reduce and the feed are told."""
    devices.COLLECTIVES["CPU"] = devices.COLLECTIVES["GPU"]
    all_reduce, for_training = collective_ops.all_reduce_v2, RecordFeed.for_training

    def noted(*arguments, **keywords):
        print("hint", keywords["communication_hint"].lower(), flush=True)
        return all_reduce(*arguments, **keywords)

    def feed(self, params, host_share):
        print("share", host_share, flush=True)
        return for_training(self, params, host_share)

    collective_ops.all_reduce_v2, RecordFeed.for_training = noted, feed


def receive_late(folder, step):
    """Once `step` is saved, an all-reduce fails if the other worker exits within a second of its own half."""
    total = devices.Devices.total

    def late(self, *values):
        result = total(self, *values)
        if step in checkpoint.list_steps(str(folder)):
            time.sleep(1)
            host, port = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"][1].split(":")
            with socket.socket() as other:
                if other.connect_ex((host, int(port))):
                    raise tf.errors.UnavailableError(None, None, "Socket closed")
        return result

    devices.Devices.total = late


def in_turn(*functions):
    for function in functions:
        function()


def start_workers(log, flags, prepare=(None, None), command="pretrain"):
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
            command=command,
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

    late = partial(receive_late, tmp_path / "run", 6)
    workers = start_workers(log, flags, (late, partial(support.raise_signal_at, 6, signal.SIGTERM)))
    assert list(map(support.exit_status, workers)) == [75, 75], (tmp_path / "log0").read_text()
    assert checkpoint.list_steps(str(tmp_path / "run")) == [4, 6]

    # The chief finishes its work though the other worker exits first.
    late = partial(in_turn, ask_for_nccl, partial(receive_late, tmp_path / "run", STEPS))
    workers = start_workers(log, flags | {"export_dir": tmp_path / "export"}, (late, ask_for_nccl))
    assert list(map(support.exit_status, workers)) == [0, 0], (tmp_path / "log0").read_text()
    assert set(re.findall(r"hint (\w+)", (tmp_path / "log1").read_text())) == {"nccl"}
    assert "share (1, 2)" in (tmp_path / "log1").read_text()
    assert "Training on 2 CPUs in 2 processes" in (tmp_path / "log1").read_text()
    assert_same_run(tmp_path / "run", one_device)
    assert len(list((tmp_path / "run").glob("events.*"))) == 1
    assert (tmp_path / "export" / "bert_config.json").exists()


def signal_while_waiting():
    threading.Timer(3, os.kill, (os.getpid(), signal.SIGUSR1)).start()


def test_a_signal_stops_a_worker_that_waits_for_another_or_has_just_joined_it(flags, tmp_path):
    flags, log = flags | {"output_dir": tmp_path / "run"}, tmp_path / "log"
    alone, _ = start_workers(log, flags, (signal_while_waiting, sys.exit))
    assert support.exit_status(alone, 60) == 75 and "waiting for all 2" in (tmp_path / "log0").read_text()
    joined = start_workers(log, flags, (signal_after_joining, signal_after_joining))
    assert list(map(support.exit_status, joined)) == [75, 75]


def open_the_port_and_die():
    cluster = json.loads(os.environ["TF_CONFIG"])
    host, port = cluster["cluster"]["worker"][cluster["task"]["index"]].split(":")
    with socket.create_server((host, int(port))):
        time.sleep(2)
    sys.exit()


def terminate_while_waiting():
    threading.Timer(5, os.kill, (os.getpid(), signal.SIGTERM)).start()


@pytest.mark.parametrize("survivor", [0, 1])
def test_sigterm_stops_a_worker_whose_peer_opened_its_port_and_died(flags, tmp_path, survivor):
    prepare = [terminate_while_waiting if index == survivor else open_the_port_and_die for index in range(2)]
    workers = start_workers(tmp_path / "log", flags | {"output_dir": tmp_path / "run"}, prepare)
    assert support.exit_status(workers[survivor], 60) == 75


def signal_after_joining():
    def connect(real=devices.connect_cpus_or_gpus):
        real().total(0.0)
        signal.raise_signal(signal.SIGTERM)
        os._exit(3)

    devices.connect_cpus_or_gpus = connect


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


def predict_at_many_lengths(folder):
    two_logical_cpus()
    traces = []

    def model_fn(features, mode):
        assert features.shape[2] == 1
        return EstimatorSpec(mode, predictions=tf.reduce_sum(features, [1, 2]))

    def lengths():
        return tf.data.Dataset.range(1, 30).map(lambda length: tf.ones([4 + length % 3, length, 1]))

    part_of = inference.part_of
    inference.part_of = lambda *arguments: traces.append(arguments[1]) or part_of(*arguments)
    found = Estimator(model_fn, folder, RunConfig(jit_compile=False)).predict(lengths)
    assert list(found) == [length for length in range(1, 30) for _ in range(4 + length % 3)]
    assert traces.count(0) <= 5, traces


def test_replicas_do_not_trace_again_at_every_length(tmp_path):
    process = support.processes.Process(target=predict_at_many_lengths, args=(str(tmp_path),))
    process.start()
    assert support.exit_status(process) == 0


def serve(address, folder):
    os.chdir(folder)
    tf.distribute.Server({"worker": [address]}).join()


def join_as_a_tpu_node(address, folder):
    """The real connection to a remote host, with its CPU in the place of the TPU."""
    os.chdir(folder)
    resolver = devices.resolvers.SimpleClusterResolver(
        tf.train.ClusterSpec({"worker": [address]}), master=address, rpc_layer="grpc"
    )
    devices.resolvers.TPUClusterResolver = mock.Mock(return_value=resolver)
    tf.tpu.experimental.initialize_tpu_system = mock.Mock()
    tf.distribute.TPUStrategy = lambda *_, **__: tf.distribute.OneDeviceStrategy(
        "/job:worker/task:0/device:CPU:0"
    )


def test_a_remote_tpu_host_gets_its_batches_from_here_and_saves_here(flags, one_device, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (elsewhere := tmp_path / "host").mkdir()
    host = support.processes.Process(target=serve, args=(address, elsewhere), daemon=True)
    host.start()
    flags = flags | {"output_dir": "run", "use_tpu": True, "tpu_name": f"grpc://{address}"}
    client = support.start_pretraining(
        tmp_path / "log", flags, prepare=partial(join_as_a_tpu_node, address, tmp_path)
    )
    status = support.exit_status(client)
    host.kill()
    assert status == 0, (tmp_path / "log").read_text()
    assert_same_run(tmp_path / "run", one_device)
    assert not list(elsewhere.iterdir())


@pytest.fixture
def connect(monkeypatch):
    """`devices.connect` with an empty cache, and with `tf.distribute`'s strategies mocked."""
    for name in ("connect_tpu", "connect_cpus_or_gpus", "set_up_gpus"):
        monkeypatch.setattr(devices, name, getattr(devices, name).__wrapped__)
    for name in ("TPUStrategy", "MirroredStrategy", "MultiWorkerMirroredStrategy"):
        monkeypatch.setattr(tf.distribute, name, mock.Mock(return_value=mock.Mock(num_replicas_in_sync=8)))
    monkeypatch.setattr(devices.rendezvous, "all_present", lambda *_: contextlib.nullcontext())
    return lambda **settings: devices.connect(RunConfig(**settings))


def test_a_tpu_that_cannot_be_used_is_named(connect, monkeypatch):
    monkeypatch.setitem(sys.modules, "oauth2client", mock.Mock())
    monkeypatch.delenv("TPU_NAME", raising=False)
    monkeypatch.setattr(
        devices.resolvers, "TPUClusterResolver", mock.Mock(side_effect=ValueError("no such TPU"))
    )
    with pytest.raises(BertsmithError, match="Cannot use the TPU 'local': no such TPU"):
        connect(use_tpu=True)
    monkeypatch.setenv("TPU_NAME", "pod")
    with pytest.raises(BertsmithError, match="Cannot use the TPU 'pod'"):
        connect(use_tpu=True)
    with pytest.raises(BertsmithError, match="Cannot use the TPU 'name'"):
        connect(use_tpu=True, tpu_name="name")
    monkeypatch.setitem(sys.modules, "oauth2client", None)
    with pytest.raises(BertsmithError, match=r"by its name needs .*\[tpu\]"):
        connect(use_tpu=True)


def pretend_gpus(monkeypatch, count):
    monkeypatch.setattr(devices, "check_gpus", lambda: None)
    gpus = [tf.config.LogicalDevice(f"/device:GPU:{index}", "GPU") for index in range(count)]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.config, "set_visible_devices", mock.Mock())
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", mock.Mock())
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {})
    return gpus


@pytest.fixture
def srun(monkeypatch, tmp_path):
    """The second task on node10, of two there and two on node9. `scontrol` is a script of the test's."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURMD_NODENAME", "node10")
    variables = {"STEP_NUM_TASKS": 4, "STEP_NODELIST": "node[9-10]", "STEP_TASKS_PER_NODE": "2(x2)"}

    def set_variables(**more):
        for name, value in (variables | {"LOCALID": 1, "JOB_ID": 701} | more).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return set_variables


@pytest.mark.parametrize(("local", "rank"), [(0, 2), (0, 1), (1, 3)], ids=["block", "cyclic", "last"])
def test_a_slurm_task_has_an_address_on_its_own_node(connect, srun, local, rank):
    srun(LOCALID=local, PROCID=rank)
    found = connect()
    (resolver,) = tf.distribute.MultiWorkerMirroredStrategy.call_args.args
    assert resolver.cluster_spec().job_tasks("worker") == [
        "node9:20016",
        "node9:20017",
        "node10:20018",
        "node10:20019",
    ]
    assert (resolver.task_id, found.index, found.processes, found.is_chief) == (
        2 + local,
        2 + local,
        4,
        False,
    )


def test_a_node_is_reached_at_the_address_that_slurm_has_for_it(connect, srun, tmp_path):
    srun()
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho NodeName=node9 Arch=x NodeAddr=127.0.0.9 Port=1")
    (tmp_path / "scontrol").chmod(0o755)
    connect()
    (resolver,) = tf.distribute.MultiWorkerMirroredStrategy.call_args.args
    assert resolver.cluster_spec().job_tasks("worker")[1:3] == ["127.0.0.9:20017", "node10:20018"]


@pytest.mark.parametrize(
    ("visible", "variables", "own"),
    [
        (4, {"GPUS_ON_NODE": 4}, [2, 3]),
        (4, {"GPUS_PER_TASK": 2, "GPU_BIND": "none"}, [2, 3]),
        (2, {}, [1]),
        (2, {"GPUS_ON_NODE": 4}, [0, 1]),
        (2, {"GPUS_PER_TASK": 2}, [0, 1]),
        (2, {"TRES_BIND": "gres/gpu:verbose,per_task:2"}, [0, 1]),
        (2, {"TRES_PER_TASK": "cpu=4,gres/gpu=2"}, [0, 1]),
        (4, {"TRES_PER_TASK": "gres/gpu=2", "TRES_BIND": "gres/gpu:none+gres/nic:closest"}, [2, 3]),
        (2, {"GPUS_ON_NODE": 4, "TRES_BIND": "gres/gpu:closest"}, [0, 1]),
        (1, {}, [0]),
    ],
)
def test_tasks_on_one_node_share_its_gpus_out_and_use_nccl(
    connect, srun, monkeypatch, visible, variables, own
):
    gpus = pretend_gpus(monkeypatch, visible)
    srun(**variables)
    connect()
    calls = [mock.call([gpus[index] for index in own], "GPU")] * (len(own) < visible)
    assert tf.config.set_visible_devices.mock_calls == calls
    (resolver,), keywords = tf.distribute.MultiWorkerMirroredStrategy.call_args
    assert resolver.num_accelerators() == {"GPU": len(own)}
    assert keywords["communication_options"].implementation.name == "NCCL"


@pytest.mark.parametrize("variables", [{"TRES_BIND": "gres/gpu:closest"}, {"GPU_BIND": "closest"}])
def test_a_binding_that_shows_two_tasks_the_same_gpus_is_refused(connect, srun, monkeypatch, variables):
    pretend_gpus(monkeypatch, 4)
    srun(GPUS_ON_NODE=4, **variables)
    with pytest.raises(BertsmithError, match="may be shown the same GPUs"):
        connect()


def test_gpus_that_tasks_cannot_share_equally_are_refused(connect, srun, monkeypatch):
    pretend_gpus(monkeypatch, 3)
    srun()
    with pytest.raises(BertsmithError, match="2 tasks cannot share this node's 3 GPUs"):
        connect()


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


@pytest.mark.parametrize(("visible", "warns"), [(2, True), (4, False)])
def test_tasks_that_cannot_see_each_others_gpus_are_warned(
    connect, srun, monkeypatch, caplog, visible, warns
):
    pretend_gpus(monkeypatch, visible)
    srun(GPUS_ON_NODE=4)
    connect()
    assert ("NCCL often fails" in caplog.text) == warns


@pytest.mark.parametrize(("capability", "warns"), [((8, 9), False), ((9, 0), False), ((12, 0), True)])
def test_a_gpu_that_is_newer_than_tensorflow_is_named(connect, monkeypatch, caplog, capability, warns):
    pretend_gpus(monkeypatch, 1)
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"compute_capability": capability}
    )
    connect()
    assert ("half an hour" in caplog.text) == warns
