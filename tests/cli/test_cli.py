import importlib
import io
import json
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
from rich.console import Console

from bertsmith.cli import flags, terminal
from bertsmith.cli.commands import COMMANDS, MAIN_FLAGS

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


def test_a_command_starts_without_keras_and_xla_knows_its_flags(monkeypatch):
    monkeypatch.delenv("XLA_FLAGS")
    program = """
import sys
from bertsmith.machine import runtime
runtime.start_tensorflow()
runtime.speed_up_bfloat16()
import tensorflow as tf
product = tf.function(lambda x: tf.matmul(x, x, transpose_a=True), jit_compile=True)
print(int(product(tf.ones([256, 256], tf.bfloat16))[0, 0]), "keras" in sys.modules)
"""
    assert python("-c", program).stdout == "256 False\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["pretrian"], "Did you mean pretrain?"),
        (["run"], "Give run a script"),
        (["run", "--do_train", "script.py"], "the flags after that"),
        (["pretrain", "--ouput_dir=x"], "Did you mean --output_dir?"),
        (["pretrain", "--do_train"], "Give --output_dir."),
        (["pretrain", "--output_dir=x", "--train_batch_size=many"], "train_batch_size"),
        (["create-data", "--input_file", "a.txt", "b.txt"], "quote globs"),
        (["pretrain", "--output_dir=x", "--do_train", "no"], "Unexpected argument no"),
        (["pretrain", "--output_dir=x", "--nodo_train", "true"], "Unexpected argument true"),
        (["pretrain", "--output_dir=x", "--nodo_train=true"], "does not take an argument"),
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


@pytest.mark.parametrize("name", COMMANDS)
def test_help_shows_a_few_main_flags_first(cli, name):
    first_flags = cli(name, "--help").out.partition("main flags:")[2].partition("other flags:")[0]
    shown = {
        line.removeprefix("  --").partition("=")[0] for line in first_flags.splitlines() if line[:4] == "  --"
    }
    assert set(MAIN_FLAGS[name].split()) <= shown and len(shown) <= 10


def test_help_groups_the_commands_and_gives_each_an_example(cli):
    names = [*COMMANDS, "run"]
    groups = [group.splitlines() for group in cli("--help").out.split("\n\n")[1:-1]]
    assert [group[0] for group in groups] == ["Prepare data:", "Train:", "Use a model:", "Old code:"]
    assert [line.split()[0] for group in groups for line in group[1:]] == names
    assert all(f"example:\nbertsmith {name} " in cli(name, "--help").out for name in names)


def test_a_flag_file_gives_flags_and_later_ones_win(cli, tmp_path):
    (tmp_path / "flags").write_text("# A comment.\n--json\n--num_examples=5\n")
    records = ROOT / "tests/fixtures/data/original.tfrecord"
    report = json.loads(cli("inspect", records, flagfile=tmp_path / "flags", num_examples=1).out)
    assert len(report["examples"]) == 1
    assert "absent" in cli("inspect", records, flagfile=tmp_path / "absent", status=2).err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pretrain --do_train False --do_eval True", {"do_train": False, "do_eval": True}),
        ("pretrain --do_train 1 -do_eval f --logtostderr true --v 1", {"do_train": True, "do_eval": False}),
        ("pretrain --do_train --flagfile flags", {"do_train": False, "do_eval": True, "eval_batch_size": 3}),
        (
            "inspect --verify false records --json true",
            {"verify": False, "json": True, "input_file": "records"},
        ),
        ("inspect --verify records", {"verify": True, "input_file": "records"}),
        ("inspect --verify 0", {"verify": True, "input_file": "0"}),
        ("inspect --verify -- false", {"verify": True, "input_file": "false"}),
        ("inspect --plot --json true", {"plot": "--json", "json": False, "input_file": "true"}),
    ],
)
def test_a_value_after_a_space(line, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flags").write_text("--do_train false\n--do_eval\ntrue\n--eval_batch_size 3\n")
    command, *words = line.split()
    words += ["--input_file", "a", "--output_dir", "b"] * (command == "pretrain")
    assert vars(flags.parse(COMMANDS[command].options_class, words)).items() >= expected.items()


@pytest.mark.parametrize("width", [40, 80, 84])
def test_the_progress_line_keeps_every_part_in_a_narrow_terminal(width, monkeypatch):
    console = Console(file=io.StringIO(), width=width, force_terminal=True, soft_wrap=True)
    monkeypatch.setattr(terminal, "stderr", console)
    parts = [
        "mlm loss 10.710",
        "mlm acc 8.4%",
        "nsp loss 0.682",
        "nsp acc 62.5%",
        "lr 2.51e-04",
        "48.8 seq/s",
    ]
    with terminal.progress() as progress:
        progress("training", 1, 9, "  ".join(parts))
    assert all(part in console.file.getvalue() for part in parts)


def test_a_log_file_names_the_stages_that_take_long_or_have_a_result(monkeypatch):
    console = Console(file=io.StringIO(), soft_wrap=True)
    clock = types.SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(terminal, "stderr", console)
    monkeypatch.setattr(terminal, "time", clock)
    with terminal.progress() as progress:
        progress("read", 0, 2)
        progress("read", 2, 2)
        progress("split", 0, 2)
        clock.monotonic = lambda: 60
        progress("split", 1, 2)
        progress("split", 2, 2)
        progress("training", 5, 5, "loss 1.5")
    assert console.file.getvalue().splitlines() == [
        "splitting sentences 1/2  0:01:00 left",
        "splitting sentences 2/2",
        "training 5/5  loss 1.5",
    ]


def test_a_table_in_a_log_file_keeps_long_names_whole(monkeypatch):
    console = Console(file=io.StringIO(), width=80, soft_wrap=True)
    monkeypatch.setattr(terminal, "stdout", console)
    terminal.print_table(["model", "score"], [["a" * 100, 1]])
    assert console.file.getvalue().splitlines() == ["model" + " " * 97 + "score", "a" * 100 + "      1"]
