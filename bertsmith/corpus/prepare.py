"""Raw text to a corpus: one sentence a line, and a blank line between documents."""

import collections
import contextlib
import dataclasses
import functools
import gzip
import hashlib
import itertools
import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from xopen import xopen

from bertsmith import files
from bertsmith.data import corpus_files
from bertsmith.errors import BertsmithError, counted
from bertsmith.files import outputs
from bertsmith.files.lines import name_of
from bertsmith.machine.workers import can_fork, map_in_order, usable_cpus
from bertsmith.options import REQUIRED, PathName, option
from bertsmith.progress import Progress, no_progress
from bertsmith.readers.documents import DocumentOptions, DocumentReader, Part
from bertsmith.text.sentences import language_code, split_sentences

logger = logging.getLogger(__name__)

_DEFAULT_HELDOUT_FRACTION = 0.01
_LOOKAHEAD_CHARACTERS = 4_000_000
BATCH_CHARACTERS = 2_000_000
_MOST_WORKERS = 4  # One process reads for them all.
_RECORDS = {"jsonl", "csv", "tsv", "parquet"}
_LINES = {"text", "html", "xml", "conll", "wikiextractor", "wikitext"}
_FORMATS_OF_FLAG = {
    "column_names": {"csv", "tsv"},
    "skip_bad_lines": _RECORDS,
    "hard_wrapped": _RECORDS | {"text"},
    "language": _RECORDS | _LINES - {"conll"},
    "input_encoding": _RECORDS - {"parquet"} | _LINES,
    "on_bad_bytes": _RECORDS - {"parquet"} | _LINES,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrepareOptions(DocumentOptions):
    """Turn raw text into a corpus with one sentence a line.

    bertsmith prepare --input_file=my_text --output_file=corpus.txt --heldout_file=heldout.txt
    """

    output_file: PathName = option(
        REQUIRED, "The corpus to write. It is compressed if it ends in .gz, .bz2, .xz or .zst."
    )
    language: str = option(
        "en", "The code of the language whose abbreviations to know. en suits Chinese too."
    )
    deduplicate: bool = option(False, "Drop documents that repeat an earlier one, but for case and spacing.")
    heldout_file: PathName | None = option(None, "Where to set whole documents aside for evaluation.")
    heldout_fraction: float | None = option(
        None, f"The share of documents to set aside; {_DEFAULT_HELDOUT_FRACTION} if not given."
    )
    random_seed: int = option(12345, "Decides, along with their text, which documents are set aside.")
    num_workers: int | None = option(
        None,
        f"Processes that split sentences; by default one for each CPU, up to {_MOST_WORKERS}.",
        minimum=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.heldout_fraction is not None:
            if not 0 < self.heldout_fraction < 1:
                raise BertsmithError(
                    f"--heldout_fraction is {self.heldout_fraction}, but must be between 0 and 1, like 0.05."
                )
            if not self.heldout_file:
                raise BertsmithError("--heldout_fraction needs --heldout_file, to put those documents in.")


@dataclasses.dataclass
class Tally:
    documents: int = 0
    sentences: int = 0
    bytes: int = 0


@dataclasses.dataclass
class PrepareReport:
    input_files: int
    training: Tally = dataclasses.field(default_factory=Tally)
    heldout: Tally = dataclasses.field(default_factory=Tally)
    repeated_documents: int = 0
    empty_records: int = 0
    skipped_lines: int = 0
    replaced_characters: int = 0
    extensions: dict[str, int] = dataclasses.field(default_factory=dict)  # Input files, commonest first.


class _HashedPart(NamedTuple):
    paragraphs: list[str]
    starts_document: bool
    is_split: bool
    digest: bytes  # Of the document from its start to the end of this part.

    @property
    def size(self) -> int:
        return sum(map(len, self.paragraphs)) + 100  # Short documents cost memory too.

    @property
    def rank(self) -> float:
        """Uniform in [0, 1], and the same for all copies of a document, so they land on the same side."""
        return int.from_bytes(self.digest[:8], "big") / 2**64


def prepare(options: PrepareOptions, *, progress: Progress = no_progress) -> PrepareReport:
    """`bertsmith prepare`: writes the corpus, and returns what went into it and what was dropped."""
    paths = corpus_files.find_files(options.input_file)
    wanted = {"--output_file": options.output_file, "--heldout_file": options.heldout_file}
    outputs.check_files(
        [(flag, path) for flag, path in wanted.items() if path], inputs=[*paths, *options.input_paths()]
    )
    extensions = collections.Counter(map(_extension, paths))
    report = PrepareReport(len(paths), extensions=dict(extensions.most_common()))
    reader, language = DocumentReader(options), language_code(options.language)
    parts = _hashed_parts(reader, paths, options, progress)
    # Processes that are not forks import the caller's script, so those must be asked for.
    workers = options.num_workers or (min(usable_cpus(), _MOST_WORKERS) if can_fork() else 1)
    with contextlib.ExitStack() as stack:
        training = heldout = _Output(stack, options.output_file, report.training)
        heldout_rank = -1.0
        if options.heldout_file:
            heldout = _Output(stack, options.heldout_file, report.heldout)
            parts, lowest_rank = _look_ahead(parts)
            heldout_rank = max(options.heldout_fraction or _DEFAULT_HELDOUT_FRACTION, lowest_rank)
        seen = stack.enter_context(contextlib.closing(_Seen())) if options.deduplicate else None
        batches = _batches(parts, heldout_rank, seen, report)
        results = map_in_order(functools.partial(_as_lines, language), batches, workers)
        for batch in stack.enter_context(contextlib.closing(results)):
            for is_heldout, starts_document, lines in batch:
                output = heldout if is_heldout else training
                output.write(lines, starts_document=starts_document)
                report.replaced_characters += lines.count("\ufffd".encode())
        _refuse_an_empty_corpus(options, report, reader)
        _check_unused_flags(options, reader.formats)
    report.empty_records, report.skipped_lines = reader.empty_records, reader.bad_rows.count
    _warn(report, reader)
    return report


def _extension(path: str) -> str:
    found = re.search(r"(\.[a-z]\w{0,9})?(\.gz|\.bz2|\.xz|\.zst)?$", os.path.basename(path).lower())
    return found[0] if found else ""


def _hashed_parts(
    reader: DocumentReader, paths: list[str], options: PrepareOptions, progress: Progress
) -> Iterator[_HashedPart]:
    seeded = hasher = hashlib.sha256(f"{options.random_seed}:".encode())
    documents = characters = reported_at = 0
    for index, path in enumerate(paths):
        for paragraphs, starts_document, is_split in reader.read(path):
            if starts_document:
                hasher = seeded.copy()
                documents += 1
            if options.deduplicate or options.heldout_file:  # Nothing else reads the digest.
                hasher.update("".join(paragraphs).lower().encode().replace(b" ", b""))
            yield _HashedPart(paragraphs, starts_document, is_split, hasher.digest()[:16])
            characters += sum(map(len, paragraphs))
            if characters > reported_at + 1_000_000:
                reported_at = characters
                progress("Reading files", index, len(paths), counted(documents, "document"))
    progress("Reading files", len(paths), len(paths), counted(documents, "document"))


def _look_ahead(parts: Iterator[_HashedPart]) -> tuple[Iterator[_HashedPart], float]:
    """The same parts, and the lowest rank among the first documents, so that a small corpus holds one out."""
    first, size = [], 0
    for part in parts:
        first.append(part)
        size += part.size
        if size > _LOOKAHEAD_CHARACTERS:
            break
    return itertools.chain(first, parts), min((p.rank for p in first if p.starts_document), default=0)


def _batches(
    parts: Iterator[_HashedPart], heldout_rank: float, seen: "_Seen | None", report: PrepareReport
) -> Iterator[list[tuple[bool, Part]]]:
    """The parts that are no repeats, each with whether it is held out."""
    batch, size, is_heldout, unwritten = [], 0, False, False
    for part in parts:
        if part.starts_document:
            is_heldout, unwritten = part.rank <= heldout_rank, True
        if seen and not seen.add(part.digest):
            if part.starts_document:
                report.repeated_documents += 1
            continue
        batch.append((is_heldout, Part(part.paragraphs, unwritten, part.is_split)))
        size, unwritten = size + part.size, False
        if size > BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def _as_lines(language: str, batch: list[tuple[bool, Part]]) -> list[tuple[bool, bool, bytes]]:
    """For each part: whether it is held out, whether it starts a document, and its sentences as lines."""
    results = []
    for is_heldout, (texts, starts_document, is_split) in batch:
        lines = texts if is_split else [line for text in texts for line in split_sentences(text, language)]
        results.append((is_heldout, starts_document, "\n".join(lines).encode() + b"\n"))
    return results


class _Output:
    def __init__(self, stack: contextlib.ExitStack, path: str, tally: Tally) -> None:
        self._tally = tally
        self._file: BinaryIO | gzip.GzipFile = stack.enter_context(files.atomic_write(path))
        extension = os.path.splitext(path)[1]
        if extension == ".gz":  # xopen's bytes would depend on which of its compressors a platform has.
            self._file = stack.enter_context(gzip.GzipFile("", "wb", 6, self._file, mtime=0))
        elif extension in (".bz2", ".xz", ".zst"):
            self._file = stack.enter_context(xopen(self._file, "wb", threads=0, format=extension[1:]))

    def write(self, lines: bytes, *, starts_document: bool) -> None:
        data = b"\n" + lines if starts_document and self._tally.documents else lines
        self._file.write(data)
        if starts_document:
            self._tally.documents += 1
        self._tally.sentences += lines.count(b"\n")
        self._tally.bytes += len(data)


class _Seen:
    """A set of digests in SQLite's nameless temporary file, so that memory stays flat."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -32000;"
            "CREATE TABLE seen (digest BLOB PRIMARY KEY) WITHOUT ROWID;"
        )

    def add(self, digest: bytes) -> bool:
        """Whether the digest is new."""
        try:
            return self._database.execute("INSERT OR IGNORE INTO seen VALUES (?)", (digest,)).rowcount == 1
        except sqlite3.OperationalError as error:
            raise BertsmithError(
                f"--deduplicate cannot write its temporary file ({error}). Set TMPDIR to a folder with room."
            ) from None

    def close(self) -> None:
        self._database.close()


def _refuse_an_empty_corpus(options: PrepareOptions, report: PrepareReport, reader: DocumentReader) -> None:
    if report.training.documents:
        return
    if report.heldout.documents:
        raise BertsmithError(
            f"Every document ({report.heldout.documents:,} in all) is held out, leaving none to train on. "
            "Lower --heldout_fraction, or cut the text into more documents with --document_boundary."
        )
    cause = reader.bad_rows.first or "Check the path."
    raise BertsmithError(f"--input_file: there is no text in {name_of(options.input_file)}. {cause}")


def _warn(report: PrepareReport, reader: DocumentReader) -> None:
    if report.skipped_lines:
        logger.warning(f"Bad lines were skipped. The first is {reader.bad_rows.first}")
    if report.training.sentences < 1.5 * report.training.documents:
        logger.info(
            "Most documents have one sentence, so create-data will make no sentence pairs. If they belong "
            "together, pass --document_boundary=file."
        )
    elif report.training.documents == 1 and not report.heldout.documents and reader.formats == {"text"}:
        logger.warning("The corpus is one document. If each line is one, pass --document_boundary=line.")


def _check_unused_flags(options: PrepareOptions, formats: set[str]) -> None:
    defaults = PrepareOptions(input_file=options.input_file, output_file=options.output_file)
    on_format = (
        f"on input in the format {' or '.join(sorted(formats))}. If that is wrong, give --input_format"
    )
    if options.chosen_column != defaults.chosen_column and not formats & (_RECORDS | {"conll"}):
        problem = f"--text_column has no effect {on_format}."
        if options.input_format == "auto":  # The other columns would be in the corpus.
            raise BertsmithError(f"{problem} If it is right, leave the flag out.")
        logger.warning(problem)
    reasons = {flag: on_format for flag, own in _FORMATS_OF_FLAG.items() if not own & formats}
    if options.document_boundary == "line":
        reasons["hard_wrapped"] = "with --document_boundary=line"
    if not options.heldout_file:
        reasons["random_seed"] = "without --heldout_file"
    for flag, reason in reasons.items():
        if getattr(options, flag) != getattr(defaults, flag):
            logger.warning(f"--{flag} has no effect {reason}.")
