"""From a plan to the model_fn and the feeds that carry it out."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable

from bertsmith.errors import BertsmithError
from bertsmith.estimator.estimator import Training
from bertsmith.estimator.loop import Validation
from bertsmith.estimator.schedules import Schedule
from bertsmith.pretraining import fast_start
from bertsmith.pretraining.inputs import Inputs
from bertsmith.pretraining.model_fn import model_fn_builder
from bertsmith.pretraining.plan import PretrainPlan
from bertsmith.records.bookmarks import BOOKMARKS_FILE
from bertsmith.records.feed import RecordFeed
from bertsmith.records.masking import ORIGINAL_PREDICTIONS, Masker, MaskingOptions
from bertsmith.records.sets import RecordSource
from bertsmith.runs.run import Job


def make_job(plan: PretrainPlan, inputs: Inputs, feed: RecordFeed, *, one_hot: bool) -> Job:
    config, first_weights = inputs.config, inputs.warm_start
    settings = plan.optimizer_settings(config)
    if (rate := plan.dropout_prob) is not None:
        config = dataclasses.replace(config, hidden_dropout_prob=rate, attention_probs_dropout_prob=rate)
    if plan.recipe == "fast":
        first_weights = functools.partial(fast_start.first_weights, config, inputs.records, plan.random_seed)

    def model_fn(schedule: Schedule) -> Callable:
        steps = plan.num_train_steps, plan.num_warmup_steps
        return model_fn_builder(
            config, first_weights, schedule, *steps, use_one_hot_embeddings=one_hot, **settings
        )

    def validation(training: Training) -> Validation | None:
        sample = inputs.eval_sample(plan.max_eval_steps, plan.eval_batch_size)
        if not sample:
            return None
        evaluation = training.evaluation(sample.input_fn, sample.batches)
        return Validation(evaluation, plan.steps_between_evaluations(sample), at_start=True)

    return Job(
        assets=dataclasses.replace(inputs.assets, facts=plan.facts() | inputs.assets.facts),
        model_fn=model_fn,
        input_fn=feed.for_training,
        validation=validation,
        corpus=dict(inputs.records.corpus),
    )


def training_feed(plan: PretrainPlan, inputs: Inputs, folder: str) -> RecordFeed:
    for entry, share in zip(inputs.records.entries, plan.shares, strict=False):
        if share and not entry.shards:
            raise BertsmithError(
                f"--input_file: there are no record files in '{entry.name}'. Check the path."
            )
    sources = dict.fromkeys(inputs.records.sources.values()) if plan.dynamic_masking else ()
    maskers = {source: _masker(plan, inputs, source) for source in sources}
    bookmarks_file = os.path.join(folder, BOOKMARKS_FILE)
    return RecordFeed(
        inputs.records, maskers, plan.pack_sequences, inputs.config.vocab_size, bookmarks_file, plan.shares
    )


def _masker(plan: PretrainPlan, inputs: Inputs, source: RecordSource) -> Masker:
    """Masks as the source's records were masked, except where the plan says otherwise."""
    if not inputs.assets.vocabulary:
        raise BertsmithError(
            "Dynamic masking needs the vocabulary, and these records have no manifest. Give --vocab_file."
        )
    limit = plan.max_predictions_per_seq or ORIGINAL_PREDICTIONS
    is_asked = plan.max_predictions_per_seq and not inputs.records.has_masks
    masking = source.masking or MaskingOptions(max_predictions_per_seq=limit)
    # That limit is the original's default, which was not chosen for the records' length.
    if plan.masked_lm_prob or masking.max_predictions_per_seq == ORIGINAL_PREDICTIONS:
        share = plan.masked_lm_prob or masking.masked_lm_prob
        limit = limit if is_asked else max(math.ceil(share * plan.max_seq_length), 1)
        masking = dataclasses.replace(masking, masked_lm_prob=share, max_predictions_per_seq=limit)
    if plan.do_whole_word_mask is not None:
        masking = dataclasses.replace(masking, do_whole_word_mask=plan.do_whole_word_mask)
    return Masker(inputs.assets.vocabulary, masking)
