"""Drawing: bars and colour on a terminal, plain lines in a log file.

Results go to standard output; notes, warnings and progress go to standard error.
"""

import contextlib
import datetime
import logging
import re
import textwrap
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

import rich.progress
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from bertsmith.progress import Progress

# Markup and emoji codes are off, so that users' text stays text.
stdout = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
stderr = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_SECONDS_BETWEEN_LOG_LINES = 10
_WIDEST_TABLE_IN_A_FILE = 1000
# These stages have names that would tell a user little.
_STAGE_TITLES = {
    "read": "reading the text",
    "split": "splitting sentences",
    "match": "finding repeats",
    "clean": "cleaning",
    "join": "writing the output",
    "count words": "counting words",
    "Merging pieces": "merging pieces",
    "tokenize": "tokenizing",
    "hold out": "setting text aside",
    "pair": "making examples",
    "mask": "masking and shuffling",
    "verify": "verifying shards",
    "teacher": "running the teacher",
}


def plain(value: object, style: str = "") -> Text:
    """Returns text that is safe to print.

    Control characters could steer the terminal, so they are spelled out.
    """
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda m: ascii(m[0])[1:-1], str(value)), style)


def error(message: str) -> None:
    stderr.print(Text.assemble(("error: ", "bold red"), plain(message)))


def print_facts(facts: Mapping[str, object]) -> None:
    """Prints aligned `name  value` lines."""
    width = max(map(len, facts), default=0) + 2
    for name, value in facts.items():
        stdout.print(Text.assemble(plain(name.ljust(width), "bold"), plain(value)))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table whose first column names the rows and whose others are aligned as numbers."""
    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        table.add_column(plain(title), justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    if not stdout.is_terminal:  # A log file has no edge, and a folded name could not be searched for.
        wide_page = stdout.options.update_width(_WIDEST_TABLE_IN_A_FILE)
        table.width = stdout.measure(table, options=wide_page).maximum
    stdout.print(table)


class _LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        stderr.print(Text.assemble((prefix, "bold yellow"), plain(record.getMessage())))


@contextlib.contextmanager
def showing_logs() -> Iterator[None]:
    logger = logging.getLogger("bertsmith")
    handler = _LogHandler()
    level = logger.level
    propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # absl gives the root logger a handler, which would print each line again.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


class _Bars(rich.progress.Progress):
    """Draws a bar for each stage, with its detail below it."""

    def __init__(self) -> None:
        super().__init__(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.MofNCompleteColumn(),
            rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=stderr,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._stages: dict[str, rich.progress.TaskID] = {}

    def get_renderables(self) -> Iterable[RenderableType]:
        for task in self.tasks:
            # Two spaces set the detail's parts apart, and a line breaks only there.
            parts = re.sub(r"(?<! ) (?! )", "\0", task.fields["detail"])
            lines = textwrap.wrap(parts, max(self.console.width - 2, 1), break_on_hyphens=False)
            detail = [plain("  " + line.replace("\0", " "), "dim") for line in lines]
            yield Group(self.make_tasks_table([task]), *detail)

    def __call__(self, stage: str, done: int, total: int | None, detail: str = "") -> None:
        if stage not in self._stages:
            title = _STAGE_TITLES.get(stage, stage)
            self._stages[stage] = self.add_task(title, total=total, completed=done, detail=detail)
        elif self.tasks[self._stages[stage]].finished and done != total:
            self.reset(self._stages[stage], total=total, completed=done, detail=detail)
        self.update(self._stages[stage], completed=done, total=total, detail=detail)


class _Lines:
    """Reports progress where there is no terminal, as in a log file, with a line every few seconds.

    A stage is a part of a job, such as tokenizing. Its end gets a line too, if the stage has had one before
    or has a detail to tell, such as a loss.
    """

    def __init__(self) -> None:
        self._first: dict[str, tuple[float, int]] = {}
        self._announced: set[str] = set()
        self._printed_at = time.monotonic()

    def __call__(self, stage: str, done: int, total: int | None, detail: str = "") -> None:
        now = time.monotonic()
        began_at, began_with = self._first.setdefault(stage, (now, done))
        if done == total:  # A stage such as an evaluation may come again, and is then timed anew.
            del self._first[stage]
            if stage not in self._announced and not detail:
                return
            self._announced.discard(stage)
        elif now - self._printed_at < _SECONDS_BETWEEN_LOG_LINES:
            return
        else:
            self._announced.add(stage)
        self._printed_at = now
        title = _STAGE_TITLES.get(stage, stage)
        parts = [f"{title} {done:,}" + (f"/{total:,}" if total else ""), detail]
        if total and began_with < done < total:
            seconds = (now - began_at) * (total - done) / (done - began_with)
            parts.append(f"{datetime.timedelta(seconds=round(seconds))} left")
        stderr.print(plain("  ".join(filter(None, parts))))


@contextlib.contextmanager
def progress() -> Iterator[Progress]:
    if stderr.is_terminal:
        with _Bars() as bars:
            yield bars
    else:
        yield _Lines()
