"""Gathers what a pretraining run is made of, and refuses parts that do not fit before any long work."""

import dataclasses
import functools
import logging
import math
import os
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.estimator.spec import Shapes, WarmStart
from bertsmith.formats import checkpoint, names, sources
from bertsmith.formats.assets import Assets
from bertsmith.formats.warm_start import choose_config, fit_weights, with_vocabulary
from bertsmith.model.config import BertConfig
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.pretraining.recipes import Recipe, choose_recipe
from bertsmith.records.bookmarks import BOOKMARKS_FILE
from bertsmith.records.feed import MASK_BLOCK_ROWS, RecordFeed
from bertsmith.records.masking import ORIGINAL_PREDICTIONS, Masker, MaskingOptions
from bertsmith.records.sets import RecordSet, RecordSource, open_records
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
    init_checkpoint: str | None  # That of the run's first start.
    warm_start: WarmStart | None
    saved: dict[str, Any]  # The settings of the run that resumes.

    # A run that began without one of these goes on so, to keep its batches.
    @property
    def mask_block_rows(self) -> int | None:
        return MASK_BLOCK_ROWS if "mask_block_rows" in self.saved or "input_file" not in self.saved else None

    @property
    def even_pace(self) -> bool:
        return "even_pace" in self.saved or "input_file" not in self.saved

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
            options.shares(),
        )

    def _masker(self, options: PretrainOptions, source: RecordSource) -> Masker:
        """Masks as the source's records were masked, except where the options say otherwise."""
        if not self.assets.vocabulary:
            raise BertsmithError(
                "Dynamic masking needs the vocabulary, and these records have no manifest. Give --vocab_file."
            )
        length, limit = self.records.max_seq_length, self.records.max_predictions_per_seq
        if not self.records.has_masks:
            limit = options.max_predictions_per_seq or ORIGINAL_PREDICTIONS
        masking = source.masking or MaskingOptions(max_predictions_per_seq=limit)
        # That limit is the original's default, which was not chosen for the records' length.
        if self.recipe.masked_lm_prob or masking.max_predictions_per_seq == ORIGINAL_PREDICTIONS:
            share = self.recipe.masked_lm_prob or masking.masked_lm_prob
            limit = max(math.ceil(share * length), 1)
            masking = dataclasses.replace(masking, masked_lm_prob=share, max_predictions_per_seq=limit)
        if options.do_whole_word_mask is not None:
            masking = dataclasses.replace(masking, do_whole_word_mask=options.do_whole_word_mask)
        return Masker(self.assets.vocabulary, masking)


def gather_inputs(options: PretrainOptions, saved: dict[str, Any]) -> Inputs:
    is_resuming = bool(checkpoint.list_steps(options.output_dir))
    _check_complete(options, is_resuming)
    held_out = open_records(options.eval_file, flag="--eval_file") if options.eval_file else None
    records = open_records(options.input_file) if options.input_file else held_out
    assert records
    lengths = ("max_seq_length", "max_predictions_per_seq")
    records.check_lengths(**{name: options.given().get(name) for name in lengths})
    for record_set in filter(None, (records, held_out)):
        record_set.check_complete()
    for entry, share in zip(records.entries, options.shares(), strict=False):
        if share and not entry.shards:
            raise BertsmithError(
                f"--input_file: there are no record files in '{entry.name}'. Check the path."
            )
    # Opened only when needed: a resumed run can do without it, and it may be gone by then.
    start = functools.cache(lambda: sources.open_model(options.init_checkpoint or ""))
    if is_resuming:
        inherited = Assets.load(options.output_dir)
    elif options.init_checkpoint:
        inherited = start().assets
    else:
        inherited = Assets(None, None, None)

    record_sets = [records, held_out or records]
    vocabulary, casing = _choose_vocabulary(options, record_sets, inherited)
    if options.export_dir and not vocabulary:
        raise BertsmithError("These records have no manifest, so --export_dir needs a --vocab_file.")
    transfers = options.transfer_vocabulary and not is_resuming
    if transfers and not (vocabulary and vocabulary is not inherited.vocabulary):
        raise BertsmithError("--transfer_vocabulary needs the records' vocabulary. Give --vocab_file.")
    if transfers and vocabulary and inherited.config:
        resized = dataclasses.replace(inherited.config, vocab_size=len(vocabulary))
        inherited = dataclasses.replace(inherited, config=resized)
    starts_anew = options.bert_config_file and not options.init_checkpoint
    config = choose_config(options.bert_config_file, None if starts_anew else inherited.config, vocabulary)
    if not config:
        raise BertsmithError("Give --bert_config_file. `bertsmith vocab` writes one for each model size.")
    for record_set in record_sets:
        _check_records(record_set, config, vocabulary)

    def warm_start(shapes: Shapes) -> sources.Weights:
        if transfers and vocabulary:
            return fit_weights(with_vocabulary(start(), vocabulary, config.vocab_size), shapes)
        return fit_weights(start(), shapes, vocabulary=vocabulary)

    is_frozen = "bert/embeddings/" in options.frozen_scopes(config)
    if is_frozen and inherited.vocabulary and vocabulary != inherited.vocabulary:
        logger.warning("With --freeze=embeddings the new tokens learn nothing. Freeze layers instead.")
    # A run that resumes without a recipe on record is one of the original's.
    name = options.recipe or ("original" if is_resuming else options.usual_recipe)
    assets, recipe = (
        Assets(config, vocabulary, casing),
        choose_recipe(options, name, can_mask=bool(vocabulary)),
    )
    for name in ("masked_lm_prob", "do_whole_word_mask"):
        if name in options.given() and not recipe.dynamic_masking:
            raise BertsmithError(f"--{name} cannot change stored masks. Add --dynamic_masking.")
    if options.do_train and not recipe.dynamic_masking:
        records.check_masks("Add --dynamic_masking, which draws masks while it trains.")
    if options.do_eval or held_out:
        (held_out or records).check_masks(
            "Evaluation needs stored masks: give an --eval_file from create-data."
        )
    if options.do_train and held_out and not records.has_next_sentence:  # That head learns nothing here.
        held_out = dataclasses.replace(held_out, has_next_sentence=False)
    if not (options.do_train or is_resuming):
        evaluated = _for_trained_weights(held_out or records, start(), config)
        records, held_out = (records, evaluated) if held_out else (evaluated, None)
    first_weights = warm_start if options.init_checkpoint else None
    began_from = inherited.facts.get("init_checkpoint") if is_resuming else options.init_checkpoint
    return Inputs(records, held_out, config, assets, recipe, began_from, first_weights, saved)


def _check_complete(options: PretrainOptions, is_resuming: bool) -> None:
    """Refuses options that need another, now that the run's folder has had its say."""
    given = options.given()
    if not options.input_file and (options.do_train or not options.eval_file):
        raise BertsmithError("Give --input_file, the records that create-data wrote.")
    if "eval_every_steps" in given and not options.eval_file:
        raise BertsmithError("--eval_every_steps needs held-out records. Give --eval_file.")
    if not (options.do_train or options.init_checkpoint or is_resuming):
        raise BertsmithError(
            f"{options.output_dir} holds no checkpoint, so --do_eval would measure random weights. "
            "Add --do_train, or name a model with --init_checkpoint."
        )
    needing_a_model = {
        "--recipe=adapt": options.recipe == "adapt",
        "--transfer_vocabulary": options.transfer_vocabulary,
        "--freeze": options.freeze not in (None, "", "none", "0"),
    }
    for flag, is_given in needing_a_model.items():
        if is_given and not (options.init_checkpoint or is_resuming):
            raise BertsmithError(f"{flag} is for continuing a model. Name that with --init_checkpoint.")


def _for_trained_weights(records: RecordSet, source: sources.Source, config: BertConfig) -> RecordSet:
    """What the model lacks would be random. Without a next-sentence head, its records count as unpaired."""
    lacking = [part for part, shapes in names.parts(config, None).items() if shapes.keys() - source.weights]
    if needed := [part for part in lacking if part in ("encoder", "masked-LM head")]:
        raise BertsmithError(
            f"{source.name} has no whole {needed[0]}, so --do_eval would measure random weights. "
            "Add --do_train, or choose another --init_checkpoint."
        )
    if lacking and records.has_next_sentence:
        logger.info(f"{source.name} has no {lacking[-1]}, so there are no next-sentence metrics.")
        return dataclasses.replace(records, has_next_sentence=False)
    return records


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
    casing, is_given = recorded or given[1] or inherited.casing, options.do_lower_case is not None
    if is_given or options.strip_accents is not None:
        casing = options.choose_casing(casing, vocabulary, "The vocabulary")
    if casing and inherited.casing and casing != inherited.casing and not options.transfer_vocabulary:
        problem = f"The records have {casing}, but the checkpoint was trained with {inherited.casing}."
        if not is_given:
            raise BertsmithError(
                f"{problem} Make them again with the model as --vocab_file, or confirm the change with "
                f"--do_lower_case={str(casing.do_lower_case).lower()}."
            )
        logger.warning(problem)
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
