"""Makes the training batches of `--task=embed`, and says which texts of a batch compete for each query.

There are three kinds of example:

    example            its query   its passage                  what else matches the query
    a pair or triplet  text 1      text 2                       the passages of other rows with that query
    a labelled text    the text    another text with its label  every text with its label
    a teacher's text   the text    none                         nothing; it learns the teacher's vector

A query's own passage is its right answer, and the batch's other passages and hard negatives are its wrong
answers. But a text that also matches the query is no wrong answer, so it is left out of the comparison.

For example, take a batch of the pairs (q1, a), (q2, b), (q1, c) and (q3, b). Then `competes` is:

        a  b  c  b
    q1  1  1  0  1    c matches q1 too.
    q2  1  1  1  0    The second b is the same text as q2's own passage.
    q1  0  1  1  1
    q3  1  0  1  1

Shapes: B batch, C candidates (B, or 2 B with hard negatives), W the vectors' width.
"""

import collections
import dataclasses
from collections.abc import Hashable

import numpy as np

from bertsmith.readers.search import SearchExample
from bertsmith.text.batches import Batching, Row

ROLES = ("query", "passage", "negative")


class SearchBatches:
    """Makes a batch of any of the examples. `rows` has, for each example, a row for each of its texts.

    `empty_row` fills the place of a text that an example lacks.
    """

    def __init__(
        self, examples: list[SearchExample], rows: list[list[Row]], batching: Batching, empty_row: Row
    ) -> None:
        self._rows = rows
        self._empty_row = empty_row
        self._target_width = batching.target_width

        # A group's examples share their label, or else their query. A teacher's text is in no group.
        self._group_of: dict[int, Hashable] = {}
        self._examples_in: dict[Hashable, list[int]] = collections.defaultdict(list)
        self._matches_of: dict[Hashable, set[bytes]] = collections.defaultdict(set)
        for index, (example, own_rows) in enumerate(zip(examples, rows, strict=True)):
            is_teachers_text = len(example.texts) == 1 and example.label is None
            if is_teachers_text:
                continue
            group = _key(own_rows[0]) if example.label is None else example.label
            self._group_of[index] = group
            self._examples_in[group].append(index)
            self._matches_of[group].update(map(_key, own_rows[:2]))  # A hard negative is no match.

        self._roles: tuple[str, ...]
        if not self._group_of:
            self._roles = ROLES[:1]
        elif any(len(own_rows) == len(ROLES) for own_rows in rows):
            self._roles = ROLES
        else:
            self._roles = ROLES[:2]
        self._batchings = {role: self._batching_for(role, batching) for role in self._roles}

    def _batching_for(self, role: str, batching: Batching) -> Batching:
        """Buckets would cost a compilation for each mixture of lengths, so each role then gets one length."""
        batching = dataclasses.replace(batching, target_width=0)  # `_targets` makes those.
        if not batching.is_bucketed:
            return batching
        rows = [self._empty_row]
        place = ROLES.index(role)
        for index, own_rows in enumerate(self._rows):
            is_labelled_text = index in self._group_of and len(own_rows) == 1
            rows += own_rows if is_labelled_text and role == "passage" else own_rows[place : place + 1]
        longest = max(len(row.inputs.input_ids) for row in rows)
        return dataclasses.replace(batching, length=longest, is_bucketed=False)

    def sorting_lengths(self) -> np.ndarray:
        """Returns the lengths by which examples are sorted into batches.

        Only a teacher's texts are sorted, and so they get batches of their own. All others count as 0, since
        negatives of one length give a worse model.
        """
        lengths = [
            0 if index in self._group_of else len(own_rows[0].inputs.input_ids)
            for index, own_rows in enumerate(self._rows)
        ]
        return np.array(lengths)

    def batch(self, indices: np.ndarray, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Returns the features of these examples, filled up to `size`. Their names begin with a role."""
        rows_by_role = {role: [self._empty_row] * size for role in self._roles}
        for place, index in enumerate(indices):
            for role, row in zip(self._roles, self._texts_of(index, rng), strict=False):
                rows_by_role[role][place] = row

        features = {}
        for role, rows in rows_by_role.items():
            for name, values in self._batchings[role].features(rows).items():
                if name != "labels":  # Their weights say which tokens are pooled, and nothing more is needed.
                    features[f"{role}_{name}"] = values
        if self._target_width:
            features |= self._targets(rows_by_role["query"])
        if self._group_of:
            candidates = [row for role in self._roles[1:] for row in rows_by_role[role]]
            features["competes"] = self._competes(indices, size, candidates)
        return features

    def _texts_of(self, index: int, rng: np.random.Generator) -> list[Row]:
        """Returns an example's rows in the order of `ROLES`. A labelled text's passage is drawn at random."""
        own_rows = self._rows[index]
        is_labelled_text = index in self._group_of and len(own_rows) == 1
        if not is_labelled_text:
            return own_rows
        # One of all but the last is drawn, and the last stands in for the example itself. So the only text
        # with a label is its own passage, and dropout makes the two differ.
        alike = self._examples_in[self._group_of[index]]
        other = alike[rng.integers(max(len(alike) - 1, 1))]
        if other == index:
            other = alike[-1]
        return [own_rows[0], self._rows[other][0]]

    def _targets(self, queries: list[Row]) -> dict[str, np.ndarray]:
        """Returns the teacher's vectors [B, W], and a weight [B] that is 0 for a query without one."""
        targets = np.zeros((len(queries), self._target_width), np.float32)
        for place, row in enumerate(queries):
            if row.targets is not None:
                targets[place] = row.targets[0]
        return {"targets": targets, "target_weights": np.array(targets.any(axis=1), np.float32)}

    def _competes(self, indices: np.ndarray, size: int, candidates: list[Row]) -> np.ndarray:
        """Returns [B, C]: 1 for each query's own passage and for its wrong answers, and otherwise 0."""
        keys = [None if row is self._empty_row else _key(row) for row in candidates]
        competes = np.zeros((size, len(candidates)), np.float32)
        for place, index in enumerate(indices):
            if index not in self._group_of:
                continue
            matches = self._matches_of[self._group_of[index]]
            competes[place] = [key is not None and key not in matches for key in keys]
            competes[place, place] = 1  # Its own passage is the candidate in its own place.
        return competes


def _key(row: Row) -> bytes:
    """Returns a key that is the same for two texts that the model cannot tell apart."""
    return row.inputs.input_ids.tobytes()
