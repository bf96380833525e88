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
_MAX_WORKERS = 4  # One process reads for them all.

_TABLES = {"jsonl", "csv", "tsv", "parquet"}
_ALL_FORMATS = _TABLES | {"text", "html", "xml", "conll", "wikiextractor", "wikitext"}
# Each of these flags has an effect only on input in some formats.
_FORMATS_OF_FLAG = {
    "column_names": {"csv", "tsv"},
    "skip_bad_lines": _TABLES,
    "hard_wrapped": _TABLES | {"text"},
    "language": _ALL_FORMATS - {"conll"},
    "input_encoding": _ALL_FORMATS - {"parquet"},
    "on_bad_bytes": _ALL_FORMATS - {"parquet"},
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
        f"Processes that split sentences; by default one for each CPU, up to {_MAX_WORKERS}.",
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
    digest: bytes  # It covers the document from its start to the end of this part.

    @property
    def size(self) -> int:
        return sum(map(len, self.paragraphs)) + 100  # Short documents cost memory too.

    @property
    def rank(self) -> float:
        """Returns a uniform number in [0, 1]. Copies of a document share it, so all land on one side."""
        return int.from_bytes(self.digest[:8], "big") / 2**64


class _KeptPart(NamedTuple):
    part: Part
    is_heldout: bool


class _Sentences(NamedTuple):
    """A part as it is written."""

    lines: bytes
    starts_document: bool
    is_heldout: bool


def prepare(options: PrepareOptions, *, progress: Progress = no_progress) -> PrepareReport:
    """Writes a corpus, as `bertsmith prepare` does. Returns what went into it and what was dropped."""
    paths = corpus_files.find_files(options.input_file)
    written = {"--output_file": options.output_file, "--heldout_file": options.heldout_file}
    outputs.check_files(
        [(flag, path) for flag, path in written.items() if path], inputs=[*paths, *options.input_paths()]
    )
    extensions = collections.Counter(map(_extension, paths))
    report = PrepareReport(len(paths), extensions=dict(extensions.most_common()))
    reader = DocumentReader(options)
    split_batch = functools.partial(_split_into_sentences, language_code(options.language))
    parts = _hashed_parts(reader, paths, options, progress)
    with contextlib.ExitStack() as stack:
        training = _Output(stack, options.output_file, report.training)
        heldout = None
        heldout_rank = -1.0  # Documents up to this rank are held out, and none has a negative one.
        if options.heldout_file:
            heldout = _Output(stack, options.heldout_file, report.heldout)
            parts, lowest_rank = _look_ahead(parts)
            heldout_rank = max(options.heldout_fraction or _DEFAULT_HELDOUT_FRACTION, lowest_rank)
        seen = stack.enter_context(contextlib.closing(_Seen())) if options.deduplicate else None
        results = map_in_order(split_batch, _batches(parts, heldout_rank, seen, report), _workers(options))
        for batch in stack.enter_context(contextlib.closing(results)):
            for sentences in batch:
                output = heldout if heldout and sentences.is_heldout else training
                output.write(sentences.lines, starts_document=sentences.starts_document)
                report.replaced_characters += sentences.lines.count("\ufffd".encode())
        # These come before the files get their names, so that a refusal leaves none.
        _refuse_an_empty_corpus(options, report, reader)
        _check_unused_flags(options, reader.formats)
    report.empty_records = reader.empty_records
    report.skipped_lines = reader.bad_rows.count
    _warn(report, reader)
    return report


def _workers(options: PrepareOptions) -> int:
    if options.num_workers:
        return options.num_workers
    # Processes that are not forks import the caller's script, so those must be asked for.
    return min(usable_cpus(), _MAX_WORKERS) if can_fork() else 1


def _extension(path: str) -> str:
    """Returns how a file's name ends, with its compression, for the report."""
    found = re.search(r"(\.[a-z]\w{0,9})?(\.gz|\.bz2|\.xz|\.zst)?$", os.path.basename(path).lower())
    return found[0] if found else ""


def _hashed_parts(
    reader: DocumentReader, paths: list[str], options: PrepareOptions, progress: Progress
) -> Iterator[_HashedPart]:
    """Yields the parts of all the files, with digests that ignore case and spacing."""
    seeded_hasher = hashlib.sha256(f"{options.random_seed}:".encode())
    hasher = seeded_hasher.copy()
    documents = 0
    characters_since_report = 0
    for index, path in enumerate(paths):
        for paragraphs, starts_document, is_split in reader.read(path):
            if starts_document:
                hasher = seeded_hasher.copy()
                documents += 1
            if options.deduplicate or options.heldout_file:  # Nothing else reads the digest.
                hasher.update("".join(paragraphs).lower().encode().replace(b" ", b""))
            yield _HashedPart(paragraphs, starts_document, is_split, hasher.digest()[:16])
            characters_since_report += sum(map(len, paragraphs))
            if characters_since_report > 1_000_000:
                characters_since_report = 0
                progress("Reading files", index, len(paths), counted(documents, "document"))
    progress("Reading files", len(paths), len(paths), counted(documents, "document"))


def _look_ahead(parts: Iterator[_HashedPart]) -> tuple[Iterator[_HashedPart], float]:
    """Returns the same parts, and the lowest rank of the first documents, so that one can be held out."""
    first_parts = []
    size = 0
    for part in parts:
        first_parts.append(part)
        size += part.size
        if size > _LOOKAHEAD_CHARACTERS:
            break
    lowest_rank = min((part.rank for part in first_parts if part.starts_document), default=0)
    return itertools.chain(first_parts, parts), lowest_rank


def _batches(
    parts: Iterator[_HashedPart], heldout_rank: float, seen: "_Seen | None", report: PrepareReport
) -> Iterator[list[_KeptPart]]:
    """Yields batches of the parts that are no repeats."""
    batch = []
    size = 0
    is_heldout = False
    # A long document may repeat only the beginning of another. It then starts with its first new part.
    starts_document = False
    for part in parts:
        if part.starts_document:
            is_heldout = part.rank <= heldout_rank
            starts_document = True
        if seen and not seen.add(part.digest):
            if part.starts_document:
                report.repeated_documents += 1
            continue
        batch.append(_KeptPart(Part(part.paragraphs, starts_document, part.is_split), is_heldout))
        starts_document = False
        size += part.size
        if size > BATCH_CHARACTERS:
            yield batch
            batch = []
            size = 0
    yield batch


def _split_into_sentences(language: str, batch: list[_KeptPart]) -> list[_Sentences]:
    results = []
    for part, is_heldout in batch:
        if part.is_split:
            lines = part.paragraphs
        else:
            lines = [line for paragraph in part.paragraphs for line in split_sentences(paragraph, language)]
        results.append(_Sentences("\n".join(lines).encode() + b"\n", part.starts_document, is_heldout))
    return results


class _Output:
    """Writes a corpus, compressed as its name says, and counts what goes into it."""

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
        """Adds a digest, and returns whether it is new."""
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
    """Warns of each flag that was given, and had no effect on input in these formats."""
    defaults = PrepareOptions(input_file=options.input_file, output_file=options.output_file)
    on_format = (
        f"on input in the format {' or '.join(sorted(formats))}. If that is wrong, give --input_format"
    )
    if options.chosen_column != defaults.chosen_column and not formats & (_TABLES | {"conll"}):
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
