"""The tutorial's local commands work. tests/long runs them at full length, and tests/peers on a bucket."""

import re

import pytest

from tests import tutorial


def without_figures(text):
    return " ".join(re.sub(r"\d[\d,.]*", "N", text).split())


@pytest.mark.slow
def test_the_local_commands_print_what_the_tutorial_shows(tmp_path):
    commands = [
        command.replace("--num_train_steps=2000", "--num_train_steps=10").replace(
            "--eval_every_steps=250", "--eval_every_steps=5"
        )
        for command in tutorial.local_commands()
    ]
    printed = without_figures(tutorial.run_in_one_shell(commands, tmp_path))

    blocks = re.findall(r"```console\n(.*?)```", tutorial.PAGE, re.DOTALL)
    shown = [line for block in blocks for line in block.splitlines() if not line.startswith("$")]
    # These lines depend on the processor, on Python's manual or on the model's guesses.
    varying = re.compile(r"Training on|record \d|\w+ +0\.\d{4}$|.*…")
    expected = [without_figures(line) for line in shown if line and not varying.match(line)]
    assert len(expected) > 25
    assert [line for line in expected if line not in printed] == []
    assert (tmp_path / "tutorial/curves.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "tutorial/my-bert/model.safetensors").exists()
