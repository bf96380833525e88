"""What code written for `tf.estimator` may do that would go wrong here, late or in silence."""

import contextlib
import logging
from collections.abc import Iterator

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.spec import EstimatorSpec

logger = logging.getLogger(__name__)

_RANDOM_OPS = ("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal", "Multinomial")


class ForeignMetrics(BertsmithError):
    def __init__(self) -> None:
        super().__init__(
            "model_fn uses tf.metrics, whose variables this Estimator does not keep. Use the functions of "
            "bertsmith.estimator: mean, accuracy, precision, recall, f1 and auc."
        )


@contextlib.contextmanager
def naming_lost_metrics() -> Iterator[None]:
    """Explains the error that a call of the old `tf.metrics` gives, since that name is now Keras's module."""
    try:
        yield
    except AttributeError as error:
        if getattr(error.obj, "__name__", "").endswith("keras.metrics"):
            raise ForeignMetrics from error
        raise


def check_graph(spec: EstimatorSpec, is_training: bool) -> None:
    """Looks at the default graph, in which `model_fn` has just returned `spec`."""
    graph = tf.compat.v1.get_default_graph()
    operations = graph.get_operations()
    if any(op.type == "RestoreV2" for op in operations):
        raise BertsmithError(
            "model_fn calls init_from_checkpoint. Return EstimatorSpec(init_checkpoint=...) instead."
        )
    if not isinstance(spec, EstimatorSpec):
        raise BertsmithError(f"model_fn returned {type(spec)}, not bertsmith's EstimatorSpec.")
    has_objects = any(hasattr(metric, "update_state") for metric in spec.eval_metric_ops.values())
    if has_objects or graph.get_collection(tf.compat.v1.GraphKeys.METRIC_VARIABLES):
        raise ForeignMetrics
    random_ops = [op for op in operations if op.type in _RANDOM_OPS and "/Initializer/" not in op.name]
    if is_training and random_ops:
        logger.warning(
            f"model_fn draws random numbers ({random_ops[0].name}), as tf.nn.dropout does, so resuming "
            "will not be exact. Use bertsmith.modeling.dropout, which depends only on the seed and "
            "the step."
        )
