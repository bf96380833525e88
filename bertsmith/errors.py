"""The error that is the user's to fix."""

import importlib
from types import ModuleType


class BertsmithError(ValueError):
    """Its message names the cause and the fix, so the command line prints it without a traceback."""


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BertsmithError(
            f"{purpose} needs the package {module.partition('.')[0]}. "
            f"Install it from the bertsmith checkout with: pip install '.[{extra}]'"
        ) from error
