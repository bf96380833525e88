"""The Estimator that the commands and users' programs get."""

from bertsmith.estimator.estimator import BaseEstimator
from bertsmith.estimator.spec import Shapes, Values
from bertsmith.formats.warm_start import values_from


class Estimator(BaseEstimator):
    """Trains, evaluates and runs a `model_fn`. `BaseEstimator` has the methods and their contract.

    The engine knows no model and no hub. This class adds the one thing that needs them: an `EstimatorSpec`
    may give any name of a model as its `init_checkpoint`.
    """

    def read_model(self, name: str, shapes: Shapes) -> Values:
        return values_from(name, shapes)
