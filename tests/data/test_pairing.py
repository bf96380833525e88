"""What records hold and how they are ordered, seen in corpora whose tokens are numbered."""

import re
import types

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.data.pairing import Cursors, take_pairs
from bertsmith.data.random_segments import Segments
from tests.data.support import CLS, numbered_corpus, random_documents, read, segments, unmasked


def pairs(path):
    features = read(path)
    labels = features["next_sentence_labels"][:, 0]
    return [(a, b, bool(label)) for (a, b), label in zip(segments(features), labels, strict=True)]


EXAMPLE = re.findall(
    r"(first|later) +(true|random) +\[(\d+), (\d+)\) +\[(\d+), (\d+)\) +(\d+)", take_pairs.__doc__
)


@pytest.mark.parametrize("which_pass", ["first", "later"])
@pytest.mark.parametrize("label", ["true", "random"])
def test_the_worked_example_in_the_docstring(which_pass, label):
    (expected,) = [list(map(int, row[2:])) for row in EXAMPLE if row[:2] == (which_pass, label)]
    edges = np.array(re.search(r"edges +([\d ]+)", take_pairs.__doc__)[1].split(), int)
    assert np.diff(edges).tolist() == [3, 5, 7, 3]
    dropped_in_front = {3: 2, 2: 1}  # By the excess: A's is 3, and B's is 2.
    rng = types.SimpleNamespace(
        random=lambda shape: np.array([[0.7], [0.2 if label == "random" else 0.8]]),
        binomial=lambda excess, _: np.array([dropped_in_front.get(int(excess[0]), 0)]),
    )

    def draw(a_starts, wanted):
        found = np.array([{2: (100, 7), 8: (200, 9)}[length] for length in wanted.tolist()], int)
        return Segments(*found.reshape(-1, 2).T)

    cursors = Cursors(np.array([0]), np.array([18]), np.array([10]), np.array([which_pass == "first"]))
    pair, next_start = take_pairs(cursors, edges, 10, draw, rng)
    found = [
        pair.a_start,
        pair.a_start + pair.a_length,
        pair.b_start,
        pair.b_start + pair.b_length,
        next_start,
    ]
    assert np.concatenate(found).tolist() == expected
    assert pair.is_random.tolist() == [label == "random"]


@pytest.mark.parametrize("length, documents", [(5, 10), (32, 80), (128, 160), (512, 80)])
def test_records_are_two_passages_with_a_true_label(tmp_path, small_tasks, length, documents):
    corpus = numbered_corpus(tmp_path, random_documents(documents))  # 160 need ids of over 15 bits.
    corpus.create(tmp_path / "out", hold_out=False, max_seq_length=length, dupe_factor=3)
    features, columns = read(tmp_path / "out"), np.arange(length)
    assert (features["input_ids"][:, 0] == CLS).all()
    assert not (features["input_ids"] * (1 - features["input_mask"])).any()
    for row, (a, b, is_random) in enumerate(pairs(tmp_path / "out")):
        size = len(a) + len(b) + 3
        assert (features["input_mask"][row] == (columns < size)).all()
        assert (features["segment_ids"][row] == (columns >= len(a) + 2) & (columns < size)).all()
        for segment in (a, b):
            assert (np.diff(segment) == 1).all()
            assert corpus.document_of[segment[0]] == corpus.document_of[segment[-1]]
        assert (corpus.document_of[a[0]] != corpus.document_of[b[0]]) == is_random
        assert is_random or b[0] > a[-1]
        if size < length and length > 5:  # Nothing was dropped, though A may begin or end at a carry-over.
            assert corpus.starts_sentence[[b[0], b[-1] + 1]].all()
            assert is_random or b[0] == a[-1] + 1


@pytest.mark.parametrize("passes", [1, 3, 17])
def test_each_pass_uses_each_token_once(corpus, small_tasks, tmp_path, passes):
    corpus.create(tmp_path / "out", hold_out=False, max_seq_length=1024, short_seq_prob=0, dupe_factor=passes)
    own = [part for a, b, is_random in pairs(tmp_path / "out") for part in ((a,) if is_random else (a, b))]
    assert set(np.bincount(np.concatenate(own))[corpus.document_of >= 0]) == {passes}


@given(
    st.lists(st.lists(st.integers(1, 150), min_size=2, max_size=8), min_size=2, max_size=6),
    st.sampled_from([5, 16, 64]),
    st.booleans(),
    st.sampled_from([1, 2, 17]),
)
def test_every_token_of_any_corpus_reaches_a_record(tmp_path_factory, documents, length, has_pairs, passes):
    corpus = numbered_corpus(folder := tmp_path_factory.mktemp("corpus"), documents)
    corpus.create(
        folder / "out",
        hold_out=False,
        max_seq_length=length,
        next_sentence_prediction=has_pairs,
        dupe_factor=passes,
    )
    features = read(folder / "out")
    labelled = zip(segments(features), features["next_sentence_labels"][:, 0], strict=True)
    own = np.concatenate([part for parts, is_random in labelled for part in parts[: 1 if is_random else 2]])
    counts = np.bincount(own, minlength=len(corpus.document_of))[corpus.document_of >= 0]
    assert counts.min() >= 1 and counts.max() <= passes


@pytest.mark.parametrize("first, second", [(40, 40), (5, 60), (15, 15), (20, 12), (12, 20)])
def test_later_passes_truncate_both_ends_of_the_longer_segment(tmp_path, first, second):
    corpus = numbered_corpus(tmp_path, [[first, second]] * 30)
    room, kept = 29 if first + second < 40 else 61, [first, second]
    corpus.create(tmp_path / "out", hold_out=False, max_seq_length=room + 3, short_seq_prob=0, dupe_factor=50)
    while sum(kept) > room:
        kept[kept[0] <= kept[1]] -= 1
    actual = [
        (a, b) for a, b, is_random in pairs(tmp_path / "out") if not is_random and len(a) + len(b) == room
    ]
    assert {(len(a), len(b)) for a, b in actual} == {tuple(kept)}
    lost_in_front = np.mean([(b[0] - 5) % (first + second) - first for _, b in actual])
    assert lost_in_front == pytest.approx((second - kept[1]) / 2, rel=0.15, abs=0.1)


def test_where_a_segment_starts_does_not_give_its_label_away(corpus, tmp_path):
    corpus.create(tmp_path / "out", hold_out=False, max_seq_length=64, dupe_factor=1, short_seq_prob=0)
    cut = [
        (b[0], is_random) for a, b, is_random in pairs(tmp_path / "out") if not corpus.starts_sentence[b[0]]
    ]
    assert len(cut) > 50 and 0.3 < np.mean([is_random for _, is_random in cut]) < 0.7


def test_random_segments_come_evenly_from_all_documents_whatever_their_length(tmp_path, small_tasks):
    corpus = numbered_corpus(tmp_path, [[10] * 4] * 200 + [[10] * 100] * 20)
    corpus.create(tmp_path / "out", hold_out=False, max_seq_length=32)
    drawn = corpus.document_of[[b[0] for _, b, is_random in pairs(tmp_path / "out") if is_random]]
    assert len(set(drawn)) == 220
    assert (drawn >= 200).mean() == pytest.approx(20 / 220, abs=0.015)


def test_a_tiny_second_document_serves_a_huge_first_one(tmp_path):
    corpus = numbered_corpus(tmp_path, [[10] * 3000, [1]])
    corpus.create(tmp_path / "out", hold_out=False, dupe_factor=1)
    drawn = corpus.document_of[[(a[0], b[0]) for a, b, is_random in pairs(tmp_path / "out") if is_random]]
    assert len(drawn) > 100 and (drawn[:, 0] != drawn[:, 1]).all()


def test_one_document_draws_from_its_distant_parts(tmp_path, caplog):
    caplog.set_level("INFO", "bertsmith")
    numbered_corpus(tmp_path, [[10] * 2000]).create(tmp_path / "out", hold_out=False)
    assert "the corpus is one document" in caplog.text
    assert min(abs(a[0] - b[0]) for a, b, is_random in pairs(tmp_path / "out") if is_random) > 4900


def test_a_line_that_is_longer_than_a_block(tmp_path, small_tasks):
    corpus = numbered_corpus(tmp_path, [[5, 20000, 5], [5, 5]])
    assert corpus.create(tmp_path / "out", hold_out=False).random_next_share == pytest.approx(0.5, abs=0.05)
    for a, b, is_random in pairs(tmp_path / "out"):
        assert (corpus.document_of[a[0]] != corpus.document_of[b[0]]) == is_random


def test_short_seq_prob_is_the_share_of_documents_with_a_shorter_target(tmp_path):
    corpus = numbered_corpus(tmp_path, [[1] * 30] * 300)
    corpus.create(
        tmp_path / "out",
        hold_out=False,
        max_seq_length=32,
        short_seq_prob=0.3,
        next_sentence_prediction=False,
    )
    openings = [len(a) for (a,) in segments(read(tmp_path / "out")) if a[0] % 30 == 5]
    assert np.mean(np.array(openings) < 30) == pytest.approx(0.3 * 28 / 29, abs=0.025)
    assert set(openings) == set(range(2, 31))


def test_without_pairs_a_record_is_whole_consecutive_sentences(corpus, tmp_path):
    summary = corpus.create(tmp_path / "out", hold_out=False, next_sentence_prediction=False, dupe_factor=2)
    features = read(tmp_path / "out")
    assert not features["segment_ids"].any() and not features["next_sentence_labels"].any()
    texts = [a for (a,) in segments(features)]
    for text in texts:
        assert (np.diff(text) == 1).all() and len(set(corpus.document_of[text])) == 1
        assert corpus.starts_sentence[[text[0], text[-1] + 1]].all()
    assert sum(map(len, texts)) == 2 * summary.tokens


@pytest.mark.parametrize("runs_a_bucket", [256, 8])
def test_a_sorted_corpus_gives_mixed_shards_with_duplicates_apart(
    tmp_path, small_tasks, monkeypatch, runs_a_bucket
):
    monkeypatch.setattr("bertsmith.data.pairing.TASK_TOKENS", 1 << 13)
    monkeypatch.setattr("bertsmith.data.shuffling.RUNS_PER_BUCKET", runs_a_bucket)
    corpus = numbered_corpus(tmp_path, [[10] * 2] * 1000)
    shards = corpus.create(tmp_path / "out", hold_out=False, max_seq_length=32, num_shards=3).shards
    topics = [corpus.document_of[unmasked(read(shard.path))[:, 1]] for shard in shards]
    for documents in topics:
        assert np.bincount(documents // 500) / len(documents) == pytest.approx(
            0.5, abs=0.05 if runs_a_bucket > 8 else 0.15
        )
        assert abs(np.corrcoef(documents[1:], documents[:-1])[0, 1]) < 0.05 + 2 / runs_a_bucket
        assert (documents[1:] == documents[:-1]).mean() < 0.01
    if runs_a_bucket > 8:
        assert all(len(set(documents)) > 980 for documents in topics)


def test_the_summary_counts_what_was_written(corpus, small_tasks, tmp_path):
    summary = corpus.create(tmp_path / "out", hold_out=False)
    features = read(tmp_path / "out")
    assert (summary.documents, summary.sentences) == (80, corpus.starts_sentence.sum() - 1)
    assert summary.records == len(features["input_ids"])
    assert summary.mean_length == pytest.approx(features["input_mask"].sum(axis=1).mean())
    assert summary.mean_predictions == pytest.approx(features["masked_lm_weights"].sum(axis=1).mean())
    assert summary.random_next_share == pytest.approx(features["next_sentence_labels"].mean())
