"""The two recipes in the docs, on a real Slurm with two nodes on loopback.

It needs slurmctld, slurmd and slurm-client, as Debian names them. The nodes' GPUs are only names.
"""

import contextlib
import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bertsmith.formats.history import read_history
from tests.data.support import FIXTURES, contents
from tests.peers.environments import ROOT
from tests.pretraining import support
from tests.pretraining.conftest import inputs  # noqa: F401

pytestmark = pytest.mark.skipif(not shutil.which("slurmctld"), reason="Slurm is not installed")
NODES = ("node9", "node10")  # As strings, they sort the other way round.


def wait_until(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def configure(folder):
    with contextlib.ExitStack() as stack:
        ports = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)
        ]
    host = socket.gethostname().partition(".")[0]
    settings = {
        "ClusterName": "bertsmith",
        "SlurmctldHost": f"{host}(127.0.0.1)",
        "SlurmctldPort": ports.pop(),
        "CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny",  # There is no authentication.
        "AuthType": "auth/none",
        "CredType": "cred/none",
        "AuthInfo": "cred_expire=5",  # A requeued job waits this long.
        "SlurmUser": getpass.getuser(),
        "SlurmdUser": getpass.getuser(),
        "ProctrackType": "proctrack/linuxproc",
        "SelectType": "select/cons_tres",
        "GresTypes": "gpu",
        "SlurmdParameters": "config_overrides",  # The nodes claim more cores and memory than there are.
        "SchedulerParameters": "sched_interval=2",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder / "%n",
        "SlurmctldPidFile": folder / "controller.pid",
        "SlurmdPidFile": folder / "%n.pid",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    lines = [f"{name}={value}" for name, value in settings.items()]
    for node, port in zip(NODES, ports, strict=True):
        (folder / node).mkdir()
        place = f"NodeName={node} NodeHostname={host} NodeAddr=127.0.0.1 Port={port}"
        lines.append(f"{place} CPUs=16 RealMemory=64000 Gres=gpu:4")
    (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
    for index in range(4):
        (folder / f"gpu{index}").touch()
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")


@pytest.fixture(autouse=True)
def slurm(tmp_path, monkeypatch):
    (folder := tmp_path / "slurm").mkdir()
    configure(folder)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    with open(folder / "log", "w") as log:
        commands = [["slurmctld", "-D"], *(["slurmd", "-D", "-N", node] for node in NODES)]
        daemons = [subprocess.Popen(command, stderr=log) for command in commands]
    try:
        wait_until(lambda: output_of("sinfo", "--noheader", "--format=%D %t") == "2 idle", 60)
        yield
        subprocess.run(["scancel", "--me"], check=True)
        wait_until(lambda: not output_of("squeue", "--noheader"))
    finally:
        for daemon in daemons:
            daemon.terminate()
            daemon.wait()


def from_the_docs(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_script_requeues_itself_and_ends_like_an_unbroken_run(inputs, tmp_path):  # noqa: F811
    small = f"--input_file={inputs}/train --eval_file={inputs}/held --bert_config_file={inputs}/config.json "
    small += "--train_batch_size=8 --num_train_steps=1500 --num_warmup_steps=10 --save_checkpoints_steps=500 "
    small += "--pack_sequences --dynamic_masking --output_dir=$RUN"
    command = f'exec env CUDA_VISIBLE_DEVICES=-1 {sys.executable} -m bertsmith "$@" {small}'
    (tmp_path / "bertsmith").write_text(f"#!/bin/sh\n{command}\n")
    (tmp_path / "bertsmith").chmod(0o755)
    (tmp_path / "job.sh").write_text(from_the_docs("cluster-training.md", "bash"))

    def submit(run):
        job = output_of("sbatch", "--parsable", f"--export=ALL,RUN={run}", f"--output={run}.log", "job.sh")
        wait_until((tmp_path / f"{run}.log").exists)
        return job

    def finish(job):
        wait_until(
            lambda: re.search("JobState=(COMPLETED|FAILED)", output_of("scontrol", "show", "job", job))
        )
        return re.search(
            r"Restarts=(\d+).*ExitCode=(\S+)", output_of("scontrol", "show", "job", job)
        ).groups()

    assert finish(submit("whole")) == ("0", "0:0"), (tmp_path / "whole.log").read_text()
    job = submit("run")
    wait_until(lambda: read_history(str(tmp_path / "run")))
    subprocess.run(["scancel", "--signal=USR1", job], check=True)  # As --signal does before the time limit.
    assert finish(job) == ("1", "0:0"), (tmp_path / "run.log").read_text()

    log = (tmp_path / "run.log").read_text()
    assert log.count("Stopped by SIGUSR1 and saved") == log.count("Resuming at step") == 2
    assert "Training on 2 CPUs in 2 processes" in log
    for name in ("", "best"):
        support.assert_same_weights(*(support.weights(tmp_path / run / name) for run in ("run", "whole")))


def test_a_job_stops_if_it_cannot_use_the_gpus_that_slurm_gave_it():
    command = ["bertsmith", "pretrain", "--input_file=records", "--output_dir=run"]
    done = subprocess.run(["srun", "--gpus-per-node=1", *command], capture_output=True, text=True)
    assert done.returncode == 1 and "This job was given GPUs" in done.stderr


@pytest.mark.parametrize("distribution", ["block", "cyclic"])
def test_every_task_finds_its_own_place(distribution):
    program = (
        "import json, os; from bertsmith.estimator import slurm; "
        "node, gpus = os.environ['SLURMD_NODENAME'], slurm.own_gpus([*range(4)]); "
        "print(json.dumps([slurm.addresses_and_index()[1], node, gpus]))"
    )
    layout = [
        "--nodes=2",
        "--ntasks=4",
        "--ntasks-per-node=2",
        "--gpus-per-node=4",
        f"--distribution={distribution}",
    ]
    places = sorted(map(json.loads, output_of("srun", *layout, sys.executable, "-c", program).splitlines()))
    assert places == [
        [0, "node9", [0, 1]],
        [1, "node9", [2, 3]],
        [2, "node10", [0, 1]],
        [3, "node10", [2, 3]],
    ]


# Stands in for `bertsmith`, and first tries the scheduler as another user of the cluster would.
STRANGER = """
import os, socket, ssl, sys
place, context = sys.argv[-1].partition("://")[2], ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
try:
    context.wrap_socket(socket.create_connection(place.split(":"), timeout=20)).recv(1)
except ssl.SSLError as error:
    print("turned away:", error.reason, file=sys.stderr)
os.execv(sys.executable, [sys.executable, "-m", "bertsmith", *sys.argv[1:]])
"""


def test_the_dask_recipe_is_closed_and_gives_the_same_records(cli, tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/text").write_text(((FIXTURES / "corpus.txt").read_text() + "\n") * 200)
    shutil.copy(FIXTURES / "vocab.txt", tmp_path / "vocab")
    script = from_the_docs("cluster-data.md", "python").replace("jobs=4", "jobs=2").replace("=16,", "=1,")
    script = script.replace("scheduler_options={", 'scheduler_options={"host": "127.0.0.1", ')
    (tmp_path / "recipe.py").write_text(script.replace("_args=[", '_args=["--host=127.0.0.1", '))
    (tmp_path / "bertsmith").write_text(f"#!{sys.executable}{STRANGER}")
    (tmp_path / "bertsmith").chmod(0o755)
    done = subprocess.run([sys.executable, "recipe.py"], capture_output=True, text=True, timeout=400)
    assert done.returncode == 0 and "worker threads" in done.stderr, done.stderr
    assert "turned away: TLSV13_ALERT_CERTIFICATE_REQUIRED" in done.stderr and "warning:" not in done.stderr
    cli("create-data", input_file="corpus", vocab_file="vocab", output_file="here/train", num_shards=256)
    assert contents(tmp_path / "records") == contents(tmp_path / "here")
