"""Lets `import tokenization` work in a checkout, as it does in google-research/bert."""

import sys

from bertsmith import tokenization

sys.modules[__name__] = tokenization
