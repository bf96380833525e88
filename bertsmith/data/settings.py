"""Resolves the options of `create_data`, once, into the settings that the job and its tasks use."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

from bertsmith.data import chinese_words
from bertsmith.data.corpus_files import OnBadBytes
from bertsmith.data.options import DEFAULT_MAX_SEQ_LENGTH, CreateDataOptions
from bertsmith.errors import BertsmithError
from bertsmith.model.architecture import Architecture, has_next_sentence_head
from bertsmith.records.masking import MaskingOptions
from bertsmith.text.casing import Casing
from bertsmith.text.tokenizer import Tokenizer

WITHOUT_PAIRS = "--next_sentence_prediction=false"
_MAX_PADDED_PREDICTIONS = 512  # The original takes a limit above the length, and pads up to it.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """What a job does. The fields mean what the options of the same names do."""

    # The records depend on these.
    input_encoding: str
    on_bad_bytes: OnBadBytes
    casing: Casing
    masking: MaskingOptions  # Its `max_predictions_per_seq` is always set.
    max_seq_length: int
    short_seq_prob: float
    # None leaves these two to the corpus, which has to be tokenized first.
    dupe_factor: int | None
    next_sentence_prediction: bool | None
    hold_out: bool
    random_seed: int
    chinese_words: chinese_words.Method
    num_shards: int | None
    compression: Literal["none", "gzip"]

    # These say where things are, and when to refuse the work. They never change a record.
    input_file: str
    outputs: tuple[str, ...]
    max_unknown_share: float
    assumes_no_chinese: bool  # Whether `--chinese_words=auto` saw none, which the whole corpus may belie.

    @property
    def passes(self) -> int:
        assert self.dupe_factor, "The corpus has not been tokenized yet."
        return self.dupe_factor

    @property
    def max_predictions_per_seq(self) -> int:
        return self.masking.most_predictions(self.max_seq_length)

    @property
    def max_text_tokens(self) -> int:
        """Returns how many tokens of text fit in a record, beside [CLS] and each segment's [SEP]."""
        return self.max_seq_length - (3 if self.next_sentence_prediction else 2)

    @property
    def shard_compression(self) -> str:
        """Returns the compression as `tf.data.TFRecordDataset` names it."""
        return "GZIP" if self.compression == "gzip" else ""

    def recipe(self) -> dict[str, Any]:
        """Returns the settings on which the records depend, under their flags' names, for the manifest."""
        return {
            "input_encoding": self.input_encoding,
            "on_bad_bytes": self.on_bad_bytes,
            **dataclasses.asdict(self.casing),
            **dataclasses.asdict(self.masking),
            "max_seq_length": self.max_seq_length,
            "dupe_factor": self.dupe_factor,
            "short_seq_prob": self.short_seq_prob,
            "next_sentence_prediction": self.next_sentence_prediction,
            "hold_out": self.hold_out,
            "random_seed": self.random_seed,
            "chinese_words": self.chinese_words,
            "num_shards": self.num_shards,
            "compression": self.compression,
        }


def resolve(
    options: CreateDataOptions,
    *,
    casing: Casing,
    tokenizer: Tokenizer,
    config: Architecture | None,
    text_samples: Sequence[str],
) -> Settings:
    """Returns the settings for these options, or refuses options that the model cannot work with.

    `config` is that of the model whose vocabulary is used, if there is one. `text_samples` are the
    beginnings of some input files. This function reads no file and logs nothing.
    """
    max_seq_length = _max_seq_length(options, config)
    next_sentence_prediction = _next_sentence_prediction(options, tokenizer, config)
    method = _chinese_words(options, tokenizer, text_samples)
    was_guessed = options.chinese_words == "auto" and not tokenizer.vocabulary.own_casing
    return Settings(
        input_encoding=options.input_encoding,
        on_bad_bytes=options.on_bad_bytes,
        casing=casing,
        masking=_masking(options, max_seq_length),
        max_seq_length=max_seq_length,
        dupe_factor=options.dupe_factor,
        short_seq_prob=options.short_seq_prob,
        next_sentence_prediction=next_sentence_prediction,
        hold_out=options.hold_out,
        random_seed=options.random_seed,
        chinese_words=method,
        num_shards=options.num_shards,
        compression=options.compression,
        input_file=options.input_file,
        outputs=tuple(options.outputs),
        max_unknown_share=options.max_unknown_share,
        assumes_no_chinese=options.masks_words and was_guessed and method == "characters",
    )


def _max_seq_length(options: CreateDataOptions, config: Architecture | None) -> int:
    if options.max_seq_length is not None:
        return options.max_seq_length
    if config is None:
        return DEFAULT_MAX_SEQ_LENGTH
    return min(DEFAULT_MAX_SEQ_LENGTH, config.max_position_embeddings)


def _next_sentence_prediction(
    options: CreateDataOptions, tokenizer: Tokenizer, config: Architecture | None
) -> bool | None:
    """Returns whether to make pairs, or None if both the user and the model leave that open."""
    empty_pair = tokenizer.frame([[], []])
    frames_as_bert = len(empty_pair.input_ids) == 3 and empty_pair.has_segments
    if options.next_sentence_prediction and not frames_as_bert:
        raise BertsmithError(
            f"The tokenizer of {options.vocab_file} does not frame pairs as BERT does. Pass {WITHOUT_PAIRS}."
        )
    if options.next_sentence_prediction is not None:
        return options.next_sentence_prediction
    lacks_head = config is not None and not has_next_sentence_head(config)
    if lacks_head or not frames_as_bert:
        return False
    return None


def _chinese_words(
    options: CreateDataOptions, tokenizer: Tokenizer, text_samples: Sequence[str]
) -> chinese_words.Method:
    if tokenizer.vocabulary.own_casing:
        # It is not BERT's tokenizer, so its pieces may be longer than a character, and span two words.
        if options.chinese_words not in ("auto", "characters"):
            raise BertsmithError(
                f"--chinese_words={options.chinese_words} needs BERT's own tokenizer. Leave it out."
            )
        return "characters"
    if not options.masks_words:
        return "characters"
    if options.chinese_words == "auto":
        return chinese_words.guess_method(text_samples)
    return options.chinese_words


def _masking(options: CreateDataOptions, max_seq_length: int) -> MaskingOptions:
    limit = options.max_predictions_per_seq
    if limit is not None and limit > max(max_seq_length, _MAX_PADDED_PREDICTIONS):
        raise BertsmithError(
            f"--max_predictions_per_seq is {limit:,}, but a record has only {max_seq_length:,} tokens. "
            "Leave it out."
        )
    return MaskingOptions(
        masked_lm_prob=options.masked_lm_prob,
        max_predictions_per_seq=options.most_predictions(max_seq_length),
        mask_token_prob=options.mask_token_prob,
        random_token_prob=options.random_token_prob,
        do_whole_word_mask=options.do_whole_word_mask,
        max_ngram_size=options.max_ngram_size,
    )
