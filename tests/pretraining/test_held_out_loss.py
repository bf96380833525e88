"""Every run is measured on held-out text, at a bounded cost, and a model that got worse is not exported."""

import json
import math
import shutil
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bertsmith
from bertsmith.cli import terminal
from bertsmith.estimator import metrics
from bertsmith.formats import checkpoint
from bertsmith.formats.held_out_loss import LossChange, has_got_worse, loss_changes, refusal
from bertsmith.formats.history import read_history
from bertsmith.modeling import BertConfig
from bertsmith.pretraining import evaluation, rate_trials, recipes
from bertsmith.pretraining.rate_trials import Score
from bertsmith.records.feed import RecordFeed
from bertsmith.records.sets import open_records
from bertsmith.runs.plan import Settings
from bertsmith.runs.stored import read_settings
from tests.data.support import read, write_vocabulary
from tests.pretraining import support

WORDS = 30


def evaluations(folder):
    return [entry for entry in read_history(str(folder)) if entry["mode"] == "eval"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """`run` has learned the text `low`, made of the first ten words. `high` is made of the last ten."""
    folder = tmp_path_factory.mktemp("held_out")
    rng = np.random.default_rng(0)
    write_vocabulary(folder / "vocab.txt", (f"w{number}" for number in range(WORDS)))
    config = BertConfig(WORDS + 5, 16, 1, 2, 16, max_position_embeddings=32)
    (folder / "bert_config.json").write_text(config.to_json_string())
    for name, first in (("low", 0), ("high", 20)):
        lines = (" ".join(f"w{word}" for word in first + rng.integers(10, size=28)) for _ in range(400))
        (folder / f"{name}.txt").write_text("\n\n".join(lines))
        paths = {"input_file": folder / f"{name}.txt", "output_file": folder / "records" / name}
        bertsmith.create_data(bertsmith.CreateDataOptions(vocab_file=folder, **paths))
    paths = {"input_file": folder / "records/low", "bert_config_file": folder / "bert_config.json"}
    bertsmith.pretrain(bertsmith.PretrainOptions(output_dir=folder / "run", num_train_steps=20, **paths))
    return folder


def test_with_no_optional_flag_the_last_lines_and_the_card_give_the_loss_before_and_after(
    world, cli, tmp_path
):
    flags = {"init_checkpoint": world / "run", "input_file": world / "records/high"}
    outcome = cli("pretrain", output_dir=tmp_path / "run", **flags)
    before, after = (entry["masked_lm_loss"] for entry in evaluations(tmp_path / "run"))
    assert after < before - 1
    assert "Evaluation: 200 records that create-data set aside" in outcome.err
    assert f"{before:.3f} before, {after:.3f} after" in outcome.out.splitlines()[-2]
    settings = read_settings(str(tmp_path / "run"))
    assert settings["learning_rate"] in recipes.trial_rates(16, 32 * 32)
    assert settings["num_train_steps"] == math.ceil(10 * 360 / 32)

    cli("export", checkpoint=tmp_path / "run", export_dir=tmp_path / "out", format="huggingface")
    card = (tmp_path / "out/README.md").read_text()
    assert f"| held-out masked-LM loss | {before:.3f} before, {after:.3f} after" in card
    assert "Trying" not in cli("pretrain", output_dir=tmp_path / "run", **flags).err


@pytest.mark.slow
@support.without_xla()
def test_a_trial_is_the_run_that_its_rate_would_give(world, cli, tmp_path):
    """So every trial starts from the same weights, optimizer state and batches, and leaves none behind."""
    flags = {"init_checkpoint": world / "run", "input_file": world / "records/high", "num_train_steps": 8}
    log = cli("pretrain", output_dir=tmp_path / "tried", **flags).err
    rate = read_settings(str(tmp_path / "tried"))["learning_rate"]
    assert rate > recipes.trial_rates(16, 32 * 32)[0]
    loss = evaluations(tmp_path / "tried")[-1]["masked_lm_loss"]
    assert f"At a rate of {rate:g}, the held-out masked-LM loss is {loss:.3f}." in log
    assert "Trying" not in cli("pretrain", output_dir=tmp_path / "given", learning_rate=rate, **flags).err
    support.assert_same_weights(support.weights(tmp_path / "tried"), support.weights(tmp_path / "given"))


@pytest.mark.parametrize(
    ("losses", "discount", "tried", "chosen"),
    [
        ([4.0, 3.5, 3.0, 2.5], 0, 4, 3),
        ([4.0, 4.1, 1.0, 1.0], 0, 2, 0),
        ([4.0, 3.5, 3.45, 3.6], 0, 4, 1),
        ([4.0, 3.9, 3.8, 3.9], 0.15, 4, 0),
        ([4.0, 3.0, math.nan, 1.0], 0, 3, 1),
        ([math.inf, 1.0], 0, 1, 0),
    ],
)
def test_the_lowest_rate_within_the_noise_of_the_best_is_chosen(losses, discount, tried, chosen):
    scores = rate_trials.scores_while_improving(range(len(losses)), lambda rate: Score(losses[rate], 0.1))
    assert len(scores) == tried
    assert rate_trials.lowest_rate_near_the_best(scores, discount) == chosen


@pytest.mark.parametrize(
    ("steps_a_pass", "steps"), [(0.03, 1), (0.7, 7), (40, 400), (1100, 2000), (9000, 9000)]
)
def test_adapt_makes_one_to_ten_passes(steps_a_pass, steps):
    assert recipes.default_steps("adapt", steps_a_pass) == steps


@support.without_xla()
def test_records_without_a_held_out_part_train_at_a_low_rate(world, cli, tmp_path):
    cli(
        "create-data",
        input_file=world / "high.txt",
        vocab_file=world,
        output_file=tmp_path / "all",
        hold_out=False,
    )
    flags = {"init_checkpoint": world / "run", "input_file": tmp_path / "all", "num_train_steps": 2}
    outcome = cli("pretrain", output_dir=tmp_path / "run", **flags)
    assert "no learning rate can be tried" in outcome.err and "held-out" not in outcome.out
    assert read_settings(str(tmp_path / "run"))["learning_rate"] == recipes.default_learning_rate(
        "adapt", 16, 32 * 32
    )


@pytest.mark.slow
@support.without_xla()
def test_a_run_that_our_rate_made_worse_is_not_exported(world, cli, tmp_path):
    """The model learns `high`, and is measured on `low`, which it forgets."""
    flags = {"init_checkpoint": world / "run", "input_file": world / "records/high", "num_train_steps": 12}
    flags |= {"eval_file": world / "records/low.heldout", "export_dir": tmp_path / "out"}
    run = tmp_path / "run"
    for _ in range(2):  # The second command finds the run finished.
        assert "made the model worse" in cli("pretrain", output_dir=run, status=1, **flags).err
    for folder in (run, run / "best"):
        error = cli("export", checkpoint=folder, export_dir=tmp_path / "out", status=1).err
        assert f"--checkpoint={folder}/model.ckpt-12" in error
    assert not (tmp_path / "out").exists()
    cli("export", checkpoint=run / "model.ckpt-12", export_dir=tmp_path / "named")

    rate = read_settings(str(run))["learning_rate"]
    log = cli("pretrain", output_dir=tmp_path / "chosen", learning_rate=rate, **flags).err
    assert "warning: The held-out loss has risen" in log and (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("best_loss", "advice"),
    [(2.5, "best, whose loss is 2.500"), (3.5, "Keep the model that the run began from")],
)
def test_the_refusal_names_the_best_weights_only_if_they_have_improved(best_loss, advice, tmp_path):
    lines = [
        {"format_version": 1, "mode": "eval", "step": step, "time": 0, "masked_lm_loss": loss}
        for step, loss in {0: 3, 5: best_loss, 10: 4}.items()
    ]
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    (tmp_path / "best").mkdir()
    (tmp_path / "best/model.ckpt-5.index").touch()
    assert advice in str(refusal(str(tmp_path), 10, loss_changes(str(tmp_path), 10)))


def test_only_a_rise_beyond_the_noise_on_every_entry_is_worse():
    worse, within_noise, better = LossChange(3, 3.3, 0.1), LossChange(3, 3.1, 0.1), LossChange(3, 2, 0.1)
    assert has_got_worse({"": worse}) and not has_got_worse({"": within_noise})
    assert not has_got_worse({"": worse, "general": worse, "domain": better})
    assert not has_got_worse({"": LossChange(None, 9, 0.1)}) and not has_got_worse({})


def test_the_standard_error_is_that_of_a_mean():
    rng = np.random.default_rng(0)
    values = rng.exponential(3, 500).astype(np.float32)
    weights = (rng.random(500) < 0.7).astype(np.float32)
    halves = [metrics.standard_error(values[part], weights[part]) for part in (slice(200), slice(200, None))]
    found = halves[0].finish(halves[0].total + halves[1].total, halves[0].weight + halves[1].weight)
    counted = values[weights > 0]
    assert float(found) == pytest.approx(counted.std(ddof=1) / math.sqrt(len(counted)), rel=1e-4)


@support.without_xla()
@pytest.mark.parametrize(
    ("limit", "batches"), [({"max_eval_steps": 2}, 2), ({}, 4), ({"max_eval_steps": 0}, 15)]
)
def test_evaluation_is_bounded_and_shows_its_progress(world, cli, tmp_path, monkeypatch, limit, batches):
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LOG_LINES", 0)
    flags = {"init_checkpoint": world / "run", "input_file": world / "records/low", "learning_rate": 0}
    flags |= {"eval_file": world / "records/high", "eval_batch_size": 256, "num_train_steps": 1}
    log = cli("pretrain", output_dir=tmp_path, **flags, **limit).err
    assert log.count(f"evaluating {batches}/{batches}") == 2
    before, after = evaluations(tmp_path)
    assert before["masked_lm_loss"] == after["masked_lm_loss"]


@support.without_xla()
def test_losses_on_another_sample_are_not_compared_with_earlier_ones(world, cli, tmp_path):
    run = shutil.copytree(world / "run", tmp_path / "run")
    printed = cli("pretrain", output_dir=run, num_train_steps=21, max_eval_steps=1).out
    assert " after" in printed and "before" not in printed
    assert checkpoint.list_steps(str(run / "best-20")) == [20]


@support.without_xla()
def test_an_empty_eval_file_turns_evaluation_off_for_good(world, cli, tmp_path):
    flags = {"init_checkpoint": world / "run", "input_file": world / "records/low", "learning_rate": 1e-4}
    cli("pretrain", output_dir=tmp_path, eval_file="", num_train_steps=1, **flags)
    cli("pretrain", output_dir=tmp_path, num_train_steps=2)
    assert not evaluations(tmp_path)


@support.without_xla()
def test_a_run_from_before_the_bound_goes_on_reading_all_its_records(world, cli, tmp_path):
    flags = {"init_checkpoint": world / "run", "input_file": world / "records/low", "learning_rate": 1e-4}
    flags |= {"eval_file": world / "records/high", "eval_batch_size": 256, "max_eval_steps": 0}
    cli("pretrain", output_dir=tmp_path, num_train_steps=1, **flags)
    (tmp_path / "starts.json").unlink()
    stored = json.loads((tmp_path / "run.json").read_text())
    del stored["settings"]["eval_sample"], stored["settings"]["max_eval_steps"]
    (tmp_path / "run.json").write_text(json.dumps(stored))
    reports = []
    options = bertsmith.PretrainOptions(output_dir=tmp_path, num_train_steps=2)
    bertsmith.pretrain(options, progress=lambda *report: reports.append(report[:3]))
    assert ("evaluating", 15, 15) in reports


@given(st.integers(1, 1024), st.integers(1, 4096), st.integers(1, 5000))
def test_by_default_a_run_trains_on_thirty_rows_for_each_that_it_evaluates(records, batch_size, period):
    sample = types.SimpleNamespace(records=types.SimpleNamespace(count=records))
    settings = Settings(train_batch_size=batch_size, save_checkpoints_steps=period)
    steps = evaluation.steps_between_evaluations(sample, settings, None)
    assert steps % period == 0 and (steps - period) * batch_size < 30 * records <= steps * batch_size


@given(st.integers(1, 700))
def test_a_sample_has_as_many_records_of_each_entry_as_it_can(inputs, count):
    records = open_records(f"{inputs}/train,{inputs}/held")
    large, small = (part.count for part in records.split())
    sampled_large, sampled_small = (part.count for part in records.sample(count).split())
    assert sampled_large + sampled_small == min(count, large + small)
    assert sampled_small == min(small, count // 2)


def test_a_sample_reads_the_first_records_of_every_shard(inputs):
    sample = open_records(f"{inputs}/train").sample(6)
    (batch,) = RecordFeed(sample).for_evaluation({"batch_size": 100})
    expected = np.concatenate([read(shard.path)["input_ids"][: shard.count] for shard in sample.shards])
    assert len(sample.shards) == 3 and len(expected) == 6
    np.testing.assert_array_equal(batch["input_ids"], expected)


@support.without_xla()
def test_a_dry_run_lists_the_cost_of_trials_and_makes_none(world, cli, tmp_path):
    flags = {"init_checkpoint": world / "run", "input_file": world / "records/high", "dry_run": True}
    outcome = cli("pretrain", output_dir=tmp_path / "run", **flags)
    assert "time trying rates" in outcome.out and "time evaluating" in outcome.out
    assert "At a rate of" not in outcome.err and not list(tmp_path.iterdir())
