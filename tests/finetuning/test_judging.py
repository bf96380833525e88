"""Scores after each epoch, the best model, `evaluate` and `compare`."""

import collections
import dataclasses
import gc
import itertools
import json
import shutil
import signal
import statistics
import time
from pathlib import Path

import pytest

import bertsmith
from bertsmith.errors import BertsmithError, TrainingStopped
from bertsmith.finetuning import trials
from bertsmith.finetuning.run import plan_finetuning
from bertsmith.formats import checkpoint
from bertsmith.formats.history import read_history
from bertsmith.runs.stored import StoredRun
from tests.finetuning import samples
from tests.finetuning.samples import read_results, small_model
from tests.formats.models import save_run
from tests.pretraining import support


def contents(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }


def stopping_after(step):
    def stop(stage, done, *_):
        if stage == "training" and done > step:
            raise TrainingStopped(done, "the test")

    return stop


@pytest.mark.slow
def test_the_best_epoch_is_kept_and_training_stops_early_even_across_a_restart(cli, flags, tmp_path):
    run, asked = tmp_path / "run", flags("classify", early_stopping_patience=3, save_checkpoints_steps=1)
    with pytest.raises(TrainingStopped):
        bertsmith.finetune(bertsmith.FinetuneOptions(**asked), progress=stopping_after(6))
    outcome = cli("finetune", **asked)

    epochs = [entry for entry in read_history(str(run)) if entry["mode"] == "eval"]
    best = max(epochs, key=lambda entry: entry["eval_accuracy"])  # The first of equals.
    assert [(each["epoch"], each["step"]) for each in epochs] == [
        (n, 4 * n) for n in range(1, len(epochs) + 1)
    ]
    assert 1 < best["epoch"] == len(epochs) - 3 < 17
    assert checkpoint.list_steps(str(run / "best")) == [best["step"]]
    last = {name: value for name, value in epochs[-1].items() if name.startswith("eval_")}
    assert read_results(run) == pytest.approx(last | {"global_step": epochs[-1]["step"]})
    assert f"epoch {len(epochs)}  eval acc" in outcome.err and f"after epoch {best['epoch']:g}" in outcome.out
    (marked,) = (line for line in cli("inspect", run).out.splitlines() if line.rstrip().endswith(" best"))
    assert marked.split()[:2] == [f"{best['epoch']:g}", str(best["step"])]

    assert cli("finetune", **asked).out == outcome.out
    assert "holds a finished run" in cli("finetune", status=1, **asked | {"learning_rate": 0.5}).err

    # The same rows, with other names for the columns and numbers for the labels.
    text = (tmp_path / "eval").read_text().partition("\n")[2]
    (tmp_path / "test").write_text(text.replace("canine", "0").replace("feline", "1") + "a\tb\t-1\n")
    columns = {"column_names": "a,b,y", "text_column": "a", "text_pair_column": "b", "label_column": "y"}
    columns |= {"label_names": "canine,feline", "ignore_labels": -1, "eval_file": tmp_path / "test"}
    before = contents(run)
    cli("evaluate", checkpoint=run / "best", output_file=tmp_path / "scores/eval_results.txt", **columns)
    expected = {name: best[name] for name in last}
    assert read_results(tmp_path / "scores") == pytest.approx(expected, rel=1e-4)
    refusal = cli("evaluate", status=1, checkpoint=run, output_file=run / "eval_results.txt", **columns).err
    assert "would be lost" in refusal and contents(run) == before


@pytest.fixture
def comparison(flags, tmp_path):
    asked, other = flags("classify", num_train_epochs=3), small_model(num_hidden_layers=2)
    (tmp_path / "test").write_text(samples.table(9, seed=3))
    del asked["learning_rate"]
    asked["checkpoints"] = f"{asked.pop('init_checkpoint')},{save_run(other, tmp_path / 'other')}"
    return asked | {"test_file": tmp_path / "test", "learning_rates": "0.02", "num_seeds": 2}


@pytest.mark.slow
@support.in_this_process()
def test_compare_resumes_and_keeps_only_each_models_best_weights(cli, comparison, tmp_path):
    run, comparison = tmp_path / "run", comparison | {"num_seeds": 1, "save_checkpoints_steps": 1}
    assert "0 of 2 runs are finished" in cli("compare", status=75, max_run_minutes=0, **comparison).err
    assert "One seed cannot tell" in cli("compare", **comparison).out
    finished = {path: value for path, value in contents(run).items() if path.name == "result.json"}
    cli("compare", **comparison | {"num_seeds": 2, "checkpoints": tmp_path / "start"})
    assert len(finished) == 2 and contents(run).items() >= finished.items()
    assert len(list(run.rglob("*.index"))) == 2

    (model,) = json.loads((run / "comparison.json").read_text())["models"]
    best = max(model["runs"], key=lambda each: each["eval"]["eval_accuracy"])
    options = bertsmith.EvaluateOptions(checkpoint=model["best_model"], eval_file=tmp_path / "test")
    assert bertsmith.evaluate(options).metrics == pytest.approx(best["test"], rel=1e-4)
    assert model["scores"] == [each["test"]["eval_accuracy"] for each in model["runs"]]

    (tmp_path / "test").write_text(samples.table(9, seed=4))
    assert "a comparison with another --test_file" in cli("compare", status=1, **comparison).err


@pytest.mark.parametrize(
    ("second", "verdict"),
    [
        ([0.80, 0.81, 0.82], "other is better than"),
        ([0.70, 0.80, 0.90], "would show with --num_seeds="),
        ([0.5] * 3, "is worse"),
    ],
)
def test_compare_chooses_on_the_eval_file_and_reports_the_test_file(cli, comparison, second, verdict):
    first = [0.70, 0.71, 0.72]

    def trial(name, rate, seed):
        if (rate, seed) == (0.3, 1):  # It would be the best rate, had one run not diverged.
            return trials.Trial(rate, seed)
        test = (second if name.endswith("other") else first)[seed] if rate == 0.2 else 0.99
        return trials.Trial(rate, seed, 2, {"eval_accuracy": rate}, {"eval_accuracy": test})

    comparison |= {"learning_rates": "0.1,0.2,0.3", "num_seeds": 3, "random_seed": 0}
    for name in comparison["checkpoints"].split(","):
        folder = Path(trials.Candidate(bertsmith.CompareOptions(**comparison), name).folder)
        for rate, seed in itertools.product((0.1, 0.2, 0.3), range(3)):
            (run := folder / f"rate-{rate}-seed-{seed}").mkdir(parents=True)
            result = {"format_version": 1, **dataclasses.asdict(trial(name, rate, seed))}
            (run / "result.json").write_text(json.dumps(result))
            scores = [result["test"]["eval_accuracy"]] * 9 if result["test"] else []
            (run / "by_example.json").write_text(json.dumps({"format_version": 1, "scores": scores}))
    assert verdict in cli("compare", **comparison).out
    one, other = bertsmith.compare(bertsmith.CompareOptions(**comparison))["models"]
    assert (one["learning_rate"], one["scores"], one["difference"]) == (0.2, first, None)
    assert other["difference"] == pytest.approx(statistics.mean(second) - 0.71)
    assert other["standard_deviation"] == pytest.approx(statistics.stdev(second))


@pytest.mark.slow
@support.in_this_process()
def test_a_trial_with_a_damaged_file_is_made_again_and_the_others_are_kept(cli, comparison, tmp_path):
    comparison |= {"num_train_epochs": 1, "head_start": "random"}
    expected = bertsmith.compare(bertsmith.CompareOptions(**comparison))
    first, second, third, sound = sorted((tmp_path / "run").glob("*/rate-*"))
    (first / "by_example.json").write_text('{"format_version": 1, "sco')
    (second / "by_example.json").write_text('{"format_version": 1, "scores": [1, 0]}')
    (third / "result.json").write_text('{"format_version": 1, "learning_rate": 0.02}')
    before = (sound / "result.json").stat().st_mtime_ns

    assert "Still to train: 3" in cli("compare", **comparison).err
    assert json.loads((tmp_path / "run/comparison.json").read_text()) == expected
    assert (sound / "result.json").stat().st_mtime_ns == before


@support.in_this_process()
def test_a_models_trials_are_found_by_their_plan_under_any_digest(comparison, tmp_path):
    model = str(tmp_path / "start")
    options = bertsmith.CompareOptions(
        **comparison | {"checkpoints": model, "num_seeds": 1, "num_train_epochs": 0.1, "head_start": "random"}
    )
    bertsmith.compare(options)
    renamed = Path(trials.Candidate(options, model).folder).rename(tmp_path / "run/start-00000000")
    assert trials.Candidate(options, model).folder == str(renamed)

    retrained = small_model()
    retrained.weights["bert/pooler/dense/bias"] += 1
    shutil.rmtree(model)
    save_run(retrained, model)
    assert trials.Candidate(options, model).folder != str(renamed)


@support.in_this_process()
def test_a_run_that_diverges_has_no_score(cli, comparison, tmp_path):
    broken = small_model()
    broken.weights["bert/embeddings/LayerNorm/gamma"][:] = 3e38
    comparison |= {"checkpoints": save_run(broken, tmp_path / "broken"), "num_seeds": 1}
    assert "became NaN at every rate" in cli("compare", status=1, **comparison).err


def test_compare_checks_every_model_and_file_before_it_trains(cli, comparison, tmp_path):
    def refusal(**changes):
        return cli("compare", status=1, **comparison | changes).err

    assert "no file or folder" in refusal(checkpoints=f"{tmp_path}/start,{tmp_path}/missing")
    assert "must be a comma list such as" in refusal(learning_rates="1e-4,fast")
    assert "is also in --train_file, so its scores would not be held out" in refusal(
        test_file=tmp_path / "train"
    )
    assert "holds a model" in refusal(output_dir=tmp_path / "other")
    (tmp_path / "test").write_text(samples.table(2, 0) + "a\tb\tbird\n")
    assert f"{tmp_path}/test, line 4: the label 'bird'" in refusal()
    assert not (tmp_path / "run").exists()


def test_compare_keeps_a_users_file_of_its_results_name(comparison, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (folder / "comparison.json").write_text("my notes")
    with pytest.raises(BertsmithError, match=r"comparison\.json is yours"):
        bertsmith.compare(bertsmith.CompareOptions(**comparison | {"output_dir": folder}))
    assert (folder / "comparison.json").read_text() == "my notes"


@pytest.mark.slow
def test_without_an_eval_file_compare_holds_out_each_labels_share_and_trains_elsewhere(
    cli, comparison, tmp_path
):
    del comparison["eval_file"], comparison["test_file"]
    header, *rows = samples.table(60, 1).splitlines(keepends=True)
    # Copies would be held out together, so each row gets two words that no other has.
    words = itertools.product(samples.FILLERS, "ghijklmnop")
    distinct = [f"{one} {other} {row}" for (one, other), row in zip(words, rows, strict=False)]
    (tmp_path / "train").write_text("".join([header, *distinct, "a\tb\trare\n"]))
    options = bertsmith.CompareOptions(**comparison)
    _, inputs = plan_finetuning(
        options.for_finetune(str(tmp_path / "start"), options.output_dir), StoredRun()
    )
    assert collections.Counter(each.label for each in inputs.held_out.data.examples) == dict.fromkeys(
        ("feline", "canine", "城市"), 4
    )
    assert sorted(each.line for each in inputs.held_out.data.examples + inputs.training.examples) == list(
        range(2, 63)
    )

    before = graphs()
    outcome = cli("compare", **comparison | {"num_seeds": 1, "checkpoints": tmp_path / "start"})
    assert "1 model × 1 rate × 1 seed make 1 run. Still to train: 1, with 12 steps" in outcome.err
    assert graphs() == before
    (scores,) = (
        json.loads(path.read_text())["scores"] for path in (tmp_path / "run").rglob("by_example.json")
    )
    (model,) = json.loads((tmp_path / "run/comparison.json").read_text())["models"]
    assert len(scores) == 12 and [statistics.mean(scores)] == pytest.approx(model["scores"])


@pytest.mark.slow
def test_a_signal_to_compare_reaches_its_run_which_saves(comparison, tmp_path):
    signals = [signal.SIGTERM]

    def progress(stage, *_):
        if stage == "training" and signals:
            signal.raise_signal(signals.pop())

    with pytest.raises(TrainingStopped, match="SIGTERM and saved"):
        bertsmith.compare(
            bertsmith.CompareOptions(**comparison | {"num_train_epochs": 500}), progress=progress
        )
    assert list((tmp_path / "run").glob("*/*/model.ckpt-*.index"))


def graphs():
    gc.collect()
    return [each.name for each in gc.get_objects() if type(each).__name__ == "FuncGraph"]


def finetune_and_count_graphs(asked):
    before = graphs()
    bertsmith.finetune(bertsmith.FinetuneOptions(**asked))
    deadline = time.monotonic() + 20  # TensorFlow's threads let go of theirs a moment later.
    while len(left := graphs()) > len(before):
        assert time.monotonic() < deadline, left


@pytest.mark.slow
def test_a_run_leaves_no_graph_behind(flags):
    """In a process of its own, since what other tests leave in TensorFlow can hold on to a graph."""
    process = support.processes.Process(
        target=finetune_and_count_graphs, args=[flags("classify", num_train_epochs=1)]
    )
    process.start()
    assert support.exit_status(process) == 0
