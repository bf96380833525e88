"""The form in which documents pass from one stage of `prepare` to the next.

A piece is a scratch file of consecutive documents, with a line of JSON for each.
"""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import msgspec

from bertsmith.corpus.prepare_options import PrepareOptions

TRAINING = 0
HELD_OUT = 1
SIDES = (TRAINING, HELD_OUT)


@dataclasses.dataclass(frozen=True)
class Job:
    """What all the tasks of `prepare` are given."""

    options: PrepareOptions
    scratch: Path
    language: str
    # The documents up to this rank are held out. It is known once they have been read, and none is negative.
    heldout_rank: float = -1.0


class Document(msgspec.Struct, array_like=True, gc=False):
    """A document, or a fragment of one that is too long to hold in memory."""

    entry: str  # This is the entry of --input_file that it came from.
    rank: float  # It is uniform in [0, 1], and the same for copies, so they all land on one side.
    texts: list[str]
    is_split: bool  # Whether `texts` are sentences. Until then they are paragraphs.
    is_start: bool = True
    is_end: bool = True
    # Where repeats are looked for, the whole has a hash, and so has each sentence. A short one's is 0.
    hash: int = 0
    sentence_hashes: list[int] = []

    def side(self, job: Job) -> int:
        return HELD_OUT if self.rank <= job.heldout_rank else TRAINING

    def encode(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def read_piece(path: Path) -> Iterator[Document]:
    decoder = msgspec.json.Decoder(Document)
    with path.open("rb", buffering=1 << 20) as file:
        yield from map(decoder.decode, file)
