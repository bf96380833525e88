"""Every kind of step compiles for an H100, at the full depth of both models."""

import re
import subprocess
import sys

import pytest

from tests.peers.environments import ROOT


@pytest.mark.parametrize("model", ["bert", "modernbert"])
def test_the_steps_compile_and_never_make_the_host_wait(model):
    command = [sys.executable, "-m", "benchmarks.h100", f"--models={model}", "--lengths=512"]
    printed = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    rows = re.findall(r"(\S+) +length +512 +([\d,]+) kernels +([\d.]+) GB.* (\d+) loops that wait", printed)
    kernels = {work: int(count.replace(",", "")) for work, count, _, _ in rows}
    assert kernels.keys() == {"pretrain", "pretrain-in-blocks", "finetune", "inference"}
    assert 0 < kernels["inference"] < kernels["pretrain"] < kernels["pretrain-in-blocks"]
    assert all(float(gigabytes) < 40 and waits == "0" for _, _, gigabytes, waits in rows)
