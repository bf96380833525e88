"""The engine that trains any `model_fn`, and what a script used to take from `tf.estimator`."""

from typing import TYPE_CHECKING

from bertsmith.lazy import public_names

if TYPE_CHECKING:
    from bertsmith.errors import TrainingStopped
    from bertsmith.estimator.config import RunConfig
    from bertsmith.estimator.metrics import Metric, accuracy, auc, f1, mean, precision, recall
    from bertsmith.estimator.spec import EstimatorSpec, ModeKeys
    from bertsmith.runs.estimator import Estimator
    from bertsmith.tf1.bridge import as_tf_model_fn

__all__, __getattr__, __dir__ = public_names(
    __name__,
    {
        "errors": "TrainingStopped",
        "estimator.config": "RunConfig",
        "estimator.metrics": "Metric accuracy auc f1 mean precision recall",
        "estimator.spec": "EstimatorSpec ModeKeys",
        "runs.estimator": "Estimator",
        "tf1.bridge": "as_tf_model_fn",
    },
)
