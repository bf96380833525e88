"""Runs each stage's tasks, reports their progress and adds up their results."""

import collections
import dataclasses
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bertsmith import files
from bertsmith.data import overlap, pairing, publishing, shuffling, token_stream, tokenizing
from bertsmith.data.context import Job
from bertsmith.data.pairing import PairCounts
from bertsmith.data.publishing import JoinedShard, JoinTask
from bertsmith.data.shuffling import MaskCounts
from bertsmith.data.token_stream import TokenStream
from bertsmith.data.tokenizing import TokenCounts
from bertsmith.errors import BertsmithError
from bertsmith.jobs.input_files import InputFile
from bertsmith.jobs.tasks import Task
from bertsmith.jobs.workers import Workers
from bertsmith.records.manifest import Shard, shard_paths

logger = logging.getLogger(__name__)


class StagedShards(NamedTuple):
    by_output: dict[str, tuple[Shard, ...]]  # Each has the path that it will get.
    predictions: int


class _Destination(NamedTuple):
    output: str
    shard_path: str


@dataclasses.dataclass(frozen=True)
class Stages:
    """The stages of a job, in the order in which they run."""

    workers: Workers

    def tokenize(self, job: Job, input_files: list[InputFile]) -> tuple[TokenStream, TokenCounts]:
        """Returns the stream of the whole corpus, and what it holds."""
        counts = self.workers.results("tokenize", tokenizing.plan(job, input_files))
        whole = token_stream.index_whole(job.scratch, [each.tokens for each in counts])
        return whole, TokenCounts.total(counts)

    def hold_out(
        self, job: Job, whole: TokenStream, ranges: np.ndarray, training: TokenStream
    ) -> list[np.ndarray]:
        """Returns the tokens of each range of `whole`, without the sentences that `training` has too."""
        documents = [whole.read(start, stop) for start, stop in ranges.tolist()]
        if not documents:
            if job.settings.hold_out:
                logger.info("The corpus is too small to set any of it aside for evaluation.")
            return []
        repeated: set[int] = set()
        for found in self.workers.results("hold out", overlap.plan_search(job, documents, training.size)):
            repeated.update(found.indices)
        documents = overlap.without_sentences(documents, repeated)
        if not documents:
            logger.info(
                "Nothing is set aside for evaluation, because every sentence that was drawn occurs in the "
                "training text too. `bertsmith prepare --deduplicate` drops repeated documents."
            )
        return documents

    def pair(self, job: Job, training: TokenStream) -> list[PairCounts]:
        """Returns the counts of each run of rows."""
        return self.workers.results("pair", pairing.plan(job, training.size))

    def mask_and_join(self, job: Job, run_sizes: list[int]) -> StagedShards:
        """Makes shards of the runs, but for those that an interrupted job has made already."""
        settings = job.settings
        destinations = [
            _Destination(output, path)
            for output in settings.outputs
            for path in shard_paths(output, settings.num_shards)
        ]
        if sum(run_sizes) < len(destinations):
            raise BertsmithError(
                f"The corpus gives {sum(run_sizes):,} records, too few for {len(destinations):,} files. "
                "Lower --num_shards, name fewer outputs, or raise --dupe_factor."
            )
        joined: dict[int, JoinedShard] = {}
        for index, (output, path) in enumerate(destinations):
            earlier = publishing.already_joined(job, index, output, path)
            if earlier:
                joined[index] = earlier

        for task, result in self._make_shards(job, run_sizes, destinations, skipped=set(joined)):
            joined[task.index] = result
            for part in task.parts:
                (job.scratch / shuffling.part_name(part)).unlink()

        shards: dict[str, list[Shard]] = {output: [] for output in settings.outputs}
        for index, (output, path) in enumerate(destinations):
            made = joined[index]
            shards[output].append(
                Shard(path, made.records, made.size, made.sha256, settings.shard_compression)
            )
        return StagedShards(
            by_output={output: tuple(own) for output, own in shards.items()},
            predictions=sum(made.predictions for made in joined.values()),
        )

    def _make_shards(
        self, job: Job, run_sizes: list[int], destinations: list[_Destination], skipped: set[int]
    ) -> Iterator[tuple[JoinTask, JoinedShard]]:
        """Masks the buckets of each shard that is not `skipped`, and yields the shard once it is joined.

        A shard is joined as soon as its parts are ready, so that they are removed while still only cached.
        """
        per_shard = shuffling.buckets_per_shard(job, sum(run_sizes), len(destinations))
        ready_joins: collections.deque[JoinTask] = collections.deque()

        def masks_and_ready_joins() -> Iterator[Task]:
            for mask_task in shuffling.plan(job, run_sizes, per_shard * len(destinations)):
                if mask_task.index // per_shard not in skipped:
                    while ready_joins:
                        yield ready_joins.popleft()
                    yield mask_task

        def join_task(shard: int, parts: list[MaskCounts]) -> JoinTask:
            return JoinTask(
                job,
                shard,
                output=files.absolute(destinations[shard].output),
                shard_path=destinations[shard].shard_path,
                parts=range(shard * per_shard, (shard + 1) * per_shard),
                records=sum(part.records for part in parts),
                predictions=sum(part.predictions for part in parts),
            )

        parts_by_shard: dict[int, list[MaskCounts]] = collections.defaultdict(list)
        buckets_done = 0
        bucket_count = per_shard * (len(destinations) - len(skipped))
        self.workers.progress("mask", buckets_done, bucket_count)
        for task, result in self.workers.run(masks_and_ready_joins()):
            if isinstance(task, JoinTask):
                yield task, result
                continue
            shard = task.index // per_shard
            parts_by_shard[shard].append(result)
            if len(parts_by_shard[shard]) == per_shard:
                ready_joins.append(join_task(shard, parts_by_shard.pop(shard)))
            buckets_done += 1
            self.workers.progress("mask", buckets_done, bucket_count)

        last_joins = {task.index: task for task in ready_joins}
        for index, result in self.workers.as_finished("join", list(ready_joins)):
            yield last_joins[index], result
