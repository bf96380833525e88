"""Chooses the tokens to predict and hides them, a batch at a time.

Shapes: n records, L = max_seq_length, P = max_predictions_per_seq.
"""

import dataclasses
import math

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.options import Options, option
from bertsmith.text.vocabulary import Vocabulary

# This is the original's limit, which its run_pretraining.py expects of short records unless told otherwise.
ORIGINAL_PREDICTIONS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskingOptions(Options):
    masked_lm_prob: float = option(0.15, "The share of tokens to predict.", minimum=0, maximum=1)
    max_predictions_per_seq: int | None = option(
        None,
        "The most predictions in a record. By default its length times --masked_lm_prob, "
        f"and at least {ORIGINAL_PREDICTIONS}.",
        minimum=1,
        maximum=32768,
    )
    mask_token_prob: float = option(0.8, "The share of predictions shown as [MASK].", minimum=0, maximum=1)
    random_token_prob: float = option(
        0.1, "The share shown as a random token. The rest are left as they are.", minimum=0, maximum=1
    )
    do_whole_word_mask: bool = option(False, "Mask all the pieces of a word together.")
    max_ngram_size: int = option(1, "Mask spans of up to this many whole words.", minimum=1, maximum=32)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mask_token_prob + self.random_token_prob > 1 + 1e-9:
            raise BertsmithError(
                f"--mask_token_prob={self.mask_token_prob} and --random_token_prob={self.random_token_prob} "
                "add up to more than 1. Lower one of them."
            )

    def most_predictions(self, length: int) -> int:
        """Returns `max_predictions_per_seq`, or else its default for records of this length."""
        if self.max_predictions_per_seq is not None:
            return self.max_predictions_per_seq
        return max(math.ceil(length * self.masked_lm_prob), ORIGINAL_PREDICTIONS)

    @property
    def masks_words(self) -> bool:
        return self.do_whole_word_mask or self.max_ngram_size > 1


class Masker:
    """Masks batches of records. It has no state: all randomness comes from the generator that it is given."""

    def __init__(self, vocabulary: Vocabulary, options: MaskingOptions) -> None:
        self._vocabulary = vocabulary
        self.options = options
        self.max_predictions = options.max_predictions_per_seq or ORIGINAL_PREDICTIONS
        # A span of k words is drawn with weight 1/k, as in ALBERT. It has one word, and one more for each
        # of these thresholds that a uniform number reaches.
        summed_weights = np.cumsum(1 / np.arange(1, options.max_ngram_size + 1))
        self._span_thresholds = (summed_weights[:-1] / summed_weights[-1]).astype(np.float32)

    def budget(self, lengths: np.ndarray) -> np.ndarray:
        """Returns the most predictions that records of these lengths, [CLS] and [SEP] included, will get."""
        wanted = np.rint(np.asarray(lengths) * self.options.masked_lm_prob)
        return np.clip(wanted, 1, self.max_predictions).astype(np.int32)

    def __call__(
        self,
        input_ids: np.ndarray,
        lengths: np.ndarray,
        rng: np.random.Generator,
        word_starts: np.ndarray | None = None,
    ) -> dict[str, np.ndarray]:
        """Masks a copy of `input_ids` [n, L]. Without `word_starts`, the vocabulary says where words begin.

        Ids keep their type; positions are int32 and weights float32.
        """
        count, width = input_ids.shape
        is_candidate = np.arange(width, dtype=np.int32) < np.asarray(lengths, np.int32)[:, None]  # [n, L]
        is_candidate &= (input_ids != self._vocabulary.cls_id) & (input_ids != self._vocabulary.sep_id)
        budget = self.budget(lengths)  # [n]
        if self.options.masks_words:
            if word_starts is None:
                starts_word = self._vocabulary.word_starts.take(input_ids)
            else:
                starts_word = word_starts != 0
            is_candidate = self._choose_words(is_candidate, starts_word, budget, rng)

        # The position L stands for a prediction that is not used, so sorting puts those last.
        drawn = _shuffled_positions(is_candidate, self.max_predictions, rng)  # [n, P]
        drawn[np.arange(self.max_predictions) >= budget[:, None]] = width
        drawn.sort(axis=1)
        is_used = drawn < width
        positions = drawn * is_used
        flat_positions = positions + np.arange(0, count * width, width)[:, None]  # [n, P]
        labels = input_ids.take(flat_positions) * is_used

        # A low number shows [MASK], a high one a random token, and one between leaves the token as it is.
        chosen = flat_positions[is_used]
        numbers = rng.random(len(chosen), np.float32)
        shown_as_mask = chosen[numbers < self.options.mask_token_prob]
        shown_as_random = chosen[numbers >= 1 - self.options.random_token_prob]
        masked_ids = input_ids.copy()
        flat_ids = masked_ids.reshape(-1)
        flat_ids[shown_as_mask] = self._vocabulary.mask_id
        flat_ids[shown_as_random] = rng.choice(self._vocabulary.text_ids, len(shown_as_random))
        return {
            "input_ids": masked_ids,
            "masked_lm_positions": positions,
            "masked_lm_ids": labels,
            "masked_lm_weights": is_used.astype(np.float32),
        }

    def _choose_words(
        self, is_candidate: np.ndarray, starts_word: np.ndarray, budget: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Narrows `is_candidate` [n, L] to whole words that fit the budget."""
        is_chosen = np.zeros_like(is_candidate)
        if self.options.max_ngram_size > 1:
            is_chosen = _fill_budget(is_candidate, self._span_starts(starts_word, rng), budget, rng)
        # Single words use up what spans have left.
        budget_left = budget - is_chosen.sum(axis=1)
        is_chosen |= _fill_budget(is_candidate & ~is_chosen, starts_word, budget_left, rng)
        # Where every word is longer than the budget, part of a word is better than nothing to predict.
        has_no_word = ~is_chosen.any(axis=1)
        is_chosen[has_no_word] = is_candidate[has_no_word]
        return is_chosen

    def _span_starts(self, starts_word: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Cuts the words into spans of random sizes, so that no two chosen spans can overlap."""
        word_positions = np.flatnonzero(starts_word)
        # There are at most as many spans as words. Those that begin beyond the last word are dropped.
        numbers = rng.random(len(word_positions), np.float32)
        span_sizes = 1 + (numbers >= self._span_thresholds[:, None]).sum(axis=0)
        first_words = np.cumsum(span_sizes) - span_sizes
        first_words = first_words[first_words < len(word_positions)]
        starts_span = np.zeros(starts_word.size, bool)
        starts_span[word_positions[first_words]] = True
        return starts_span.reshape(starts_word.shape)


def _shuffled_positions(is_candidate: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """Returns [n, limit]: the positions of each row's candidates in random order, and then L as padding.

    Random keys that carry their position in their low bits sort several times faster than `argsort`,
    and have no ties for different CPUs to break differently.
    """
    count, width = is_candidate.shape
    position_bits = np.uint32((1 << width.bit_length()) - 1)
    # Each random 64-bit number gives two keys.
    random_bits = rng.integers(1 << 64, size=(is_candidate.size + 1) // 2, dtype=np.uint64)
    keys = random_bits.view(np.uint32)[: is_candidate.size].reshape(count, width)
    keys &= ~position_bits
    keys |= np.arange(width, dtype=np.uint32)
    # 0 - 1 wraps round to all ones, so the key of what is no candidate sorts last.
    keys |= is_candidate.astype(np.uint32) - np.uint32(1)
    keys.sort(axis=1)
    positions = np.full((count, limit), width, np.int32)
    positions[:, :width] = np.minimum(keys[:, :limit] & position_bits, width)
    return positions


def _fill_budget(
    is_candidate: np.ndarray, starts_group: np.ndarray, budget: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Returns [n, L]: whether each token is chosen. A group is a word or a span of words.

    Each row takes its groups in random order, and passes over each that no longer fits its budget.
    """
    count, width = is_candidate.shape
    # A group ends at anything that cannot be masked, so it never crosses a [SEP].
    continues_group = is_candidate & ~starts_group
    continues_group[:, 0] = False
    continues_group[:, 1:] &= is_candidate[:, :-1]
    # Groups are known by the flat index of their first token. One more index stands for no group.
    no_group = count * width
    group_starts = np.flatnonzero(~continues_group)
    size_at = np.zeros(no_group + 1, np.int32)
    size_at[group_starts] = np.diff(group_starts, append=count * width)

    order = _shuffled_positions(is_candidate & ~continues_group, width, rng)  # [n, L]
    is_chosen_at = np.zeros(count * width, bool)
    budget_left = budget.astype(np.int32)  # [n]
    rows = np.arange(count)
    # The first few groups fill nearly every record, so the rest are looked at only where budget is left.
    groups_at_once = max(int(budget.max(initial=0)), 1) + 4
    for first in range(0, width, groups_at_once):
        rows = rows[budget_left[rows] > 0]
        positions = order[rows, first : first + groups_at_once]  # [rows, groups]
        groups = np.where(positions < width, positions + rows[:, None] * width, no_group)
        sizes = size_at[groups]  # A size becomes 0 once its group is taken or passed over.
        while True:
            # Each round passes over the groups that are too large, and takes the first ones that fit.
            sizes *= sizes <= budget_left[rows, None]
            if not sizes.any():
                break
            taken_sizes = sizes * (np.cumsum(sizes, axis=1) <= budget_left[rows, None])
            budget_left[rows] -= taken_sizes.sum(axis=1, dtype=np.int32)
            sizes -= taken_sizes
            is_chosen_at[groups[taken_sizes > 0]] = True
    return np.repeat(is_chosen_at[group_starts], size_at[group_starts]).reshape(count, width)
