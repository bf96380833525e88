"""How long work says how far it is. Notes and warnings go through `logging`."""

import contextlib
import logging
from collections.abc import Iterator
from typing import NamedTuple, Protocol


class Progress(Protocol):
    def __call__(self, stage: str, done: int, total: int | None, detail: str = "") -> None:
        """`done` of `total` units of `stage` are finished. The total is None while it is unknown."""


def no_progress(stage: str, done: int, total: int | None, detail: str = "") -> None:
    """Reports nothing. It is the default wherever a `Progress` is taken."""


@contextlib.contextmanager
def without_repeats() -> Iterator[None]:
    """Lets each note and warning through only once, for work that does the same for several models."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        was_said = message in said
        said.add(message)
        return not was_said

    # A logger's filter does not apply to the loggers below it, so each needs its own.
    names = [name for name in logging.root.manager.loggerDict if name.startswith("bertsmith.")]
    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, names):
            logger.addFilter(is_new)
            stack.callback(logger.removeFilter, is_new)
        yield


@contextlib.contextmanager
def quietly(*packages: str) -> Iterator[None]:
    """Holds back these packages' notes and warnings, for work that would repeat them."""
    with contextlib.ExitStack() as stack:
        for package in packages:
            logger = logging.getLogger(f"bertsmith.{package}")
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


class Message(NamedTuple):
    level: int
    text: str


@contextlib.contextmanager
def collecting_messages(package: str) -> Iterator[list[Message]]:
    """Collects a package's notes and warnings in the place of showing them, as a distant worker must."""
    messages = []

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            messages.append(Message(record.levelno, record.getMessage()))

    logger = logging.getLogger(f"bertsmith.{package}")
    collector = Collector()
    with contextlib.ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        stack.callback(setattr, logger, "propagate", logger.propagate)
        stack.callback(logger.removeHandler, collector)
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(collector)
        yield messages
