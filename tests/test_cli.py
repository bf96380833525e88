import dataclasses
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bertsmith.cli.main import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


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


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_in_the_docs(command):
    options = importlib.import_module(f"bertsmith.cli.{command.replace('-', '_')}").OPTIONS
    documented = set(re.findall(r"--(\w+)", "".join(PAGES.values())))
    assert not {field.name for field in dataclasses.fields(options)} - documented


def test_links_in_the_docs_lead_somewhere():
    for path, text in PAGES.items():
        prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = (path.parent / name).resolve() if name else path
            titles = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}
            assert target.exists() and anchor in anchors, f"{path.name}: {name}#{anchor}"


def test_the_api_page_lists_names_that_exist():
    rows = re.findall(r"^\| `(bertsmith[\w.]*)` \| (.*?) \|", PAGES[ROOT / "docs/api.md"], re.MULTILINE)
    assert len(rows) > 10
    for module, names in rows:
        assert not set(re.findall(r"`(\w+)`", names)) - set(dir(importlib.import_module(module))), module
