"""Learns what a job must know of its input files, and opens each at most once before the work begins."""

import dataclasses
import math

from bertsmith import files
from bertsmith.data.options import CreateDataOptions
from bertsmith.errors import BertsmithError
from bertsmith.files import lines
from bertsmith.records.changes import Stamp, stamp

# A task tokenizes a 256th of the corpus, within these bounds.
MIN_TASK_BYTES = 1 << 20
_MAX_TASK_BYTES = 1 << 25
_TASKS_WANTED = 256

_SAMPLED_FILES = 32
SAMPLED_CHARACTERS = 100_000


@dataclasses.dataclass(frozen=True)
class InputFile:
    path: str  # It is absolute, since a worker may have another working directory.
    size: int
    stamp: Stamp | None  # It was taken before anything was read.
    is_split: bool  # Whether several tasks share the file.


@dataclasses.dataclass(frozen=True)
class InputFiles:
    """The files of a corpus, as they were when the job began."""

    files: list[InputFile]
    task_bytes: int  # How much text one task tokenizes.
    text_samples: list[str]  # The beginnings of some files, if whole words are to be masked.

    def check_unchanged(self) -> None:
        for file in self.files:
            if stamp(file.path) != file.stamp:
                raise BertsmithError(
                    f"--input_file: {file.path} changed while the job ran, so no records were written. "
                    "Run the command again once the file is finished."
                )


def probe_input_files(options: CreateDataOptions, paths: list[str]) -> InputFiles:
    """Returns the facts of these files. Only those that are named, large or sampled are opened."""
    for path in paths:
        if not files.is_rereadable(path):
            raise BertsmithError(
                f"--input_file: {lines.name_of(path)} is not a regular file, so it cannot be read in "
                "parallel or again after an interruption. Save the text to a file; it may be compressed."
            )
    stamps = [stamp(files.absolute(path)) for path in paths]
    sizes = [files.size(path) for path in paths]
    task_bytes = min(max(sum(sizes) // _TASKS_WANTED, MIN_TASK_BYTES), _MAX_TASK_BYTES)
    named_paths = set(files.split_list(options.input_file))
    sampling_step = math.ceil(len(paths) / _SAMPLED_FILES)

    input_files = []
    text_samples = []
    for index, path in enumerate(paths):
        is_named = path in named_paths
        is_large = sizes[index] > task_bytes
        is_sampled = options.masks_words and index % sampling_step == 0
        is_split = False
        if is_named or is_large or is_sampled:
            probe = lines.probe(path, encoding=options.input_encoding, on_bad_bytes=options.on_bad_bytes)
            # An empty file among a glob's thousands loses nothing. One that was named is a mistake.
            if is_named and not probe.beginning:
                raise BertsmithError(f"--input_file: {path} holds no text. Fill it, or leave it out.")
            is_split = is_large and probe.can_split
            if is_sampled:
                text_samples.append(probe.beginning[:SAMPLED_CHARACTERS])
        input_files.append(InputFile(files.absolute(path), sizes[index], stamps[index], is_split))
    return InputFiles(input_files, task_bytes, text_samples)
