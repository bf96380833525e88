"""Records against those that the original makes, live, from the same text."""

import numpy as np
import pytest

from bertsmith.data import CreateDataOptions, create_data
from tests.data.support import MASK, is_masked, read, unmasked, write_vocabulary
from tests.peers.environments import run_peer

LENGTHS = {"max_seq_length": 48, "max_predictions_per_seq": 7}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """The original's features and ours. A token's id tells whether its document is short or long."""
    folder, rng = tmp_path_factory.mktemp("records"), np.random.default_rng(0)

    def lengths(count):  # A line that is longer than a record is divided here, and truncated there.
        return np.minimum(rng.geometric(1 / 12, count), LENGTHS["max_seq_length"] - 2)

    documents = [
        "\n".join(" ".join([word] * length) for length in lengths(rng.integers(1, most)))
        for word, most in [("short", 8)] * 900 + [("long", 40)] * 300
    ]
    (folder / "corpus.txt").write_text("\n\n".join(documents))
    vocab_file = write_vocabulary(folder / "vocab.txt", ["short", "long", *map(str, range(1000))])
    flags = {"input_file": str(folder / "corpus.txt"), "vocab_file": str(vocab_file), **LENGTHS}
    run_peer(
        "original", "-m", "bert.create_pretraining_data", output_file=folder / "a", dupe_factor=5, **flags
    )
    create_data(
        CreateDataOptions(
            output_file=str(folder / "b"), dupe_factor=20, num_workers=1, hold_out=False, **flags
        )
    )
    return read(folder / "a"), read(folder / "b")


def measures(features):
    """Each has one value a record."""
    lengths, b_lengths = features["input_mask"].sum(axis=1), features["segment_ids"].sum(axis=1)
    return {
        "length": lengths,
        "A": lengths - b_lengths,
        "B": b_lengths,
        "predictions": features["masked_lm_weights"].sum(axis=1),
        "[MASK]": (features["input_ids"] == MASK).sum(axis=1),
        "random next": features["next_sentence_labels"][:, 0],
    }


def test_as_many_records_a_pass(both):
    theirs, ours = (len(features["input_ids"]) for features in both)
    assert ours / 20 == pytest.approx(theirs / 5, rel=0.02)


def test_means_and_whole_distributions(both):
    theirs, ours = map(measures, both)
    for name in theirs:
        assert ours[name].mean() == pytest.approx(theirs[name].mean(), rel=0.02), name
        cumulative = [(each[name][:, None] <= np.arange(49)).mean(axis=0) for each in (theirs, ours)]
        assert cumulative[1] == pytest.approx(cumulative[0], abs=0.015), name


def test_masks_fall_in_the_same_places(both):
    theirs, ours = (is_masked(features).mean(axis=0) for features in both)
    assert ours == pytest.approx(theirs, abs=0.012)


def test_random_segments_favour_short_documents_as_much(both):
    def share_of_short(features):
        first_of_b = unmasked(features)[
            np.arange(len(features["input_ids"])), features["segment_ids"].argmax(1)
        ]
        return (first_of_b[features["next_sentence_labels"][:, 0] == 1] == MASK + 1).mean()

    assert share_of_short(both[1]) == pytest.approx(share_of_short(both[0]), abs=0.02)
