"""How search is scored: against the whole corpus, with grades, and beside BM25."""

import collections
import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bertsmith
from bertsmith.downstream.embed import embed
from bertsmith.finetuning import retrieval
from bertsmith.finetuning.bm25 import bm25_scores
from bertsmith.finetuning.retrieval import Judgements, dot_products, score_rankings
from tests.finetuning.samples import FILLERS, NO_DROPOUT, read_results, small_model
from tests.formats.models import save_run
from tests.pretraining import support


def by_sorting(scores, grades, left_out=()):
    """Returns the metrics by their definitions. `grades` is by place, and a later passage wins a tie."""
    ranking = sorted(set(range(len(scores))) - set(left_out), key=lambda at: (-scores[at], -at))
    found = [grades.get(place, 0) for place in ranking]
    if not any(found):
        return [0] * 5

    def gain(ordered):
        return sum(grade / math.log2(rank + 2) for rank, grade in enumerate(ordered[:10]))

    hits = [rank for rank, grade in enumerate(found, 1) if grade]
    recalls = [sum(rank <= depth for rank in hits) / len(hits) for depth in (1, 10, 100)]
    return [gain(found) / gain(sorted(found, reverse=True)), 1 / hits[0], *recalls]


@given(
    st.sampled_from([1, 7, 120, 4000]), st.integers(0, 150), st.sampled_from([2, 30, 10**6]), st.integers(0)
)
def test_the_metrics_are_those_of_a_full_sort(passages, match_count, score_levels, seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(score_levels, size=passages).astype(np.float32)
    matches = np.unique(rng.integers(passages, size=match_count))
    scores[matches[::2]] += score_levels // 2
    grades = rng.integers(1, 4, len(matches))
    left_out = np.unique(rng.integers(passages, size=rng.integers(3)))
    expected = by_sorting(scores, dict(zip(matches, grades, strict=True)), left_out)
    (found,) = score_rankings([scores], [Judgements(matches, grades, left_out)])
    assert found == pytest.approx(expected)


def test_scores_follow_their_formulas_however_few_are_held_at_once(monkeypatch):
    monkeypatch.setattr(retrieval, "_SCORES_AT_ONCE", 1)
    passages = np.arange(200, 0, -1.0)[:, None]
    judgements = [Judgements(np.array(own), np.ones(len(own))) for own in ([1, 11], [150])]
    found = score_rankings(dot_products(np.ones((2, 1)), passages), judgements).mean(axis=0)
    gain = 1 / np.log2(3)
    assert found == pytest.approx([gain / (1 + gain) / 2, (1 / 2 + 1 / 151) / 2, 0, 0.25, 0.5])


def test_bm25_follows_lucenes_formula_on_stems_and_chinese_characters():
    passages = ["The ferry, the FERRIES!", "a ferry leaves daily from 北京", "", "हिन्दी bread"]
    words = [["ferri", "ferri"], ["ferri", "leav", "daili", "from", "北", "京"], [], ["हिन्दी", "bread"]]
    queries = {"ferries leaving": ["ferri", "leav"], "北方": ["北", "方"], "the": [], "हिन्दी": ["हिन्दी"]}
    holders = collections.Counter(word for own in words for word in set(own))

    def score(word, own):
        rarity = math.log(1 + (4 - holders[word] + 0.5) / (holders[word] + 0.5))
        return rarity * own.count(word) / (own.count(word) + 1.5 * (0.25 + 0.75 * len(own) / 2.5))

    expected = [[sum(score(word, own) for word in asked) for own in words] for asked in queries.values()]
    found = list(bm25_scores(list(queries), reversed(list(enumerate(passages))), 4))
    np.testing.assert_allclose(found, expected, rtol=1e-5)


PASSAGES = [f"{one} {other} {letter}" for one in FILLERS[:3] for other in FILLERS for letter in "ghijkl"]
QUERIES = [f"{letter} cat" for letter in "ghijkl"]
# The last query has no match.
GRADES = [{at: 1 + at % 4 for at in range(query, 40, 6)} for query in range(5)] + [{}]


@pytest.fixture
def collection(tmp_path):
    corpus = [{"_id": f"d{at:03}", "title": "", "text": text} for at, text in enumerate(PASSAGES)]
    (tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, reversed(corpus))))
    (tmp_path / "queries.tsv").write_text("".join(f"{at}\t{text}\n" for at, text in enumerate(QUERIES)))
    lines = [
        f"{query} 0 d{at:03} {own.get(at, 0)}\n" for query, own in enumerate(GRADES) for at in (*own, 99)
    ]
    (tmp_path / "qrels").write_text("".join(lines))
    return {"corpus_file": tmp_path / "corpus.jsonl", "query_file": tmp_path / "queries.tsv"}


@pytest.fixture
def start(tmp_path):
    return save_run(small_model(**NO_DROPOUT), tmp_path / "start")


def cosines(model, queries, passages):
    return embed(str(model), queries, normalize=True) @ embed(str(model), passages, normalize=True).T


def evaluate(model, eval_file, **flags):
    return bertsmith.evaluate(bertsmith.EvaluateOptions(checkpoint=model, eval_file=eval_file, **flags))


def test_judgements_are_scored_against_the_whole_corpus(start, collection, tmp_path):
    scored = evaluate(start, tmp_path / "qrels", **collection)
    expected = np.mean(list(map(by_sorting, cosines(start, QUERIES, PASSAGES), GRADES)), axis=0)
    # Only the letter is in any passage, and "the" is a stop word, so a passage with it is shorter.
    by_words = [
        [(query[0] == text[-1]) * (1 + text.count("the") + text.count("on")) for text in PASSAGES]
        for query in QUERIES
    ]
    bm25 = np.mean(list(map(by_sorting, by_words, GRADES)), axis=0)[0]
    assert list(scored.metrics.values()) == pytest.approx([*expected, bm25, 6, 108])
    assert list(scored.metrics)[5:] == ["bm25_ndcg_at_10", "eval_queries", "eval_passages"]
    assert scored.table[1][:2] == ["6", "108"]


def test_pairs_search_a_corpus_too_and_a_passage_counts_once(start, tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join([*PASSAGES, PASSAGES[0].upper(), QUERIES[0]]))
    (tmp_path / "pairs.csv").write_text(f"query,passage\n{QUERIES[0]},{PASSAGES[0]}\n{QUERIES[0]},dog\n")
    metrics = evaluate(start, tmp_path / "pairs.csv", corpus_file=tmp_path / "corpus.txt").metrics
    (scores,) = cosines(start, QUERIES[:1], [*PASSAGES, "dog"])
    assert list(metrics.values())[:5] == pytest.approx(by_sorting(scores, {0: 1, 108: 1}))
    assert metrics["eval_passages"] == 111


def test_a_query_is_not_ranked_against_its_own_text(start, tmp_path):
    (tmp_path / "pairs.csv").write_text("question1,question2\na cat,a dog\nA  dog,A cat\n")
    metrics = evaluate(start, tmp_path / "pairs.csv").metrics
    assert metrics["eval_recall_at_1"] == metrics["eval_ndcg_at_10"] == 1


def test_a_run_trains_on_judgements_and_keeps_its_corpus(cli, start, collection, tmp_path):
    flags = {"task": "embed", "init_checkpoint": start, "train_file": tmp_path / "qrels"}
    flags |= {"output_dir": tmp_path / "run", "num_train_epochs": 1}
    log = cli("finetune", **flags, **collection, eval_share=0.4).err
    assert "queries without any match: 1. They are left out" in log and "Holding out 13 triplets" in log
    results = read_results(tmp_path / "run")
    assert (results["eval_queries"], results["eval_passages"]) == (2, 108)
    assert "Nothing is left" in cli("finetune", **flags).err

    everything = evaluate(tmp_path / "run", tmp_path / "qrels", **collection).metrics
    assert everything["eval_queries_unseen"] == 3  # The query without a match is the third.
    assert everything["eval_ndcg_at_10_unseen"] == pytest.approx(results["eval_ndcg_at_10"] * 2 / 3)
    with collection["corpus_file"].open("a") as file:
        file.write('\n{"_id": "new", "text": "dog"}')
    assert "a finished run" in cli("finetune", status=1, **flags).err


@support.in_this_process()
def test_compare_ranks_the_corpus(cli, start, collection, tmp_path):
    (tmp_path / "train").write_text("query,passage\na,g\nb,h\nc,i\nd,j\ne,k\n")
    flags = {"task": "embed", "checkpoints": start, "train_file": tmp_path / "train", "eval_share": 0.4}
    flags |= {"output_dir": tmp_path / "run", "num_train_epochs": 1, "num_seeds": 1, "learning_rates": 0.01}
    cli("compare", **flags, **collection, test_file=tmp_path / "qrels")
    (model,) = json.loads((tmp_path / "run/comparison.json").read_text())["models"]
    assert [model["runs"][0][split]["eval_passages"] for split in ("eval", "test")] == [110, 108]


def test_embed_joins_a_query_and_its_passage_only_when_told_to(cli, start, tmp_path):
    (tmp_path / "pairs.csv").write_text("query,passage\ncat,dog\n")
    flags = {"checkpoint": start, "input_file": tmp_path / "pairs.csv", "output_file": tmp_path / "out.npy"}
    assert "--text_column=query or --text_column=passage" in cli("embed", status=1, **flags).err
    cli("embed", **flags, text_column="query", text_pair_column="passage")
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), embed(str(start), [("cat", "dog")]), atol=1e-6)


@pytest.mark.parametrize("header", ["text,label", "query,passage"])
def test_case_and_spacing_make_no_new_query(start, tmp_path, header):
    def score(respell):
        lines = []
        for at, text in enumerate(QUERIES):
            lines += [f"{text},{PASSAGES[at % 3]}", f"{respell(text)},{PASSAGES[3 + at % 2]}"]
        (tmp_path / "rows.csv").write_text("\n".join([header, *lines]))
        return evaluate(start, tmp_path / "rows.csv", task="embed").metrics

    assert score(str.upper) == score(str.strip)


def test_bm25_gets_nothing_for_a_match_without_a_shared_word(start, tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(PASSAGES))
    (tmp_path / "pairs.csv").write_text("query,passage\nzebra,a horse\nyak,an ox")
    assert (
        evaluate(start, tmp_path / "pairs.csv", corpus_file=tmp_path / "corpus.txt").metrics[
            "bm25_ndcg_at_10"
        ]
        == 0
    )
