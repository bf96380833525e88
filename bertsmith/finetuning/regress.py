"""Gives a text, or a pair of texts, a number."""

import dataclasses
import logging
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.metrics import Metric
from bertsmith.estimator.optimizers import Optimizer
from bertsmith.finetuning.score_scale import BIAS, WEIGHTS, ScaledOptimizer, ScoreScale
from bertsmith.finetuning.task import Evaluation, Features, Prediction, Use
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
# The head's weights are of the scores' size, and must stay well inside the range of float32.
_LARGEST_SCORE = 1e30
_SMALLEST_SPREAD = 1e-30
_MOST_ROUNDING = 0.1  # What float32 may take from the scores, as a share of their standard deviation.
# An inherited head is for another scale if it misses by this many standard deviations of the scores,
_MOST_INHERITED_ERROR = 4
_MOST_INHERITED_GAIN = 16  # or if its weights are too small by this factor.
_MOST_RESCALED_NORM = 4  # Rescaled weights are at most this many times as large as a new head's.
_IN_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_OTHER_MARK = str.maketrans(",.", ".,")


class Regress(TextTask):
    NAME = "regress"
    MAIN_METRIC = "eval_pearson"
    LABEL_TYPE = np.float32
    LEARNING_RATE = 2e-4
    HAS_ROW_LOSS = False  # The square of an error may not fit into float32, so `score` gives the loss.
    _scale = ScoreScale()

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
            _check_float32_holds(file, scores)
            self.labels = self.labels if len(self.labels) == 1 else ("score",)
            self._learn_range(scores)
            logger.info(
                f"Scores: from {scores.min():.9g} to {scores.max():.9g}, with a mean of {self._mean:.4g}."
            )
        elif len(self.labels) > 1:
            raise BertsmithError(f"The model gives {len(self.labels)} scores, and only one can be evaluated.")
        return examples

    def _learn_range(self, scores: np.ndarray) -> None:
        self._mean = scores.mean()
        self._reach = np.abs(scores - scores.mean()).max()
        self._quintiles = np.quantile(scores, [0.2, 0.4, 0.6, 0.8])

    def stratum(self, example: Text) -> Any:
        return np.searchsorted(self._quintiles, example.label)

    def soft_targets(self, rows: list[Row], logits: list[np.ndarray]) -> np.ndarray:
        return logits[0]

    def with_soft_targets(self, groups: list[list[Row]], soft_targets: np.ndarray) -> list[list[Row]]:
        self._learn_range(soft_targets.astype(float))
        return [[row._replace(labels=own)] for (row,), own in zip(groups, soft_targets, strict=True)]

    def new_head(self, seed: int) -> Weights:
        """Returns a head that can give every score at once, since small steps cannot carry it far."""
        spread = 2 * self._reach / self.config.hidden_size  # The pooled output lies between -1 and 1.
        weights = np.random.default_rng(seed % 2**31).normal(0, spread, (1, self.config.hidden_size))
        return {WEIGHTS: weights.astype(np.float32), BIAS: np.array([self._mean], np.float32)}

    def prepare_training(self, rows: list[Row]) -> None:
        self._scale = ScoreScale.of(_scores_of(rows))
        if self._scale.unit != 1:
            logger.info(
                f"The training loss counts errors in units of {self._scale.unit:.3g}, the scores' standard "
                "deviation. The model gives scores in their own units."
            )

    def adapted_head(
        self, weights: Weights, run_sample: Callable[[Weights], tuple[list[Row], np.ndarray]]
    ) -> Weights:
        """Moves a head that was trained on another scale to that of these scores. It keeps its ranking."""
        # A large bias would round away the differences between the rows.
        rows, logits = run_sample(weights | {BIAS: np.zeros(1, np.float32)})
        outputs = logits.ravel().astype(float)
        scores = _scores_of(rows)
        kernel = weights[WEIGHTS].astype(float)
        spread = scores.std() or self._scale.unit
        if not kernel.any():
            return self.new_head(seed=0)
        new_norm = np.linalg.norm(self.new_head(seed=0)[WEIGHTS].astype(float))
        gain = _MOST_RESCALED_NORM * new_norm / np.linalg.norm(kernel)
        if outputs.std():
            gain = min(gain, spread / outputs.std())
        error = _root_mean_square(outputs + weights[BIAS] - scores)
        if error <= _MOST_INHERITED_ERROR * spread and gain <= _MOST_INHERITED_GAIN:
            return {}
        logger.info("The model's head gives scores on another scale, so it is moved to that of these scores.")
        bias = scores.mean() - gain * outputs.mean()
        return {WEIGHTS: (gain * kernel).astype(np.float32), BIAS: np.array([bias], np.float32)}

    def loss(self, features: Features, params: Mapping[str, Any]) -> tuple[tf.Tensor, dict[str, Metric]]:
        """Returns the mean squared error of the standardized scores."""
        # A row that only fills its batch has a score of 0, which may be very far from the others.
        scores = tf.where(features["label_weights"] > 0, features["labels"], self._scale.offset)
        with self._scale.standardizing_head():
            return super().loss(features | {"labels": self._scale.standardized_scores(scores)}, params)

    def adapted_optimizer(self, optimizer: Optimizer) -> Optimizer:
        return ScaledOptimizer(optimizer.learning_rate, optimizer, self._scale)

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
        evaluation = score_numbers(
            np.array([each.label for each in examples]), np.array([each["score"] for each in predictions])
        )
        loss = evaluation.metrics["eval_mean_squared_error"]
        return dataclasses.replace(evaluation, metrics=evaluation.metrics | {"eval_loss": loss})


def _scores_of(rows: list[Row]) -> np.ndarray:
    """Returns the scores as training sees them, and as the digest of the data covers them."""
    return np.array([row.labels[0] for row in rows], np.float32).astype(float)


def _root_mean_square(values: np.ndarray) -> float:
    return math.sqrt(np.mean(np.square(values)))


def _check_float32_holds(file: DataFile, scores: np.ndarray) -> None:
    """Refuses scores that no model could tell apart, since a head gives float32 in every format."""
    if scores.std() < _SMALLEST_SPREAD:
        raise BertsmithError(
            f"The scores in {file} differ by only {np.ptp(scores):.3g}, which is too little for a model's "
            "float32 weights. Multiply them by a power of ten."
        )
    if _root_mean_square(scores - scores.astype(np.float32)) > _MOST_ROUNDING * scores.std():
        raise BertsmithError(
            f"The scores in {file} run from {scores.min():.15g} to {scores.max():.15g}. A model's float32 "
            f"outputs have 7 digits, too few to tell them apart. Subtract {scores.min():.15g} from each "
            "score, and add it to the predictions."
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
    """Returns Pearson's correlation, or 0 if either side is constant."""
    return np.corrcoef(one, other)[0, 1] if np.ptp(one) and np.ptp(other) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    """Returns each value's rank. Equal values share the mean of their ranks."""
    _, groups, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[groups]
