import dataclasses
import os

import hypothesis
import pytest

from bertsmith.cli import main

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=50, database=None
)
hypothesis.settings.load_profile("seeded")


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
