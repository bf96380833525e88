"""The first stage of `prepare`: ranges of raw files become pieces of documents, still in paragraphs."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator

from bertsmith.corpus.pieces import Document, Job
from bertsmith.corpus.report import Fates
from bertsmith.jobs.input_files import MAX_TASK_BYTES, ByteRange, InputFile, share_out, task_bytes_for
from bertsmith.jobs.tasks import Task, TaskFiles
from bertsmith.progress import Message, collecting_messages
from bertsmith.readers.documents import DocumentReader, Part

MAX_DOCUMENT_CHARACTERS = 8_000_000  # A longer one travels in fragments.
_PIECES_BEFORE_THEY_GROW = 64
_MESSAGES_KEPT = 20


@dataclasses.dataclass
class Findings:
    """The result of a `ReadTask`: the pieces that it wrote, and what it met in its files."""

    pieces: list[str] = dataclasses.field(default_factory=list)
    documents: int = 0
    characters: int = 0
    lowest_rank: float = 1.0
    dropped: dict[str, Fates] = dataclasses.field(default_factory=dict)  # These are by entry.
    files_with_text: list[int] = dataclasses.field(default_factory=list)
    formats: list[str] = dataclasses.field(default_factory=list)
    xml_characters: dict[str, int] = dataclasses.field(default_factory=dict)
    first_bad_line: str = ""  # Its number counts from the start of the range below.
    first_bad_range: ByteRange | None = None
    messages: list[Message] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class ReadTask(Task[Job, Findings]):
    NAME = "read"
    RESULT_TYPE = Findings

    ranges: list[ByteRange]
    entries: list[str]  # Each range has one.
    piece_characters: int

    def run(self, task_files: TaskFiles) -> Findings:
        reader = DocumentReader(self.job.options)
        findings = Findings()
        with collecting_messages("readers") as messages:
            documents = self._documents(reader, findings)
            # Each piece takes as many documents as it needs, and the next one begins with the one after.
            while first := next(documents, None):
                self._write_piece(task_files, itertools.chain([first], documents), findings)
        findings.formats = sorted(reader.formats)
        findings.xml_characters = dict(reader.xml_characters)
        findings.first_bad_line = reader.bad_rows.first
        findings.messages = messages[:_MESSAGES_KEPT]
        return findings

    def _write_piece(self, task_files: TaskFiles, documents: Iterator[Document], findings: Findings) -> None:
        """Writes documents until a piece is full. Other workers can then share a file that no cut divides."""
        # A compressed file or a pipe may hold far more than its size says, so pieces grow with what is read.
        grown = min(findings.characters // _PIECES_BEFORE_THEY_GROW, MAX_TASK_BYTES)
        full = findings.characters + max(self.piece_characters, grown)
        name = f"paragraphs-{self.index}-{len(findings.pieces)}"
        findings.pieces.append(name)
        with task_files.create(name) as write:
            for document in documents:
                write(document.encode())
                findings.documents += 1
                findings.characters += sum(map(len, document.texts))
                findings.lowest_rank = min(findings.lowest_rank, document.rank)
                if findings.characters >= full:
                    return

    def _documents(self, reader: DocumentReader, findings: Findings) -> Iterator[Document]:
        """Yields the sampled documents of all the ranges, and counts the others in `findings`."""
        options = self.job.options
        for byte_range, entry in zip(self.ranges, self.entries, strict=True):
            file = dataclasses.replace(
                reader.open(byte_range.path),
                start=byte_range.start,
                stop=byte_range.stop,
                has_true_line_numbers=not options.skip_bad_lines,
            )
            dropped = findings.dropped.setdefault(entry, Fates())
            bad_lines_before = reader.bad_rows.count
            empty_records_before = reader.empty_records
            has_text = False
            for document, is_sampled in self._joined(reader.read(file), entry):
                has_text = True
                if is_sampled:
                    yield document
                elif document.is_start:
                    dropped.not_sampled += 1
            if has_text:
                findings.files_with_text.append(byte_range.file_number)
            dropped.bad_lines += reader.bad_rows.count - bad_lines_before
            dropped.empty += reader.empty_records - empty_records_before
            if reader.bad_rows.count and not findings.first_bad_range:
                findings.first_bad_range = byte_range

    def _joined(self, parts: Iterator[Part], entry: str) -> Iterator[tuple[Document, bool]]:
        """Yields the documents that the parts make up, each with whether it is in the sample."""
        sample_fraction = self.job.options.sample_fraction or 1
        document = None
        is_sampled = True
        characters = 0
        for part in parts:
            if document is None or part.starts_document:
                if document:
                    yield document, is_sampled
                rank, sample_rank = self._ranks(part)
                is_sampled = sample_rank <= sample_fraction
                document = Document(entry, rank, [], part.is_split)
                characters = 0
            elif characters >= MAX_DOCUMENT_CHARACTERS:
                document.is_end = False
                yield document, is_sampled
                document = Document(entry, document.rank, [], part.is_split, is_start=False)
                characters = 0
            document.texts += part.paragraphs
            characters += sum(map(len, part.paragraphs))
        if document:
            yield document, is_sampled

    def _ranks(self, first_part: Part) -> tuple[float, float]:
        """Returns two independent numbers in [0, 1], which depend only on the seed and on the text."""
        options = self.job.options
        if not options.heldout_file and not options.sample_fraction:
            return 0.0, 0.0
        text = "".join(first_part.paragraphs).lower().encode().replace(b" ", b"")
        digest = hashlib.sha256(f"{options.random_seed}:".encode() + text).digest()
        return int.from_bytes(digest[:8]) / 2**64, int.from_bytes(digest[8:16]) / 2**64


def plan(job: Job, input_files: list[InputFile], entries: list[str]) -> list[ReadTask]:
    """Returns the tasks for these files, given the entry of --input_file that each came from."""
    piece_characters = 2 * task_bytes_for(input_files)  # A task's own share then fits in one piece.
    return [
        ReadTask(job, index, ranges, [entries[each.file_number] for each in ranges], piece_characters)
        for index, ranges in enumerate(share_out(input_files))
    ]


def describe_first_bad_line(job: Job, findings: list[Findings]) -> str:
    """Returns what is wrong with the first line that was skipped, with that line's true number."""
    for found in findings:
        if not found.first_bad_range:
            continue
        _, path, start, stop = found.first_bad_range
        if not start:
            return found.first_bad_line
        reader = DocumentReader(job.options)
        with collecting_messages("readers"):
            for _ in reader.read(dataclasses.replace(reader.open(path), start=start, stop=stop)):
                if reader.bad_rows.count:
                    break
        return reader.bad_rows.first
    return ""
