"""Gives a text, or a pair of texts, any number of labels."""

import dataclasses
import logging
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from bertsmith.estimator.metrics import Metric
from bertsmith.finetuning.task import Evaluation, Features, Prediction, Use, f1_score
from bertsmith.finetuning.text_task import TextTask
from bertsmith.formats.sources import Weights
from bertsmith.model.task_heads import THRESHOLD
from bertsmith.readers.columns import Columns
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.labelled import Text
from bertsmith.text.batches import Row

logger = logging.getLogger(__name__)


class Multilabel(TextTask):
    DEFAULTS: ClassVar = TextTask.DEFAULTS | {"threshold": THRESHOLD, "label_separator": ",;|"}
    NAME, MAIN_METRIC, LABEL_TYPE = "multilabel", "eval_micro_f1", np.float32
    LEARNING_RATE = 1e-3

    @property
    def choices(self) -> int:
        """For each label, whether it applies."""
        return len(self.labels)

    def columns(self, use: Use) -> Columns:
        columns = super().columns(use)
        usual = [*columns.usual_labels, "tags", "categories", "topics", "emotions"]
        return dataclasses.replace(columns, usual_labels=usual, separators=self.settings["label_separator"])

    def take_labels(self, file: DataFile, examples: list[Text], use: Use) -> list[Text]:
        seen = ((example.line, label) for example in examples for label in example.label)
        (self.learn_labels if use == "train" else self.check_labels)(file, seen)
        if use != "train":
            return examples
        self._shares = np.mean([self.targets(example.label) for example in examples], 0).clip(1e-4, 1 - 1e-4)
        if all(len(example.label) == 1 for example in examples):
            logger.warning(
                f"Every row of {file} has just one label. If a cell holds several, name what stands between "
                "them with --label_separator. If not, --task=classify suits this file."
            )
        return examples

    def new_head(self, seed: int) -> Weights:
        """Most labels are rare. Left to learn that, a small model learns to give all texts one output."""
        return {"output_bias": np.log(self._shares / (1 - self._shares)).astype(np.float32)}

    def targets(self, label: Any) -> list[int]:
        return [int(each in label) for each in self.labels]

    def logits(self, features: Features, is_training: bool) -> tf.Tensor:
        """[batch, labels]"""
        return super().logits(features, is_training)[:, 0]

    def losses(self, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(labels, logits)

    def training_metrics(self, logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> dict[str, Metric]:
        return {}

    def decode(self, example: Text, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        probabilities = np.exp(-np.logaddexp(0, -logits[0].astype(float)))
        return self.naming(example) | {
            "labels": [self.labels[i] for i in np.flatnonzero(probabilities > self.settings["threshold"])],
            "probabilities": dict(zip(self.labels, probabilities.round(6).tolist(), strict=True)),
        }

    def score(self, examples: list[Text], predictions: list[Prediction]) -> Evaluation:
        actual = np.array([self.targets(example.label) for example in examples])
        predicted = np.array([self.targets(prediction["labels"]) for prediction in predictions])
        return score_indicators(actual, predicted, self.labels)


def score_indicators(actual: np.ndarray, predicted: np.ndarray, labels: tuple[str, ...]) -> Evaluation:
    """Both are [rows, labels] of 0 and 1. Macro F1 is over all labels, with 0 for one that never occurs."""
    right, found, real = (actual * predicted).sum(0), predicted.sum(0), actual.sum(0)
    f1 = f1_score(right, found, real)
    columns = (right / np.maximum(found, 1), right / np.maximum(real, 1), f1, real)
    rows = map(list, zip(labels, *(column.tolist() for column in columns), strict=True))
    return Evaluation(
        {"eval_micro_f1": f1_score(right.sum(), found.sum(), real.sum()), "eval_macro_f1": f1.mean()},
        [["label", "precision", "recall", "F1", "rows"], *rows],
    )
