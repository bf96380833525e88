"""What is wrong with a corpus, a vocabulary or the options: refusals, or else warnings."""

import collections
import logging
import math
import re
from collections.abc import Mapping

from bertsmith.data.chinese_words import CHINESE_SHARE
from bertsmith.data.options import CreateDataOptions
from bertsmith.errors import BertsmithError
from bertsmith.text import marks
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_MANY_UNKNOWN, _MUCH_TRUNCATED, _MOSTLY_RANDOM = 0.02, 0.25, 0.8
_WITHOUT_PAIRS = "--next_sentence_prediction=false"


def check_options(options: CreateDataOptions) -> None:
    wanted = options.max_seq_length * options.masked_lm_prob
    if round(wanted) > options.max_predictions_per_seq:
        logger.warning(
            f"--max_predictions_per_seq={options.max_predictions_per_seq} masks only "
            f"{options.max_predictions_per_seq / options.max_seq_length:.0%} of a record of "
            f"{options.max_seq_length} tokens. For --masked_lm_prob={options.masked_lm_prob}, "
            f"pass --max_predictions_per_seq={math.ceil(wanted)}."
        )


def check_corpus(options: CreateDataOptions, counts: Mapping[str, int]) -> None:
    if not counts["tokens"]:
        raise BertsmithError(f"--input_file: there is no text in {options.input_file}. Check the files.")
    if options.next_sentence_prediction and counts["documents"] == counts["sentences"]:
        raise BertsmithError(
            f"--input_file: every document in {options.input_file} has a single line "
            f"({counts['documents']:,} in all), so no sentence has a next one and every label would be "
            "'random'. Put one sentence on a line and a blank line only between documents "
            f"(`bertsmith prepare` does), or pass {_WITHOUT_PAIRS}."
        )
    if options.next_sentence_prediction and counts["documents"] == 1:
        logger.warning(
            "No blank line separates any text, so the corpus is one document. Random second segments will "
            "come from distant parts of it. If it holds several documents, put blank lines between them."
        )


def check_chinese(counts: Mapping[str, int]) -> None:
    """For a corpus in which `--chinese_words=auto` saw no Chinese."""
    if (share := counts["chinese"] / counts["tokens"]) > 4 * CHINESE_SHARE:
        logger.warning(
            f"{share:.0%} of the tokens are Chinese, though the files' first lines are not, so Chinese is "
            "masked character by character. To mask its words, pass --chinese_words=jieba."
        )


def check_vocabulary(
    vocabulary: Vocabulary, casing: Casing, unknown_share: float, unknown_words: collections.Counter[str]
) -> None:
    causes = [word for word, _ in unknown_words.most_common(8)]
    unknown = f"{unknown_share:.1%} of the tokens are [UNK]"
    if causes:
        unknown += f", most often for: {' '.join(causes)}"
    capitals = sum(t != t.lower() and not re.fullmatch(r"\[.+]|<.+>", t) for t in vocabulary.tokens)
    is_cased = capitals > min(20, len(vocabulary) / 50)
    if is_cased and casing.do_lower_case:
        logger.warning(
            f"The vocabulary is cased, but the text is being lower-cased, so {capitals:,} of its tokens "
            f"({capitals / len(vocabulary):.0%}) can never occur. Pass --do_lower_case=false."
        )
    else:
        marks.warn_of_lost_tokens(vocabulary, casing)
    if not is_cased and not casing.do_lower_case and any(word != word.lower() for word in causes):
        logger.warning(
            f"The vocabulary is uncased, but the text is not. {unknown}. Pass --do_lower_case=true."
        )
    elif unknown_share > _MANY_UNKNOWN:
        logger.warning(f"{unknown}. Check --input_encoding, or fit a vocabulary with `bertsmith vocab`.")


def check_records(options: CreateDataOptions, counts: Mapping[str, int]) -> None:
    if (share := counts["truncated_tokens"] / counts["offered_tokens"]) > _MUCH_TRUNCATED:
        logger.warning(
            f"Truncation loses {share:.0%} of the tokens, because lines are long for "
            f"--max_seq_length={options.max_seq_length}. Split them into sentences with `bertsmith prepare`, "
            "or raise the length."
        )
    if (share := counts["random_next"] / counts["records"]) > _MOSTLY_RANDOM:
        logger.warning(
            f"{share:.0%} of the labels are 'random', because a line often fills a record or ends its "
            f"document. Put one sentence on a line, or pass {_WITHOUT_PAIRS}."
        )
