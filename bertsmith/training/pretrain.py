"""A whole pretraining run: train, evaluate, export."""

import contextlib
import dataclasses
import functools
import logging
import math
import os
import re
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from bertsmith.data.input_fn import RecordFeed, check_lengths
from bertsmith.data.record_set import RecordSet, open_records
from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint, export, sources
from bertsmith.formats.assets import Assets
from bertsmith.formats.warm_start import fit_weights
from bertsmith.progress import Progress, no_progress
from bertsmith.training import devices, fast_start
from bertsmith.training.estimator import Estimator
from bertsmith.training.model_fn import model_fn_builder
from bertsmith.training.pretrain_inputs import choose_assets, training_feed
from bertsmith.training.pretrain_options import PretrainOptions
from bertsmith.training.run_summary import write_eval_results
from bertsmith.training.spec import WarmStart

logger = logging.getLogger(__name__)


def pretrain(options: PretrainOptions, *, progress: Progress = no_progress) -> dict[str, float]:
    """Returns the figures of `do_eval`, if any. Raises `TrainingStopped` if asked to stop early."""
    options = dataclasses.replace(options, output_dir=os.path.expanduser(options.output_dir))
    devices.connect(options)
    if options.export_dir:
        export.check_export_dir(options.export_dir)
    records = open_records(options.input_file) if options.input_file else None
    held_out = open_records(options.eval_file, flag="--eval_file") if options.eval_file else None
    record_sets = [record_set for record_set in (records, held_out) if record_set]
    check_lengths(
        record_sets[0],
        max_seq_length=options.max_seq_length,
        max_predictions_per_seq=options.max_predictions_per_seq,
    )

    # A resumed run does not need its --init_checkpoint, which may be gone by now.
    open_start = functools.cache(lambda: sources.open_model(options.init_checkpoint or ""))
    is_warm_start = options.init_checkpoint and not checkpoint.list_steps(options.output_dir)
    inherited = open_start().assets if is_warm_start else Assets.load(options.output_dir)
    if not is_warm_start and not checkpoint.list_steps(options.output_dir):
        inherited = Assets(None, None, None)
    assets = choose_assets(options, record_sets, inherited)
    assert assets.config
    if options.export_dir and not assets.vocabulary:
        raise BertsmithError(
            "--export_dir needs the vocabulary, and the records have no manifest. Give --vocab_file."
        )
    options = options.with_recipe(assets.config)

    feed = training_feed(options, record_sets[0], assets) if options.do_train else None
    start: WarmStart | None = None
    if options.init_checkpoint:
        start = lambda shapes: fit_weights(open_start(), shapes, vocabulary=assets.vocabulary)  # noqa: E731
    elif options.recipe == "fast":
        start = functools.partial(
            fast_start.first_weights, assets.config, record_sets[0], options.random_seed
        )
    estimator = _estimator(options, assets, start, records, held_out)

    eval_feed = RecordFeed(record_sets[-1], vocab_size=assets.config.vocab_size)
    results: dict[str, float] = {}
    with _naming_bad_records(record_sets, assets.config.vocab_size):
        if (options.do_eval or held_out) and _overlap(records, record_sets[-1]):
            logger.warning("The evaluation uses the training records, so its figures are not held out.")
        if feed:
            _describe_run(options, assets, feed)
            estimator.train(
                feed.for_training,
                max_steps=options.num_train_steps,
                eval_input_fn=eval_feed.for_evaluation if held_out else None,
                eval_every_steps=held_out and (options.eval_every_steps or options.save_checkpoints_steps),
                progress=progress,
            )
        if options.do_eval:
            batches = math.ceil(eval_feed.records.count / options.eval_batch_size)
            batches = min(batches, options.max_eval_steps or (batches if held_out else 100))
            results = estimator.evaluate(eval_feed.for_evaluation, batches, progress=progress)
    if estimator.is_chief and results:
        write_eval_results(options.output_dir, results)
    if estimator.is_chief and options.export_dir:
        model = options.output_dir if estimator.latest_checkpoint() else options.init_checkpoint
        export.export(
            export.ExportOptions(
                checkpoint=model or options.output_dir,
                export_dir=options.export_dir,
                format=options.export_format,
            )
        )
        logger.info(f"Exported to {options.export_dir}.")
    return results


def _estimator(
    options: Any,
    assets: Assets,
    start: WarmStart | None,
    records: RecordSet | None,
    held_out: RecordSet | None,
) -> Estimator:
    config = assets.config
    assert config
    if (rate := options.dropout_prob) is not None:
        config = dataclasses.replace(config, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate)
    optimizer_flags = ("optimizer", "weight_decay_rate", "beta_1", "beta_2", "max_gradient_norm")
    model_fn = model_fn_builder(
        config,
        start,
        options.learning_rate,
        options.num_train_steps,
        options.num_warmup_steps,
        use_one_hot_embeddings=options.use_tpu,
        **{name: getattr(options, name) for name in optimizer_flags},
    )
    # The Estimator keeps its params, and names those that have changed when it resumes.
    params = {
        "input_file": _identity(records),
        "eval_file": _identity(held_out),
        "recipe": options.recipe,
        "hidden_dropout_prob": config.hidden_dropout_prob,
        "attention_probs_dropout_prob": config.attention_probs_dropout_prob,
        "pack_sequences": bool(options.pack_sequences),
        "dynamic_masking": bool(options.dynamic_masking),
        "masked_lm_prob": options.masked_lm_prob or "as in the records",
    }
    fact_flags = (
        "init_checkpoint",
        "recipe",
        "optimizer",
        "learning_rate",
        "train_batch_size",
        "num_train_steps",
    )
    facts = {name: getattr(options, name) for name in fact_flags if getattr(options, name)}
    if records:
        facts |= {"records": records.count, "max_seq_length": records.max_seq_length}
    return Estimator(
        model_fn,
        config=options.run_config(),
        params=params,
        train_batch_size=options.train_batch_size,
        eval_batch_size=options.eval_batch_size,
        assets=dataclasses.replace(assets, facts=facts),
    )


def _identity(records: RecordSet | None) -> str:
    return (
        f"{records.count} records of length {records.max_seq_length} ({records.fingerprint})"
        if records
        else "none"
    )


def _overlap(first: RecordSet | None, second: RecordSet) -> bool:
    return bool(
        first and {shard.sha256 for shard in first.shards} & {shard.sha256 for shard in second.shards}
    )


def _describe_run(options: Any, assets: Assets, feed: RecordFeed) -> None:
    config, records = assets.config, feed.records
    assert config
    logger.info(
        f"Model: {config.num_hidden_layers} layers, width {config.hidden_size}, {config.vocab_size:,} tokens, "
        f"{config.count_parameters() / 1e6:.1f}M parameters."
    )
    examples_a_row = feed.examples_a_row() if feed.pack else 1
    epochs = options.num_train_steps * options.train_batch_size * examples_a_row / records.count
    logger.info(
        f"Data: {records.count:,} records of length {records.max_seq_length}"
        + f", packed about {examples_a_row:.2f} to a row" * feed.pack
        + ", without sentence pairs" * (not records.has_next_sentence)
        + f". {options.num_train_steps:,} steps of {options.train_batch_size} are {epochs:,.2f} epochs."
    )
    if options.num_warmup_steps > options.num_train_steps:
        logger.warning(
            f"--num_warmup_steps ({options.num_warmup_steps:,}) is more than --num_train_steps "
            f"({options.num_train_steps:,}), so the learning rate never reaches its peak. "
            f"Try --num_warmup_steps={options.num_train_steps // 10}."
        )


@contextlib.contextmanager
def _naming_bad_records(record_sets: list[RecordSet], vocab_size: int) -> Iterator[None]:
    """TensorFlow does not say which file a bad record came from, so this reads them again to find it."""
    try:
        yield
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError, tf.errors.NotFoundError):
        logger.info("A step failed. Checking the records.")
        for records in record_sets:
            for shard in records.shards:
                feed = RecordFeed(dataclasses.replace(records, shards=(shard,)), vocab_size=vocab_size)
                try:
                    for _ in feed.for_evaluation({"batch_size": 1024}):
                        pass
                except tf.errors.OpError as error:
                    if found := re.search(r"A record has the id\W*(\d+)", error.message):
                        problem = f"has the id {found[1]}, but the config's vocab_size is {vocab_size}"
                    else:
                        problem = "has a record that is damaged or of another shape"
                    raise BertsmithError(
                        f"{shard.path} {problem}. Make it again, or leave it out."
                    ) from error
        raise
