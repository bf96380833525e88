"""Recognises the text of --exclude_file in a corpus, whatever its case and spacing.

A task's passages are often cut in mid-sentence, or have lost the line breaks that decided where sentences
end. So they are matched by windows of bytes, at every offset. Shorter texts and sentences are matched whole.
"""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bertsmith.corpus.pieces import Job
from bertsmith.corpus.repeats import LONG_SENTENCE_BYTES
from bertsmith.errors import BertsmithError
from bertsmith.files.lines import BadByte
from bertsmith.jobs.tasks import write_scratch
from bertsmith.readers.all_texts import all_texts
from bertsmith.readers.data_file import DataFile
from bertsmith.text.fingerprints import digest, plain_bytes
from bertsmith.text.sentences import split_sentences

WINDOW_BYTES = 48  # This is about ten English words.
MAX_EXCLUDED_BYTES = 100_000_000
# A shorter text may be a label or a word. It is matched only by a document that has nothing else.
_MIN_SENTENCE_BYTES = 16
_WORD_BYTES = 8
_FILTER_BITS = 24


def write_exclusions(job: Job, paths: list[str]) -> None:
    """Writes the hashes of all the texts in these files to the scratch folder."""
    whole_texts: set[bytes] = set()
    long_sentences: set[int] = set()
    size = 0
    for path in paths:
        file = DataFile(path)
        has_text = False
        for text in _texts_of(file):
            plain = plain_bytes(text)
            has_text = has_text or bool(plain)
            if not plain or plain in whole_texts:
                continue
            whole_texts.add(plain)
            size += len(plain)
            if size > MAX_EXCLUDED_BYTES:
                raise BertsmithError(
                    f"--exclude_file has over {MAX_EXCLUDED_BYTES // 10**6} MB of text, which is the limit. "
                    "Give only the files that models are scored on."
                )
            # A lone half of a surrogate pair would stop the splitter.
            tidy = " ".join(text.encode(errors="replace").decode().split())
            sentences = map(plain_bytes, split_sentences(tidy, job.language))
            long_sentences.update(digest(each) for each in sentences if len(each) >= LONG_SENTENCE_BYTES)
        if not has_text:
            raise BertsmithError(f"--exclude_file: {file} holds no text. Check that it was saved in full.")
    wholes = np.fromiter(long_sentences | set(map(digest, whole_texts)), np.uint64)
    windows = np.concatenate([_window_hashes(text) for text in whole_texts])
    write_scratch(job.scratch / "excluded-wholes", np.sort(wholes).tobytes())
    write_scratch(job.scratch / "excluded-windows", np.sort(windows).tobytes())


def _texts_of(file: DataFile) -> Iterator[str]:
    """Reads a task's file as UTF-8. In the corpus's encoding, it might decode and then match nothing."""
    try:
        yield from all_texts(file)
    except BadByte as error:
        raise BertsmithError(f"--exclude_file: {error.problem} Save the file as UTF-8.") from None


class Exclusions:
    def __init__(self, scratch: Path) -> None:
        self._wholes = set(np.fromfile(scratch / "excluded-wholes", np.uint64).tolist())
        self._windows = np.fromfile(scratch / "excluded-windows", np.uint64)
        # Nearly every window of a corpus misses, and one look at this table shows that.
        self._may_match = np.zeros(1 << _FILTER_BITS, bool)
        self._may_match[self._windows >> np.uint64(64 - _FILTER_BITS)] = True

    def marks(self, sentences: list[str]) -> list[bool]:
        """Returns, for each sentence of a document, whether it is excluded."""
        plain = [plain_bytes(sentence) for sentence in sentences]
        document = b"".join(plain)
        if digest(document) in self._wholes:
            return [True] * len(sentences)
        marks = [len(each) >= _MIN_SENTENCE_BYTES and digest(each) in self._wholes for each in plain]

        starts = self._matching_windows(document)
        if not len(starts):
            return marks
        is_covered = np.zeros(len(document), bool)
        for offset in range(WINDOW_BYTES):
            is_covered[starts + offset] = True
        lengths = np.array([len(each) for each in plain])
        covered_before = np.append(0, np.cumsum(is_covered))[np.append(0, np.cumsum(lengths))]
        # A match may run on by chance into the next sentence, which is no reason to drop that.
        is_matched = np.diff(covered_before) >= np.minimum(lengths, LONG_SENTENCE_BYTES)
        return (is_matched | marks).tolist()

    def _matching_windows(self, text: bytes) -> np.ndarray:
        """Returns the offsets at which excluded windows start."""
        hashes = _window_hashes(text)
        candidates = np.flatnonzero(self._may_match[hashes >> np.uint64(64 - _FILTER_BITS)])
        found = self._windows.take(self._windows.searchsorted(hashes[candidates]), mode="clip")
        return candidates[found == hashes[candidates]]


@functools.lru_cache(maxsize=1)
def load_exclusions(scratch: Path) -> Exclusions:
    return Exclusions(scratch)


def _window_hashes(text: bytes) -> np.ndarray:
    """Returns a hash for each offset at which a window fits."""
    count = len(text) - WINDOW_BYTES + 1
    hashes = np.zeros(max(count, 0), np.uint64)
    if count > 0:
        for offset in range(0, WINDOW_BYTES, _WORD_BYTES):
            # These are the words of eight bytes that begin at each byte, so they overlap.
            hashes ^= np.ndarray(count, "<u8", text, offset, strides=1)
            hashes *= np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
    return hashes
