"""A job's input files, each opened at most once before the work begins."""

import math
from typing import NamedTuple

from bertsmith import files
from bertsmith.data.options import CreateDataOptions
from bertsmith.errors import BertsmithError
from bertsmith.files import lines
from bertsmith.records.changes import Stamp, stamp

LEAST_TASK_BYTES, _MOST_TASK_BYTES, _TASKS_WANTED = 1 << 20, 1 << 25, 256
_SAMPLED_FILES, SAMPLED_CHARACTERS = 32, 100_000


class Inputs(NamedTuple):
    sizes: list[tuple[str, int]]  # Each file's absolute path and its bytes.
    task_bytes: int
    to_cut: set[str]  # Files that several tasks share.
    samples: list[str]  # The beginnings of some files, if words are to be masked.
    stamps: list[tuple[str, Stamp | None]]  # From before anything was read.

    def check_unchanged(self) -> None:
        for path, before in self.stamps:
            if stamp(path) != before:
                raise BertsmithError(
                    f"--input_file: {path} changed while the job ran, so no records were written. "
                    "Run the command again once the file is finished."
                )


def probe_inputs(options: CreateDataOptions, paths: list[str]) -> Inputs:
    for path in paths:
        if not files.is_rereadable(path):
            raise BertsmithError(
                f"--input_file: {lines.name_of(path)} is not a regular file, so it cannot be read in "
                "parallel or again after an interruption. Save the text to a file; it may be compressed."
            )
    stamps = [(path, stamp(path)) for path in map(files.absolute, paths)]
    sizes = [(files.absolute(path), files.size(path)) for path in paths]
    task_bytes = min(max(sum(size for _, size in sizes) // _TASKS_WANTED, LEAST_TASK_BYTES), _MOST_TASK_BYTES)
    inputs, named = Inputs(sizes, task_bytes, set(), [], stamps), set(files.split_list(options.input_file))
    for index, (path, (full_path, size)) in enumerate(zip(paths, sizes, strict=True)):
        is_sampled = options.masks_words and index % math.ceil(len(paths) / _SAMPLED_FILES) == 0
        if path in named or is_sampled or size > task_bytes:
            found = lines.probe(path, encoding=options.input_encoding, on_bad_bytes=options.on_bad_bytes)
            # An empty file among a glob's thousands loses nothing. One that was named is a mistake.
            if path in named and not found.beginning:
                raise BertsmithError(f"--input_file: {path} holds no text. Fill it, or leave it out.")
            if size > task_bytes and found.can_split:
                inputs.to_cut.add(full_path)
            if is_sampled:
                inputs.samples.append(found.beginning[:SAMPLED_CHARACTERS])
    return inputs
