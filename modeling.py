"""Lets scripts written for the original `import modeling` in a checkout."""

from bertsmith.modeling import *  # noqa: F403
