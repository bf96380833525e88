import subprocess
import sys
from pathlib import Path

import pytest

from bertsmith.model import ARCHITECTURES
from tests.gpu import check


@pytest.mark.slow
def test_the_check_for_gpus_passes_on_two_logical_cpus():
    command = [sys.executable, "-m", "tests.gpu.check", "--logical_cpus=2"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    assert "All runs on 2 CPUs agree with the CPU" in done.stdout and "TensorFlow 2." in done.stdout


def test_it_covers_every_architecture():
    """XLM-R and CamemBERT are RoBERTa under other names."""
    checked = tuple(ARCHITECTURES[name] for name in check.ARCHITECTURES)
    assert all(
        kind in checked or issubclass(kind, ARCHITECTURES["roberta"]) for kind in ARCHITECTURES.values()
    )
