"""First weights for a new head on whole texts, where the labels are too few to learn one from nothing.

The pooler becomes nearly linear, and a classifier starts as a logistic regression on the encoder's outputs.
Some models gather little at [CLS], which is all that BERT's heads read. They get one more layer, whose
attention is uniform and whose output is the mean of the tokens. The result is still an ordinary model.
"""

import collections
import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import optimize, special

from bertsmith.errors import BertsmithError
from bertsmith.execution.weights import using_weights
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.settings import HeadStart
from bertsmith.formats.sources import Source, Weights
from bertsmith.model.architecture import Architecture, layer_scope
from bertsmith.model.base_network import Encoded
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.networks import network_for

_FEW_ROWS = 5000
_FEW_ROWS_A_LABEL = 200
_MOST_LABELS = 1000
_SAMPLED_OF_EACH_LABEL = 20
_POOLER_SPREAD = 0.5  # Of tanh's input, which keeps it nearly linear.
_MEAN_GAIN = 4  # It is applied twice, so that the mean outweighs [CLS]'s own vector.
# A close fit leaves the encoder little to learn, which suits only one that is trained for sentences.
_USUAL_PENALTY = 0.5
_LOW_PENALTY = 0.03


def usual_start(source: Source, training: Examples) -> HeadStart:
    labels = len(training.task.labels)
    first = training.examples[0]
    if len(training.examples) > max(_FEW_ROWS, _FEW_ROWS_A_LABEL * labels) or labels > _MOST_LABELS:
        return "random"
    if source.prefers_mean and len(first.texts) == 1 and isinstance(training.task.config, BertConfig):
        return "mean"
    return "cls" if training.task.NAME == "classify" else "random"


def with_mean_layer(config: Architecture, count: int = 1) -> Architecture:
    if not isinstance(config, BertConfig):  # The added layer is one of BERT's.
        raise BertsmithError(
            f"--head_start=mean is not for {config.TITLE}: its classifier_pooling decides that."
        )
    return dataclasses.replace(config, num_hidden_layers=config.num_hidden_layers + count)


def fresh_names(config: Any, start: HeadStart, shapes: Any) -> list[str]:
    """Returns the names of the weights that `fitted_head` gives, other than the head's last."""
    scopes = [f"{config.TASK_POOLER.scope}/"] if start != "random" and isinstance(config, BertConfig) else []
    scopes += [f"{layer_scope(config.num_hidden_layers - 1)}/"] if start == "mean" else []
    return [name for name in shapes if name.startswith(tuple(scopes))]


def sample_for_fit(training: Examples) -> Examples:
    seen = collections.Counter[Any]()
    kept: list[int] = []
    for index in np.random.default_rng(0).permutation(len(training.examples)):
        stratum = training.task.stratum(training.examples[index])
        seen[stratum] += 1
        if len(kept) < _FEW_ROWS or seen[stratum] <= _SAMPLED_OF_EACH_LABEL:
            kept.append(index)
    return training.at(kept)


def summaries(config: Architecture, start: HeadStart, features: dict[str, tf.Tensor]) -> tf.Tensor:
    """Returns the vectors [batch, hidden] that the head will read, from the encoder as it came."""
    if start == "cls" and config.pools_first_token:
        return (
            network_for(config)
            .encode(features, False, tf.zeros_like(features["input_ids"][:, :1]))
            .layers[-1][:, 0]
        )
    network = network_for(with_mean_layer(config, -1) if start == "mean" else config)
    hidden = network.encode(features).layers[-1]
    mask = tf.cast(features["input_mask"], tf.float32)[..., None]
    return tf.math.divide_no_nan(tf.reduce_sum(hidden * mask, 1), tf.reduce_sum(mask, 1))


def fitted_head(
    sample: Examples, start: HeadStart, vectors: np.ndarray, weights: Weights, *, is_close: bool
) -> Weights:
    """Returns a head's first weights. `vectors` are the sample's `summaries`, and `weights` the encoder's."""
    task = sample.task
    found: Weights = {}
    config: Any = task.config
    if start == "mean":
        found |= _mean_layer(sample, vectors.mean(0))
        vectors = vectors - vectors.mean(0)
        vectors = (vectors - vectors.mean(1, keepdims=True)) / (vectors.std(1, keepdims=True) + 1e-6)
    if isinstance(config, BertConfig) and f"{config.TASK_POOLER.scope}/kernel" in task.shapes:
        scope, activation = config.TASK_POOLER
        gain = _POOLER_SPREAD / max((vectors - vectors.mean(0)).std(), 1e-3)
        found[f"{scope}/kernel"] = gain * np.eye(config.hidden_size)
        found[f"{scope}/bias"] = -gain * vectors.mean(0) + (2 * _POOLER_SPREAD if activation == "relu" else 0)
    found = {name: value.astype(np.float32) for name, value in found.items()}
    needed = config.parts(task.info).get("head's first layer", {})
    if task.NAME != "classify" or len(task.labels) > _MOST_LABELS or not needed.keys() <= weights.keys():
        return found
    hidden = tf.constant(vectors[:, None], tf.float32)
    with using_weights(weights | found):
        encoded = Encoded([hidden], list, hidden, lambda _: hidden)
        inputs = network_for(config).task_inputs(encoded, task.info.head.is_pooled).numpy()[:, 0]
    labels = np.array([row.labels[0] for row in sample.rows])
    return found | logistic_regression(
        inputs, labels, len(task.labels), _LOW_PENALTY if is_close else _USUAL_PENALTY
    )


def _mean_layer(sample: Examples, center: np.ndarray) -> Weights:
    """Returns the weights of a layer that averages the tokens.

    With queries of zero, attention is uniform. The feed-forward part adds nothing until it is trained.
    """
    config = sample.task.config
    rng = np.random.default_rng(0)
    scope = layer_scope(config.num_hidden_layers - 1)
    gain = _MEAN_GAIN * np.eye(config.hidden_size)
    shapes = {name: shape for name, shape in sample.task.shapes.items() if name.startswith(f"{scope}/")}
    weights: Weights = {name: np.full(shape, name.endswith("gamma"), float) for name, shape in shapes.items()}
    for name in (f"{scope}/attention/self/key/kernel", f"{scope}/intermediate/dense/kernel"):
        weights[name] = rng.normal(0, config.initializer_range, shapes[name])
    return weights | {
        f"{scope}/attention/self/value/kernel": gain,
        f"{scope}/attention/self/value/bias": -_MEAN_GAIN * center,
        f"{scope}/attention/output/dense/kernel": gain,
    }


def logistic_regression(inputs: np.ndarray, labels: np.ndarray, classes: int, strength: float) -> Weights:
    """Fits the head's last layer.

    The penalty is on the weights for inputs that are centred, and scaled to a length of about 1.
    """
    center = inputs.mean(0, dtype=float)
    scale = max(np.sqrt(np.square(inputs - center).sum(1).mean()), 1e-3)
    rows = np.hstack([(inputs - center) / scale, np.ones((len(inputs), 1))])
    right = (range(len(labels)), labels)
    # The bias has a little, or it would fall without end for a label that has no example.
    penalty = strength * np.append(np.ones(len(center)), 1e-3)

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(classes, -1)
        log_probabilities = special.log_softmax(rows @ weights.T, 1)
        errors = np.exp(log_probabilities)
        errors[right] -= 1
        loss = (penalty * weights**2).sum() / 2 - log_probabilities[right].sum()
        gradient = errors.T @ rows + penalty * weights
        return loss, gradient.ravel()

    first = np.zeros(classes * len(penalty))
    best = optimize.minimize(loss_and_gradient, first, jac=True, method="L-BFGS-B", options={"maxiter": 100})
    kernel, bias = np.split(best.x.reshape(classes, -1), [-1], 1)
    return {
        "output_weights": (kernel / scale).astype(np.float32),
        "output_bias": (bias[:, 0] - kernel @ center / scale).astype(np.float32),
    }
