import dataclasses
import gc
import os

import hypothesis
import pytest

from bertsmith.cli import main

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The models here are so small that tracing and compiling them is nearly all the work.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true",
)
# Tolerances are those of float32, which is then the default on any processor, in subprocesses too.
# cli/test_precision.py tests the default that users get.
os.environ["BERTSMITH_CPU_BFLOAT16"] = "0"
# Tests that ask for half precision in this process need all of oneDNN's kernels.
os.environ.pop("ONEDNN_MAX_CPU_ISA", None)
os.environ.pop("DNNL_MAX_CPU_ISA", None)
gc.set_threshold(50_000)
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    # Bytes make unreadable ids, and gzip's hold the time, so parallel workers would disagree on them.
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def frozen_heap():
    """`gc.collect()`, which some tests call, would take long to walk what earlier tests have left."""
    gc.collect()  # Only the last test's objects. Once frozen, they would never be freed.
    gc.freeze()


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """`cli("pretrain", do_train=True)` runs a command in this process and checks its exit status."""

    def run(*words, status=0, **flags):
        capsys.readouterr()
        returned = main.run([*map(str, words), *(f"--{name}={value}" for name, value in flags.items())])
        outcome = Outcome(returned, *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return run
