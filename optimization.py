"""Lets scripts written for the original `import optimization` in a checkout."""

from bertsmith.optimization import *  # noqa: F403
