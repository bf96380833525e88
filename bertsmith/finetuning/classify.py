"""Gives a text, or a pair of texts, one label."""

import logging
import math
import re
from typing import Any

import numpy as np

from bertsmith.finetuning.task import Evaluation, Prediction, Use, f1_score
from bertsmith.finetuning.text_task import TextTask
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.labelled import Text
from bertsmith.text.batches import Row

logger = logging.getLogger(__name__)

_NO_LABEL = {"-", "-1", "-100", "?", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "unlabeled"}
_MOST_LABELS_IN_A_GRID, _CONFUSIONS_LISTED = 10, 20


class Classify(TextTask):
    NAME, MAIN_METRIC = "classify", "eval_accuracy"

    def take_labels(self, file: DataFile, examples: list[Text], use: Use) -> list[Text]:
        seen = ((example.line, example.label) for example in examples)
        (self.learn_labels if use == "train" else self.check_labels)(file, seen)
        if use == "train":
            self._warn_of_markers(file, examples)
            if advice := self._other_task(len(examples)):
                logger.warning(f"{file} has {len(self.labels):,} classes in {len(examples):,} rows. {advice}")
        return examples

    def _warn_of_markers(self, file: DataFile, examples: list[Text]) -> None:
        for label in self.labels:
            if label.lower() in _NO_LABEL and (label != "-1" or len(self.labels) > 2):
                lines = [example.line for example in examples if example.label == label]
                problem = (
                    f"{label!r} often marks a row that has no label, but here it is a class. "
                    f"To leave out its rows ({len(lines):,}), give --ignore_labels={label}."
                )
                logger.warning(file.about(lines[0], problem))

    def _other_task(self, rows: int) -> str | None:
        """What the labels look like, if not like classes."""
        known, too_many = set(self.labels), len(self.labels) > max(rows / 2, _MOST_LABELS_IN_A_GRID)
        numbers = [label for label in self.labels if re.fullmatch(r"-?\d*\.?\d+(e-?\d+)?", label)]
        if len(numbers) > 0.9 * len(known) and (too_many or any("." in number for number in numbers)):
            return "They are numbers. To predict a number, give --task=regress."
        for label in self.labels:
            parts = re.split(r"\s*[,;|]\s*|(?<=\d) (?=\d)", label)
            if label.startswith("[") or (len(parts) > 1 and known.issuperset(parts)):
                return (
                    f"Some, such as {label!r}, are lists. For several labels a row, give --task=multilabel."
                )
        return "Check --label_column." if too_many else None

    def targets(self, label: Any) -> list[int]:
        return [self.labels.index(label)]

    def decode(self, example: Text, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        scores = logits[0][0].astype(float)
        probabilities = np.exp(scores - np.logaddexp.reduce(scores))
        return self.naming(example) | {
            "label": self.labels[scores.argmax()],
            "probabilities": dict(zip(self.labels, probabilities.round(6).tolist(), strict=True)),
        }

    def score(self, examples: list[Text], predictions: list[Prediction]) -> Evaluation:
        label_ids: dict[Any, int] = {label: index for index, label in enumerate(self.labels)}
        confusion = np.zeros((len(self.labels), len(self.labels)), int)  # [actual, predicted]
        for example, prediction in zip(examples, predictions, strict=True):
            confusion[label_ids[example.label], label_ids[prediction["label"]]] += 1
        return Evaluation(confusion_metrics(confusion), self._table(confusion))

    def _table(self, confusion: np.ndarray) -> list[list[Any]]:
        if len(self.labels) <= _MOST_LABELS_IN_A_GRID:
            rows = [[label, *counts] for label, counts in zip(self.labels, confusion.tolist(), strict=True)]
            return [["actual \\ predicted", *self.labels], *rows]
        mistakes = [(a, p) for a, p in np.argwhere(confusion) if a != p]
        mistakes = sorted(mistakes, key=lambda cell: -confusion[cell])[:_CONFUSIONS_LISTED]
        rows = [[self.labels[a], self.labels[p], int(confusion[a, p])] for a, p in mistakes]
        return [["actual", "most often mistaken for", "rows"], *rows]


def confusion_metrics(confusion: np.ndarray) -> dict[str, float]:
    """Macro F1 is over the labels that occur or are predicted. Matthews' is in its multi-class form."""
    counts = confusion.astype(float)
    total, right, actual, predicted = counts.sum(), counts.diagonal(), counts.sum(1), counts.sum(0)
    spread = math.sqrt((total**2 - predicted @ predicted) * (total**2 - actual @ actual))
    return {
        "eval_accuracy": right.sum() / total,
        "eval_macro_f1": f1_score(right, predicted, actual)[actual + predicted > 0].mean(),
        "eval_matthews_correlation": (right.sum() * total - actual @ predicted) / spread if spread else 0.0,
    }
