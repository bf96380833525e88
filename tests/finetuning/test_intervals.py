"""`compare`'s interval, by formula and by simulation."""

import numpy as np
import pytest

from bertsmith.finetuning.f1 import f1_by_example, f1_score
from bertsmith.finetuning.intervals import Difference
from bertsmith.finetuning.regress import score_numbers


def margin_of_seeds(one, other):
    return Difference.between((one, other), [np.zeros((1, 2))] * 2).margin()


def test_without_noise_in_the_examples_the_margin_is_students():
    # With equal spreads, three seeds each give four degrees of freedom. One constant side leaves two.
    assert margin_of_seeds([1, 2, 3], [5, 6, 7]) == pytest.approx(2.7764 * (2 / 3) ** 0.5, rel=1e-4)
    assert margin_of_seeds([1, 2, 3], [5, 5, 5]) == pytest.approx(4.3027 / 3**0.5, rel=1e-4)
    assert margin_of_seeds([1, 1], [2, 2]) == 0


def simulated(rng, seeds, examples, by_seed, by_example, luck):
    """Two equally good classifiers. An example's difficulty is shared, and the rest is each model's own."""
    shared = rng.normal(1, 1.5, examples)
    runs = [
        shared
        + rng.normal(0, by_example, examples)
        + rng.normal(0, spread, (seeds, 1))
        + rng.normal(0, luck, (seeds, examples))
        > 0
        for spread in by_seed
    ]
    return Difference.between([each.mean(1) for each in runs], [each.astype(float) for each in runs])


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize(
    ("by_seed", "by_example", "luck"),
    [((0, 0), 1, 0), ((0, 0), 0, 1), ((0.15, 0.15), 0, 0.1), ((0.15, 0), 0.3, 0.3), ((0.05, 0.05), 1, 0.5)],
)
def test_the_interval_covers_the_truth_whichever_noise_there_is(seeds, by_seed, by_example, luck):
    rng = np.random.default_rng(0)
    found = [simulated(rng, seeds, 400, by_seed, by_example, luck) for _ in range(600)]
    assert np.mean([abs(each.value) <= each.margin() for each in found]) > 0.92
    if seeds > 2:  # Nor is it much wider than it would be if the noise were known.
        assert np.median([each.margin() for each in found]) < 1.5 * 1.96 * np.std(
            [each.value for each in found]
        )


def test_the_advice_would_settle_it():
    by_seeds, by_examples = (
        Difference(0.02, 2, 1000, (1e-4, 1e-4), 0.01),
        Difference(0.02, 3, 100, (0, 0), 0.1),
    )
    assert (by_seeds.described()["seeds_needed"], by_seeds.described()["examples_needed"]) == (4, 1000)
    assert (by_examples.described()["seeds_needed"], by_examples.described()["examples_needed"]) == (3, 1000)
    assert Difference(1e-4, 3, 100, (0, 0), 0.1).described()["seeds_needed"] is None


def test_an_examples_influence_on_f1_and_pearson_is_the_jackknifes():
    rng, left_out = np.random.default_rng(0), ~np.eye(500, dtype=bool)
    counts = rng.integers(2, size=(500, 1)) + rng.integers(2, size=(500, 3)) * [0, 1, 1]
    pairs = rng.normal(size=(500, 1)) + rng.normal(size=(500, 2))
    for rows, metric, by_example in (
        (counts, lambda x: f1_score(*x.sum(0)), f1_by_example(counts)),
        (pairs, lambda x: np.corrcoef(*x.T)[0, 1], score_numbers(*pairs.T).by_example),
    ):
        jackknife = [500 * metric(rows) - 499 * metric(rows[kept]) for kept in left_out]
        assert by_example.mean() == pytest.approx(metric(rows))
        np.testing.assert_allclose(by_example, jackknife, atol=0.1)
