"""The optimizer, under the names of the original's optimization.py."""

from bertsmith.estimator.optimizers import AdamWeightDecayOptimizer, create_optimizer
from bertsmith.tf1.bridge import as_train_op

__all__ = ["AdamWeightDecayOptimizer", "as_train_op", "create_optimizer"]
