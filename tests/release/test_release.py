"""What each release stored still opens, goes on and scores the same."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf

import bertsmith
from bertsmith import files
from bertsmith.formats.loading import load_model
from bertsmith.formats.provenance import public_facts, read_starts
from bertsmith.runs.stored import read_settings
from tests.pretraining.support import without_xla
from tests.release import pin

pytestmark = pytest.mark.slow

RELEASES = sorted(path.parent for path in pin.ROOT.glob("tests/fixtures/releases/*/interface.json"))
# On the processor that made the fixtures, the weights are equal. Another may add in a different order.
TOLERANCE = 1e-5
# The softmax cancels the bias of attention's keys. Its gradient is rounding error alone, which Adam enlarges.
KEY_BIAS_TOLERANCE = 1e-3
# Dropout masks have changed since these releases, so their stopped runs end in other weights.
WITH_OTHER_DROPOUT = ("eafc993", "a874dbb")
# These runs give one warning, as they did in their release. The others give none.
WARNINGS = {
    "mixed": "not held out",
    "roberta": "not held out",
    "modernbert": "not held out",
    "student": "cut 3 of 60 rows",
}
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


def checkpoint_steps(folder):
    return bertsmith.inspect(bertsmith.InspectOptions(input_file=folder))["checkpoints"]


def teacher_outputs(folder):
    """Returns the values of each file. A run without a teacher has none."""
    paths = Path(folder).glob("teacher-*/*.npy")
    return {str(path.relative_to(folder)): np.load(path).tolist() for path in paths}


def modification_times(folder, pattern):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob(pattern)}


def assert_close_weights(found, expected):
    ours, theirs = load_model(found).weights, load_model(expected).weights
    assert ours.keys() == theirs.keys()
    for name in theirs:
        tolerance = KEY_BIAS_TOLERANCE if name.endswith("key/bias") else TOLERANCE
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=tolerance, err_msg=name)


def assert_goes_on(log, release, name):
    """The stopped run keeps its past, and ends with the variables and the rates of the one that ended."""
    run, stopped, ended = Path("stopped", name), release / "stopped" / name, release / "ended" / name
    warnings = [line for line in log.splitlines() if line.startswith("warning")]
    assert "Resuming at step 6" in log, log
    assert len(warnings) == (name in WARNINGS), log
    assert all(WARNINGS[name] in line for line in warnings), log
    ours, theirs = (tf.train.load_checkpoint(str(folder)) for folder in (run, ended))
    assert ours.get_variable_to_shape_map() == theirs.get_variable_to_shape_map()
    assert ours.get_tensor("global_step") == theirs.get_tensor("global_step")
    if release.name not in WITH_OTHER_DROPOUT:
        assert_close_weights(run, ended)

    history, before, expected = (read_lines(folder / "metrics.jsonl") for folder in (run, stopped, ended))
    assert history[: len(before)] == before
    rates = [{e["step"]: e["learning_rate"] for e in x if e["mode"] == "train"} for x in (history, expected)]
    assert_close(*rates, 1e-7)
    assert load_model(run).assets.differences_from(load_model(ended).assets) == []
    assert files.read_json(f"{run}/run.json")["format_version"] == 2
    *earlier, last = read_starts(str(run))
    assert earlier == read_starts(str(stopped)) and (last["step"], last["changes"]) == (6, {})
    assert last["versions"]["bertsmith"] == bertsmith.__version__


@stored(*(f"records/{name}.manifest.json" for name in pin.CREATE))
def test_its_records_verify_and_mix_with_those_that_its_command_makes_now(release, cli, path):
    name = Path(path).name.removesuffix(".manifest.json")
    assert "all intact" in cli("inspect", f"records/{name}", verify=True).out
    cli(*pin.CREATE[name].split(), output_file=f"again/{name}")
    cli("inspect", f"records/{name},again/{name}", verify=True)
    ours, theirs = files.read_json(f"again/{name}.manifest.json"), files.read_json(path)
    assert ours["options"].items() >= theirs["options"].items()
    assert ours["versions"]["bertsmith"] == bertsmith.__version__


@stored(*(f"stopped/{name}" for name in pin.TRAIN if name != "mixed"))
def test_its_stopped_run_goes_on_to_its_end(release, cli, path):
    name = Path(path).name
    command, ended = pin.TRAIN[name], release / "ended" / name
    assert json.loads(cli("inspect", path, json=True).out)["checkpoints"] == [6]
    assert_goes_on(cli(*command.split(), output_dir=path).err, release, name)
    assert_close(teacher_outputs(path), teacher_outputs(ended))
    # Even where the batches and the dropout have changed, the weights come nearer to the ended run's.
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
    # The run keeps the checkpoint from before its decay, and a longer run goes on from there.
    before_decay, last_step = checkpoint_steps("ended/mixed")
    assert f"Resuming at step {before_decay}" in cli("pretrain", output_dir=path, num_train_steps=30).err
    assert read_settings(path).items() >= kept.items()
    summary = json.loads(cli("inspect", path, json=True).out)
    assert summary["checkpoints"] == [24, 30]  # The new decay begins at step 24.
    assert summary["starts"][-1]["changes"] == {"num_train_steps": [last_step, 30]}
    np.testing.assert_array_equal(*(load_model(x).weights[WORDS] for x in (path, "ended/pretrain")))
    np.testing.assert_equal(load_model(f"{path}/decayed-{last_step}").weights, shorter)


@stored(*(f"ended/{name}" for name in pin.TRAIN))
@without_xla()
def test_its_finished_run_scores_the_same_under_its_command_and_refuses_another(release, cli, path):
    command = pin.TRAIN[path.removeprefix("ended/")].split()
    log = cli(*command, output_dir=path).err
    assert "Nothing is left to train" in log and "other settings" not in log
    expected = read_results(release / path)
    # A perplexity is in the hundreds, and so needs the wider tolerance.
    assert_close(without_new_keys(read_results(path), expected), expected, 1e-3)
    assert distance(path, release / path) == 0
    assert "learning_rate was" in cli(*command, output_dir=path, learning_rate=0.5, status=1).err


@stored("ended/student/outcome.json")
@without_xla()
def test_its_finished_student_reports_the_stored_outcome(release, cli, path):
    outcome = files.read_json(path)
    report = cli(*pin.TRAIN["student"].split(), output_dir="ended/student").out
    assert Path(path).read_bytes() == (release / path).read_bytes()
    for role in ("teacher", "student"):
        (row,) = [line for line in report.splitlines() if line.startswith(role)]
        assert f"{outcome[role]['score']:.4f}" in row


@stored(*(f"{state}/{name}" for state in ("stopped", "ended") for name in pin.COMPARE))
def test_its_comparison_keeps_the_trials_that_it_finished(release, cli, path):
    name = Path(path).name
    trials = sorted(Path(path).glob("*/rate-*"))
    unfinished = [trial for trial in trials if not (trial / "result.json").exists()]
    assert len(unfinished) == path.startswith("stopped")
    stopped_at = {trial: checkpoint_steps(trial) for trial in unfinished}
    results = modification_times(path, "*/*/result.json")
    scores_by_example = modification_times(path, "*/*/by_example.json")

    cli(*pin.COMPARE[name].split(), output_dir=path)
    assert sorted(Path(path).glob("*/rate-*")) == trials
    assert all((trial / "result.json").exists() for trial in trials)
    assert modification_times(path, "*/*/result.json").items() >= results.items()
    assert modification_times(path, "*/*/by_example.json").items() >= scores_by_example.items()
    for trial, (step,) in stopped_at.items():
        assert [start["step"] for start in read_starts(str(trial))] == [0, step]

    models = files.read_json(f"{path}/comparison.json")["models"]
    expected = files.read_json(f"{release}/ended/{name}/comparison.json")["models"]
    runs = [run for model in models for run in model["runs"]]
    expected_runs = [run for model in expected for run in model["runs"]]
    assert runs[: len(results)] == expected_runs[: len(results)]
    assert all(load_model(model["best_model"]).task.name == "classify" for model in models)
    if release.name not in WITH_OTHER_DROPOUT:
        for model, old in zip(models, expected, strict=True):
            assert_close_weights(model.pop("best_model"), release / old.pop("best_model"))
        # This includes the margin, which comes from by_example.json.
        assert_close(without_new_keys(models, expected), expected)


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


@stored(*(f"exports/{name}" for name in pin.OTHER_EXPORTS))
def test_its_other_export_opens_whole_and_may_be_replaced(release, cli, path):
    name = Path(path).name
    run, export_format = pin.OTHER_EXPORTS[name]
    exported, source = load_model(path), load_model(run)
    for part in ("config", "vocabulary", "casing", "task"):
        assert getattr(exported, part) == getattr(source, part)
    np.testing.assert_equal(exported.weights, source.weights)
    if name == "onnx":
        cli(*pin.PREDICT_ONNX.split())
        expected = read_lines(release / "onnx.jsonl")
        assert_close(without_new_keys(read_lines("onnx.jsonl"), expected), expected, 2e-4)
    else:
        cli(*pin.EMBED_OTHER.format(name).split())
        np.testing.assert_allclose(np.load(f"{name}.npy"), np.load(release / f"{name}.npy"), atol=TOLERANCE)
    cli("export", checkpoint=run, export_dir=path, format=export_format)


@stored("exports/onnx")
def test_its_onnx_file_takes_and_gives_what_a_new_one_does(release, cli, path):
    cli("export", checkpoint=path, export_dir="again", format="onnx")
    input_ids = np.array([[5, 7, 8, 3, 11, 3], [5, 11, 3, 4, 4, 4]])
    inputs = {
        "input_ids": input_ids,
        "attention_mask": (input_ids != 4).astype(np.int64),
        "token_type_ids": np.array([[0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 0, 0]]),
    }
    (ours,) = onnxruntime.InferenceSession("again/onnx/model.onnx").run(["logits"], inputs)
    (theirs,) = onnxruntime.InferenceSession(f"{path}/onnx/model.onnx").run(["logits"], inputs)
    np.testing.assert_allclose(ours, theirs, atol=TOLERANCE)


@pytest.mark.parametrize("task", pin.TASKS)
@every_release
def test_its_fine_tuned_model_scores_and_predicts_the_same(release, cli, task):
    assert "Nothing is left to train" in cli(*pin.FINETUNE.format(task).split()).err
    scores = read_results(release / "finetuned" / task)
    assert_close(without_new_keys(read_results(f"finetuned/{task}"), scores), scores)
    cli(*pin.PREDICT.format(task).split())
    expected = read_lines(release / f"{task}.jsonl")
    assert_close(without_new_keys(read_lines(f"{task}.jsonl"), expected), expected, 2e-4)
