"""Gathers what a pretraining run is made of, and refuses parts that do not fit before any long work."""

import dataclasses
import functools
import logging
import math
import os

from bertsmith.data.input_fn import RecordFeed, check_lengths
from bertsmith.data.masking import Masker
from bertsmith.data.record_set import RecordSet, open_records
from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint, sources
from bertsmith.formats.assets import Assets
from bertsmith.formats.warm_start import fit_weights
from bertsmith.model.config import BertConfig
from bertsmith.text.vocabulary import Casing, Vocabulary
from bertsmith.training.pretrain_options import PretrainOptions
from bertsmith.training.recipes import Recipe, choose_recipe
from bertsmith.training.spec import WarmStart

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Inputs:
    records: RecordSet
    held_out: RecordSet | None
    config: BertConfig
    assets: Assets
    recipe: Recipe
    warm_start: WarmStart | None

    def training_feed(self, do_whole_word_mask: bool | None) -> RecordFeed:
        masker = self._masker(do_whole_word_mask) if self.recipe.dynamic_masking else None
        return RecordFeed(self.records, masker, self.recipe.pack_sequences, self.config.vocab_size)

    def _masker(self, do_whole_word_mask: bool | None) -> Masker:
        if not self.assets.vocabulary:
            raise BertsmithError(
                "Dynamic masking needs the vocabulary, and these records have no manifest. Give --vocab_file."
            )
        masking = {
            "masked_lm_prob": 0.15,
            "max_predictions_per_seq": self.records.max_predictions_per_seq,
            **self.records.masking,
        }
        if share := self.recipe.masked_lm_prob:
            predictions = math.ceil(share * self.records.max_seq_length)
            masking |= {"masked_lm_prob": share, "max_predictions_per_seq": predictions}
        if do_whole_word_mask is not None:
            masking["do_whole_word_mask"] = do_whole_word_mask
        return Masker(self.assets.vocabulary, **masking)


def gather_inputs(options: PretrainOptions) -> Inputs:
    held_out = open_records(options.eval_file, flag="--eval_file") if options.eval_file else None
    records = open_records(options.input_file) if options.input_file else held_out
    assert records
    check_lengths(
        records,
        max_seq_length=options.max_seq_length,
        max_predictions_per_seq=options.max_predictions_per_seq,
    )
    # Opened only when needed: a resumed run can do without it, and it may be gone by then.
    start = functools.cache(lambda: sources.open_model(options.init_checkpoint or ""))
    if checkpoint.list_steps(options.output_dir):
        inherited = Assets.load(options.output_dir)
    else:
        inherited = start().assets if options.init_checkpoint else Assets(None, None, None)

    record_sets = [records, held_out or records]
    vocabulary, casing = _choose_text_settings(options, record_sets, inherited)
    if options.export_dir and not vocabulary:
        raise BertsmithError(
            "--export_dir needs the vocabulary, and the records have no manifest. Give --vocab_file."
        )
    config = _choose_config(options, inherited.config, vocabulary)
    for record_set in record_sets:
        _check_records(record_set, config, vocabulary)
    return Inputs(
        records,
        held_out,
        config,
        Assets(config, vocabulary, casing),
        choose_recipe(options, config),
        (lambda shapes: fit_weights(start(), shapes, vocabulary=vocabulary))
        if options.init_checkpoint
        else None,
    )


def _choose_text_settings(
    options: PretrainOptions, record_sets: list[RecordSet], inherited: Assets
) -> tuple[Vocabulary | None, Casing | None]:
    """From the flags, else the records' manifests, else the checkpoint that the run starts from."""
    given = sources.find_vocabulary(options.vocab_file) if options.vocab_file else (None, None)
    vocabulary = given[0] or next((r.vocabulary for r in record_sets if r.vocabulary), inherited.vocabulary)
    recorded_casing = next((records.casing for records in record_sets if records.casing), None)
    casing = recorded_casing or given[1] or inherited.casing
    if options.do_lower_case is not None and (not casing or casing.do_lower_case != options.do_lower_case):
        if recorded_casing:
            raise BertsmithError(
                f"--do_lower_case is {options.do_lower_case}, but the records were made with "
                f"{recorded_casing.do_lower_case}. Leave the flag out."
            )
        casing = Casing(options.do_lower_case)
    if casing and inherited.casing and casing != inherited.casing:
        logger.warning(f"The records have {casing}, but the checkpoint was trained with {inherited.casing}.")
    return vocabulary, casing


def _choose_config(
    options: PretrainOptions, inherited: BertConfig | None, vocabulary: Vocabulary | None
) -> BertConfig:
    if not options.bert_config_file:
        if not inherited:
            raise BertsmithError("Give --bert_config_file. `bertsmith vocab` writes one for each model size.")
        return dataclasses.replace(inherited, vocab_size=max(inherited.vocab_size, len(vocabulary or ())))
    config = BertConfig.from_json_file(os.path.expanduser(options.bert_config_file))
    if options.init_checkpoint and inherited and inherited.hidden_size == config.hidden_size:
        # No shape would show either difference.
        if inherited.num_attention_heads != config.num_attention_heads:
            raise BertsmithError(
                f"{options.bert_config_file} has {config.num_attention_heads} attention heads, but the "
                f"checkpoint was trained with {inherited.num_attention_heads}. Use its config."
            )
        if (inherited.hidden_act, config.hidden_act) == ("gelu_erf", "gelu"):
            config.hidden_act = inherited.hidden_act
    return config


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
