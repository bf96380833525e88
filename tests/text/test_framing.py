import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.text.casing import Casing
from bertsmith.text.framing import pad, truncate
from bertsmith.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from bertsmith.text.wordpiece import BertTokenizer


@pytest.mark.parametrize(
    ("truncation", "kept"),
    [("head", range(8)), ("tail", range(12, 20)), ("head_tail", [0, 1, *range(14, 20)])],
)
def test_truncation(truncation, kept):
    assert truncate([list(range(20))], 8, truncation) == [list(kept)]
    assert truncate([[7], list(range(20))], 9, truncation) == [[7], list(kept)]


@given(st.integers(0, 20), st.integers(0, 20), st.integers(5, 27))
def test_the_longer_of_a_pair_gives_way_a_token_at_a_time(first, second, limit):
    pair = [list(range(first)), list(range(second))]
    kept = truncate(pair, limit, "head")
    while sum(map(len, pair)) > limit:
        pair[len(pair[0]) <= len(pair[1])].pop()
    assert kept == pair


def test_texts_and_pairs_share_a_batch():
    encoder = BertTokenizer(Vocabulary(SPECIAL_TOKENS), Casing())
    rows = [encoder.frame(texts) for texts in ([[7, 8], [9]], [[7]], [[], []])]
    input_ids, input_mask, segment_ids = (
        pad(rows)[name].tolist() for name in ("input_ids", "input_mask", "segment_ids")
    )
    assert input_ids == [[2, 7, 8, 3, 9, 3], [2, 7, 3, 0, 0, 0], [2, 3, 3, 0, 0, 0]]
    assert input_mask == [[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [1, 1, 1, 0, 0, 0]]
    assert segment_ids == [[0, 0, 0, 0, 1, 1], [0, 0, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0]]
