"""Whether a corpus suits sentence pairs, and what is wrong with it, the vocabulary or the options."""

import collections
import dataclasses
import logging
import math
from collections.abc import Mapping

import numpy as np

from bertsmith.data.chinese_words import CHINESE_SHARE
from bertsmith.data.options import CreateDataOptions
from bertsmith.data.token_stream import TokenStream
from bertsmith.errors import BertsmithError
from bertsmith.model.architecture import Architecture, has_next_sentence_head
from bertsmith.text.casing import Casing, guess_casing, warn_of_lost_tokens
from bertsmith.text.tokenizer import Tokenizer
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_MANY_UNKNOWN, _MOSTLY_RANDOM, _SAMPLED_DOCUMENTS = 0.02, 0.8, 1000
_ENOUGH_RECORDS = 100  # Among fewer, any share of labels may be chance.
_MOST_PADDED_PREDICTIONS = 512  # The original takes a limit above the length, and pads up to it.
_WITHOUT_PAIRS = "--next_sentence_prediction=false"


def check_options(options: CreateDataOptions) -> None:
    if (options.max_predictions_per_seq or 0) > max(options.max_seq_length, _MOST_PADDED_PREDICTIONS):
        raise BertsmithError(
            f"--max_predictions_per_seq is {options.max_predictions_per_seq:,}, but a record has only "
            f"{options.max_seq_length:,} tokens. Leave it out."
        )
    wanted = options.max_seq_length * options.masked_lm_prob
    if options.max_predictions_per_seq and round(wanted) > options.max_predictions_per_seq:
        logger.warning(
            f"--max_predictions_per_seq={options.max_predictions_per_seq} masks only "
            f"{options.max_predictions_per_seq / options.max_seq_length:.0%} of a record of "
            f"{options.max_seq_length} tokens. For --masked_lm_prob={options.masked_lm_prob}, "
            f"pass --max_predictions_per_seq={math.ceil(wanted)}."
        )


def for_the_model(
    options: CreateDataOptions, config: Architecture | None, tokenizer: Tokenizer
) -> CreateDataOptions:
    """Settles what the model and its tokenizer leave no choice in."""
    if config and options.max_seq_length == 128 and config.max_position_embeddings < options.max_seq_length:
        length = config.max_position_embeddings
        logger.info(f"The model of {options.vocab_file} has {length} positions, so records get that length.")
        options = dataclasses.replace(options, max_seq_length=length)
    pair = tokenizer.frame([[], []])
    frames_as_bert = len(pair.input_ids) == 3 and pair.has_segments
    if options.next_sentence_prediction and not frames_as_bert:
        raise BertsmithError(
            f"The tokenizer of {options.vocab_file} does not frame pairs as BERT does. Pass {_WITHOUT_PAIRS}."
        )
    if options.next_sentence_prediction is None and not (
        frames_as_bert and (not config or has_next_sentence_head(config))
    ):
        logger.info(f"{options.vocab_file} has no next-sentence task, so no pairs are made.")
        options = dataclasses.replace(options, next_sentence_prediction=False)
    if tokenizer.vocabulary.own_casing:  # Its pieces may be longer than a character, and span two words.
        if options.chinese_words not in ("auto", "characters"):
            raise BertsmithError(
                f"--chinese_words={options.chinese_words} needs BERT's own tokenizer. Leave it out."
            )
        options = dataclasses.replace(options, chinese_words="characters")
    return options


def choose_pairs(options: CreateDataOptions, counts: Mapping[str, int], stream: TokenStream) -> bool:
    """`--next_sentence_prediction`, settled. A document of one sentence can only get a random second one."""
    if options.next_sentence_prediction is False:
        return False
    if options.next_sentence_prediction and counts["documents"] == counts["sentences"]:
        raise BertsmithError(
            f"--input_file: every document in {options.input_file} is a single sentence "
            f"({counts['documents']:,} in all), so none has a next one and every label would be "
            "'random'. Put one sentence on a line and a blank line only between documents "
            f"(`bertsmith prepare` does), or pass {_WITHOUT_PAIRS}."
        )
    if not options.next_sentence_prediction:
        # Drawn at random, since even steps might keep time with a pattern in the corpus.
        count, rng = counts["documents"], np.random.default_rng(0)
        drawn = rng.choice(count, min(count, _SAMPLED_DOCUMENTS), replace=False)
        starts, ends = stream.document_edges[drawn], stream.document_edges[drawn + 1]
        is_single = np.array([stream.next_sentence(start + 1) for start in starts.tolist()]) >= ends
        singles, their_tokens = is_single.mean() * count, ((ends - starts) * is_single).mean() * count
        other_records = count - singles + (counts["tokens"] - their_tokens) / options.max_seq_length
        if singles > other_records:
            logger.info(f"{is_single.mean():.0%} of the documents are one sentence, so no pairs are made.")
            return False
    if counts["documents"] == 1:
        logger.info(
            "No blank line separates any text, so the corpus is one document, and random second segments "
            "come from distant parts of it."
        )
    return True


def check_chinese(counts: Mapping[str, int]) -> None:
    """For a corpus in which `--chinese_words=auto` saw no Chinese."""
    if (share := counts["chinese"] / counts["tokens"]) > 4 * CHINESE_SHARE:
        raise BertsmithError(
            f"{share:.0%} of the tokens are Chinese, though the files' first lines are not. Say what a word "
            "is there: --chinese_words=jieba for ordinary text, spaces for segmented text, or characters."
        )


def check_vocabulary(
    options: CreateDataOptions,
    vocabulary: Vocabulary,
    casing: Casing,
    unknown_share: float,
    unknown_words: collections.Counter[str],
) -> None:
    warn_of_lost_tokens(vocabulary, casing)
    causes = [word for word, _ in unknown_words.most_common(8)]
    problem = f"{unknown_share:.1%} of the tokens are [UNK]"
    if causes:
        problem += f", most often for: {' '.join(causes)}"
    has_capitals = not casing.do_lower_case and any(word != word.lower() for word in causes)
    is_miscased = has_capitals and guess_casing(vocabulary).do_lower_case
    if is_miscased:
        problem = f"The vocabulary is uncased, but the text is not. {problem}. Pass --do_lower_case=true."
    else:
        problem += ". Check --input_encoding, or fit a vocabulary with `bertsmith vocab`."
    if unknown_share > options.max_unknown_share:
        raise BertsmithError(f"{problem} To accept that loss, raise --max_unknown_share.")
    if is_miscased or unknown_share > _MANY_UNKNOWN:
        logger.warning(problem)


def check_labels(counts: Mapping[str, int]) -> None:
    share = counts["random_next"] / counts["records"]
    if share > _MOSTLY_RANDOM and counts["records"] >= _ENOUGH_RECORDS:
        logger.warning(
            f"{share:.0%} of the labels are 'random', because a sentence often fills a record or ends its "
            f"document. Pass {_WITHOUT_PAIRS}, or a larger --max_seq_length."
        )
