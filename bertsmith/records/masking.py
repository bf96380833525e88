"""Chooses the tokens to predict and hides them, a batch at a time.

Shapes: n records, L = max_seq_length, P = max_predictions_per_seq.
"""

import dataclasses
import math

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.options import Options, option
from bertsmith.text.vocabulary import Vocabulary

# The original's limit, which its run_pretraining.py expects of short records unless told otherwise.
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
        usual = max(math.ceil(length * self.masked_lm_prob), ORIGINAL_PREDICTIONS)
        return self.max_predictions_per_seq or usual

    @property
    def masks_words(self) -> bool:
        return self.do_whole_word_mask or self.max_ngram_size > 1


class Masker:
    def __init__(self, vocabulary: Vocabulary, options: MaskingOptions) -> None:
        self._vocabulary, self.options = vocabulary, options
        self.max_predictions = options.max_predictions_per_seq or ORIGINAL_PREDICTIONS
        # A span of k words is drawn with weight 1/k, as in ALBERT.
        weights = np.cumsum(1 / np.arange(1, options.max_ngram_size + 1))
        self._span_thresholds = (weights[:-1] / weights[-1]).astype(np.float32)

    def budget(self, lengths: np.ndarray) -> np.ndarray:
        """The most predictions that records of these lengths, [CLS] and [SEP] included, will get."""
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
        maskable = np.arange(width, dtype=np.int32) < np.asarray(lengths, np.int32)[:, None]
        maskable &= (input_ids != self._vocabulary.cls_id) & (input_ids != self._vocabulary.sep_id)
        budget = self.budget(lengths)
        if self.options.masks_words:
            starts = self._vocabulary.word_starts.take(input_ids) if word_starts is None else word_starts != 0
            maskable = self._choose_words(maskable, starts, budget, rng)

        drawn = _shuffled_positions(maskable, self.max_predictions, rng)  # [n, P]
        drawn[np.arange(self.max_predictions) >= budget[:, None]] = width
        drawn.sort(axis=1)
        used = drawn < width
        positions = drawn * used
        cells = positions + np.arange(0, count * width, width)[:, None]  # [n, P], into the flat ids
        labels = input_ids.take(cells) * used

        masked = input_ids.copy()
        chosen = cells[used]
        fate = rng.random(len(chosen), np.float32)
        replaced = chosen[fate >= 1 - self.options.random_token_prob]
        masked.reshape(-1)[chosen[fate < self.options.mask_token_prob]] = self._vocabulary.mask_id
        masked.reshape(-1)[replaced] = rng.choice(self._vocabulary.text_ids, len(replaced))
        return {
            "input_ids": masked,
            "masked_lm_positions": positions,
            "masked_lm_ids": labels,
            "masked_lm_weights": used.astype(np.float32),
        }

    def _choose_words(
        self, maskable: np.ndarray, starts: np.ndarray, budget: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Narrows `maskable` [n, L] to whole words that fit the budget."""
        chosen = np.zeros_like(maskable)
        if len(self._span_thresholds):
            chosen = _fill_budget(maskable, self._span_starts(starts, rng), budget, rng)
        # Single words use up what spans have left.
        chosen |= _fill_budget(maskable & ~chosen, starts, budget - chosen.sum(axis=1), rng)
        # Where every word is longer than the budget, part of a word is better than nothing to predict.
        nothing = ~chosen.any(axis=1)
        chosen[nothing] = maskable[nothing]
        return chosen

    def _span_starts(self, word_starts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Cuts the words into spans of random sizes, so that no two chosen spans can overlap."""
        words = np.flatnonzero(word_starts)
        draws = rng.random(len(words), np.float32)
        sizes = 1 + (draws >= self._span_thresholds[:, None]).sum(axis=0)
        first_words = np.cumsum(sizes) - sizes
        starts = np.zeros(word_starts.size, bool)
        starts[words[first_words[first_words < len(words)]]] = True
        return starts.reshape(word_starts.shape)


def _shuffled_positions(eligible: np.ndarray, limit: int, rng: np.random.Generator) -> np.ndarray:
    """[n, limit]: each row's eligible positions in random order, and then L where they run out.

    Random keys that carry their position in their low bits sort several times faster than `argsort`,
    and have no ties for different CPUs to break differently.
    """
    count, width = eligible.shape
    position_bits = np.uint32((1 << width.bit_length()) - 1)
    bits = rng.integers(1 << 64, size=(eligible.size + 1) // 2, dtype=np.uint64)
    keys = bits.view(np.uint32)[: eligible.size].reshape(count, width)
    keys &= ~position_bits
    keys |= np.arange(width, dtype=np.uint32)
    keys |= eligible.astype(np.uint32) - np.uint32(1)  # All ones, so last, where not eligible.
    keys.sort(axis=1)
    positions = np.full((count, limit), width, np.int32)
    positions[:, :width] = np.minimum(keys[:, :limit] & position_bits, width)
    return positions


def _fill_budget(
    maskable: np.ndarray, starts: np.ndarray, budget: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """[n, L]: takes groups of tokens in random order, passing over each that no longer fits the budget."""
    count, width = maskable.shape
    # A group ends at anything that cannot be masked, so it never crosses a [SEP].
    continues = maskable & ~starts
    continues[:, 0] = False
    continues[:, 1:] &= maskable[:, :-1]
    edges = np.flatnonzero(~continues)
    size_at = np.zeros(count * width + 1, np.int32)
    size_at[edges] = np.diff(edges, append=count * width)

    order = _shuffled_positions(maskable & ~continues, width, rng)  # [n, L]
    chosen = np.zeros(count * width, bool)
    room, rows = budget.astype(np.int32), np.arange(count)
    # The first few groups fill nearly every record, so look at the rest only where room is left.
    step = max(int(budget.max(initial=0)), 1) + 4
    for first in range(0, width, step):
        rows = rows[room[rows] > 0]
        positions = order[rows, first : first + step]
        cells = np.where(positions < width, positions + rows[:, None] * width, count * width)
        sizes = size_at[cells]  # 0 once a group is taken or passed over
        while True:
            sizes *= sizes <= room[rows, None]
            if not sizes.any():
                break
            taken = sizes * (np.cumsum(sizes, axis=1) <= room[rows, None])
            room[rows] -= taken.sum(axis=1, dtype=np.int32)
            sizes -= taken
            chosen[cells[taken > 0]] = True
    return np.repeat(chosen[edges], size_at[edges]).reshape(count, width)
