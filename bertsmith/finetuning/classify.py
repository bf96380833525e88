"""Gives a text, or a pair of texts, one label."""

import collections
import logging
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bertsmith.finetuning.f1 import f1_score
from bertsmith.finetuning.task import Evaluation, Prediction, Use
from bertsmith.finetuning.text_task import TextTask
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.labels import INTEGER
from bertsmith.readers.rows import Text
from bertsmith.text.batches import Row

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_MOST_LABELS_IN_A_GRID = 10
_CONFUSIONS_LISTED = 20


class Classify(TextTask):
    NAME = "classify"
    MAIN_METRIC = "eval_accuracy"

    def take_labels(
        self, file: DataFile, examples: list[Text], use: Use, naming: Mapping[str, str]
    ) -> list[Text]:
        seen = ((example.line, example.label) for example in examples)
        if use != "train":
            self.check_labels(file, seen)
            return examples
        known = self.labels
        self.learn_labels(file, seen, naming)
        if not (naming or self.labels == known or self.settings.get("labels_as_written")):
            self._refuse_other_tasks(file, examples)
        return examples

    def _refuse_other_tasks(self, file: DataFile, examples: list[Text]) -> None:
        def refuse(label: str, kind: str, fix: str) -> None:
            line = next(example.line for example in examples if example.label == label)
            problem = f"labels such as {label[:40]!r} look like {kind}. {fix}."
            raise file.error(line, f"{problem} If each is a class, give --labels_as_written.")

        are_many = len(self.labels) > max(len(examples) / 2, _MOST_LABELS_IN_A_GRID)
        bracketed = next(
            (label for label in self.labels if re.fullmatch(r"\[.*,.*\]|\[['\"].*", label)), None
        )
        if label := bracketed or self.find_list(r"\s*[,;|]\s*|(?<=\d) (?=\d)"):
            refuse(label, "lists", "For several labels a row, give --task=multilabel")
        numbers = list(filter(_NUMBER.fullmatch, self.labels))
        if len(numbers) > 0.9 * len(self.labels):
            fraction = next((number for number in numbers if not INTEGER.fullmatch(number.lstrip("+"))), None)
            # Classes are numbered without gaps.
            if fraction or (are_many and np.ptp(list(map(int, numbers))) >= len(numbers)):
                refuse(fraction or numbers[0], "scores", "To predict a number, give --task=regress")
        if are_many:
            logger.warning(
                f"{file} has {len(self.labels):,} classes in {len(examples):,} rows. Check --label_column."
            )

    def targets(self, label: Any) -> list[int]:
        return [self.label_ids[label]]

    def stratum(self, example: Text) -> Any:
        return example.label

    def decode(self, example: Text, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        return example.naming() | {"label": self.labels[logits[0][0].argmax()]}

    def details(self, logits: list[np.ndarray]) -> Prediction:
        scores = logits[0][0].astype(float)
        return self.by_label(np.exp(scores - np.logaddexp.reduce(scores)))

    def score(self, examples: list[Text], predictions: list[Prediction]) -> Evaluation:
        actual = [self.label_ids[example.label] for example in examples]
        predicted = [self.label_ids[prediction["label"]] for prediction in predictions]
        confusion = collections.Counter(zip(actual, predicted, strict=True))
        is_right = np.equal(actual, predicted).astype(float)
        return Evaluation(score_classes(actual, predicted), self._table(confusion), is_right)

    def _table(self, confusion: collections.Counter[tuple[int, int]]) -> list[list[Any]]:
        if len(self.labels) <= _MOST_LABELS_IN_A_GRID:
            ids = range(len(self.labels))
            rows = [[self.labels[a], *(confusion[a, p] for p in ids)] for a in ids]
            return [["actual \\ predicted", *self.labels], *rows]
        mistakes = sorted((-count, a, p) for (a, p), count in confusion.items() if a != p)
        rows = [[self.labels[a], self.labels[p], -count] for count, a, p in mistakes[:_CONFUSIONS_LISTED]]
        return [["actual", "most often mistaken for", "rows"], *rows]


def score_classes(actual: Sequence[int], predicted: Sequence[int]) -> dict[str, float]:
    """Returns accuracy, macro F1 and Matthews' correlation in its multi-class form.

    Macro F1 is over the labels that occur or are predicted.
    """
    total = len(actual)
    classes = max(*actual, *predicted) + 1
    agreed = np.compress(np.equal(actual, predicted), actual)
    right, real, found = (
        np.bincount(ids, minlength=classes).astype(float) for ids in (agreed, actual, predicted)
    )
    spread = math.sqrt((total**2 - found @ found) * (total**2 - real @ real))
    return {
        "eval_accuracy": right.sum() / total,
        "eval_macro_f1": f1_score(right, found, real)[real + found > 0].mean(),
        "eval_matthews_correlation": (right.sum() * total - real @ found) / spread if spread else 0.0,
    }
