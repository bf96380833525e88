"""How long work says how far it is. Notes and warnings go through `logging`."""

from typing import Protocol


class Progress(Protocol):
    def __call__(self, stage: str, done: int, total: int | None, detail: str = "") -> None:
        """`done` of `total` units of `stage` are finished. The total is None while it is unknown."""


def no_progress(stage: str, done: int, total: int | None, detail: str = "") -> None:
    """The default wherever a `Progress` is taken."""
