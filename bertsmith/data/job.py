"""`create_data`: a corpus in, masked and shuffled TFRecords out.

Tokenize, pair, mask and join are stages of independent tasks that hand files on through a scratch folder.
"""

import collections
import contextlib
import dataclasses
import logging
import time
from collections.abc import Iterable, Iterator

import numpy as np

from bertsmith import files
from bertsmith.data import (
    checks,
    chinese_words,
    held_out,
    pairing,
    publishing,
    shuffling,
    token_stream,
    tokenizing,
)
from bertsmith.data.corpus_files import find_files
from bertsmith.data.dask_workers import dask_workers
from bertsmith.data.inputs import Inputs, probe_inputs
from bertsmith.data.options import CreateDataOptions
from bertsmith.data.tasks import Facts, Job, JobTask, Runner, run_through, versions
from bertsmith.data.token_stream import TokenStream
from bertsmith.data.workspace import open_job
from bertsmith.errors import BertsmithError
from bertsmith.files import outputs
from bertsmith.formats.sources import find_config, find_vocabulary
from bertsmith.machine.workers import process_pool, usable_cpus
from bertsmith.progress import Progress, no_progress
from bertsmith.records.manifest import CorpusFile, HeldOut, Manifest, Shard, shard_paths
from bertsmith.records.statistics import Example, read_examples
from bertsmith.text.casing import Casing
from bertsmith.text.tokenizer import tokenizer_for

logger = logging.getLogger(__name__)

# In bytes of text times passes, where tokenizing counts as a few passes: a fifth of a second's work.
WORK_WORTH_A_PROCESS, _PASSES_AS_COSTLY_AS_TOKENIZING = 1 << 23, 3


@dataclasses.dataclass(frozen=True, kw_only=True)
class Summary:
    shards: tuple[Shard, ...]
    documents: int
    sentences: int
    tokens: int
    unknown_share: float
    records: int
    mean_length: float
    mean_predictions: float
    random_next_share: float
    next_sentence_prediction: bool
    max_seq_length: int
    max_predictions_per_seq: int
    casing: Casing
    held_out: HeldOut | None = None
    seconds: float = dataclasses.field(default=0.0, compare=False)
    examples: tuple[Example, ...] = ()  # The first two records, as tokens.


def create_data(options: CreateDataOptions, *, progress: Progress = no_progress) -> Summary:
    """`bertsmith create-data`"""
    began = time.monotonic()
    vocabulary, recorded = find_vocabulary(options.vocab_file)
    casing = options.choose_casing(recorded, vocabulary, options.vocab_file)
    paths = find_files(options.input_file)
    written = (p for name in options.outputs for p in publishing.written_paths(name, options))
    outputs.check_files(
        [("--output_file", path) for path in written], inputs=[*paths, *options.input_paths()]
    )
    inputs = probe_inputs(options, paths)
    options = checks.for_the_model(
        options, find_config(options.vocab_file), tokenizer_for(vocabulary, casing)
    )
    checks.check_options(options)
    method = chinese_words.choose_method(options, inputs.samples)
    if method != "characters":
        logger.info(f"Masking whole Chinese words, found by {method}.")
    predictions = options.most_predictions(options.max_seq_length)
    settled = dataclasses.replace(
        options, chinese_words=method, max_predictions_per_seq=predictions, **vars(casing)
    )

    with (
        open_job(settled, vocabulary, inputs) as job,
        _workers(job, inputs.sizes) as run,
    ):
        stages = _Stages(job, run, progress)
        counts = stages.tokenize(inputs)
        inputs.check_unchanged()  # Now too, to spare the longest stages.
        if not counts["tokens"]:
            raise BertsmithError(f"--input_file: there is no text in {options.input_file}. Check the files.")
        whole = TokenStream(job.scratch, token_stream.WHOLE)
        has_pairs = checks.choose_pairs(options, counts, whole)
        unknown_share = counts["unknown"] / counts["tokens"]
        checks.check_vocabulary(options, vocabulary, casing, unknown_share, stages.unknown_words)
        if (options.chinese_words, method) == ("auto", "characters"):
            checks.check_chinese(counts)
        settled = dataclasses.replace(settled, next_sentence_prediction=has_pairs)
        job = dataclasses.replace(job, options=settled)
        stages = _Stages(job, run, progress)
        ranges = held_out.choose_ranges(job, whole)
        held_out_documents = stages.set_aside(whole, ranges)
        runs = stages.pair()
        counts.update(_total(runs))
        checks.check_labels(counts)
        shards, counts["predictions"] = stages.write([run["records"] for run in runs])
        manifest = Manifest(
            shards=(),
            options=settled.recipe(),
            vocabulary=vocabulary,
            casing=casing,
            has_word_starts=method != "characters",
            versions=versions(),
            corpus=tuple(CorpusFile(*file) for file in inputs.sizes),
        )
        held_out_parts = _stage_held_out(job, held_out_documents, held_out.are_whole_documents(whole, ranges))
        manifests = {
            name: dataclasses.replace(manifest, shards=own, held_out=held_out_parts.get(name))
            for name, own in shards.items()
        }
        inputs.check_unchanged()
        publishing.publish(job, manifests)

    return Summary(
        shards=tuple(shard for own in shards.values() for shard in own),
        documents=counts["documents"],
        sentences=counts["sentences"],
        tokens=counts["tokens"],
        unknown_share=unknown_share,
        records=counts["records"],
        mean_length=counts["record_tokens"] / counts["records"],
        mean_predictions=counts["predictions"] / counts["records"],
        random_next_share=counts["random_next"] / counts["records"],
        next_sentence_prediction=has_pairs,
        max_seq_length=options.max_seq_length,
        max_predictions_per_seq=predictions,
        casing=casing,
        held_out=held_out_parts.get(options.outputs[0]),
        seconds=time.monotonic() - began,
        examples=tuple(read_examples(shards[options.outputs[0]][0].path, 2, vocabulary)),
    )


def _stage_held_out(job: Job, documents: list[np.ndarray], are_whole: bool) -> dict[str, HeldOut]:
    """Gives each output a copy of the held-out records, since each may be trained on alone."""
    if not documents:
        return {}
    data, count = held_out.make_records(job, documents)
    tokens = sum(map(len, documents))
    return {
        output: HeldOut(
            publishing.stage_held_out(job, output, data, count), len(documents), tokens, are_whole
        )
        for output in job.options.outputs
    }


@contextlib.contextmanager
def _workers(job: Job, inputs: list[tuple[str, int]]) -> Iterator[Runner]:
    options = job.options
    work = sum(size for _, size in inputs) * (options.dupe_factor + _PASSES_AS_COSTLY_AS_TOKENIZING)
    count = min(options.num_workers or usable_cpus(), 1 + work // WORK_WORTH_A_PROCESS)
    if options.dask_scheduler:
        staging = [publishing.staging_folder(job, files.absolute(output)) for output in options.outputs]
        mounted = [path for path in (str(job.scratch), *staging, inputs[0][0]) if not files.is_remote(path)]
        with dask_workers(options.dask_scheduler, mounted) as run:
            yield run
    elif count == 1 or "ram://" in options.input_file + options.output_file:  # Only we can see ram://.
        yield lambda tasks: ((task.index, task()) for task in tasks)
    else:
        with process_pool(count) as pool:
            yield run_through(pool.submit, lambda: 2 * count)


def _total(facts: Iterable[Facts]) -> collections.Counter[str]:
    total: collections.Counter[str] = collections.Counter()
    for each in facts:
        total.update(each)
    return total


class _Stages:
    def __init__(self, job: Job, run: Runner, progress: Progress) -> None:
        self._job, self._run, self._progress = job, run, progress
        self.unknown_words: collections.Counter[str] = collections.Counter()

    def _each(self, stage: str, tasks: Iterable[JobTask], total: int) -> Iterator[tuple[int, Facts]]:
        self._progress(stage, 0, total)
        for done, result in enumerate(self._run(tasks), 1):
            yield result
            self._progress(stage, done, total)

    def _all(self, stage: str, tasks: list[JobTask]) -> list[Facts]:
        return [facts for _, facts in sorted(self._each(stage, tasks, len(tasks)))]

    def tokenize(self, inputs: Inputs) -> collections.Counter[str]:
        pieces = self._all("tokenize", tokenizing.plan(self._job, inputs))
        self.unknown_words = _total([piece.pop("unknown_words") for piece in pieces])
        counts = _total(pieces)
        counts["documents"] = token_stream.write_whole(self._job.scratch, [p["tokens"] for p in pieces])
        return counts

    def set_aside(self, whole: TokenStream, ranges: np.ndarray) -> list[np.ndarray]:
        """Takes the held-out text out of the stream that gets paired. Returns its documents' tokens."""
        token_stream.write_paired(whole, left_out=ranges)
        documents = [whole.read(start, stop) for start, stop in ranges.tolist()]
        if not documents:
            if self._job.options.hold_out:
                logger.info("The corpus is too small to set any of it aside for evaluation.")
            return []
        tasks = held_out.plan_search(self._job, documents, TokenStream(self._job.scratch).size)
        repeated = {each for facts in self._all("hold out", tasks) for each in facts["repeated"]}
        documents = held_out.without_repeats(documents, repeated)
        if not documents:
            logger.info(
                "Nothing is set aside for evaluation, because every sentence that was drawn occurs in the "
                "training text too. `bertsmith prepare --deduplicate` drops repeated documents."
            )
        return documents

    def pair(self) -> list[Facts]:
        return self._all("pair", pairing.plan(self._job, TokenStream(self._job.scratch).size))

    def write(self, run_sizes: list[int]) -> tuple[dict[str, tuple[Shard, ...]], int]:
        """Masks and joins. Returns each output's shards, still staged, and their number of predictions."""
        job, options, records = self._job, self._job.options, sum(run_sizes)
        targets = [(name, path) for name in options.outputs for path in shard_paths(name, options.num_shards)]
        if records < len(targets):
            raise BertsmithError(
                f"The corpus gives {records:,} records, too few for {len(targets):,} files. "
                "Lower --num_shards, name fewer outputs, or raise --dupe_factor."
            )
        joined = {
            index: facts
            for index, (name, path) in enumerate(targets)
            if (facts := publishing.already_joined(job, index, name, path))
        }
        each = shuffling.buckets_a_shard(job, records, len(targets))
        parts = {i: range(i * each, (i + 1) * each) for i in range(len(targets)) if i not in joined}

        buckets = shuffling.plan(job, run_sizes, each * len(targets))
        buckets = (task for task in buckets if task.index // each in parts)
        for index, facts in self._mask_and_join(buckets, parts, targets, each):
            joined[index] = facts
            for part in parts[index]:
                (job.scratch / shuffling.part_name(part)).unlink()

        compression = options.shard_compression
        shards: dict[str, tuple[Shard, ...]] = dict.fromkeys(options.outputs, ())
        for index, (name, path) in enumerate(targets):
            facts = joined[index]
            shards[name] += (Shard(path, facts["records"], facts["size"], facts["sha256"], compression),)
        return shards, sum(facts["predictions"] for facts in joined.values())

    def _mask_and_join(
        self, buckets: Iterator[JobTask], parts: dict[int, range], targets: list[tuple[str, str]], each: int
    ) -> Iterator[tuple[int, Facts]]:
        """Yields each shard's facts. Joining it at once frees its parts while they are still only cached."""
        masked: dict[int, list[Facts]] = {shard: [] for shard in parts}
        joins: collections.deque[JobTask] = collections.deque()

        def tasks() -> Iterator[JobTask]:
            for bucket in buckets:
                while joins:
                    yield joins.popleft()
                yield bucket

        self._progress("mask", done := 0, each * len(parts))
        for index, facts in self._run(tasks()):
            if "sha256" in facts:  # Of a join.
                yield index, facts
                continue
            masked[shard := index // each].append(facts)
            if len(masked[shard]) == each:
                (name, path), counts = targets[shard], dict(_total(masked.pop(shard)))
                arguments = files.absolute(name), path, parts[shard], counts
                joins.append(JobTask(self._job, publishing.join, shard, arguments))
            self._progress("mask", done := done + 1, each * len(parts))
        yield from self._each("join", joins, len(joins))
