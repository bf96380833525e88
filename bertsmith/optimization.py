"""The optimizer, under the names of the original's optimization.py."""

from bertsmith.training.bridge import as_train_op
from bertsmith.training.optimizers import AdamWeightDecayOptimizer, create_optimizer

__all__ = ["AdamWeightDecayOptimizer", "as_train_op", "create_optimizer"]
