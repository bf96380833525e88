"""What all the tasks of `create_data` are given."""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np

from bertsmith.data.settings import Settings
from bertsmith.jobs.tasks import write_scratch
from bertsmith.text.tokenizer import vocabulary_from_dict
from bertsmith.text.vocabulary import Vocabulary


@dataclasses.dataclass(frozen=True)
class Job:
    """What all tasks share. It travels with each of them, so the vocabulary waits in the scratch folder."""

    settings: Settings
    scratch: Path  # Its name is a digest of the inputs and settings, so no other job's files are in it.

    def save_vocabulary(self, vocabulary: Vocabulary) -> None:
        write_scratch(self.scratch / "vocabulary", json.dumps(vocabulary.to_dict()).encode())

    @property
    def vocabulary(self) -> Vocabulary:
        return _load_vocabulary(self.scratch)

    def rng(self, stage: str, index: int = 0) -> np.random.Generator:
        """Returns the generator of one task, which depends only on the seed, the stage and the index."""
        return np.random.default_rng([self.settings.random_seed % (1 << 64), index, *stage.encode()])


@functools.lru_cache(maxsize=1)
def _load_vocabulary(scratch: Path) -> Vocabulary:
    return vocabulary_from_dict(json.loads((scratch / "vocabulary").read_bytes()))
