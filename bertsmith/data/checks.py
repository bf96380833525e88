"""Says whether a corpus suits sentence pairs, and what is wrong with it, the vocabulary or the options."""

import logging
import math

import numpy as np

from bertsmith.data.chinese_words import CHINESE_SHARE
from bertsmith.data.options import DEFAULT_MAX_SEQ_LENGTH, CreateDataOptions
from bertsmith.data.pairing import PairCounts
from bertsmith.data.settings import WITHOUT_PAIRS, Settings
from bertsmith.data.token_stream import TokenStream
from bertsmith.data.tokenizing import TokenCounts
from bertsmith.errors import BertsmithError
from bertsmith.text.casing import guess_casing, warn_of_lost_tokens
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_WORRYING_UNKNOWN_SHARE = 0.02
_WORRYING_RANDOM_SHARE = 0.8
_MIN_RECORDS_TO_JUDGE = 100  # Among fewer, any share of labels may be chance.
_SAMPLED_DOCUMENTS = 1000
_UNKNOWN_WORDS_SHOWN = 8


def log_choices(options: CreateDataOptions, settings: Settings) -> None:
    """Says what was chosen for the user, and warns of a limit that masks less than was asked for."""
    length = settings.max_seq_length
    if options.max_seq_length is None and length != DEFAULT_MAX_SEQ_LENGTH:
        logger.info(f"The model of {options.vocab_file} has {length} positions, so records get that length.")
    if options.next_sentence_prediction is None and settings.next_sentence_prediction is False:
        logger.info(f"{options.vocab_file} has no next-sentence task, so no pairs are made.")
    limit = settings.max_predictions_per_seq
    wanted = length * options.masked_lm_prob
    if round(wanted) > limit:
        logger.warning(
            f"--max_predictions_per_seq={limit} masks only {limit / length:.0%} of a record of {length} "
            f"tokens. For --masked_lm_prob={options.masked_lm_prob}, "
            f"pass --max_predictions_per_seq={math.ceil(wanted)}."
        )
    if settings.chinese_words != "characters":
        logger.info(f"Masking whole Chinese words, found by {settings.chinese_words}.")


def choose_pairs(settings: Settings, counts: TokenCounts, stream: TokenStream) -> bool:
    """Returns whether to make sentence pairs. A document of one sentence can only get a random second one."""
    if settings.next_sentence_prediction is False:
        return False
    documents = stream.document_count
    if settings.next_sentence_prediction is None:
        single_share, single_records, other_records = _estimate_records(settings, stream)
        if single_records > other_records:
            logger.info(f"{single_share:.0%} of the documents are one sentence, so no pairs are made.")
            return False
    elif documents == counts.sentences:
        raise BertsmithError(
            f"--input_file: every document in {settings.input_file} is a single sentence "
            f"({documents:,} in all), so none has a next one and every label would be "
            "'random'. Put one sentence on a line and a blank line only between documents "
            f"(`bertsmith prepare` does), or pass {WITHOUT_PAIRS}."
        )
    if documents == 1:
        logger.info(
            "No blank line separates any text, so the corpus is one document, and random second segments "
            "come from distant parts of it."
        )
    return True


def _estimate_records(settings: Settings, stream: TokenStream) -> tuple[float, float, float]:
    """Returns the share of documents that are one sentence, and the records from those and from the rest."""
    documents = stream.document_count
    # The sample is random, since even steps might keep time with a pattern in the corpus.
    drawn = np.random.default_rng(0).choice(documents, min(documents, _SAMPLED_DOCUMENTS), replace=False)
    starts, stops = stream.document_bounds(drawn)
    second_sentences = np.array([stream.next_sentence(start + 1) for start in starts.tolist()])
    is_single = second_sentences >= stops

    single_documents = is_single.mean() * documents
    single_tokens = ((stops - starts) * is_single).mean() * documents
    # Any document gives a record, and a longer one gives another for each record's length of tokens.
    other_records = documents - single_documents + (stream.size - single_tokens) / settings.max_seq_length
    return is_single.mean(), single_documents, other_records


def check_chinese(settings: Settings, counts: TokenCounts) -> None:
    """Refuses a corpus with much Chinese, if `--chinese_words=auto` saw none in the files' beginnings."""
    share = counts.chinese_tokens / counts.tokens
    if settings.assumes_no_chinese and share > 4 * CHINESE_SHARE:
        raise BertsmithError(
            f"{share:.0%} of the tokens are Chinese, though the files' first lines are not. Say what a word "
            "is there: --chinese_words=jieba for ordinary text, spaces for segmented text, or characters."
        )


def check_vocabulary(settings: Settings, vocabulary: Vocabulary, counts: TokenCounts) -> None:
    """Warns of a vocabulary or a casing that loses text, and refuses one that loses too much."""
    warn_of_lost_tokens(vocabulary, settings.casing)
    words = counts.commonest_unknown_words(_UNKNOWN_WORDS_SHOWN)
    problem = f"{counts.unknown_share:.1%} of the tokens are [UNK]"
    if words:
        problem += f", most often for: {' '.join(words)}"
    has_capitals = not settings.casing.do_lower_case and any(word != word.lower() for word in words)
    is_miscased = has_capitals and guess_casing(vocabulary).do_lower_case
    if is_miscased:
        problem = f"The vocabulary is uncased, but the text is not. {problem}. Pass --do_lower_case=true."
    else:
        problem += ". Check --input_encoding, or fit a vocabulary with `bertsmith vocab`."
    if counts.unknown_share > settings.max_unknown_share:
        raise BertsmithError(f"{problem} To accept that loss, raise --max_unknown_share.")
    if is_miscased or counts.unknown_share > _WORRYING_UNKNOWN_SHARE:
        logger.warning(problem)


def check_labels(counts: PairCounts) -> None:
    """Warns if nearly all next-sentence labels are the same."""
    share = counts.random_next / counts.records
    if share > _WORRYING_RANDOM_SHARE and counts.records >= _MIN_RECORDS_TO_JUDGE:
        logger.warning(
            f"{share:.0%} of the labels are 'random', because a sentence often fills a record or ends its "
            f"document. Pass {WITHOUT_PAIRS}, or a larger --max_seq_length."
        )
