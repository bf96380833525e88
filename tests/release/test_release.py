"""What each release stored still opens, goes on and scores the same, and what it accepted still is."""

import functools
import importlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from bertsmith import files
from bertsmith.formats.loading import load_model
from bertsmith.formats.provenance import public_facts, read_starts
from bertsmith.runs.stored import read_settings
from tests.pretraining.support import without_xla
from tests.release import pin

RELEASES = sorted(path.parent for path in pin.ROOT.glob("tests/fixtures/releases/*/interface.json"))
# On the processor that made the fixtures, the weights are equal. Another may add in a different order.
TOLERANCE = 1e-5
# A default may change, if the changelog gives the step that brings the old one back.
CHANGED = set(re.findall(r"`(?:--|Summary\.)(\w+)", (pin.ROOT / "CHANGELOG.md").read_text()))
# These were in a release's signatures, but never in its docs.
UNDOCUMENTED = {
    "bertsmith.data:create_data": ("vocabulary", "casing"),
    "bertsmith.formats.loading:Model": ("sentence_modules",),
    "bertsmith.estimator:Estimator": ("assets",),
    "bertsmith.estimator:Estimator.train": ("scorer", "origin"),
}
# embed always took these from a model that has them. Only the way to write that default changed.
LEFT_TO_THE_MODEL = {"pooling='mean'": "pooling=None", "max_seq_length=128": "max_seq_length=None"}
WORDS = "bert/embeddings/word_embeddings"

every_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name, indirect=True)


@pytest.fixture
def release(request, tmp_path, monkeypatch):
    """The release's own files. The test runs in a copy of them."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "copy"))
    monkeypatch.setenv("HOME", ".")
    return request.param


def stored(*paths):
    """A test for each of these paths, in each release that has it."""
    cases = [
        pytest.param(r, path, id=f"{r.name}/{path}")
        for r in RELEASES
        for path in paths
        if (r / path).exists()
    ]
    return pytest.mark.parametrize(("release", "path"), cases, indirect=["release"])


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


def distance(found, expected):
    ours, theirs = (load_model(folder).weights for folder in (found, expected))
    return sum(np.square(ours[name] - theirs[name]).sum() for name in theirs)


def assert_goes_on(log, release, name):
    """The stopped run keeps its past, and ends with the variables and the rates of the one that ended."""
    run, stopped, ended = Path("stopped", name), release / "stopped" / name, release / "ended" / name
    warnings = [line for line in log.splitlines() if line.startswith("warning")]
    assert "Resuming at step 6" in log, log
    assert len(warnings) == (name == "mixed") and all("not held out" in line for line in warnings), log
    ours, theirs = (tf.train.load_checkpoint(str(folder)) for folder in (run, ended))
    assert ours.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    assert ours.get_tensor("global_step") == theirs.get_tensor("global_step")

    history, before, expected = (read_lines(folder / "metrics.jsonl") for folder in (run, stopped, ended))
    assert history[: len(before)] == before
    rates = [{e["step"]: e["learning_rate"] for e in x if e["mode"] == "train"} for x in (history, expected)]
    assert_close(*rates, 1e-7)
    assert load_model(run).assets.differences_from(load_model(ended).assets) == []
    assert files.read_json(f"{run}/run.json")["format_version"] == 2
    *earlier, last = read_starts(str(run))
    assert earlier == read_starts(str(stopped)) and (last["step"], last["changes"]) == (6, {})


@every_release
def test_its_flags_are_accepted_with_the_same_values_and_defaults(release, cli):
    for command, flags in json.loads((release / "interface.json").read_text())["commands"].items():
        now = pin.flags_of(command)
        for name, described in flags.items():
            (values, _, default), (new_values, _, new_default) = (
                re.sub(r"^(PATHS?|LIST)", "STR", text).partition(" ") for text in (described, now[name])
            )
            assert set(values.split("|")) <= set(new_values.split("|")), (command, name)
            if command == "embed" and f"{name}=None" in LEFT_TO_THE_MODEL.values():
                default = ""
            assert default in (new_default, "required", "") or name in CHANGED, (command, name)
        assert all(name in flags for name in now if now[name].endswith("required")), command


@every_release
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
            parameters = [each for each in parameters if each.split("=")[0] not in UNDOCUMENTED.get(path, ())]
            if name == "embed_stream":
                parameters = [LEFT_TO_THE_MODEL.get(each, each) for each in parameters]
            (ordered, named), (new_ordered, new_named) = split(parameters), split(pin.parameters_of(value))
            added = {*new_ordered[len(ordered) :], *new_named}
            assert new_ordered[: len(ordered)] == ordered and named <= added, path
            is_a_result = path.endswith(":Summary")  # Nobody else makes one, so it may gain fields.
            assert is_a_result or all("=" in new or new.startswith("*") for new in added - named), path


@every_release
def test_its_records_verify_and_mix_with_those_that_its_commands_make_now(release, cli):
    assert "all intact" in cli("inspect", "records/train", verify=True).out
    for name, command in pin.CREATE.items():
        cli(*command.split(), output_file=f"again/{name}")
        cli("inspect", f"records/{name},again/{name}", verify=True)
        ours, theirs = (files.read_json(f"{folder}/{name}.manifest.json") for folder in ("again", "records"))
        assert ours["options"].items() >= theirs["options"].items()


@stored("stopped/pretrain", "stopped/finetune")
def test_its_stopped_run_goes_on_to_its_end(release, cli, path):
    name = Path(path).name
    command, ended = pin.TRAIN[name], release / "ended" / name
    assert json.loads(cli("inspect", path, json=True).out)["checkpoints"] == [6]
    assert_goes_on(cli(*command.split(), output_dir=path).err, release, name)
    # Other batches and dropout give other weights, but these are the nearer ones.
    assert distance(path, ended) < distance(release / path, ended)


@stored("stopped/mixed")
@without_xla()
def test_its_mixed_run_needs_only_its_folder_and_can_be_made_longer(release, cli, path):
    log = cli("pretrain", output_dir=path).err
    assert_goes_on(log, release, "mixed")
    assert "33.3% of the rows" in log and "66.7% of the rows" in log
    assert "Counting packed rows" not in log  # Its bookmarks serve.
    kept = {"recipe": "adapt", "schedule": "wsd", "optimizer": "adamw", "random_seed": 3}
    kept |= {"dropout_prob": 0.05, "masked_lm_prob": 0.3, "freeze": "embeddings", "num_warmup_steps": 4}
    shorter = load_model(path).weights
    assert "Resuming at step 20" in cli("pretrain", output_dir=path, num_train_steps=30).err
    assert read_settings(path).items() >= kept.items()
    summary = json.loads(cli("inspect", path, json=True).out)
    assert summary["checkpoints"] == [24, 30]
    assert summary["starts"][-1]["changes"] == {"num_train_steps": [24, 30]}
    np.testing.assert_array_equal(*(load_model(x).weights[WORDS] for x in (path, "ended/pretrain")))
    np.testing.assert_equal(load_model(f"{path}/decayed-24").weights, shorter)


@stored(*(f"ended/{name}" for name in pin.TRAIN))
@without_xla()
def test_its_finished_run_scores_the_same_under_its_command_and_refuses_another(release, cli, path):
    command = pin.TRAIN[path.removeprefix("ended/")].split()
    log = cli(*command, output_dir=path).err
    assert "Nothing is left to train" in log and "other settings" not in log
    expected = read_results(release / path)
    assert_close(
        without_new_keys(read_results(path), expected), expected, 1e-3
    )  # The perplexity is near 100.
    assert distance(path, release / path) == 0
    assert "learning_rate was" in cli(*command, output_dir=path, learning_rate=0.5, status=1).err


@stored("stopped/compare", "ended/compare")
def test_its_comparison_keeps_the_trials_that_it_finished(release, cli, path):
    def trial_files():
        return {file: file.stat().st_mtime_ns for file in Path(path).glob("*/*/result.json")}

    finished, expected = trial_files(), files.read_json("ended/compare/comparison.json")
    cli(*pin.COMPARE.split(), output_dir=path)
    assert finished and len(trial_files()) == 2 and trial_files().items() >= finished.items()
    (model,), (old,) = files.read_json(f"{path}/comparison.json")["models"], expected["models"]
    assert model["runs"][: len(finished)] == old["runs"][: len(finished)]
    assert load_model(model["best_model"]).task.name == "classify"
    if path.startswith("stopped"):
        (starts,) = Path(path).glob("*/*-seed-12346/starts.json")
        assert [start["step"] for start in files.read_json(str(starts))["starts"]] == [0, 6]


@stored(*(f"exports/{name}" for name in pin.FORMATS))
def test_its_export_opens_whole_and_may_be_replaced(release, cli, path):
    exported, source = load_model(path), load_model("ended/pretrain")
    for part in ("config", "vocabulary", "casing"):
        assert getattr(exported, part) == getattr(source, part)
    assert exported.facts == source.facts | {"exported_step": 12} | public_facts("ended/pretrain")
    np.testing.assert_equal(exported.weights, source.weights)
    cli(*pin.EMBED.format(Path(path).name).split())
    np.testing.assert_allclose(np.load("vectors.npy"), np.load(release / "vectors.npy"), atol=TOLERANCE)
    cli("export", checkpoint="ended/pretrain/best", export_dir=path)


@pytest.mark.parametrize("task", pin.TASKS)
@every_release
def test_its_fine_tuned_model_scores_and_predicts_the_same(release, cli, task):
    assert "Nothing is left to train" in cli(*pin.FINETUNE.format(task).split()).err
    assert_close(read_results(f"finetuned/{task}"), read_results(release / "finetuned" / task))
    cli(*pin.PREDICT.format(task).split())
    expected = read_lines(release / f"{task}.jsonl")
    assert_close(without_new_keys(read_lines(f"{task}.jsonl"), expected), expected, 2e-4)
