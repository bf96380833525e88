import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from bertsmith.cli.commands import COMMANDS

ROOT = Path(__file__).parents[2]


def python(*arguments, **environment):
    command, environment = [sys.executable, *arguments], os.environ | environment
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=True)


def test_help_and_flag_errors_do_not_import_tensorflow():
    program = """
import sys
from bertsmith.cli import main
assert all((main.run([name, "--help"]), main.run([name, "--nope"])) == (0, 2) for name in main.COMMANDS)
print("tensorflow" in sys.modules)
"""
    assert python("-c", program).stdout.endswith("False\n")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["pretrian"], "Did you mean pretrain?"),
        (["pretrain", "--ouput_dir=x"], "Did you mean --output_dir?"),
        (["pretrain", "--do_train"], "Give --output_dir."),
        (["pretrain", "--output_dir=x", "--train_batch_size=many"], "train_batch_size"),
        (["create-data", "--input_file", "a.txt", "b.txt"], "quote globs"),
    ],
)
def test_a_wrong_command_line_is_explained(cli, words, message):
    assert message in cli(*words, status=2).err


@pytest.mark.parametrize("script", ["create_pretraining_data.py", "run_pretraining.py"])
def test_the_originals_scripts_are_in_a_checkout(script):
    assert "--max_predictions_per_seq" in python(script, "--help").stdout


def test_an_ascii_terminal_gets_escapes():
    records = "tests/fixtures/data/original.tfrecord"
    assert r"\u2192" in python("-m", "bertsmith", "inspect", records, PYTHONIOENCODING="ascii").stdout


def test_the_originals_modules_are_in_a_checkout():
    names = {
        "modeling": "BertModel",
        "optimization": "create_optimizer",
        "tokenization": "FullTokenizer",
        "run_pretraining": "get_masked_lm_output",
    }
    assert all(callable(getattr(importlib.import_module(module), name)) for module, name in names.items())


def test_help_groups_the_commands_and_gives_each_an_example(cli):
    groups = [group.splitlines() for group in cli("--help").out.split("\n\n")[1:-1]]
    assert [group[0] for group in groups] == ["Prepare data:", "Train:", "Use a model:"]
    assert [line.split()[0] for group in groups for line in group[1:]] == list(COMMANDS)
    assert all(f"example:\nbertsmith {name} " in cli(name, "--help").out for name in COMMANDS)


def test_a_flag_file_gives_flags_and_later_ones_win(cli, tmp_path):
    (tmp_path / "flags").write_text("# A comment.\n--json\n--num_examples=5\n")
    records = ROOT / "tests/fixtures/data/original.tfrecord"
    report = json.loads(cli("inspect", records, flagfile=tmp_path / "flags", num_examples=1).out)
    assert len(report["examples"]) == 1
    assert "absent" in cli("inspect", records, flagfile=tmp_path / "absent", status=2).err
