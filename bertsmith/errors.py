"""The ways a command ends that call for a message, not a traceback."""

import importlib
from collections.abc import Sequence
from types import ModuleType


class BertsmithError(ValueError):
    """Its message names the cause and the fix, so the command line prints it without a traceback."""


class Diverged(BertsmithError):
    """The loss became NaN or infinite."""


class TrainingStopped(Exception):
    """Training was asked to stop, and has saved. The same call continues it."""

    def __init__(self, step: int, reason: str) -> None:
        super().__init__(step, reason)
        self.step = step
        self.reason = reason

    def __str__(self) -> str:
        saved = f"and saved at step {self.step:,}" if self.step else "before the first step"
        return f"Stopped by {self.reason} {saved}. Run the same command to continue."


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BertsmithError(
            f"{purpose} needs the package {module.partition('.')[0]}. "
            f"Install it from the bertsmith checkout with: pip install '.[{extra}]'"
        ) from error


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listing(names: Sequence[str], limit: int = 8) -> str:
    """Returns the first few of `names`, for a message."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
