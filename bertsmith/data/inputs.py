"""Learns what `create_data` must know of its input files, and opens each at most once before the work."""

import math
from typing import NamedTuple

from bertsmith import files
from bertsmith.data.options import CreateDataOptions
from bertsmith.errors import BertsmithError
from bertsmith.files import lines
from bertsmith.jobs.input_files import InputFile, task_bytes_for

_SAMPLED_FILES = 32
SAMPLED_CHARACTERS = 100_000


class ProbedFiles(NamedTuple):
    files: list[InputFile]
    text_samples: list[str]  # These are the beginnings of some files, if whole words are to be masked.


@files.listing_once()
def probe_input_files(options: CreateDataOptions, paths: list[str]) -> ProbedFiles:
    """Returns the facts of these files. Only those that are named, large or sampled are opened."""
    for path in paths:
        if not files.is_rereadable(path):
            raise BertsmithError(
                f"--input_file: {lines.name_of(path)} is not a regular file, so it cannot be read in "
                "parallel or again after an interruption. Save the text to a file; it may be compressed."
            )
    input_files = [InputFile.at(path) for path in paths]
    task_bytes = task_bytes_for(input_files)
    named_paths = set(files.split_list(options.input_file))
    sampling_step = math.ceil(len(paths) / _SAMPLED_FILES)

    text_samples = []
    for index, path in enumerate(paths):
        is_named = path in named_paths
        is_large = input_files[index].size > task_bytes
        is_sampled = options.masks_words and index % sampling_step == 0
        if is_named or is_large or is_sampled:
            probe = lines.probe(path, encoding=options.input_encoding, on_bad_bytes=options.on_bad_bytes)
            # An empty file among a glob's thousands loses nothing. One that was named is a mistake.
            if is_named and not probe.beginning:
                raise BertsmithError(f"--input_file: {path} holds no text. Fill it, or leave it out.")
            if probe.can_split:
                input_files[index] = input_files[index].cut_every(task_bytes)
            if is_sampled:
                text_samples.append(probe.beginning[:SAMPLED_CHARACTERS])
    return ProbedFiles(input_files, text_samples)
