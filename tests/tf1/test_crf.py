import itertools

import numpy as np
import pytest

from bertsmith.tf1.contrib import crf


@pytest.mark.parametrize("length", [1, 2, 4])
def test_it_agrees_with_trying_every_sequence_of_tags(length):
    random = np.random.default_rng(length)
    scores, transitions = random.normal(size=(4, 3)), random.normal(size=(3, 3))
    totals = {
        tags: scores[range(length), tags].sum() + transitions[tags[:-1], tags[1:]].sum()
        for tags in itertools.product(range(3), repeat=length)
    }
    padded = np.pad(list(totals), [(0, 0), (0, 4 - length)], constant_values=-1)
    batch, lengths = np.tile(scores, (len(totals), 1, 1)), np.full(len(totals), length)

    likelihoods, _ = crf.crf_log_likelihood(batch, padded, lengths, transitions)
    np.testing.assert_allclose(
        likelihoods, list(totals.values()) - np.logaddexp.reduce(list(totals.values()))
    )
    best = max(totals, key=totals.get)
    tags, score = crf.crf_decode(batch, transitions, lengths)
    assert (tags.numpy() == [*best, *[0] * (4 - length)]).all() and score.numpy() == pytest.approx(
        totals[best]
    )
    assert crf.viterbi_decode(scores[:length], transitions) == (list(best), pytest.approx(totals[best]))
