"""Kills at random moments, and memory as the corpus grows."""

import contextlib
import random
import subprocess
import sys
import time

import pytest

from benchmarks.create_data import LAYOUTS, run_create_data, write_corpus
from bertsmith.errors import BertsmithError
from bertsmith.records.sets import open_records
from tests.data.support import contents, numbered_corpus


@pytest.fixture
def flags(tmp_path):
    return numbered_corpus(tmp_path / "small").flags


def test_any_series_of_kills_ends_in_the_same_bytes(flags, tmp_path):
    flags |= {"dupe_factor": 500, "num_shards": 4}
    seconds, _ = run_create_data(output_file=tmp_path / "whole" / "train", **flags)
    new, rng, kills = open_records(str(tmp_path / "whole")).fingerprint, random.Random(0), 0
    flags["output_file"] = tmp_path / "out" / "train"
    command = [sys.executable, "-m", "bertsmith", "create-data", *(f"--{k}={v}" for k, v in flags.items())]
    for _ in range(10):
        run_create_data(**flags | {"dupe_factor": 1, "num_shards": 5})
        old, status = open_records(str(tmp_path / "out")).fingerprint, None
        while status != 0:
            job = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(rng.uniform(0.3, 1.1) * seconds)
            job.kill()
            _, errors = job.communicate(timeout=10)  # Ends once the workers have gone too.
            status = job.returncode
            assert status in (0, -9), errors
            kills += status != 0
            try:
                assert open_records(str(tmp_path / "out")).fingerprint in (old, new)
            except BertsmithError as error:
                assert "being renamed" in str(error)
            time.sleep(0.1)  # A process may close its pipes before it lets go of the lock.
        assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    assert kills >= 5


@pytest.mark.parametrize("layout", LAYOUTS)
def test_memory_does_not_grow_with_the_corpus(flags, tmp_path, layout):
    peaks = []
    for megabytes in (100, 400):
        write_corpus([flags["input_file"]], tmp_path / "corpus", megabytes, layout)
        large = flags | {"input_file": tmp_path / "corpus", "output_file": tmp_path / "out", "dupe_factor": 1}
        peaks.append(run_create_data(**large)[1])
    assert peaks[1] < min(1.2 * peaks[0], 1000)
