"""Corpora whose every token tells where it came from, and ways to read records back."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np

from bertsmith.data import CreateDataOptions, create_data, job, pairing, shuffling
from bertsmith.jobs import input_files
from bertsmith.records import tfrecord
from bertsmith.records.schema import decode_records
from bertsmith.text.vocabulary import SPECIAL_TOKENS

FIXTURES = Path(__file__).parents[1] / "fixtures" / "data"
PAD, UNK, CLS, SEP, MASK = range(5)
FIRST_WORD = len(SPECIAL_TOKENS)


@dataclasses.dataclass
class NumberedCorpus:
    """No word occurs twice, and ids count up through the text. The arrays are indexed by id."""

    flags: dict[str, str]
    document_of: np.ndarray
    starts_sentence: np.ndarray

    def create(self, output, progress=lambda *_: None, **flags):
        options = CreateDataOptions(**{**self.flags, "output_file": str(output), "num_workers": 1, **flags})
        return create_data(options, progress=progress)


def numbered_corpus(folder, documents=None):
    """`documents` holds each document's sentence lengths."""
    documents = documents or random_documents(80)
    numbers = itertools.count(FIRST_WORD)
    text = "\n\n".join(
        "\n".join(" ".join(f"w{next(numbers)}" for _ in range(length)) for length in document)
        for document in documents
    )
    size = next(numbers)
    folder.mkdir(exist_ok=True)
    (folder / "corpus.txt").write_text(text + "\n")
    write_vocabulary(folder / "vocab.txt", (f"w{number}" for number in range(FIRST_WORD, size)))
    document_of = np.repeat(np.arange(-1, len(documents)), [FIRST_WORD, *map(sum, documents)])
    starts_sentence = np.zeros(size + 1, bool)
    starts_sentence[np.cumsum([FIRST_WORD, *itertools.chain(*documents)])] = True
    flags = {"input_file": str(folder / "corpus.txt"), "vocab_file": str(folder / "vocab.txt")}
    return NumberedCorpus(flags, document_of, starts_sentence)


def random_documents(count):
    rng = np.random.default_rng(0)
    return [rng.integers(3, 30, rng.integers(2, 30)).tolist() for _ in range(count)]


def write_vocabulary(path, words):
    path.write_text("\n".join([*SPECIAL_TOKENS, *words]) + "\n")
    return path


def make_tasks_small(set_attribute=setattr):
    """Gives a small corpus several tasks in every stage, and a pool of processes."""
    set_attribute(input_files, "MIN_TASK_BYTES", 1 << 15)
    set_attribute(pairing, "TASK_TOKENS", 1 << 16)
    set_attribute(shuffling, "MIN_BUCKET_CELLS", 1 << 14)
    set_attribute(job, "MIN_WORK_PER_PROCESS", 1)


def read(*paths):
    records = itertools.chain.from_iterable(tfrecord.read_records(str(p), check_crc=True) for p in paths)
    return decode_records(records, str(paths[0]))


def unmasked(features):
    ids = features["input_ids"].copy()
    rows, slots = np.nonzero(features["masked_lm_weights"])
    ids[rows, features["masked_lm_positions"][rows, slots]] = features["masked_lm_ids"][rows, slots]
    return ids


def is_masked(features):
    chosen = np.zeros(features["input_ids"].shape, bool)
    rows, slots = np.nonzero(features["masked_lm_weights"])
    chosen[rows, features["masked_lm_positions"][rows, slots]] = True
    return chosen


def segments(features):
    """Each record's list of segments, unmasked."""
    for row in unmasked(features):
        edges = [0, *np.flatnonzero(row == SEP)]
        yield [row[start + 1 : stop] for start, stop in itertools.pairwise(edges)]


def contents(folder, hidden=True):
    """The bytes of each file in a folder, and None for each folder in it."""
    return {
        path.name: path.read_bytes() if path.is_file() else None
        for path in folder.iterdir()
        if hidden or not path.name.startswith(".")
    }
