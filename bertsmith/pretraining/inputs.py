"""Gathers what a pretraining run is made of, and refuses parts that do not fit before any long work."""

import dataclasses
import functools
import logging
import math
import os
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.estimator.spec import Shapes, WarmStart
from bertsmith.formats import checkpoint, sources
from bertsmith.formats.assets import Assets
from bertsmith.formats.warm_start import choose_config, fit_weights
from bertsmith.model.config import BertConfig
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.pretraining.recipes import Recipe, choose_recipe
from bertsmith.records.bookmarks import BOOKMARKS_FILE
from bertsmith.records.feed import MASK_BLOCK_ROWS, RecordFeed
from bertsmith.records.masking import Masker, MaskingOptions
from bertsmith.records.sets import RecordSet, RecordSource, open_records
from bertsmith.runs.summary import read_settings
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Inputs:
    records: RecordSet
    held_out: RecordSet | None
    config: BertConfig
    assets: Assets
    recipe: Recipe
    warm_start: WarmStart | None
    mask_block_rows: int | None
    even_pace: bool

    def training_feed(self, options: PretrainOptions) -> RecordFeed:
        distinct = dict.fromkeys(self.records.sources.values()) if self.recipe.dynamic_masking else ()
        maskers = {source: self._masker(options, source) for source in distinct}
        pack, bookmarks = self.recipe.pack_sequences, os.path.join(options.output_dir, BOOKMARKS_FILE)
        return RecordFeed(
            self.records,
            maskers,
            pack,
            self.config.vocab_size,
            self.mask_block_rows,
            bookmarks,
            self.even_pace,
        )

    def _masker(self, options: PretrainOptions, source: RecordSource) -> Masker:
        """Masks as the source's records were masked, except where the options say otherwise."""
        if not self.assets.vocabulary:
            raise BertsmithError(
                "Dynamic masking needs the vocabulary, and these records have no manifest. Give --vocab_file."
            )
        predictions = self.records.max_predictions_per_seq
        if not self.records.has_masks:
            usual = math.ceil(MaskingOptions.masked_lm_prob * self.records.max_seq_length)
            predictions = options.max_predictions_per_seq or usual
        masking = source.masking or MaskingOptions(max_predictions_per_seq=predictions)
        if share := self.recipe.masked_lm_prob:
            predictions = math.ceil(share * self.records.max_seq_length)
            masking = dataclasses.replace(masking, masked_lm_prob=share, max_predictions_per_seq=predictions)
        if options.do_whole_word_mask is not None:
            masking = dataclasses.replace(masking, do_whole_word_mask=options.do_whole_word_mask)
        return Masker(self.assets.vocabulary, masking)


def gather_inputs(options: PretrainOptions) -> Inputs:
    held_out = open_records(options.eval_file, flag="--eval_file") if options.eval_file else None
    records = open_records(options.input_file) if options.input_file else held_out
    assert records
    records.check_lengths(
        max_seq_length=options.max_seq_length, max_predictions_per_seq=options.max_predictions_per_seq
    )
    # Opened only when needed: a resumed run can do without it, and it may be gone by then.
    start = functools.cache(lambda: sources.open_model(options.init_checkpoint or ""))
    if checkpoint.list_steps(options.output_dir):
        inherited, settings = Assets.load(options.output_dir), read_settings(options.output_dir)
    else:
        inherited = start().assets if options.init_checkpoint else Assets(None, None, None)
        settings = {}

    record_sets = [records, held_out or records]
    vocabulary, casing = _choose_vocabulary(options, record_sets, inherited)
    if options.export_dir and not vocabulary:
        raise BertsmithError("These records have no manifest, so --export_dir needs a --vocab_file.")
    starts_anew = options.bert_config_file and not options.init_checkpoint
    config = choose_config(options.bert_config_file, None if starts_anew else inherited.config, vocabulary)
    if not config:
        raise BertsmithError("Give --bert_config_file. `bertsmith vocab` writes one for each model size.")
    for record_set in record_sets:
        _check_records(record_set, config, vocabulary)

    def warm_start(shapes: Shapes) -> sources.Weights:
        return fit_weights(start(), shapes, vocabulary=vocabulary)

    assets, recipe = Assets(config, vocabulary, casing), choose_recipe(options, config)
    if options.do_train and not recipe.dynamic_masking:
        records.check_masks("Add --dynamic_masking, which draws masks while it trains.")
    if options.do_eval or held_out:
        (held_out or records).check_masks(
            "Evaluation needs stored masks: give an --eval_file from create-data."
        )
    first_weights = warm_start if options.init_checkpoint else None
    return Inputs(records, held_out, config, assets, recipe, first_weights, *_feed_settings(settings))


def _feed_settings(settings: dict[str, Any]) -> tuple[int | None, bool]:
    """`mask_block_rows` and `even_pace`. A run that began without one goes on so, to keep its batches."""
    if not settings:
        return MASK_BLOCK_ROWS, True
    return MASK_BLOCK_ROWS if "mask_block_rows" in settings else None, "even_pace" in settings


def _choose_vocabulary(
    options: PretrainOptions, record_sets: list[RecordSet], inherited: Assets
) -> tuple[Vocabulary | None, Casing | None]:
    """From the flags, else the records' manifests, else the checkpoint that the run starts from."""
    given = sources.find_vocabulary(options.vocab_file) if options.vocab_file else (None, None)
    vocabulary = given[0] or next((r.vocabulary for r in record_sets if r.vocabulary), inherited.vocabulary)
    recorded = next((records.casing for records in record_sets if records.casing), None)
    for name, value in vars(recorded).items() if recorded else ():
        if getattr(options, name) not in (None, value):
            raise BertsmithError(f"--{name} is {not value}, but the records were made with {value}. Omit it.")
    casing = recorded or given[1] or inherited.casing
    if (options.do_lower_case, options.strip_accents) != (None, None):
        casing = options.choose_casing(casing)
    if casing and inherited.casing and casing != inherited.casing:
        logger.warning(f"The records have {casing}, but the checkpoint was trained with {inherited.casing}.")
    return vocabulary, casing


def _check_records(records: RecordSet, config: BertConfig, vocabulary: Vocabulary | None) -> None:
    path = records.shards[0].path
    if vocabulary and records.vocabulary and records.vocabulary != vocabulary:
        raise BertsmithError(
            f"{path} was made with another vocabulary ({len(records.vocabulary):,} tokens) than this run's "
            f"({len(vocabulary):,} tokens). Use the same --vocab_file for all records."
        )
    if (largest_id := max(records.largest_id, len(vocabulary or ()) - 1)) >= config.vocab_size:
        raise BertsmithError(
            f"Ids in {path} go up to {largest_id}, but the config's vocab_size is {config.vocab_size}. "
            "Set vocab_size to the number of lines in the vocabulary."
        )
    if vocabulary and records.largest_id >= len(vocabulary):
        raise BertsmithError(
            f"{path} has the id {records.largest_id}, but the vocabulary has {len(vocabulary)} tokens. "
            "Give the --vocab_file that the records were made with."
        )
    if records.max_seq_length > config.max_position_embeddings:
        raise BertsmithError(
            f"Records in {path} have length {records.max_seq_length}, but the config's "
            f"max_position_embeddings is {config.max_position_embeddings}. Raise it, or make shorter records."
        )
    if records.has_next_sentence and config.type_vocab_size < 2:
        raise BertsmithError(f"{path} has 2 segments, but the config's type_vocab_size is 1. Set it to 2.")
