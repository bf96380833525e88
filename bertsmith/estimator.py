"""What a script used to take from `tf.estimator`."""

from bertsmith.errors import TrainingStopped
from bertsmith.training.bridge import as_tf_model_fn
from bertsmith.training.estimator import Estimator
from bertsmith.training.metrics import accuracy, auc, mean
from bertsmith.training.run_config import RunConfig
from bertsmith.training.spec import EstimatorSpec, Metric, ModeKeys

__all__ = [
    "Estimator",
    "EstimatorSpec",
    "Metric",
    "ModeKeys",
    "RunConfig",
    "TrainingStopped",
    "accuracy",
    "as_tf_model_fn",
    "auc",
    "mean",
]
