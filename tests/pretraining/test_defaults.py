"""What `pretrain` does for someone who gives only the required flags."""

import contextlib
import itertools
import shutil
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from bertsmith import CreateDataOptions, PretrainOptions, create_data, pretrain
from bertsmith.cli import main
from bertsmith.estimator import bfloat16 as precision
from bertsmith.estimator.devices import Devices
from bertsmith.estimator.schedules import SCHEDULES
from bertsmith.formats import checkpoint
from bertsmith.formats.history import read_history
from bertsmith.formats.loading import load_model
from bertsmith.modeling import BertConfig
from bertsmith.pretraining import forecast
from bertsmith.pretraining.options import OriginalOptions
from bertsmith.pretraining.recipes import default_warmup_steps
from bertsmith.runs.stored import read_settings
from tests.data.support import write_vocabulary
from tests.pretraining import support

WIDTH, WORDS = 64, 40


def losses(folder):
    return [entry["masked_lm_loss"] for entry in read_history(str(folder)) if entry["mode"] == "eval"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """`run` has learned the text `old`, whose words count up. `new` repeats a few of those words."""
    folder, rng = tmp_path_factory.mktemp("world"), np.random.default_rng(0)
    vocab_file = write_vocabulary(folder / "vocab", (f"w{number}" for number in range(WORDS)))
    texts = {"old": lambda start: (start + np.arange(14)) % WORDS, "new": lambda start: [start % 3] * 14}
    for (name, words), (part, count) in itertools.product(texts.items(), {"": 3000, "-held": 300}.items()):
        lines = (" ".join(f"w{word}" for word in words(start)) for start in rng.integers(WORDS, size=count))
        (folder / "text").write_text("\n\n".join(lines))
        paths = {
            "input_file": folder / "text",
            "vocab_file": vocab_file,
            "output_file": folder / (name + part),
        }
        create_data(CreateDataOptions(max_seq_length=64, dupe_factor=2, hold_out=False, **paths))
    (folder / "config").write_text(
        BertConfig(WORDS + 5, WIDTH, 1, 2, 64, max_position_embeddings=64).to_json_string()
    )
    paths = {"input_file": folder / "old", "eval_file": folder / "old-held", "output_dir": folder / "run"}
    pretrain(PretrainOptions(bert_config_file=folder / "config", **paths))
    return folder


def test_from_scratch_it_takes_ten_passes_of_the_fast_recipe_and_learns(world):
    settings = read_settings(str(world / "run"))
    assert (settings["recipe"], settings["num_train_steps"]) == ("fast", 235)  # Four texts of 16 to a row.
    assert losses(world / "run")[-1] < 0.2 * np.log(WORDS)


@pytest.mark.slow
def test_a_model_gains_on_new_text_and_is_not_harmed_by_familiar_text(world, cli, tmp_path):
    for name in ("old", "new"):
        flags = {"input_file": world / name, "eval_file": world / f"{name}-held", "eval_batch_size": 600}
        log = cli(
            "pretrain", init_checkpoint=world / "run", output_dir=tmp_path / name, num_train_steps=24, **flags
        ).err
        assert "Trying learning rates" in log and "Recipe: adapt" in log and "warning" not in log
    (old_before, old_after), (new_before, new_after) = losses(tmp_path / "old"), losses(tmp_path / "new")
    assert old_after <= old_before and new_after < new_before / 4
    old_rate, new_rate = (read_settings(str(tmp_path / name))["learning_rate"] for name in ("old", "new"))
    assert new_rate > 20 * old_rate


@given(st.sampled_from(["original", "fast", "adapt"]), st.sampled_from([*SCHEDULES]), st.integers(1, 10**6))
def test_a_default_warm_up_never_outlasts_the_run(name, schedule, steps):
    warmup = default_warmup_steps(name, schedule, steps)
    assert warmup < steps and (warmup == 10_000 or name != "original" or steps <= 10_000)


@support.without_xla()
def test_the_originals_script_keeps_its_recipe_and_that_of_a_run_that_resumes(world, inputs, tmp_path):
    flags = [
        f"--input_file={inputs}/train",
        f"--bert_config_file={inputs}/config.json",
        "--num_train_steps=10",
    ]
    assert main.run(["pretrain", *flags, f"--output_dir={tmp_path}/new"], OriginalOptions) == 0
    expected = {"recipe": "original", "learning_rate": 5e-5, "num_warmup_steps": 1, "pack_sequences": False}
    assert read_settings(str(tmp_path / "new")).items() >= expected.items()
    shutil.copytree(world / "run", tmp_path / "old")
    assert (
        main.run(["pretrain", f"--output_dir={tmp_path}/old", "--num_train_steps=236"], OriginalOptions) == 0
    )
    assert read_settings(str(tmp_path / "old"))["recipe"] == "fast"


@support.without_xla()
def test_a_run_whose_settings_are_damaged_keeps_what_it_chose(world, cli, tmp_path):
    (shutil.copytree(world / "run", tmp_path / "run") / "run.json").write_text("{")
    log = cli("pretrain", output_dir=tmp_path / "run").err
    assert "Recipe: fast" in log and "rate of 0.0042" in log and "at step 235 of 235" in log


def test_records_without_a_manifest_train_with_their_own_masks(cli, inputs, tmp_path):
    flags = {"input_file": support.RECORDS, "bert_config_file": inputs / "config.json", "num_train_steps": 2}
    assert "warning" not in cli("pretrain", output_dir=tmp_path, **flags).err
    assert read_settings(str(tmp_path)).items() >= {"recipe": "fast", "dynamic_masking": False}.items()


@pytest.mark.slow
@support.without_xla()
def test_a_finished_run_that_is_made_longer_warms_up_again_and_resumes_exactly(world, cli, tmp_path):
    flags = {"num_train_steps": 295, "save_summary_steps": 1, "save_checkpoints_steps": 240, "eval_file": ""}
    log = cli("pretrain", output_dir=shutil.copytree(world / "run", tmp_path / "whole"), **flags).err
    assert "warms up again until step 255" in log
    rates = [e["learning_rate"] for e in read_history(str(tmp_path / "whole")) if "learning_rate" in e][-61:]
    assert rates[1] <= 1.1 * rates[0] and np.argmax(rates) == 21 and np.diff(rates).max() < max(rates) / 10

    shutil.copytree(tmp_path / "whole", tmp_path / "killed")
    checkpoint.keep_only(str(tmp_path / "killed"), [240])
    cli("pretrain", output_dir=tmp_path / "killed")
    support.assert_same_weights(support.weights(tmp_path / "killed"), support.weights(tmp_path / "whole"))

    # The steps since the checkpoint before a damaged one are taken again, and must not stand still.
    next((tmp_path / "killed").glob("model.ckpt-295.data-*")).write_bytes(b"damaged")
    assert "is damaged" in cli("pretrain", output_dir=tmp_path / "killed", num_train_steps=310).err
    again = {e["step"]: e["learning_rate"] for e in read_history(str(tmp_path / "killed")) if "seconds" in e}
    assert again[270] > max(rates) / 2


@given(
    st.sampled_from([*SCHEDULES.values()]),
    st.lists(st.integers(1, 200), min_size=2, max_size=3),
    st.floats(0.5, 1),
)
def test_no_lengthening_makes_the_rate_jump(kind, additions, share_done):
    schedule = kind(1.0, additions[0] + 20, 5)
    for more in additions[1:]:
        step = round(share_done * schedule.num_train_steps)
        longer = kind(1.0, schedule.num_train_steps + more, 5).continuing(schedule, step)
        assert longer(tf.constant(step, tf.int64)) <= 1.1001 * schedule(tf.constant(step - 1, tf.int64))
        assert kind(1.0, longer.num_train_steps, 5).continuing(longer, step + 1) == longer
        schedule = longer


def test_the_time_is_said_once_and_leaves_out_compiling(caplog, monkeypatch):
    caplog.set_level("INFO", "bertsmith")
    note = forecast.saying_the_time(lambda *_: None)
    for step in range(1, 10):
        monkeypatch.setattr(forecast.time, "monotonic", lambda step=step: 100 + 2 * step)
        note("training", step, 1803)
    assert caplog.messages == ["Time: the remaining 1,800 steps will take about 1:00:00."]


@pytest.mark.slow
@support.without_xla()
def test_bfloat16_is_chosen_where_the_processor_has_it_and_given_up_elsewhere(
    cli, inputs, tmp_path, monkeypatch
):
    monkeypatch.setattr(precision, "CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.delenv("BERTSMITH_CPU_BFLOAT16")

    def trained_in(instructions, folder, steps, **flags):
        (tmp_path / "cpuinfo").write_text(f"flags : avx2 {instructions}\n")
        flags |= {"input_file": inputs / "train", "bert_config_file": inputs / "config.json"}
        cli("pretrain", output_dir=tmp_path / folder, num_train_steps=steps, **flags)
        return read_settings(str(tmp_path / folder))["precision"]

    assert trained_in("avx512_bf16", "moved", 1) == "bfloat16"
    assert trained_in("", "moved", 2) == "float32"
    assert trained_in("", "asked", 1, precision="bfloat16") == trained_in("", "asked", 2) == "bfloat16"
    assert trained_in("amx_bf16", "original", 1, recipe="original") == "float32"


@pytest.mark.parametrize(
    ("capabilities", "expected"), [([(8, 0), (9, 0)], "bfloat16"), ([(8, 0), (7, 5)], "float32")]
)
def test_gpus_get_bfloat16_from_ampere_on(capabilities, expected):
    with (
        mock.patch.object(tf.config, "get_visible_devices", return_value=capabilities),
        mock.patch.object(
            tf.config.experimental, "get_device_details", lambda gpu: {"compute_capability": gpu}
        ),
    ):
        devices = Devices(tf.distribute.get_strategy(), "GPU")
        assert precision.choose_precision("bfloat16", devices, is_asked=False) == expected


@support.without_xla()
def test_no_metric_comes_from_weights_that_were_not_loaded(cli, inputs, tmp_path):
    flags = {"do_eval": True, "eval_file": inputs / "held", "output_dir": tmp_path / "out"}
    assert "random weights" in cli("pretrain", bert_config_file=inputs / "config.json", status=1, **flags).err
    training = {
        "input_file": inputs / "train",
        "bert_config_file": inputs / "config.json",
        "num_train_steps": 1,
    }
    cli("pretrain", output_dir=tmp_path / "run", **training)
    model = load_model(tmp_path / "run")

    def without(scope):
        model.assets.save(str(folder := tmp_path / scope))
        checkpoint.write(
            f"{folder}/bert", {n: x for n, x in model.weights.items() if not n.startswith(scope)}
        )
        return folder

    error = cli("pretrain", init_checkpoint=without("cls/predictions"), status=1, **flags).err
    assert "no whole masked-LM head" in error and not (tmp_path / "out").exists()
    cli("pretrain", init_checkpoint=without("cls/seq_relationship"), **flags)
    results = support.read_results(tmp_path / "out")
    assert results["loss"] == results["masked_lm_loss"] and "next_sentence_loss" not in results


@pytest.mark.slow
@pytest.mark.parametrize("pack", [False, True])
def test_sets_with_and_without_pairs_mix(cli, inputs, tmp_path, pack):
    flags = {"vocab_file": support.VOCAB, "max_seq_length": 32, "max_predictions_per_seq": 5}
    cli(
        "create-data",
        input_file=support.CORPUS,
        output_file=tmp_path / "one",
        next_sentence_prediction=False,
        **flags,
    )
    both = f"{tmp_path}/one,{inputs}/held"
    flags = {"input_file": both, "input_weights": "1,0", "eval_file": both, "pack_sequences": pack}
    flags |= {"bert_config_file": inputs / "config.json", "num_train_steps": 2}
    with contextlib.nullcontext() if pack else support.without_xla():
        cli("pretrain", output_dir=tmp_path / "run", **flags)
    _, trained, scored = read_history(str(tmp_path / "run"))
    assert "masked_lm_loss" in trained and "next_sentence_loss" not in trained
    assert sum(name.endswith("/masked_lm_loss") for name in scored) == 2
    (of_pairs,) = (value for name, value in scored.items() if name.endswith("/next_sentence_loss"))
    assert scored["next_sentence_loss"] == pytest.approx(of_pairs) and of_pairs > 0
