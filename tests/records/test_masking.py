import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.records.masking import Masker, MaskingOptions
from bertsmith.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from tests.data.support import CLS, FIRST_WORD, MASK, PAD, SEP, is_masked, unmasked

VOCABULARY = Vocabulary([*SPECIAL_TOKENS, *(f"w{i}" for i in range(95)), *(f"##{i}" for i in range(100))])
FIRST_PIECE = 100
MODES = [{}, {"do_whole_word_mask": True}, {"max_ngram_size": 3}]


def records(lengths, width, piece_share=0.25):
    rng, lengths = np.random.default_rng(1), np.array(lengths)
    shape, rows = (len(lengths), width), np.arange(len(lengths))
    ids = rng.integers(FIRST_WORD, FIRST_PIECE, shape) + FIRST_PIECE * (rng.random(shape) < piece_share)
    ids[:, 0], ids[rows, lengths // 2], ids[rows, lengths - 1] = CLS, SEP, SEP
    return ids * (np.arange(width) < lengths[:, None]), lengths


def mask(ids, lengths, word_starts=None, **options):
    masker = Masker(VOCABULARY, MaskingOptions(**options))
    return masker(ids, lengths, np.random.default_rng(2), word_starts)


def run_lengths(chosen):
    return [len(list(run)) for row in chosen.tolist() for masked, run in itertools.groupby(row) if masked]


@given(
    lengths=st.lists(st.integers(5, 64), min_size=1, max_size=8),
    share=st.floats(0, 1),
    most=st.integers(1, 80),
    piece_share=st.sampled_from([0, 0.3, 1]),
    mode=st.sampled_from(MODES),
)
def test_masks_are_well_formed(lengths, share, most, piece_share, mode):
    ids, lengths = records(lengths, 64, piece_share)
    before = ids.copy()
    masked = mask(ids, lengths, masked_lm_prob=share, max_predictions_per_seq=most, **mode)
    assert (ids == before).all() and (unmasked(masked) == ids).all()
    assert not np.isin(ids[is_masked(masked)], [CLS, SEP, PAD]).any()
    for row, length in enumerate(lengths.tolist()):
        count = int(masked["masked_lm_weights"][row].sum())
        budget = min(most, max(1, round(length * share)), length - 3)
        assert 1 <= count <= budget if mode else count == budget
        assert (np.diff(masked["masked_lm_positions"][row, :count]) > 0).all()
        for name in ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights"):
            assert masked[name].shape[1] == most and not masked[name][row, count:].any()


@pytest.mark.parametrize("as_mask, as_random", [(0.8, 0.1), (0.5, 0.5), (1, 0), (0, 0.3)])
def test_the_split_between_mask_random_and_unchanged(as_mask, as_random):
    ids, lengths = records([128] * 2000, 128)
    masked = mask(ids, lengths, mask_token_prob=as_mask, random_token_prob=as_random)
    shown, labels = masked["input_ids"][is_masked(masked)], ids[is_masked(masked)]
    assert (shown == MASK).mean() == pytest.approx(as_mask, abs=0.01)
    assert (shown == labels).mean() == pytest.approx(1 - as_mask - as_random, abs=0.01)


def test_a_random_replacement_is_any_token_but_the_four_that_shape_a_record():
    masked = mask(*records([128] * 500, 128), mask_token_prob=0, random_token_prob=1)
    assert set(masked["input_ids"][is_masked(masked)]) == set(range(200)) - {PAD, CLS, SEP, MASK}


@pytest.mark.parametrize("mode", MODES)
def test_every_position_is_masked_at_the_asked_rate(mode):
    rates = is_masked(mask(*records([100] * 5000, 128), **mode)).mean(axis=0)
    assert rates.sum() == pytest.approx(15, rel=0.005)
    assert np.delete(rates[:99], [0, 50]) == pytest.approx(15 / 97, abs=0.03)


@pytest.mark.parametrize("mode", MODES[1:])
def test_words_are_masked_whole_and_never_across_a_separator(mode):
    ids, lengths = records([40] * 3000, 48, piece_share=0.4)
    chosen = is_masked(mask(ids, lengths, **mode))
    continues = (ids[:, 1:] >= FIRST_PIECE) & (ids[:, :-1] >= FIRST_WORD)
    assert (chosen[:, 1:] == chosen[:, :-1])[continues].all()
    # Truncation can leave a ## piece at the start of B. It does not belong to A's last word.
    orphans = (ids[:, 21] >= FIRST_PIECE) & chosen[:, 19]
    assert chosen[orphans, 21].mean() < 0.3


def test_given_word_starts_replace_those_of_the_pieces():
    ids, lengths = records([33] * 200, 33, piece_share=0)
    starts = np.broadcast_to(np.arange(33) % 2, ids.shape)
    chosen = is_masked(mask(ids, lengths, starts, do_whole_word_mask=True))
    assert (chosen[:, 1:15:2] == chosen[:, 2:16:2]).all()


def test_spans_of_k_words_have_weight_one_over_k():
    # Masks are sparse, so that spans seldom touch, and many, so that few are passed over for their size.
    ids, lengths = records([8000] * 60, 8000, piece_share=0)
    masked = mask(ids, lengths, max_ngram_size=3, masked_lm_prob=0.02, max_predictions_per_seq=200)
    sizes = np.bincount(run_lengths(is_masked(masked)))
    assert sizes[1:4] / sizes.sum() == pytest.approx(np.array([6, 3, 2]) / 11, abs=0.025)
