"""The named entities in a sentence's tags, and how many of them a model found."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bertsmith.finetuning.f1 import f1_by_example, f1_score
from bertsmith.finetuning.task import Evaluation
from bertsmith.readers.conll import TAG

_IN_IOBES = {"M": "I", "L": "E", "U": "S"}  # From BMES and BILOU.


class Entity(NamedTuple):
    type: str
    start: int
    end: int


def find_entities(tags: Sequence[str]) -> list[Entity]:
    """Returns the entities that the tags mark.

    As in CoNLL's scorer and seqeval, an I- tag begins an entity where it cannot continue one.
    """
    entities: list[Entity] = []
    open_type = None
    for index, tag in enumerate(tags):
        # Where tags have no prefix, a run of one tag is an entity.
        part, kind = (_IN_IOBES.get(tag[0], tag[0]), tag[2:]) if TAG.fullmatch(tag) else ("I", tag)
        if part in "IE" and kind == open_type:
            entities[-1] = entities[-1]._replace(end=index + 1)
        elif part != "O":
            entities.append(Entity(kind, index, index + 1))
        open_type = kind if part in "BI" else None
    return entities


def score_tags(actual: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> Evaluation:
    """Scores the predicted entities. One is right if its type and both its ends are."""
    counts: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(3, int))
    by_sentence = []
    for tags, guesses in zip(actual, predicted, strict=True):
        real = set(find_entities(tags))
        found = set(find_entities(guesses))
        by_sentence.append((len(real & found), len(found), len(real)))
        for entity in real | found:
            counts[entity.type] += (entity in real and entity in found, entity in found, entity in real)

    def metrics(right: int, found: int, real: int) -> tuple[float, float, float]:
        return right / max(found, 1), right / max(real, 1), f1_score(right, found, real)

    overall = metrics(*sum(counts.values(), np.zeros(3, int)))
    rows = [[kind, *metrics(*counts[kind]), int(counts[kind][2])] for kind in sorted(counts)]
    return Evaluation(
        dict(zip(("eval_precision", "eval_recall", "eval_f1"), overall, strict=True)),
        [["type", "precision", "recall", "F1", "entities"], *rows],
        f1_by_example(np.array(by_sentence)),
    )
