"""A real scheduler and two workers on loopback. A test that kills one of them has a cluster of its own."""

import dataclasses
import json
import socket
import subprocess
import sys
from pathlib import Path

import distributed
import pytest

import bertsmith
from bertsmith.errors import BertsmithError
from bertsmith.jobs import tasks
from tests.corpus.support import all_files, as_json_lines, crawl, prepare_into
from tests.data.support import contents


@dataclasses.dataclass
class Cluster:
    file: str
    processes: list[subprocess.Popen]  # The scheduler, and then the workers.


def start_cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    file, worker = str(folder / "scheduler.json"), ["worker", "--nthreads=1", "--no-nanny"]
    common = [
        "--host=127.0.0.1",
        "--no-dashboard",
        "--dashboard-address=127.0.0.1:0",
        f"--scheduler-file={file}",
    ]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *role, *common], cwd=folder, stderr=subprocess.DEVNULL
        )
        for role in (["scheduler", "--port=0"], worker, worker)
    ]
    try:
        with distributed.Client(scheduler_file=file, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        yield Cluster(file, processes)
    finally:
        for process in processes:
            process.kill()
            process.wait()


cluster = pytest.fixture(start_cluster, scope="module", name="cluster")
own_cluster = pytest.fixture(start_cluster, name="own_cluster")


def killing(process, during="mask"):
    return lambda stage, done, total: (stage, done) == (during, 3) and process.kill()


def test_an_unreachable_scheduler(create, tmp_path, monkeypatch):
    monkeypatch.setattr("bertsmith.jobs.dask_workers.CONNECT_SECONDS", 0.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"cannot connect to {address}" in create(dask_scheduler=address, status=1).err
    assert "neither an address" in create(dask_scheduler=tmp_path / "scheduler.json", status=1).err
    assert not contents(tmp_path / "out")


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs a path that differs between processes")
def test_a_worker_that_cannot_see_the_files(create, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local").mkdir()
    error = create(dask_scheduler=cluster.file, scratch_dir="/proc/self/cwd/local", status=1).err
    assert "cannot see /proc/self/cwd/local" in error


def test_a_worker_with_other_software(create, cluster, monkeypatch):
    monkeypatch.setattr(tasks.np, "__version__", "1.0.0")
    assert "results would differ" in create(dask_scheduler=cluster.file, status=1).err


def test_bad_input_is_reported_from_a_worker(create, cluster, tmp_path):
    (tmp_path / "text").write_bytes(b"caf\xe9\n")
    error = create(input_file=tmp_path / "te*", dask_scheduler=cluster.file, status=1).err
    assert "text, line 1" in error and "takes no certificate" in error


def test_a_killed_worker_changes_no_byte(corpus, own_cluster, small_tasks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus.create("here/train", num_shards=3)
    address = json.loads(Path(own_cluster.file).read_text())["address"]
    corpus.create("there/train", killing(own_cluster.processes[2]), num_shards=3, dask_scheduler=address)
    assert own_cluster.processes[2].wait(timeout=5) == -9
    assert contents(tmp_path / "there") == contents(tmp_path / "here")


def test_a_corpus_and_its_vocabulary_survive_a_killed_worker(own_cluster, small_tasks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("raw").write_text(as_json_lines(crawl(1000)))
    Path("test.txt").write_text(" ".join(crawl()[5]))
    flags = {"deduplicate": True, "exclude_file": "test.txt", "num_shards": 3}
    for folder, scheduler in ((Path("here"), None), (Path("there"), own_cluster.file)):
        progress = killing(own_cluster.processes[2], "split" if scheduler else None)
        prepare_into(folder, "raw", progress, dask_scheduler=scheduler, **flags)
        paths = {"input_file": folder / "corpus.txt", "output_dir": folder / "vocab"}
        bertsmith.make_vocab(bertsmith.VocabOptions(**paths, num_workers=1, dask_scheduler=scheduler))
    assert own_cluster.processes[2].wait(timeout=5) == -9
    assert all_files(Path("there")) == all_files(Path("here"))


def test_after_the_scheduler_dies_a_local_run_continues(
    corpus, own_cluster, small_tasks, tmp_path, monkeypatch
):
    monkeypatch.setattr("bertsmith.jobs.dask_workers.CONNECT_SECONDS", 2)
    flags = {"dupe_factor": 10}
    with pytest.raises(BertsmithError, match="Lost the Dask scheduler"):
        corpus.create(
            tmp_path / "out", killing(own_cluster.processes[0]), dask_scheduler=own_cluster.file, **flags
        )
    own_cluster.processes[1].kill()
    assert list(tmp_path.glob(".out.scratch/*/mask-*.receipt"))
    resumed, fresh = (corpus.create(tmp_path / name, **flags).shards[0] for name in ("out", "fresh"))
    assert resumed.sha256 == fresh.sha256
