"""The last stage of `prepare`: the kept text is joined under hidden names, and then put in place.

An output is a file, or with --num_shards a folder of files. Every command reads a folder as one corpus.
"""

import contextlib
import dataclasses
import gzip
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from xopen import xopen

from bertsmith import files
from bertsmith.corpus.cleaning import kept_name
from bertsmith.corpus.pieces import Job
from bertsmith.corpus.prepare_options import PrepareOptions
from bertsmith.data.corpus_files import SHARD_NAME
from bertsmith.errors import BertsmithError, listing
from bertsmith.files import outputs
from bertsmith.jobs.tasks import Task, TaskFiles
from bertsmith.jobs.workspace import staging_folder

_COMPRESSIONS = (".gz", ".bz2", ".xz", ".zst")
_BLOCK_BYTES = 1 << 20


def check_outputs(options: PrepareOptions, inputs: list[str]) -> None:
    """Refuses outputs that would replace an input, or any file that the user did not name."""
    output = options.output_file
    written = [("--output_file", output)]
    if options.num_shards and files.is_dir(output):
        names = [name for name in files.list_dir(output) if not name.startswith(".")]
        foreign = [name for name in names if not SHARD_NAME.fullmatch(name)]
        if foreign:
            raise BertsmithError(
                f"--output_file={output} holds files that are no shards ({listing(foreign, 3)}), and would "
                "be read with them. Name a new or empty folder."
            )
        written = [("--output_file", os.path.join(output, name)) for name in names]
    if options.heldout_file:
        written.append(("--heldout_file", options.heldout_file))
        if os.path.abspath(options.heldout_file).startswith(os.path.abspath(output) + "/"):
            raise BertsmithError(
                "--heldout_file lies in --output_file, and would be trained on. Choose another."
            )
    outputs.check_files(written, inputs=inputs)


class KeptText(NamedTuple):
    """One side of all the pieces, read as if it were one file."""

    scratch: Path
    side: int
    sizes: list[int]

    def blocks(self, start: int, stop: int) -> Iterator[bytes]:
        piece_start = 0
        for piece, size in enumerate(self.sizes):
            left = min(stop, piece_start + size) - max(start, piece_start)
            if left > 0:
                with (self.scratch / kept_name(piece, self.side)).open("rb") as file:
                    file.seek(max(start - piece_start, 0))
                    for offset in range(0, left, _BLOCK_BYTES):
                        yield file.read(min(_BLOCK_BYTES, left - offset))
            piece_start += size

    def shard_edges(self, count: int) -> list[int]:
        """Returns where up to `count` shards of whole documents start, and where the last one stops."""
        size = sum(self.sizes)
        edges = [0]
        for shard in range(1, count):
            wanted = shard * size // count
            if wanted > edges[-1]:
                edges.append(self._next_blank_line(wanted))
        return edges if edges[-1] == size else [*edges, size]

    def _next_blank_line(self, position: int) -> int:
        """Returns where the first blank line from `position` on is, or else the end of the text."""
        last_byte = b""
        position -= 1  # A blank line is known by the line end before it.
        for block in self.blocks(position, sum(self.sizes)):
            found = (last_byte + block).find(b"\n\n")
            if found >= 0:
                return position - len(last_byte) + found + 1
            position += len(block)
            last_byte = block[-1:]
        return position


@dataclasses.dataclass(frozen=True)
class JoinTask(Task[Job, int]):
    """Stages one file, compressed as its name says. Returns the bytes of its text."""

    NAME = "join"
    RESULT_TYPE = int

    text: KeptText
    start: int
    stop: int
    staged_path: str
    path: str

    def run(self, task_files: TaskFiles) -> int:
        start = self.start + 1  # This skips the blank line before the first document.
        extension = os.path.splitext(self.path)[1]
        with contextlib.ExitStack() as stack:
            file: Any = stack.enter_context(
                files.atomic_write(self.staged_path, staging_dir=self.job.scratch)
            )
            if extension == ".gz":  # xopen's bytes would depend on which of its compressors a platform has.
                file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
            elif extension in _COMPRESSIONS:
                file = stack.enter_context(xopen(file, "wb", threads=0, format=extension[1:]))
            for block in self.text.blocks(start, self.stop):
                file.write(block)
        return self.stop - start


@files.listing_once()
def plan(
    job: Job, text: KeptText, output: str, num_shards: int | None, *, first_index: int
) -> list[JoinTask]:
    """Returns a task for each file of an output."""
    ranges = list(itertools.pairwise(text.shard_edges(num_shards or 1)))
    extension = os.path.splitext(output)[1]
    compression = extension if extension in _COMPRESSIONS else ""
    tasks = []
    for shard, (start, stop) in enumerate(ranges):
        path = output
        if num_shards:
            path = os.path.join(output, f"corpus-{shard:05}-of-{len(ranges):05}.txt{compression}")
        staged_path = os.path.join(staging_folder(job.scratch, output), os.path.basename(path))
        task = JoinTask(job, first_index + shard, text, start, stop, staged_path, path)
        if not files.exists(staged_path):  # An interrupted job may have moved it already.
            JoinTask.receipt_path(job, task.index).unlink(missing_ok=True)
        tasks.append(task)
    return tasks


def publish(options: PrepareOptions, tasks: list[JoinTask]) -> None:
    """Moves the staged files into place. Meanwhile a folder lacks some shards, so readers refuse it."""
    if options.num_shards:
        folder = options.output_file
        if not files.is_dir(folder):
            files.remove(folder)
        old_names = filter(SHARD_NAME.fullmatch, files.list_dir(folder))
        files.for_each(files.remove, [os.path.join(folder, name) for name in old_names])
        files.make_dirs(folder)
    final_paths = {task.staged_path: task.path for task in tasks}
    files.for_each(lambda staged_path: files.rename(staged_path, final_paths[staged_path]), final_paths)
