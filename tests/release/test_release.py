"""What each release stored still opens, resumes and scores the same, and what it accepted still is."""

import functools
import importlib
import json
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf

from bertsmith import files
from bertsmith.formats.loading import load_model
from tests.release import pin

RELEASES = sorted(path.parent for path in pin.ROOT.glob("tests/fixtures/releases/*/interface.json"))
# On the processor that made the fixtures, the weights are equal. Another may add in a different order.
TOLERANCE = 1e-5
# A default may change, if the changelog gives the step that brings the old one back.
CHANGED = set(re.findall(r"`(?:--|Summary\.)(\w+)", (pin.ROOT / "CHANGELOG.md").read_text()))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path, monkeypatch):
    """The release's own files. The test runs in a copy of them."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    monkeypatch.setenv("HOME", ".")
    return request.param


def read_lines(path):
    with open(path) as file:
        return [json.loads(line) for line in file]


def read_results(folder):
    with open(f"{folder}/eval_results.txt") as file:
        return {name: float(value) for name, value in (line.split(" = ") for line in file)}


def assert_close(found, expected, tolerance=TOLERANCE):
    tf.nest.assert_same_structure(found, expected)
    assert tf.nest.flatten(found) == pytest.approx(tf.nest.flatten(expected), abs=tolerance)


def without_new_keys(found, expected):
    """A later release may add fields to what it writes."""
    if isinstance(expected, dict):
        return {key: without_new_keys(found[key], value) for key, value in expected.items()}
    if isinstance(expected, list):
        return [without_new_keys(*pair) for pair in zip(found, expected, strict=True)]
    return found


def assert_same_checkpoint(found, expected):
    ours, theirs = (tf.train.load_checkpoint(str(folder)) for folder in (found, expected))
    assert ours.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    for name in theirs.get_variable_to_shape_map():
        np.testing.assert_allclose(ours.get_tensor(name), theirs.get_tensor(name), 0, TOLERANCE, err_msg=name)


def test_its_flags_are_accepted_with_the_same_values_and_defaults(release, cli):
    for command, flags in json.loads((release / "interface.json").read_text())["commands"].items():
        now = pin.flags_of(command)
        for name, described in flags.items():
            (values, _, default), (new_values, _, new_default) = (
                re.sub(r"^(PATHS?|LIST)", "STR", text).partition(" ") for text in (described, now[name])
            )
            assert set(values.split("|")) <= set(new_values.split("|")), (command, name)
            assert default in (new_default, "required") or name in CHANGED, (command, name)
        assert all(name in flags for name in now if now[name].endswith("required")), command


def test_its_names_take_the_same_arguments(release):
    def split(parameters):
        place = [*parameters, "*"].index("*")
        return parameters[:place], {
            each for each in parameters[place + 1 :] if each.split("=")[0] not in CHANGED
        }

    for path, parameters in json.loads((release / "interface.json").read_text())["names"].items():
        module, name = path.split(":")
        value = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        if parameters is not None:
            (ordered, named), (new_ordered, new_named) = split(parameters), split(pin.parameters_of(value))
            added = {*new_ordered[len(ordered) :], *new_named}
            assert new_ordered[: len(ordered)] == ordered and named <= added, path
            is_a_result = path.endswith(":Summary")  # Nobody else makes one, so it may gain fields.
            assert is_a_result or all("=" in new or new.startswith("*") for new in added - named), path


def test_its_records_verify_and_mix_with_those_that_its_commands_make_now(release, cli):
    assert "all intact" in cli("inspect", "records/train", verify=True).out
    for name, command in pin.CREATE.items():
        cli(*command.split(), output_file=f"again/{name}")
        cli("inspect", f"records/{name},again/{name}", verify=True)
        ours, theirs = (files.read_json(f"{folder}/{name}.manifest.json") for folder in ("again", "records"))
        assert ours["options"].items() >= theirs["options"].items()


@pytest.mark.parametrize("name", pin.TRAIN)
def test_its_stopped_run_resumes_to_the_same_end(release, cli, name):
    run, ended = f"stopped/{name}", release / "ended" / name
    before = read_lines(f"{run}/metrics.jsonl")
    assert json.loads(cli("inspect", run, json=True).out)["checkpoints"] == [6]
    log = cli(*pin.TRAIN[name].split(), output_dir=run).err
    assert "Resuming at step 6" in log and "warning" not in log

    assert_same_checkpoint(run, ended)
    assert_close(read_results(run), read_results(ended), 1e-3)  # The perplexity is near 100.
    history, expected = read_lines(f"{run}/metrics.jsonl"), read_lines(ended / "metrics.jsonl")
    assert history[: len(before)] == before
    assert [set(entry) for entry in history] == [set(entry) for entry in expected]
    assert_close([entry["loss"] for entry in history], [entry["loss"] for entry in expected], 1e-4)
    for file in ("run.json", "bertsmith.json"):
        with open(f"{run}/{file}") as ours:
            assert json.load(ours) == json.loads((ended / file).read_text())


@pytest.mark.parametrize("name", pin.TRAIN)
def test_its_command_trains_the_same_weights_from_the_start(release, cli, name):
    cli(*pin.TRAIN[name].split(), output_dir="new", **({"recipe": "original"} if name == "pretrain" else {}))
    assert_same_checkpoint("new", release / "ended" / name)


@pytest.mark.parametrize("name", pin.FORMATS)
def test_its_export_opens_whole_and_may_be_replaced(release, cli, name):
    exported, source = load_model(f"exports/{name}"), load_model("ended/pretrain")
    for part in ("config", "vocabulary", "casing"):
        assert getattr(exported, part) == getattr(source, part)
    assert exported.facts == source.facts | {"exported_step": 12}
    np.testing.assert_equal(exported.weights, source.weights)
    cli(*pin.EMBED.format(name).split())
    np.testing.assert_allclose(np.load("vectors.npy"), np.load(release / "vectors.npy"), atol=TOLERANCE)
    cli("export", checkpoint="ended/pretrain/best", export_dir=f"exports/{name}")


@pytest.mark.parametrize("task", pin.TASKS)
def test_its_fine_tuned_model_scores_and_predicts_the_same(release, cli, task):
    assert "Nothing is left to train" in cli(*pin.FINETUNE.format(task).split()).err
    assert_close(read_results(f"finetuned/{task}"), read_results(release / "finetuned" / task))
    cli(*pin.PREDICT.format(task).split())
    expected = read_lines(release / f"{task}.jsonl")
    assert_close(without_new_keys(read_lines(f"{task}.jsonl"), expected), expected, 2e-4)
