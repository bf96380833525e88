"""A whole pretraining run: train, evaluate, export."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable

from bertsmith import outputs
from bertsmith.estimator import devices, stopping
from bertsmith.estimator.estimator import Estimator
from bertsmith.formats.export import ExportOptions, check_export_dir, export
from bertsmith.pretraining import fast_start
from bertsmith.pretraining.inputs import Inputs, gather_inputs
from bertsmith.pretraining.model_fn import model_fn_builder
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.progress import Progress, no_progress
from bertsmith.records.feed import RecordFeed, naming_bad_records
from bertsmith.records.sets import RecordSet
from bertsmith.runs.folder import check_resumable
from bertsmith.runs.summary import write_eval_results

logger = logging.getLogger(__name__)

_ORIGINAL_MAX_EVAL_STEPS = 100


def pretrain(options: PretrainOptions, *, progress: Progress = no_progress) -> dict[str, float]:
    """`bertsmith pretrain`: returns the metrics of `do_eval`, if any. May raise `TrainingStopped`."""
    with stopping.at_once(options.output_dir), devices.connect(options).in_this_process():
        return _pretrain(options, progress)


def _pretrain(options: PretrainOptions, progress: Progress) -> dict[str, float]:
    if options.do_train:
        outputs.check_folder("--output_dir", options.output_dir, may_hold_run=True)
        check_resumable(options.output_dir)
    if options.export_dir:
        check_export_dir(options.export_dir)
    inputs = gather_inputs(options)
    estimator = _estimator(options, inputs)
    evaluation = RecordFeed(inputs.held_out or inputs.records, vocab_size=inputs.config.vocab_size)
    if (options.do_eval or inputs.held_out) and options.input_file and _overlap(inputs.records, evaluation):
        logger.warning("The evaluation uses the training records, so its metrics are not held out.")

    results: dict[str, float] = {}
    with naming_bad_records([inputs.records, evaluation.records], inputs.config.vocab_size):
        if options.do_train:
            feed = inputs.training_feed(options)
            _describe_run(options, inputs, feed)
            estimator.train(
                feed.for_training,
                max_steps=options.num_train_steps,
                eval_input_fn=evaluation.for_evaluation if inputs.held_out else None,
                eval_every_steps=options.eval_every_steps,
                progress=progress,
            )
        if options.do_eval:
            batches = math.ceil(evaluation.records.count / options.eval_batch_size)
            limit = options.max_eval_steps or (batches if inputs.held_out else _ORIGINAL_MAX_EVAL_STEPS)
            results = estimator.evaluate(evaluation.for_evaluation, min(batches, limit), progress=progress)
    if estimator.is_chief and results:
        write_eval_results(options.output_dir, results)
    if estimator.is_chief and options.export_dir:
        model = estimator.latest_checkpoint() or options.init_checkpoint or options.output_dir
        export(ExportOptions(checkpoint=model, export_dir=options.export_dir, format=options.export_format))
        logger.info(f"Exported to {options.export_dir}.")
    return results


def _estimator(options: PretrainOptions, inputs: Inputs) -> Estimator:
    config, recipe = inputs.config, inputs.recipe
    if (rate := recipe.dropout_prob) is not None:
        config = dataclasses.replace(config, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate)
    start: Callable | None = inputs.warm_start
    if options.recipe == "fast":
        start = functools.partial(fast_start.first_weights, config, inputs.records, options.random_seed)
    model_fn = model_fn_builder(
        config,
        start,
        recipe.learning_rate,
        options.num_train_steps,
        recipe.num_warmup_steps,
        use_one_hot_embeddings=options.use_tpu,
        optimizer=recipe.optimizer,
        weight_decay_rate=recipe.weight_decay_rate,
        beta_1=recipe.beta_1,
        beta_2=recipe.beta_2,
        max_gradient_norm=options.max_gradient_norm,
    )
    # The Estimator keeps its params, and names those that have changed when it resumes.
    is_mixed = recipe.dynamic_masking and len(set(inputs.records.sources.values())) > 1
    stored_masking = "as in each source" if is_mixed else "as in the records"
    params = {
        "input_file": _identity(inputs.records),
        "eval_file": _identity(inputs.held_out) if inputs.held_out else "none",
        "recipe": options.recipe,
        "hidden_dropout_prob": config.hidden_dropout_prob,
        "attention_probs_dropout_prob": config.attention_probs_dropout_prob,
        "pack_sequences": recipe.pack_sequences,
        "dynamic_masking": recipe.dynamic_masking,
        "masked_lm_prob": (recipe.dynamic_masking and recipe.masked_lm_prob) or stored_masking,
        "mask_block_rows": inputs.mask_block_rows,
        "even_pace": inputs.even_pace or None,
    }
    facts = {
        **({"init_checkpoint": options.init_checkpoint} if options.init_checkpoint else {}),
        "recipe": options.recipe,
        "optimizer": recipe.optimizer,
        "learning_rate": recipe.learning_rate,
        "train_batch_size": options.train_batch_size,
        "num_train_steps": options.num_train_steps,
        "records": inputs.records.count,
        "max_seq_length": inputs.records.max_seq_length,
    }
    return Estimator(
        model_fn,
        options.output_dir,
        options.run_config(),
        params,
        train_batch_size=options.train_batch_size,
        eval_batch_size=options.eval_batch_size,
        assets=dataclasses.replace(inputs.assets, facts=facts),
    )


def _identity(records: RecordSet) -> str:
    return f"{records.count} records of length {records.max_seq_length} ({records.fingerprint})"


def _overlap(records: RecordSet, feed: RecordFeed) -> bool:
    return not {shard.sha256 for shard in records.shards}.isdisjoint(s.sha256 for s in feed.records.shards)


def _describe_run(options: PretrainOptions, inputs: Inputs, feed: RecordFeed) -> None:
    config, records, steps = inputs.config, inputs.records, options.num_train_steps
    logger.info(
        f"Model: depth {config.num_hidden_layers}, width {config.hidden_size}, "
        f"{config.vocab_size:,} tokens, {config.count_parameters():,} parameters."
    )
    examples_per_row = feed.examples_per_row() if feed.pack else 1
    epochs = steps * options.train_batch_size * examples_per_row / records.count
    logger.info(
        f"Data: {records.count:,} records of length {records.max_seq_length}"
        + f", packed about {examples_per_row:.2f} to a row" * feed.pack
        + ", without sentence pairs" * (not records.has_next_sentence)
        + f". {steps:,} steps of {options.train_batch_size} are {epochs:,.2f} epochs."
    )
    if inputs.recipe.num_warmup_steps > steps:
        logger.warning(
            f"--num_warmup_steps ({inputs.recipe.num_warmup_steps:,}) is more than --num_train_steps "
            f"({steps:,}), so the learning rate never reaches its peak. Try --num_warmup_steps={steps // 10}."
        )
