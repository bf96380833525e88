"""The stage of `prepare` that drops repeated and excluded text, and writes the rest as lines of a corpus."""

import dataclasses
import itertools
from collections.abc import Iterable
from typing import Literal

from bertsmith.corpus.exclusion import load_exclusions
from bertsmith.corpus.pieces import HELD_OUT, SIDES, TRAINING, Document, Job, read_piece
from bertsmith.corpus.repeats import read_repeats
from bertsmith.corpus.report import Fates, Tally
from bertsmith.corpus.splitting import sentences_name
from bertsmith.jobs.tasks import Task, TaskFiles

# A document goes whole if it loses more than this share of its characters. What is left would be scraps.
MOSTLY = 0.7


def kept_name(piece: int, side: int) -> str:
    return f"kept-{piece}-{side}"


@dataclasses.dataclass
class Cleaned:
    """The result of a `CleanTask`: how much of its piece was kept, and why the rest was dropped."""

    tallies: list[Tally]  # Each side has one.
    fates: dict[str, Fates] = dataclasses.field(default_factory=dict)  # These are by entry.
    repeated_sentences: int = 0
    excluded_sentences: int = 0
    replaced_characters: int = 0


@dataclasses.dataclass(frozen=True)
class CleanTask(Task[Job, Cleaned]):
    """Writes the two sides of a piece. Every document has a blank line before it, even the first."""

    NAME = "clean"
    RESULT_TYPE = Cleaned

    partitions: int

    def run(self, task_files: TaskFiles) -> Cleaned:
        cleaned = Cleaned([Tally() for _ in SIDES])
        seen_by_side = read_repeats(self.job, self.index, self.partitions)
        with (
            task_files.create(kept_name(self.index, TRAINING)) as write_training,
            task_files.create(kept_name(self.index, HELD_OUT)) as write_held_out,
        ):
            for document in read_piece(self.job.scratch / sentences_name(self.index)):
                side = document.side(self.job)
                sentences = self._sentences_to_keep(document, seen_by_side[side], cleaned)
                if sentences is None:
                    continue
                blank_line = [""] if document.is_start else []
                text = "\n".join([*blank_line, *sentences, ""])
                data = text.encode()
                write = write_held_out if side == HELD_OUT else write_training
                write(data)
                tally = cleaned.tallies[side]
                tally.documents += len(blank_line)
                tally.sentences += len(sentences)
                tally.bytes += len(data)
                cleaned.replaced_characters += text.count("\ufffd")
        return cleaned

    def _sentences_to_keep(self, document: Document, seen: set[int], cleaned: Cleaned) -> list[str] | None:
        """Returns None if the document goes whole. It counts what is dropped in `cleaned`."""
        options = self.job.options
        sentences = document.texts
        hashes = document.sentence_hashes or [0] * len(sentences)
        is_copy = document.hash in seen
        occurs_earlier = [is_copy or each in seen for each in hashes]
        is_excluded = [False] * len(sentences)
        if options.exclude_file:
            is_excluded = load_exclusions(self.job.scratch).marks(sentences)
        fate = _fate(document, occurs_earlier, is_excluded, deduplicates=options.deduplicate)

        kept = []
        for index, sentence in enumerate(sentences):
            repeats_own_document = hashes[index] in seen
            if not (occurs_earlier[index] or repeats_own_document or is_excluded[index]):
                kept.append(sentence)
            if options.deduplicate and hashes[index]:
                seen.add(hashes[index])
        if options.deduplicate:
            seen.add(document.hash)

        if document.is_start:
            fates = cleaned.fates.setdefault(document.entry, Fates())
            setattr(fates, fate, getattr(fates, fate) + 1)
        if fate != "kept":
            return None
        cleaned.excluded_sentences += sum(is_excluded)
        cleaned.repeated_sentences += len(sentences) - len(kept) - sum(is_excluded)
        return kept


def _fate(
    document: Document, occurs_earlier: list[bool], is_excluded: list[bool], *, deduplicates: bool
) -> Literal["kept", "repeated", "excluded"]:
    """Decides whether a document goes whole, given two marks for each of its sentences."""
    if not (document.is_start and document.is_end):  # A fragment cannot speak for the rest of its document.
        return "kept"
    if any(is_excluded):
        pairs = zip(occurs_earlier, is_excluded, strict=True)
        if _is_mostly(document.texts, is_excluded) or all(earlier or excluded for earlier, excluded in pairs):
            return "excluded"
    # Without --deduplicate, no sentence goes that the training text does not have.
    if all(occurs_earlier) or (deduplicates and _is_mostly(document.texts, occurs_earlier)):
        return "repeated"
    return "kept"


def _is_mostly(sentences: list[str], is_marked: Iterable[bool]) -> bool:
    return sum(map(len, itertools.compress(sentences, is_marked))) > MOSTLY * sum(map(len, sentences))
