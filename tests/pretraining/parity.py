"""Compares us with what original.py wrote into a folder."""

import dataclasses

import pytest

from bertsmith.estimator import Estimator
from bertsmith.formats import checkpoint
from bertsmith.modeling import BertConfig
from bertsmith.pretraining import model_fn_builder
from bertsmith.records.feed import input_fn_builder
from tests.pretraining import support


def check_evaluation(cli, config_file, records, expected, output_dir):
    flags = {"bert_config_file": config_file, "input_file": records, "init_checkpoint": expected / "start"}
    cli("pretrain", do_eval=True, max_eval_steps=3, output_dir=output_dir, **flags)
    ours, theirs = support.read_results(output_dir), support.read_results(expected)
    # The original's `loss` is a mean over batches, each with its own count of masked tokens.
    assert ours["loss"] == pytest.approx(theirs.pop("loss"), abs=0.02)
    assert ours["loss"] == pytest.approx(ours["masked_lm_loss"] + ours["next_sentence_loss"])
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs, abs=1e-4)
    assert ours["global_step"] == 0


def check_training(config_file, records, expected, output_dir, rate=2e-3):
    config = dataclasses.replace(BertConfig.from_json_file(config_file), **support.NO_DROPOUT)
    in_order = input_fn_builder([records], None, None, is_training=False)
    Estimator(model_fn_builder(config, expected / "start", rate, 20, 4), output_dir).train(
        lambda: in_order({"batch_size": 1}).unbatch().repeat().batch(8, drop_remainder=True), max_steps=20
    )
    start, end = (checkpoint.read(str(expected / name)) for name in ("start", "end"))
    ours = support.weights(output_dir)
    support.assert_same_weights({name: ours[name] for name in end}, end, 1e-4)
    assert ours.keys() == {"global_step", *(n + slot for n in end for slot in ("", "/adam_m", "/adam_v"))}
    assert abs(end["bert/pooler/dense/kernel"] - start["bert/pooler/dense/kernel"]).max() > 5 * rate
