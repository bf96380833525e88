"""Lets scripts written for the original `import optimization` in a checkout."""

from bertsmith.tf1 import imports

if imports.is_enabled():  # Under `bertsmith run`, a `train_op` has to be an op.
    from bertsmith.tf1.optimization import *  # noqa: F403
else:
    from bertsmith.optimization import *  # noqa: F403
