"""Turns a plan into the `model_fn` and the input that carry it out."""

import dataclasses
import functools
import math
import os
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.estimator.schedules import LearningRate
from bertsmith.formats.held_out_loss import RATE_CHOSEN_BY
from bertsmith.pretraining import fast_start
from bertsmith.pretraining.evaluation import steps_between_evaluations
from bertsmith.pretraining.inputs import PretrainInputs
from bertsmith.pretraining.model_fn import model_fn_builder
from bertsmith.pretraining.settings import PretrainPlan, PretrainSettings
from bertsmith.records.bookmarks import BOOKMARKS_FILE
from bertsmith.records.feed import RecordFeed
from bertsmith.records.masking import ORIGINAL_PREDICTIONS, Masker, MaskingOptions
from bertsmith.records.sets import RecordSource
from bertsmith.runs.run import Job, ModelFn, optimizer_arguments


def make_job(plan: PretrainPlan, inputs: PretrainInputs, feed: RecordFeed, *, one_hot: bool) -> Job:
    sample = inputs.eval_sample
    period = None
    if sample:
        period = steps_between_evaluations(sample, plan.settings, plan.schedule.eval_every_steps)
    return Job(
        model=dataclasses.replace(inputs.model, facts=_card_facts(plan) | inputs.model.facts),
        make_model_fn=functools.partial(make_model_fn, plan.settings, inputs, one_hot=one_hot),
        input_fn=feed.for_training,
        corpus=dict(inputs.records.corpus),
        eval_input=sample.eval_input if sample else None,
        eval_every_steps=period,
    )


def make_model_fn(
    settings: PretrainSettings, inputs: PretrainInputs, learning_rate: LearningRate, *, one_hot: bool
) -> ModelFn:
    config = inputs.config
    if settings.dropout_prob is not None:
        config = dataclasses.replace(
            config,
            hidden_dropout_prob=settings.dropout_prob,
            attention_probs_dropout_prob=settings.dropout_prob,
        )
    first_weights = inputs.warm_start
    if settings.recipe == "fast":
        first_weights = functools.partial(
            fast_start.first_weights, config, inputs.records, settings.random_seed
        )
    # The learning rate is a function of the step already, so the builder needs no numbers of steps.
    return model_fn_builder(
        config,
        first_weights,
        learning_rate,
        num_train_steps=0,
        num_warmup_steps=0,
        use_one_hot_embeddings=one_hot,
        **optimizer_arguments(settings, config),
    )


def _card_facts(plan: PretrainPlan) -> dict[str, Any]:
    facts = {
        "init_checkpoint": plan.origin.init_checkpoint,
        "recipe": plan.settings.recipe,
        "optimizer": plan.settings.optimizer,
        "learning_rate": plan.schedule.learning_rate,
        RATE_CHOSEN_BY: plan.schedule.learning_rate_chosen_by,
        "train_batch_size": plan.settings.train_batch_size,
        "num_train_steps": plan.schedule.num_train_steps,
        "records": plan.data.train_rows,
        "max_seq_length": plan.data.max_seq_length,
    }
    return {name: value for name, value in facts.items() if value is not None}


def training_feed(settings: PretrainSettings, inputs: PretrainInputs, folder: str) -> RecordFeed:
    records = inputs.records
    for entry, share in zip(records.entries, settings.shares, strict=False):
        if share and not entry.shards:
            raise BertsmithError(
                f"--input_file: there are no record files in '{entry.name}'. Check the path."
            )
    maskers = {}
    if settings.dynamic_masking:
        maskers = {
            source: _masker(settings, inputs, source) for source in dict.fromkeys(records.sources.values())
        }
    else:
        records.check_masks("Add --dynamic_masking, which draws masks while it trains.")
    bookmarks_file = os.path.join(folder, BOOKMARKS_FILE)
    return RecordFeed(
        records, maskers, settings.pack_sequences, inputs.config.vocab_size, bookmarks_file, settings.shares
    )


def _masker(settings: PretrainSettings, inputs: PretrainInputs, source: RecordSource) -> Masker:
    """Returns a masker that masks as the source's records were masked, except where the settings differ."""
    if not inputs.model.vocabulary:
        raise BertsmithError(
            "Dynamic masking needs the vocabulary, and these records have no manifest. Give --vocab_file."
        )
    limit = settings.max_predictions_per_seq or ORIGINAL_PREDICTIONS
    masking = source.masking or MaskingOptions(max_predictions_per_seq=limit)

    # The limit must suit the share that is hidden. The original's default was not chosen for these records.
    if settings.masked_lm_prob or masking.max_predictions_per_seq == ORIGINAL_PREDICTIONS:
        share = settings.masked_lm_prob or masking.masked_lm_prob
        is_limit_given = settings.max_predictions_per_seq and not inputs.records.has_masks
        if not is_limit_given:
            limit = max(math.ceil(share * inputs.records.max_seq_length), 1)
        masking = dataclasses.replace(masking, masked_lm_prob=share, max_predictions_per_seq=limit)
    if settings.do_whole_word_mask is not None:
        masking = dataclasses.replace(masking, do_whole_word_mask=settings.do_whole_word_mask)
    return Masker(inputs.model.vocabulary, masking)
