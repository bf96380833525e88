import doctest
import importlib
import inspect
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import bertsmith
from bertsmith.cli import flags
from bertsmith.cli.commands import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = {
    path: path.read_text() for path in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/*.md")]
}
FLAGS = {name: {row[0] for row in flags.reference(each.options_class)} for name, each in COMMANDS.items()}


def test_the_flag_reference_is_current():
    written = subprocess.check_output([sys.executable, ROOT / "scripts/flag_reference.py"], text=True)
    assert PAGES[ROOT / "docs/flags.md"] == written, "Run: make docs"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_in_its_own_commands_section(command):
    section = PAGES[ROOT / "docs/flags.md"].split(f"\n## {command}\n")[1].split("\n## ")[0]
    assert set(re.findall(r"^\| `--(\w+)`", section, re.MULTILINE)) == FLAGS[command]


def test_every_command_line_in_the_docs_is_accepted_by_its_command():
    text = "\n".join(PAGES.values()).replace("\\\n", "")
    lines = re.findall(r"^(?:\$ |srun )?bertsmith ([\w-]+) (.*--.*)", text, re.MULTILINE)
    assert len(lines) > 40
    for command, words in lines:
        if "--flagfile" not in words and command != "run":  # The flags after `run` are a script's own.
            flags.parse(COMMANDS[command].options_class, shlex.split(words, comments=True))


def test_the_prose_names_only_flags_that_exist():
    others = {"flagfile", "help", "version", "logdir", "name", "noname", "peers", "length", "peer_share"}
    others |= {"distribution", "gpu", "gpus", "model_size", "tokens", "rounds", "steps", "layers"}
    for path, text in PAGES.items():
        named = set(re.findall(r"`[^`\n]*?--([a-z_0-9]+)", re.sub(r"```.*?```", "", text, flags=re.DOTALL)))
        assert not named.difference(others, *FLAGS.values()), path.name


def test_links_in_the_docs_lead_somewhere():
    for path, text in PAGES.items():
        prose = re.sub(r"```.*?```", "", text, flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            target = (path.parent / name).resolve() if name else path
            titles = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}
            assert target.exists() and anchor in anchors, f"{path.name}: {name}#{anchor}"


def test_the_api_page_lists_names_that_exist_and_every_command():
    page = PAGES[ROOT / "docs/api.md"]
    rows = re.findall(r"^\| `(bertsmith[\w.]*)` \| (.*?) \|", page, re.MULTILINE)
    assert len(rows) > 10
    for module, names in rows:
        assert not set(re.findall(r"`(\w+)`", names)) - set(dir(importlib.import_module(module))), module
    for name, command in COMMANDS.items():
        assert f"| `{name}` | `{command.function}` | `{command.options}` |" in page


def test_the_walk_through_runs_and_shows_what_it_says(monkeypatch):
    monkeypatch.chdir(ROOT)
    page = PAGES[ROOT / "docs/walkthrough.md"].replace("```", "")
    test = doctest.DocTestParser().get_doctest(page, {}, "walkthrough", None, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert not failed and attempted > 20


def test_no_module_shadows_a_documented_name():
    """Importing a module makes it an attribute of its package, in the place of a name that loads lazily."""
    for module in pkgutil.walk_packages(bertsmith.__path__, "bertsmith."):
        package, _, name = module.name.rpartition(".")
        assert name not in getattr(sys.modules[package], "__all__", ()), module.name
    rows = re.findall(r"^\| `(bertsmith[\w.]*)` \| (.*?) \|", PAGES[ROOT / "docs/api.md"], re.MULTILINE)
    for module, names in [*rows, ("bertsmith", " ".join(f"`{name}`" for name in bertsmith.__all__))]:
        for name in re.findall(r"`(\w+)`", names):
            assert not inspect.ismodule(getattr(importlib.import_module(module), name)), (module, name)
