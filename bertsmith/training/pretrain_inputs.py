"""Gathers what a pretraining run is made of, and refuses parts that do not fit before any long work."""

import dataclasses
import logging
import math
import os

from bertsmith.data.input_fn import RecordFeed
from bertsmith.data.masking import Masker
from bertsmith.data.record_set import RecordSet
from bertsmith.errors import BertsmithError
from bertsmith.formats import sources
from bertsmith.formats.assets import Assets
from bertsmith.model.config import BertConfig
from bertsmith.text.vocabulary import Casing, Vocabulary
from bertsmith.training.pretrain_options import PretrainOptions

logger = logging.getLogger(__name__)


def choose_assets(options: PretrainOptions, record_sets: list[RecordSet], inherited: Assets) -> Assets:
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

    config = _choose_config(options, inherited, vocabulary)
    for records in record_sets:
        _check_records(options, records, config, vocabulary)
    return Assets(config, vocabulary, casing)


def _choose_config(options: PretrainOptions, inherited: Assets, vocabulary: Vocabulary | None) -> BertConfig:
    if options.bert_config_file:
        config = BertConfig.from_json_file(os.path.expanduser(options.bert_config_file))
        # No shape would show this mistake.
        if (
            inherited.config
            and options.init_checkpoint
            and (
                inherited.config.hidden_size == config.hidden_size
                and inherited.config.num_attention_heads != config.num_attention_heads
            )
        ):
            raise BertsmithError(
                f"{options.bert_config_file} has {config.num_attention_heads} attention heads, but the "
                f"checkpoint was trained with {inherited.config.num_attention_heads}. Use its config."
            )
        return config
    if not inherited.config:
        raise BertsmithError("Give --bert_config_file. `bertsmith vocab` writes one for each model size.")
    return dataclasses.replace(
        inherited.config, vocab_size=max(inherited.config.vocab_size, len(vocabulary or ()))
    )


def _check_records(
    options: PretrainOptions, records: RecordSet, config: BertConfig, vocabulary: Vocabulary | None
) -> None:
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


def training_feed(options: PretrainOptions, records: RecordSet, assets: Assets) -> RecordFeed:
    assert assets.config
    masker = _masker(options, records, assets.vocabulary) if options.dynamic_masking else None
    return RecordFeed(records, masker, bool(options.pack_sequences), assets.config.vocab_size)


def _masker(options: PretrainOptions, records: RecordSet, vocabulary: Vocabulary | None) -> Masker:
    if not vocabulary:
        raise BertsmithError(
            "Dynamic masking needs the vocabulary, and these records have no manifest. Give --vocab_file."
        )
    masking = {
        "masked_lm_prob": 0.15,
        "max_predictions_per_seq": records.max_predictions_per_seq,
        **records.masking,
    }
    if options.masked_lm_prob:
        masking["masked_lm_prob"] = options.masked_lm_prob
        masking["max_predictions_per_seq"] = math.ceil(options.masked_lm_prob * records.max_seq_length)
    if options.do_whole_word_mask is not None:
        masking["do_whole_word_mask"] = options.do_whole_word_mask
    return Masker(vocabulary, **masking)
