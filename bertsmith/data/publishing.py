"""Joins parts into shards under hidden names, and then puts the whole set in place of the old one."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from bertsmith import files
from bertsmith.data.options import CreateDataOptions
from bertsmith.data.shuffling import part_name
from bertsmith.data.tasks import Facts, Job, JobTask, Outputs, read_blocks
from bertsmith.errors import BertsmithError
from bertsmith.records.manifest import HELD_OUT_SUFFIX, SUFFIX, Manifest, Shard, output_of, shard_paths


def staging_folder(job: Job, output: str) -> str:
    """On the output's own file system, from where a rename is atomic."""
    return os.path.join(files.hidden_beside(output, "staging"), job.scratch.name)


def _staged(job: Job, output: str, shard_path: str) -> str:
    return os.path.join(staging_folder(job, output), os.path.basename(shard_path))


def join(
    job: Job, outputs: Outputs, index: int, output: str, path: str, parts: range, counts: Facts
) -> Facts:
    def blocks() -> Iterator[bytes]:
        return (block for part in parts for block in read_blocks(job.scratch / part_name(part)))

    # Hashing takes as long as copying, and a job with one shard has nothing else left to do meanwhile.
    with ThreadPoolExecutor(1) as hasher:
        sha256 = hasher.submit(_sha256, blocks())
        with files.atomic_write(_staged(job, output, path)) as file:
            size = sum(map(file.write, blocks()))
    return counts | {"size": size, "sha256": sha256.result()}


def stage_held_out(job: Job, output: str, data: bytes, count: int) -> Shard:
    """Stages the `count` records that are an output's held-out part."""
    path = output + HELD_OUT_SUFFIX
    with files.atomic_write(_staged(job, output, path)) as file:
        file.write(data)
    return Shard(path, count, len(data), _sha256([data]), job.options.shard_compression)


def _sha256(blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def already_joined(job: Job, index: int, output: str, path: str) -> Facts | None:
    """The facts of a shard that an interrupted run staged, or had even renamed into place."""
    task, staged = JobTask(job, join, index), _staged(job, output, path)
    if facts := task.finished():
        with contextlib.suppress(FileNotFoundError):
            if _sha256(read_blocks(staged if files.exists(staged) else path)) == facts["sha256"]:
                return facts
        task.forget()
    return None


def publish(job: Job, manifests: Mapping[str, Manifest]) -> None:
    """Takes each output's manifest. Stopped at any point, it can be called again.

    Every manifest says "renaming" before the first shard moves and until the last has.
    """
    new = {shard.path for manifest in manifests.values() for shard in manifest.all_shards}
    obsolete = {output: tuple(sorted(_old_shards(output) - new)) for output in manifests}
    for output, manifest in manifests.items():
        dataclasses.replace(manifest, is_complete=False, obsolete=obsolete[output]).save(output + SUFFIX)
    for output, manifest in manifests.items():
        for shard in manifest.all_shards:
            if files.exists(staged := _staged(job, output, shard.path)):
                files.rename(staged, shard.path)
        for path in obsolete[output]:
            files.remove(path)
    for output, manifest in manifests.items():
        manifest.save(output + SUFFIX)


def _old_shards(output: str) -> set[str]:
    if not files.exists(output + SUFFIX):
        return set()
    old = Manifest.load(output + SUFFIX)
    paths = [*(shard.path for shard in old.all_shards), *old.obsolete]
    # A manifest that was copied from another output lists shards that are not ours to remove.
    return {path for path in paths if output in (path, output_of(path))}


def written_paths(output: str, options: CreateDataOptions) -> list[str]:
    """All that `publish` will replace or remove."""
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
    return [output] if output.endswith("/") else sorted(paths)
