"""Reads the passages or the queries of a search task, each of which has an id, as BEIR and MS MARCO do."""

import contextlib
import dataclasses
import hashlib
import itertools
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError, counted, listing
from bertsmith.files import kinds
from bertsmith.progress import quietly
from bertsmith.readers import delimited
from bertsmith.readers.data_file import DataFile, peek_lines, skip_blank_lines
from bertsmith.readers.delimited import Record, name_key
from bertsmith.readers.labels import as_label
from bertsmith.readers.rows import BadRows, Choice, Table, Text, as_text, none_if_missing, open_rows
from bertsmith.text.fingerprints import fingerprint

logger = logging.getLogger(__name__)


class _Names(NamedTuple):
    """These are keys of columns' names, in the order of preference."""

    texts: tuple[str, ...]
    ids: tuple[str, ...]


_WHOLE_TEXTS = ("text", "contents")
_BODIES = ("passage", "document", "body", "content", "abstract", "answer", "positive", "context")
_OF_PASSAGES = _Names(
    texts=(*_WHOLE_TEXTS, *_BODIES, "question"),  # A corpus of duplicate questions has nothing else.
    ids=("id", "docid", "corpusid", "passageid", "documentid", "pid", "docno"),
)
_OF_QUERIES = _Names(texts=("query", "question", *_WHOLE_TEXTS), ids=("queryid", "qid", "topicid", "id"))
_ID_AND_COLUMNS = re.compile(r"[^\t ]+\t.*\t.*")
_LINES_THAT_DECIDE = 20
_ID_AND_TEXT = re.compile(r"[^\t ]+\t[^\t]*")
_TREC_MARKUP = re.compile(r"\s*(<(doc|top|topics?|\?xml)\b|\.I \d+\s*$)", re.IGNORECASE)
_PLAIN_TEXT_HINT = "For a text on each line, end the file's name in .txt."


class Entry(NamedTuple):
    """A passage or a query."""

    line: int
    id: str | None
    title: str
    body: str

    @property
    def text(self) -> str:
        """What is searched: the title and the body, as in BEIR."""
        return f"{self.title} {self.body}".strip()


class Passage(NamedTuple):
    text: str
    place_in_corpus: int | None = None


def as_id(file: DataFile, line: int, name: str, value: object) -> str:
    """Returns an id as a string, so that it is the same in JSON as in a table."""
    return as_label(as_text(file, line, name, value))


def _read_entries(
    file: DataFile, names: _Names, *, skip_bad_lines: bool | None, is_quiet: bool = False
) -> Iterator[Entry]:
    """Streams a table, or lines of an id and a text with a tab between them, or lines of text without ids."""
    lines = skip_blank_lines(iter(()) if file.is_parquet else file.numbered_lines())
    top, lines = peek_lines(lines, _LINES_THAT_DECIDE)
    if top and _TREC_MARKUP.match(top[0]):
        raise file.error(1, "this is markup. Save it as JSON Lines, with an id and a text in each line.")

    chooser = _EntryColumns(names)
    bad_rows = BadRows(skip=bool(skip_bad_lines))
    has_header = bool(top and chooser.header_names(top[0]))
    kind = kinds.decide_kind(file.path, top, kinds.ROWS_OR_LINES, header_names=chooser.header_names)
    is_id_and_text = all(_ID_AND_TEXT.fullmatch(line) for line in top if line.strip())
    if top and kind in ("text", "csv") and is_id_and_text and not has_header:
        for number, line in lines:
            id, tab, text = line.partition("\t")
            if tab:
                yield Entry(number, as_id(file, number, "id", id), "", text)
            elif line.strip():
                bad_rows(file.error(number, "there is no tab between an id and a text. Add it."))
    elif top and not has_header and all(_ID_AND_COLUMNS.fullmatch(line) for line in top if line.strip()):
        raise file.error(
            1, "this table has no header. Add one that names its columns, such as id, title and text."
        )
    elif kind == "text":
        yield from (Entry(number, None, "", line) for number, line in lines if line.strip())
    else:
        with quietly("readers") if is_quiet else contextlib.nullcontext():
            found = open_rows(file, lines, chooser, bad_rows, kind=kind, is_held=False)
        yield from (Entry(row.line, row.id, *row.texts) for row in (found.rows if found else ()))
    if not is_quiet:
        bad_rows.report()


@dataclasses.dataclass(frozen=True)
class _EntryColumns:
    """The `ColumnChooser` for a table of passages or queries. A row's texts are its title and its body."""

    names: _Names

    def rules(self) -> delimited.Rules:
        return delimited.Rules(known_names=self._known_names)

    def header_names(self, line: str) -> list[str]:
        return delimited.header_names(line, self._known_names)

    def _known_names(self, header: Sequence[str]) -> int:
        if not _find(header, self.names.texts):
            return 0
        return 2 if _find(header, self.names.ids) else 1

    def choose(self, table: Table) -> Choice:
        table.sample_names()
        body = _find(table.names, self.names.texts)
        if not body:
            seen = listing([repr(name[:40]) for name in table.names])
            raise table.error(f"found no text column among {seen}. Name it text. {_PLAIN_TEXT_HINT}")
        bodies = [name for name in table.names if name_key(name) in _BODIES]
        if body in bodies and len(bodies) > 1:
            raise table.error(
                f"the text could be {' or '.join(bodies)}. Put all of it in a column named text."
            )
        title = _find(table.names, ["title"])
        id = _find(table.names, self.names.ids)
        columns = [name for name in (id, title, body) if name]
        unread = [name for name in table.names if name and name not in columns]
        not_read = f" Not read: {listing(unread)}." if unread else ""
        logger.info(f"{table.file}: reading {listing(columns)}.{not_read}")

        def take(record: Record) -> Text:
            file = table.file
            values = record.values
            has_title = title and none_if_missing(values.get(title)) is not None
            title_text = as_text(file, record.line, title, values[title]) if title and has_title else ""
            body_text = as_text(file, record.line, body, values.get(body))
            own_id = as_id(file, record.line, id, values.get(id)) if id else None
            return Text(record.line, (title_text, body_text), id=own_id)

        return Choice([body], [], columns, take)


def _find(names: Sequence[str], keys: Sequence[str]) -> str | None:
    """Returns the name that has the earliest of these keys."""
    return next((name for key in keys for name in names if name_key(name) == key), None)


def read_queries(file: DataFile, *, skip_bad_lines: bool | None) -> dict[str, str]:
    """Returns each query's text by its id."""
    queries: dict[str, str] = {}
    for entry in _read_entries(file, _OF_QUERIES, skip_bad_lines=skip_bad_lines):
        if entry.id is None:
            raise _lacks_ids(file)
        if queries.setdefault(entry.id, entry.text) != entry.text:
            raise file.error(entry.line, f"another query has the id {entry.id!r}. Give each its own.")
    return queries


class SearchCorpus:
    """The passages of a file. Their texts are not held, so the file is read again each time they are needed.

    Each passage has a place, which is its rank by id. That breaks ties in a ranking as trec_eval does.
    """

    def __init__(self, file: DataFile, *, skip_bad_lines: bool | None) -> None:
        if files.exists(file.path) and not files.is_rereadable(file.path):
            raise BertsmithError(f"--corpus_file is read more than once, and {file} is a pipe. Give a file.")
        self.file = file
        self._skip_bad_lines = skip_bad_lines
        self.digest = ""

        ids: list[str] = []

        def fingerprints() -> Iterator[int]:
            for entry in self._entries():
                ids.append(entry.id or "")
                # A file of pairs may have a passage with its title or without it.
                body = fingerprint(entry.body)
                yield from (body, fingerprint(entry.text) if entry.title else body)

        by_line = np.fromiter(fingerprints(), np.uint64)  # [2 * passages]
        if not ids:
            raise file.error(1, "the file is empty, or has no passages. Check that it was saved in full.")
        self.size = len(ids)
        self._has_ids = any(ids)
        order = sorted(range(self.size), key=ids.__getitem__)
        for one, other in itertools.pairwise(order if self._has_ids else ()):
            if ids[one] == ids[other]:
                raise BertsmithError(f"Two passages in {file} have the id {ids[one]!r}. Give each its own.")
        self._places = np.argsort(order)  # They are in the order of the file.

        sorting = np.argsort(by_line)
        self._fingerprints = by_line[sorting]
        self._places_by_fingerprint = self._places[sorting // 2].astype(np.int32)
        logger.info(f"{file}: {counted(self.size, 'passage')} to search.")

    def _entries(self) -> Iterator[Entry]:
        """Reads the file. The first reading notes its digest, and later ones check it."""
        digest = hashlib.sha256()
        for entry in _read_entries(
            self.file, _OF_PASSAGES, skip_bad_lines=self._skip_bad_lines, is_quiet=bool(self.digest)
        ):
            digest.update(f"{entry.id}\t{entry.text}\n".encode(errors="surrogatepass"))
            yield entry
        if self.digest not in ("", digest.hexdigest()):
            raise BertsmithError(f"{self.file} has changed while it was in use. Run the command again.")
        self.digest = digest.hexdigest()

    def _placed_entries(self) -> Iterator[tuple[int, Entry]]:
        for index, entry in enumerate(self._entries()):
            if index < self.size:  # A file that has grown is refused at its end.
                yield int(self._places[index]), entry

    def passages(self) -> Iterator[tuple[int, str]]:
        """Yields each passage's place and text."""
        return ((place, entry.text) for place, entry in self._placed_entries())

    def look_up(self, ids: Collection[str]) -> dict[str, Passage]:
        """Returns those of these passages that the corpus has."""
        if not self._has_ids:
            raise _lacks_ids(self.file)
        entries = self._placed_entries()
        return {
            entry.id: Passage(entry.text, place) for place, entry in entries if entry.id and entry.id in ids
        }

    def places_of(self, text: str) -> list[int]:
        """Returns the places of the passages that are this text, but for case and spacing."""
        wanted = np.uint64(fingerprint(text))
        start = np.searchsorted(self._fingerprints, wanted, "left")
        end = np.searchsorted(self._fingerprints, wanted, "right")
        return sorted(set(self._places_by_fingerprint[start:end].tolist()))


def _lacks_ids(file: DataFile) -> BertsmithError:
    return BertsmithError(
        f"{file} has no ids, which the judgements need. Give it a column named id, "
        "or begin each line with an id and a tab."
    )
