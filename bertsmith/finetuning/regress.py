"""Gives a text, or a pair of texts, a number."""

import dataclasses
import logging
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.metrics import Metric
from bertsmith.finetuning.task import Evaluation, Prediction, Use
from bertsmith.finetuning.text_task import TextTask
from bertsmith.formats.sources import Weights
from bertsmith.readers.columns import Columns
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.rows import Text
from bertsmith.text.batches import Row

logger = logging.getLogger(__name__)

_USUAL_SCORES = (
    "label",
    "labels",
    "target",
    "score",
    "similarity",
    "similarity_score",
    "rating",
    "stars",
    "分数",
)
_LARGEST_SCORE = 1e12  # The squares of the gradients must fit into float32.
_SMALLEST_REACH = 0.05
_IN_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_OTHER_MARK = str.maketrans(",.", ".,")


class Regress(TextTask):
    NAME, MAIN_METRIC, LABEL_TYPE = "regress", "eval_pearson", np.float32
    LEARNING_RATE = 2e-4

    def columns(self, use: Use) -> Columns:
        # -1 is a score like any other.
        return dataclasses.replace(super().columns(use), usual_labels=_USUAL_SCORES, as_written=True)

    def take_labels(
        self, file: DataFile, examples: list[Text], use: Use, naming: Mapping[str, str]
    ) -> list[Text]:
        given = self.settings.get("decimal_mark")
        has_comma = given == "comma" if given else _has_decimal_comma(file, examples)
        examples = [
            example._replace(label=_as_number(file, example, has_comma=has_comma, may_group=bool(given)))
            for example in examples
        ]
        if use == "train":
            scores = np.array([example.label for example in examples])
            if scores.min() == scores.max():
                raise BertsmithError(f"Every score in {file} is {scores[0]:g}. Give examples of two or more.")
            self.labels = self.labels if len(self.labels) == 1 else ("score",)
            self._learn_range(scores)
            logger.info(
                f"Scores: from {scores.min():g} to {scores.max():g}, with a mean of {self._mean:.4g}."
            )
            if self._reach < _SMALLEST_REACH:
                logger.warning(
                    f"The scores in {file} differ too little to learn well. Multiply them by 100 or more."
                )
        elif len(self.labels) > 1:
            raise BertsmithError(f"The model gives {len(self.labels)} scores, and only one can be evaluated.")
        return examples

    def _learn_range(self, scores: np.ndarray) -> None:
        self._mean, self._reach = scores.mean(), np.abs(scores - scores.mean()).max()
        self._quintiles = np.quantile(scores, [0.2, 0.4, 0.6, 0.8])

    def stratum(self, example: Text) -> Any:
        return np.searchsorted(self._quintiles, example.label)

    def lesson(self, rows: list[Row], logits: list[np.ndarray]) -> np.ndarray:
        return logits[0]

    def taught(self, groups: list[list[Row]], lessons: np.ndarray) -> list[list[Row]]:
        self._learn_range(lessons)
        return [[row._replace(labels=own)] for (row,), own in zip(groups, lessons, strict=True)]

    def new_head(self, seed: int) -> Weights:
        """It starts out able to give every score, since a run's small steps could not carry it far."""
        spread = 2 * self._reach / self.config.hidden_size  # The pooled output lies between -1 and 1.
        weights = np.random.default_rng(seed % 2**31).normal(0, spread, (1, self.config.hidden_size))
        return {
            "output_weights": weights.astype(np.float32),
            "output_bias": np.array([self._mean], np.float32),
        }

    def targets(self, label: Any) -> list[float]:
        return [label]

    def losses(self, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return tf.square(logits[..., 0] - labels)

    def training_metrics(self, logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> dict[str, Metric]:
        return {}

    def decode(self, example: Text, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        scores = [float(str(score)) for score in logits[0][0]]  # With just the digits that a float32 has.
        found = (
            {"score": scores[0]}
            if len(scores) == 1
            else {"scores": dict(zip(self.labels, scores, strict=True))}
        )
        return example.naming() | found

    def score(self, examples: list[Text], predictions: list[Prediction]) -> Evaluation:
        return score_numbers(
            np.array([each.label for each in examples]), np.array([each["score"] for each in predictions])
        )


def _has_decimal_comma(file: DataFile, examples: list[Text]) -> bool:
    with_comma = [example for example in examples if "," in example.label]
    if not with_comma or any("." in example.label for example in examples):
        return False
    if all(_IN_THOUSANDS.fullmatch(example.label) for example in with_comma):
        raise file.error(
            with_comma[0].line,
            f"the comma in {with_comma[0].label!r} could mark decimals or thousands. "
            "Give --decimal_mark=comma for the first, or --decimal_mark=point for the second.",
        )
    logger.info(f"{file}: the scores have a decimal comma.")
    return True


def _as_number(file: DataFile, example: Text, *, has_comma: bool, may_group: bool) -> float:
    spelled = example.label.translate(_OTHER_MARK) if has_comma else example.label
    if may_group and _IN_THOUSANDS.fullmatch(spelled):
        spelled = spelled.replace(",", "")
    try:
        number = float(spelled.replace("−", "-"))
    except ValueError:
        number = math.nan
    if not abs(number) <= _LARGEST_SCORE:
        raise file.error(
            example.line,
            f"the score {example.label!r} is not a number such as {'3,5' if has_comma else '3.5'}, "
            f"of at most {_LARGEST_SCORE:g}. Correct it, give --decimal_mark if it has both marks, "
            "or leave out its rows with --ignore_labels.",
        )
    return number


def score_numbers(actual: np.ndarray, predicted: np.ndarray) -> Evaluation:
    metrics = {
        "eval_pearson": _correlation(actual, predicted),
        "eval_spearman": _correlation(_ranks(actual), _ranks(predicted)),
        "eval_mean_squared_error": np.mean((actual - predicted) ** 2),
    }
    rows = [
        [name, x.min(), x.mean(), x.max(), x.std()]
        for name, x in (("actual", actual), ("predicted", predicted))
    ]
    one, other = ((x - x.mean()) / (x.std() or 1) for x in (actual, predicted))
    by_example = one * other + metrics["eval_pearson"] * (1 - (one**2 + other**2) / 2)
    table = [["scores", "lowest", "mean", "highest", "standard deviation"], *rows]
    return Evaluation(metrics, table, by_example)


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    """0 if either is constant."""
    return np.corrcoef(one, other)[0, 1] if np.ptp(one) and np.ptp(other) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[groups]
