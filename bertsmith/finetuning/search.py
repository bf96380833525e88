"""Scores a model on search: each distinct query ranks the whole corpus, and all the passages of its file.

In a file of labelled texts, each text searches the others for those with its label.
The corpus is read as a stream, so that memory holds little more than its vectors.
"""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.finetuning.embed import Embed
from bertsmith.finetuning.examples import Compute, Examples
from bertsmith.finetuning.retrieval import METRICS, Judgements, dot_products, score_rankings
from bertsmith.finetuning.task import Evaluation, NothingToScore
from bertsmith.progress import Progress
from bertsmith.readers.search import SearchExample
from bertsmith.readers.search_corpus import SearchCorpus
from bertsmith.text.batches import Row
from bertsmith.text.fingerprints import fingerprint


@dataclasses.dataclass(frozen=True)
class _Query:
    text: str
    row: Row
    example: int  # This is the index of its first example.
    judgements: Judgements


class _Passages:
    """Gives each passage a place: first those of the corpus, and then those that only the file has."""

    def __init__(self, corpus: SearchCorpus | None) -> None:
        self._corpus = corpus
        self._corpus_size = corpus.size if corpus else 0
        self._own_rows: list[Row] = []
        self._own_places: dict[str, int] = {}
        self._own_copies: dict[int, list[int]] = collections.defaultdict(list)

    def __len__(self) -> int:
        return self._corpus_size + len(self._own_rows)

    def place_of(self, text: str, row: Row) -> int:
        """Returns the place of a passage of the file, which is added unless the corpus has it."""
        in_corpus = self.copies_in_corpus(text)
        if in_corpus:
            return in_corpus[0]
        if text not in self._own_places:
            self._own_places[text] = len(self)
            self._own_copies[fingerprint(text)].append(len(self))
            self._own_rows.append(row)
        return self._own_places[text]

    def copies_in_corpus(self, text: str) -> list[int]:
        return self._corpus.places_of(text) if self._corpus else []

    def copies_of(self, text: str) -> list[int]:
        """Returns the places of all passages that are this text, but for case and spacing."""
        return self.copies_in_corpus(text) + self._own_copies.get(fingerprint(text), [])

    def texts(self) -> Iterator[tuple[int, str]]:
        """Yields each passage's place and text."""
        if self._corpus:
            yield from self._corpus.passages()
        yield from ((place, text) for text, place in self._own_places.items())

    def rows(self, task: Embed) -> Iterator[tuple[int, Row]]:
        """Yields each passage's place and the model's input for it."""
        if self._corpus:
            yield from ((place, task.passage_row(text)) for place, text in self._corpus.passages())
        yield from enumerate(self._own_rows, self._corpus_size)


class Search:
    """The queries of a file, the passages that they rank, and which of those each query should find."""

    def __init__(self, task: Embed, data: Examples, corpus: SearchCorpus | None) -> None:
        self._task = task
        self._has_corpus = corpus is not None
        self._passages = _Passages(corpus)
        are_pairs = len(data.examples[0].texts) > 1
        self._queries = self._queries_of_pairs(data) if are_pairs else self._queries_of_labelled_texts(data)

    def _queries_of_pairs(self, data: Examples) -> list[_Query]:
        passages = self._passages
        first_examples: dict[Hashable, int] = {}
        grades: dict[Hashable, dict[int, int]] = collections.defaultdict(dict)
        # A passage of the file counts once, even if the corpus has it several times.
        further_copies: dict[Hashable, set[int]] = collections.defaultdict(set)
        example: SearchExample
        for index, (example, rows) in enumerate(zip(data.examples, data.groups, strict=True)):
            query = fingerprint(example.texts[0]) if example.query_id is None else example.query_id
            first_examples.setdefault(query, index)
            place = example.place_in_corpus if self._has_corpus else None
            if place is None:
                place, *_ = list(map(passages.place_of, example.texts[1:], rows[1:]))
                further_copies[query].update(passages.copies_in_corpus(example.texts[1])[1:])
            if example.grade > 0:
                grades[query][place] = max(example.grade, grades[query].get(place, 0))

        queries = []
        for query, index in first_examples.items():
            text = data.examples[index].texts[0]
            matches = sorted(grades[query])
            # A query would find its own text first.
            left_out = further_copies[query].union(passages.copies_of(text)).difference(matches)
            judgements = Judgements(
                matches=np.array(matches, int),
                grades=np.array([grades[query][place] for place in matches], int),
                left_out=np.array(sorted(left_out), int),
            )
            queries.append(_Query(text, data.groups[index][0], index, judgements))
        return queries

    def _queries_of_labelled_texts(self, data: Examples) -> list[_Query]:
        first_examples: dict[int, int] = {}
        places_by_label: dict[str, set[int]] = collections.defaultdict(set)
        for index, (example, (row,)) in enumerate(zip(data.examples, data.groups, strict=True)):
            # Copies count once, since each would find the others first.
            copies = self._passages.copies_of(example.texts[0])
            place = copies[0] if copies else self._passages.place_of(example.texts[0], row)
            first_examples.setdefault(place, index)
            places_by_label[example.label].add(place)

        # All the texts with a label share these two arrays.
        by_label = {
            label: Judgements(np.array(sorted(places)), np.ones(len(places), int))
            for label, places in places_by_label.items()
        }
        queries = []
        for place, index in first_examples.items():
            example = data.examples[index]
            judgements = by_label[example.label]._replace(left_out=np.array([place]))
            if len(judgements.matches) > 1:
                queries.append(_Query(example.texts[0], data.groups[index][0], index, judgements))
        if not queries:
            raise NothingToScore("No two of the texts to score have the same label. Give some that do.")
        return queries

    def scorer(
        self, compute: Compute, batch_size: int, progress: Progress, *, with_bm25: bool
    ) -> Callable[[Sequence[int]], Evaluation]:
        """Ranks the passages. Returns a function that scores the queries of some examples."""
        by_query = self._rank_by_vectors(compute, batch_size, progress)  # [queries, metrics]
        names = [f"eval_{name}" for name in METRICS]
        if with_bm25:
            by_query = np.hstack([by_query, self._rank_by_bm25(progress)[:, :1]])
            names.append(f"bm25_{METRICS[0]}")

        def score(indices: Sequence[int]) -> Evaluation:
            values = by_query[np.isin([query.example for query in self._queries], indices)]
            if not len(values):
                raise NothingToScore("None of these examples is a query.")
            metrics = dict(zip(names, values.mean(axis=0).tolist(), strict=True))
            metrics |= {"eval_queries": len(values), "eval_passages": len(self._passages)}
            return Evaluation(metrics, self._table(values[:, METRICS.index("mrr")]), values[:, 0])

        return score

    def _table(self, reciprocal_ranks: np.ndarray) -> list[list[str]]:
        first_ranks = np.round(1 / reciprocal_ranks[reciprocal_ranks > 0])
        median_rank = f"{np.median(first_ranks):,.10g}" if len(first_ranks) else ""
        return [
            ["queries", "passages ranked", "median rank of the first match"],
            [f"{len(reciprocal_ranks):,}", f"{len(self._passages):,}", median_rank],
        ]

    def _rank_by_vectors(self, compute: Compute, batch_size: int, progress: Progress) -> np.ndarray:
        passage_count = len(self._passages)
        query_rows = enumerate((query.row for query in self._queries), passage_count)
        rows = itertools.chain(self._passages.rows(self._task), query_rows)
        vectors = np.empty((passage_count + len(self._queries), self._task.soft_target_width), np.float32)
        embedded = self._task.streaming_batching(batch_size).run(compute, ((at, [row]) for at, row in rows))
        for place, (output,) in _reporting(embedded, "embedding", len(vectors), progress):
            vectors[place] = output["logits"]
        if not np.isfinite(vectors.sum()):  # Nothing compares as greater than NaN, so it would rank first.
            raise BertsmithError("The model's vectors are not finite. Train it again at a lower rate.")
        return self._score(dot_products(vectors[passage_count:], vectors[:passage_count]), progress)

    def _rank_by_bm25(self, progress: Progress) -> np.ndarray:
        from bertsmith.finetuning.bm25 import bm25_scores  # Training does without its imports.

        count = len(self._passages)
        passages = _reporting(self._passages.texts(), "indexing for BM25", count, progress)
        all_scores = bm25_scores([query.text for query in self._queries], passages, count)

        def without_lucky_ties() -> Iterator[np.ndarray]:
            """A match that shares no word with its query is not found, so it must not win the tie at 0."""
            for query, scores in zip(self._queries, all_scores, strict=True):
                matches = query.judgements.matches
                scores[matches[scores[matches] == 0]] = -1
                yield scores

        return self._score(without_lucky_ties(), progress)

    def _score(self, all_scores: Iterator[np.ndarray], progress: Progress) -> np.ndarray:
        all_scores = _reporting(all_scores, "ranking", len(self._queries), progress)
        return score_rankings(all_scores, [query.judgements for query in self._queries])


def _reporting(items: Iterable, stage: str, total: int, progress: Progress) -> Iterator:
    for done, item in enumerate(items, 1):
        yield item
        if done % 256 == 0 or done == total:
            progress(stage, done, total)
