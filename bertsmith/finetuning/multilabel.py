"""Gives a text, or a pair of texts, any number of labels."""

import collections
import dataclasses
import itertools
import logging
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from bertsmith.estimator.metrics import Metric
from bertsmith.finetuning.f1 import f1_by_example, f1_score
from bertsmith.finetuning.task import Evaluation, Features, Prediction, Use
from bertsmith.finetuning.text_task import TextTask
from bertsmith.formats.sources import Weights
from bertsmith.model.task_heads import THRESHOLD
from bertsmith.readers.columns import Columns
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.labels import USUAL_SEPARATORS
from bertsmith.readers.rows import Text
from bertsmith.text.batches import Row

logger = logging.getLogger(__name__)

_LABELS_LISTED = 100


@dataclasses.dataclass(frozen=True, slots=True)
class _Indicators(Sequence[Any]):
    """A 0 or a 1 for each label. Only the places of the ones are kept."""

    ones: list[int]
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        values = np.zeros(self.length, dtype)
        values[self.ones] = 1
        return values


class Multilabel(TextTask):
    DEFAULTS: ClassVar = TextTask.DEFAULTS | {"threshold": THRESHOLD, "label_separator": USUAL_SEPARATORS}
    NAME = "multilabel"
    MAIN_METRIC = "eval_micro_f1"
    LABEL_TYPE = np.float32
    LEARNING_RATE = 1e-3

    @property
    def choices(self) -> int:
        """For each label, whether it applies."""
        return len(self.labels)

    def columns(self, use: Use) -> Columns:
        columns = super().columns(use)
        usual = [*columns.usual_labels, "tags", "categories", "topics", "emotions"]
        return dataclasses.replace(columns, usual_labels=usual, separators=self.settings["label_separator"])

    def take_labels(
        self, file: DataFile, examples: list[Text], use: Use, naming: Mapping[str, str]
    ) -> list[Text]:
        seen = ((example.line, label) for example in examples for label in example.label)
        if use != "train":
            self.check_labels(file, seen)
            return examples
        self.learn_labels(file, seen, naming)
        counts = _count((example.label for example in examples), self.labels)
        self._shares = (counts / len(examples)).clip(1e-4, 1 - 1e-4)
        if self.is_new and not (naming or self.settings.get("labels_as_written")):
            self._refuse_misread_cells(file, examples)
        if all(len(example.label) == 1 for example in examples):
            logger.warning(
                f"Every row of {file} has just one label. If a cell holds several, name what stands between "
                "them with --label_separator. If not, --task=classify suits this file."
            )
        return examples

    def _refuse_misread_cells(self, file: DataFile, examples: list[Text]) -> None:
        is_unsplit = all(len(example.label) <= 1 for example in examples)
        if is_unsplit and (label := self.find_list(r"\W+")):
            problem = "looks like several labels. Name what stands between them with --label_separator"
        elif label := next((each for each in self.labels if re.fullmatch(r"0?\.\d+|.*: ?[01]", each)), None):
            problem = "looks like a label's weight. List the labels that apply, or give each a 0 or a 1"
        else:
            return
        line = next(example.line for example in examples if label in example.label)
        raise file.error(line, f"{label[:40]!r} {problem}. If it is one label, give --labels_as_written.")

    def new_head(self, seed: int) -> Weights:
        """Starts each bias at its label's log-odds.

        Most labels are rare. A small model that must learn that first ends up giving all texts one output.
        """
        return {"output_bias": np.log(self._shares / (1 - self._shares)).astype(np.float32)}

    def targets(self, label: Any) -> Sequence[Any]:
        return _Indicators([self.label_ids[each] for each in label], len(self.labels))

    def stratum(self, example: Text) -> Any:
        """Returns the example's rarest label."""
        return min(example.label, key=lambda label: self._shares[self.label_ids[label]], default=None)

    def soft_targets(self, rows: list[Row], logits: list[np.ndarray]) -> np.ndarray:
        return _sigmoid(logits[0])[None]

    def with_soft_targets(self, groups: list[list[Row]], soft_targets: np.ndarray) -> list[list[Row]]:
        self._shares = soft_targets.mean(0).clip(1e-4, 1 - 1e-4)
        return [[row._replace(labels=own)] for (row,), own in zip(groups, soft_targets, strict=True)]

    def arranged(self, logits: tf.Tensor, features: Features) -> tf.Tensor:
        """Returns the logits as [batch, labels]."""
        return logits[:, 0]

    def losses(self, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)

    def training_metrics(self, logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> dict[str, Metric]:
        return {}

    def decode(self, example: Text, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        applying = np.flatnonzero(_sigmoid(logits[0]) > self.settings["threshold"])
        return example.naming() | {"labels": [self.labels[index] for index in applying]}

    def details(self, logits: list[np.ndarray]) -> Prediction:
        return self.by_label(_sigmoid(logits[0]))

    def score(self, examples: list[Text], predictions: list[Prediction]) -> Evaluation:
        actual = [each.label for each in examples]
        predicted = [each["labels"] for each in predictions]
        return score_label_sets(actual, predicted, self.labels)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits.astype(float)))


def _count(rows: Iterable[Iterable[str]], labels: Sequence[str]) -> np.ndarray:
    counts = collections.Counter(itertools.chain.from_iterable(rows))
    return np.array([counts[label] for label in labels])


def score_label_sets(
    actual: Sequence[Collection[str]], predicted: Sequence[Collection[str]], labels: Sequence[str]
) -> Evaluation:
    """Scores sets of labels.

    Macro F1 is over all labels, with 0 for one that never occurs. The table has the most frequent labels.
    """
    agreed = [{*one} & {*other} for one, other in zip(actual, predicted, strict=True)]
    right, found, real = (_count(rows, labels) for rows in (agreed, predicted, actual))
    f1 = f1_score(right, found, real)
    columns = (right / np.maximum(found, 1), right / np.maximum(real, 1), f1, real)
    listed = np.sort(np.argsort(-real, kind="stable")[:_LABELS_LISTED])
    rows = [[labels[index], *(column[index].item() for column in columns)] for index in listed]
    return Evaluation(
        {"eval_micro_f1": f1_score(right.sum(), found.sum(), real.sum()), "eval_macro_f1": f1.mean()},
        [["label", "precision", "recall", "F1", "rows"], *rows],
        f1_by_example(np.transpose([list(map(len, sets)) for sets in (agreed, predicted, actual)])),
    )
