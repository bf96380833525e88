"""Whatever stops a job, readers get the old set, the new set or a refusal, and a rerun gives the new set."""

import errno
import itertools
import os
import shutil
import subprocess
import sys

import pytest

from bertsmith.errors import BertsmithError
from bertsmith.records.sets import open_records
from bertsmith.records.statistics import verify
from tests.data.support import FIXTURES, contents, numbered_corpus

# The pipes close, and so `run` returns, only when the job and all its workers have gone.
RUN = {
    "cwd": FIXTURES.parents[2],
    "capture_output": True,
    "text": True,
    "start_new_session": True,
    "timeout": 60,
}


def receipts(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob(".*.scratch/*/*.receipt")}


def stop_at(wanted):
    def progress(stage, done, total):
        if (stage, done) == wanted:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize(
    "how, name, status, message",
    [
        ("SIGKILL", "part-9", -9, ""),
        ("SIGKILL", "out/train-00001-of-00003", -9, ""),
        ("Ctrl-C", "part-9", 130, "The same command will continue"),
        ("dead worker", "run-2", 1, "A worker process died"),
        ("file too large", "part-3", 1, "File too large"),
    ],
)
def test_a_stopped_process_continues_to_the_same_bytes(
    corpus, small_tasks, tmp_path, how, name, status, message
):
    out = tmp_path / "out"
    corpus.create(tmp_path / "whole" / "train", num_shards=3)
    corpus.create(out / "train", num_shards=3, dupe_factor=1)
    old = contents(out)
    flags = corpus.flags | {"output_file": out / "train", "num_shards": 3, "num_workers": 2}
    words = ["create-data", *(f"--{flag}={value}" for flag, value in flags.items())]
    done = subprocess.run([sys.executable, "-m", "tests.data.stopped_job", how, name, *words], **RUN)
    assert done.returncode == status and message in done.stderr and "Traceback" not in done.stderr
    if name.startswith("out/"):
        with pytest.raises(BertsmithError, match="being renamed"):
            open_records(f"{out}/train-*")
    else:
        assert contents(out, hidden=False) == old

    finished, seen = receipts(out), {}
    corpus.create(out / "train", lambda *_: seen.update(receipts(out)), num_shards=3)
    assert len(finished) >= 4 and finished.items() <= seen.items()
    assert contents(out) == contents(tmp_path / "whole")


def test_a_disk_that_fills_at_any_file(tmp_path, monkeypatch):
    corpus, out, replace = numbered_corpus(tmp_path, [[9] * 9] * 3), tmp_path / "out", os.replace
    outputs = f"{out}/a,{out}/b"
    corpus.create(outputs, num_shards=2)
    new = contents(out)
    corpus.create(outputs, num_shards=3, random_seed=1)
    old, outcomes = contents(out), []
    shutil.move(out, tmp_path / "old")

    for room in itertools.count():
        shutil.copytree(tmp_path / "old", out)

        def replace_until_full(source, target, written=itertools.count(), room=room):  # noqa: B008
            if next(written) >= room:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            replace(source, target)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_until_full)
            try:
                corpus.create(outputs, num_shards=2)
                break
            except OSError as error:
                assert error.errno == errno.ENOSPC
        if contents(out, hidden=False) == old:
            outcomes.append("old")
        else:
            outcomes.append("refused")
            for pattern in (outputs, str(out), f"{out}/*-of-*"):
                with pytest.raises(BertsmithError, match="being renamed"):
                    open_records(pattern)
        corpus.create(outputs, num_shards=2)
        assert contents(out) == new
        shutil.rmtree(out)
    assert outcomes.count("old") > 20 and outcomes.count("refused") == 7


def test_scratch_files_that_a_power_cut_damaged_are_made_again(corpus, small_tasks, tmp_path):
    expected = corpus.create(tmp_path / "whole", num_shards=2).shards
    with pytest.raises(KeyboardInterrupt):
        corpus.create(tmp_path / "out", stop_at(("join", 0)), num_shards=2)  # Before the last shard.
    for pattern in ("tokens-1", "run-0", "part-12", "pair-1.receipt", "out-00000-*"):
        (path,) = tmp_path.glob(f".out.*/*/{pattern}")
        path.write_bytes(bytes(path.stat().st_size))
    found = corpus.create(tmp_path / "out", num_shards=2).shards
    assert [shard.sha256 for shard in found] == [shard.sha256 for shard in expected]
    verify(open_records(str(tmp_path / "out")))


@pytest.mark.parametrize("change", ["text", "seed"])
def test_work_on_other_inputs_is_not_reused(tmp_path, change):
    corpus, text = numbered_corpus(tmp_path, [[9] * 9] * 3), tmp_path / "corpus.txt"
    with pytest.raises(KeyboardInterrupt):
        corpus.create(tmp_path / "out" / "train", stop_at(("mask", 1)))
    flags, before = {"random_seed": 1} if change == "seed" else {}, text.stat()
    if change == "text":  # Of the same size and date.
        text.write_text(text.read_text().replace("w10 ", "w11 "))
        os.utime(text, ns=(before.st_atime_ns, before.st_mtime_ns))
    for folder in ("out", "fresh"):
        corpus.create(tmp_path / folder / "train", **flags)
    assert contents(tmp_path / "out") == contents(tmp_path / "fresh")


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_second_job_on_the_same_output_is_refused(corpus, tmp_path, is_remote):
    output, refused = f"{'file://' * is_remote}{tmp_path}/train", []

    def start_another(stage, done, total):
        with pytest.raises(BertsmithError, match="Another job is writing"):
            corpus.create(f"{tmp_path}/other,{output}", random_seed=1)
        refused.append(stage)

    corpus.create(output, start_another, dupe_factor=1)
    assert "join" in refused and set(contents(tmp_path)) == {"train", "train.heldout", "train.manifest.json"}
    verify(open_records(output))


@pytest.mark.parametrize("stage", ["tokenize", "join"])
def test_an_input_that_changes_midway_publishes_nothing(tmp_path, stage):
    corpus, text, out = numbered_corpus(tmp_path, [[9] * 9] * 3), tmp_path / "corpus.txt", tmp_path / "out"
    corpus.create(out / "train", dupe_factor=1)
    old = contents(out)

    def edit(now, done, total):
        if (now, done) == (stage, 0):
            text.write_text(text.read_text().replace("w10 ", "w11 "))

    with pytest.raises(BertsmithError, match=r"corpus\.txt changed while the job ran"):
        corpus.create(out / "train", edit)
    assert contents(out) == old
