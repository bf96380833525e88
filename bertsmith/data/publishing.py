"""Joins parts into shards under hidden names, and then puts the whole set in place of the old one.

An output is one of the names in --output_file. It stands for its shards, its held-out part and its manifest.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from bertsmith import files
from bertsmith.data.context import Job
from bertsmith.data.options import CreateDataOptions
from bertsmith.data.shuffling import part_name
from bertsmith.errors import BertsmithError
from bertsmith.jobs.tasks import Task, TaskFiles, read_blocks
from bertsmith.jobs.workspace import staging_folder
from bertsmith.records.manifest import HELD_OUT_SUFFIX, SUFFIX, Manifest, Shard, output_of, shard_paths


def _staged_path(job: Job, output: str, shard_path: str) -> str:
    return os.path.join(staging_folder(job.scratch, output), os.path.basename(shard_path))


@dataclasses.dataclass(frozen=True)
class JoinedShard:
    records: int
    predictions: int
    size: int
    sha256: str


@dataclasses.dataclass(frozen=True)
class JoinTask(Task[Job, JoinedShard]):
    """Stages one shard. Its receipt repeats the parts' counts, because the parts are then removed."""

    NAME = "join"
    RESULT_TYPE = JoinedShard

    output: str
    shard_path: str
    parts: range
    records: int
    predictions: int

    def run(self, task_files: TaskFiles) -> JoinedShard:
        size = 0
        # Hashing takes as long as copying, and a job with one shard has nothing else left to do meanwhile.
        with ThreadPoolExecutor(1) as hasher:
            sha256 = hasher.submit(_sha256, self._blocks())
            staged_path = _staged_path(self.job, self.output, self.shard_path)
            with files.atomic_write(staged_path, staging_dir=self.job.scratch) as file:
                for block in self._blocks():
                    size += file.write(block)
        return JoinedShard(self.records, self.predictions, size, sha256.result())

    def _blocks(self) -> Iterator[bytes]:
        for part in self.parts:
            yield from read_blocks(self.job.scratch / part_name(part))


def already_joined(job: Job, index: int, output: str, shard_path: str) -> JoinedShard | None:
    """Returns the shard if an interrupted job staged it, or had even renamed it into place."""
    joined = JoinTask.stored_result(job, index)
    if joined is None:
        return None
    staged_path = _staged_path(job, output, shard_path)
    path = staged_path if files.exists(staged_path) else shard_path
    with contextlib.suppress(FileNotFoundError):
        if _sha256(read_blocks(path)) == joined.sha256:
            return joined
    JoinTask.receipt_path(job, index).unlink(missing_ok=True)  # Otherwise the task would not run again.
    return None


def stage_held_out(job: Job, output: str, data: bytes, count: int) -> Shard:
    """Stages the `count` records that are an output's held-out part."""
    path = output + HELD_OUT_SUFFIX
    files.write_bytes(_staged_path(job, output, path), data)
    return Shard(path, count, len(data), _sha256([data]), job.settings.shard_compression)


def _sha256(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def publish(job: Job, manifests: Mapping[str, Manifest]) -> None:
    """Moves the staged shards into place, given each output's manifest. It can be stopped and called again.

    Every manifest says "renaming" before the first shard moves and until the last has.
    """
    new_paths = {shard.path for manifest in manifests.values() for shard in manifest.all_shards}
    obsolete = {output: tuple(sorted(_old_shards(output) - new_paths)) for output in manifests}
    for output, manifest in manifests.items():
        renaming = dataclasses.replace(manifest, is_complete=False, obsolete=obsolete[output])
        renaming.save(output + SUFFIX)
    for output, manifest in manifests.items():
        paths = [shard.path for shard in manifest.all_shards]
        files.for_each(functools.partial(_move_into_place, job, output), paths)
        files.for_each(files.remove, obsolete[output])
    for output, manifest in manifests.items():
        manifest.save(output + SUFFIX)


def _move_into_place(job: Job, output: str, shard_path: str) -> None:
    staged_path = _staged_path(job, output, shard_path)
    if files.exists(staged_path):  # An interrupted job may have moved it already.
        files.rename(staged_path, shard_path)


def _old_shards(output: str) -> set[str]:
    """Returns the paths of the shards that an earlier job left under this name."""
    if not files.exists(output + SUFFIX):
        return set()
    old = Manifest.load(output + SUFFIX)
    paths = [*(shard.path for shard in old.all_shards), *old.obsolete]
    # A manifest that was copied from another output lists shards that are not ours to remove.
    return {path for path in paths if output in (path, output_of(path))}


def written_paths(output: str, options: CreateDataOptions) -> list[str]:
    """Returns all the paths that `publish` will replace or remove."""
    paths = {*shard_paths(output, options.num_shards), output + SUFFIX, *_old_shards(output)}
    if options.hold_out:
        held_out_path = output + HELD_OUT_SUFFIX
        # The user did not name this file, so it is replaced only if the earlier set's manifest lists it.
        is_ours = held_out_path in paths and not files.exists(held_out_path + SUFFIX)
        if files.exists(held_out_path) and not is_ours:
            raise BertsmithError(
                f"--output_file: {held_out_path} is yours, and the held-out records would replace it. "
                "Move it, choose another --output_file, or give --hold_out=false."
            )
        paths.add(held_out_path)
    if output.endswith("/"):  # It is no file's name, and the check of outputs should say so of this path.
        return [output]
    return sorted(paths)
