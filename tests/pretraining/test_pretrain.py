"""The command, on good inputs and on bad ones."""

import json
import math
import shutil

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from bertsmith import pretraining
from bertsmith.cli import terminal
from bertsmith.data import CreateDataOptions, create_data
from bertsmith.execution.weights import using_weights
from bertsmith.formats import checkpoint
from bertsmith.formats.history import read_history
from bertsmith.formats.loading import load_model
from bertsmith.modeling import BertConfig, BertModel
from tests.data.support import CLS, SEP, is_masked, read, unmasked
from tests.pretraining import support

ORIGINAL = support.FIXTURES / "training"


def make_records(path, **flags):
    paths = {"input_file": str(support.CORPUS), "vocab_file": str(support.VOCAB), "output_file": str(path)}
    create_data(CreateDataOptions(**paths, **{"max_seq_length": 32, "max_predictions_per_seq": 5} | flags))
    return path


def test_a_run_reports_evaluates_and_exports(pretrain, cli, inputs, tmp_path, monkeypatch):
    # A log leaves out short stages, and this test reads in it which evaluations ran.
    monkeypatch.setattr(terminal, "_SECONDS_BETWEEN_LOG_LINES", 0)
    run, events = tmp_path / "run", {"save_summary_steps": 10, "eval_every_steps": 20, "profile_steps": 2}
    log = pretrain(
        xla=True,
        num_train_steps=60,
        eval_file=inputs / "held",
        do_eval=True,
        export_dir=tmp_path / "export",
        **events,
    ).err
    assert (
        "epochs" in log and "training 60/60  mlm loss" in log and "\x1b" not in log and "warning" not in log
    )

    results, history = support.read_results(run), read_history(str(run))
    assert results["global_step"] == 60 and 0 < results["next_sentence_auc"] < 1
    assert results["masked_lm_perplexity"] == pytest.approx(math.exp(results["masked_lm_loss"]))
    training, evaluations = ([e for e in history if e["mode"] == mode] for mode in ("train", "eval"))
    assert training[0]["learning_rate"] == pytest.approx(3e-3 * (1 - 9 / 60))
    assert training[0]["gradient_norm"] > 0 and training[0]["tokens_per_second"] > 0
    assert 0 < training[-1]["input_wait_seconds"] < training[-1]["seconds"]
    assert evaluations[-1]["masked_lm_loss"] < evaluations[0]["masked_lm_loss"]
    for folder, entries in ((run, training), (run / "eval", evaluations)):
        scalars = EventAccumulator(str(folder)).Reload().Scalars("loss")
        assert [(s.step, s.value) for s in scalars] == [
            (e["step"], pytest.approx(e["loss"])) for e in entries
        ]
    best = min(evaluations, key=lambda entry: entry["loss"])
    assert checkpoint.list_steps(str(run / "best")) == [best["step"]]
    assert list(run.glob("plugins/profile/*/*.xplane.pb"))
    assert load_model(tmp_path / "export").vocabulary == load_model(run / "best").vocabulary

    assert json.loads(cli("inspect", run, json=True).out)["best"] == best
    assert "masked_lm_perplexity" in cli("inspect", run, plot=tmp_path / "curves.png").out
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")

    # Training's last evaluation served --do_eval, and says what one from the checkpoint says.
    assert "evaluating" not in log.rpartition("Evaluation at step 60")[2]
    assert "evaluating" in pretrain(xla=True, num_train_steps=60, eval_file=inputs / "held", do_eval=True).err
    assert support.read_results(run) == results


def test_fewer_records_than_a_batch_and_doubtful_settings(pretrain):
    log = pretrain(input_file=support.RECORDS, train_batch_size=64, num_warmup_steps=10_000, do_eval=True).err
    assert "(10,000) is more than --num_train_steps (6)" in log and "not held out" in log


def test_gzip_records_without_pairs_under_a_glob_that_has_the_manifest(pretrain, tmp_path):
    make_records(tmp_path / "in/train", next_sentence_prediction=False, compression="gzip", num_shards=2)
    pretrain(xla=True, input_file=tmp_path / "in/*", do_eval=True)
    results = support.read_results(tmp_path / "run")
    assert results["loss"] == results["masked_lm_loss"] and "next_sentence_loss" not in results


def test_the_originals_records_can_be_masked_anew_given_a_vocabulary(pretrain, common_flags, tmp_path):
    flags = {"input_file": support.RECORDS, "dynamic_masking": True}
    assert "Give --vocab_file" in pretrain(status=1, **flags).err
    flags |= {"vocab_file": support.VOCAB, "do_whole_word_mask": True, "masked_lm_prob": 0.3}
    assert "training 6/6" in pretrain(xla=True, **flags).err
    feed = support.training_feed(**common_flags | flags, output_dir=tmp_path / "run")

    stored = read(support.RECORDS)
    drawn = next(feed.for_training({"batch_size": 31}).as_numpy_iterator())
    text, masked, lengths = unmasked(drawn), is_masked(drawn), drawn["input_mask"].sum(1)
    assert sorted(text.tolist()) == sorted(unmasked(stored).tolist())
    assert not {*map(tuple, drawn["input_ids"])} & {*map(tuple, stored["input_ids"])}
    np.testing.assert_array_equal(masked.sum(1), np.rint(0.3 * lengths))
    is_piece = np.char.startswith(np.array(support.VOCAB.read_text().split()), "##")[text]
    continues = is_piece[:, 1:] & ~np.isin(text[:, :-1], [CLS, SEP])
    assert masked[:, 1:][continues].any()
    np.testing.assert_array_equal(masked[:, 1:][continues], masked[:, :-1][continues])


def test_the_public_losses_are_the_ones_that_train():
    config = BertConfig.from_json_file(ORIGINAL / "bert_config.json")
    batch = next(iter(support.feed().for_evaluation({"batch_size": 8})))
    weights = tf.nest.map_structure(tf.constant, checkpoint.read(str(ORIGINAL / "start")))
    with using_weights(weights):
        model = BertModel(config, False, batch["input_ids"], batch["input_mask"], batch["segment_ids"])
        masked = (batch[f"masked_lm_{name}"] for name in ("positions", "ids", "weights"))
        of_tokens, *_ = pretraining.get_masked_lm_output(
            config, model.get_sequence_output(), model.get_embedding_table(), *masked
        )
        of_pairs, *_ = pretraining.get_next_sentence_output(
            config, model.get_pooled_output(), batch["next_sentence_labels"]
        )
    with using_weights(weights):
        spec = pretraining.model_fn_builder(config, None, 0, 1, 0)(batch, None, "eval", {})
    assert float(spec.loss) == pytest.approx(float(of_tokens + of_pairs), abs=1e-5)


def test_longer_records_continue_a_run(pretrain, tmp_path):
    pretrain(max_seq_length=32, max_predictions_per_seq=5)
    longer = make_records(tmp_path / "long", max_seq_length=40, max_predictions_per_seq=6)
    assert "of length 40" in pretrain(input_file=longer, num_train_steps=8, bert_config_file=None).err
    assert checkpoint.list_steps(str(tmp_path / "run")) == [6, 8]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"max_seq_length": 128}, "--max_seq_length is 128, but the records in"),
        ({"max_predictions_per_seq": 20}, "have 5"),
        ({"input_file": support.CORPUS}, "corpus.txt"),
        ({"do_train": False}, "Give --do_train, --do_eval or both"),
        ({"bert_config_file": None}, "Give --bert_config_file"),
        ({"init_checkpoint": "./no/such"}, "no/such"),
        ({"init_checkpoint": ORIGINAL / "start"}, "has shape [86, 16]"),
        ({"train_batch_size": 10**9}, "must be at most 262144"),
        ({"gradient_accumulation_steps": 3}, "--train_batch_size is 8"),
        ({"eval_every_steps": 5}, "Give --eval_file"),
        ({"masked_lm_prob": 0.3}, "Add --dynamic_masking"),
        ({"do_lower_case": False}, "were made with True"),
        ({"recipe": "fast", "init_checkpoint": ORIGINAL / "start"}, "from scratch"),
    ],
)
def test_flags_that_cannot_work_are_refused(pretrain, tmp_path, flags, message):
    assert message in pretrain(status=1, **flags).err
    assert not checkpoint.list_steps(str(tmp_path / "run"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vocab_size": 50}, "go up to 85, but the config's vocab_size is 50"),
        ({"max_position_embeddings": 16}, "length 32, but the config's max_position_embeddings is 16"),
    ],
)
def test_a_config_too_small_for_the_records_is_refused(pretrain, tmp_path, changes, message):
    assert message in pretrain(bert_config_file=support.write_config(tmp_path, **changes), status=1).err


def test_a_record_damaged_inside_a_shard_is_traced_to_its_file(pretrain, inputs, tmp_path):
    shard = shutil.copytree(inputs, tmp_path / "in") / "train-00001-of-00003"
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 0xFF
    shard.write_bytes(content)
    assert (
        f"{shard} is gone, or has a record that is damaged"
        in pretrain(input_file=tmp_path / "in/train", status=1).err
    )


def test_a_checkpoint_without_heads_starts_a_run_with_a_warning(pretrain, tmp_path):
    encoder = {
        name: value for name, value in checkpoint.read(str(ORIGINAL / "start")).items() if "bert/" in name
    }
    checkpoint.write(str(tmp_path / "encoder"), encoder)
    flags = {"init_checkpoint": tmp_path / "encoder.index", "bert_config_file": ORIGINAL / "bert_config.json"}
    assert "start anew: cls/predictions" in pretrain(learning_rate=0, **flags).err
    ended = support.weights(tmp_path / "run")
    support.assert_same_weights({name: ended[name] for name in encoder}, encoder)


def test_a_loss_that_turns_nan_stops_the_run_and_spares_the_last_checkpoint(tmp_path):
    def rate(step):
        return tf.where(step < 4, 1e-3, math.nan)

    estimator = support.estimator(
        tmp_path, learning_rate=rate, save_checkpoints_steps=3, keep_checkpoint_max=1
    )
    with pytest.raises(ValueError, match=r"NaN or infinite at step 6. The last good checkpoint is .*ckpt-3"):
        estimator.train(support.feed().for_training, max_steps=20)
    assert checkpoint.list_steps(str(tmp_path)) == [3]
