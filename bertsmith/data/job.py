"""`create_data` turns a corpus into masked and shuffled TFRecords.

Tokenize, pair, mask and join are stages of independent tasks that hand files on through a scratch folder.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator

import numpy as np

from bertsmith import files
from bertsmith.data import checks, chinese_words, held_out, publishing, token_stream
from bertsmith.data.corpus_files import find_files
from bertsmith.data.dask_workers import dask_workers
from bertsmith.data.inputs import InputFiles, probe_input_files
from bertsmith.data.options import CreateDataOptions
from bertsmith.data.pairing import PairCounts
from bertsmith.data.settings import resolve
from bertsmith.data.stages import Stages
from bertsmith.data.tasks import Job, Runner, run_here, runner_for, versions
from bertsmith.data.workspace import open_job
from bertsmith.errors import BertsmithError
from bertsmith.files import outputs
from bertsmith.formats.sources import find_config, find_vocabulary
from bertsmith.machine.workers import process_pool, usable_cpus
from bertsmith.progress import Progress, no_progress
from bertsmith.records.manifest import CorpusFile, HeldOut, Manifest, Shard
from bertsmith.records.statistics import Example, read_examples
from bertsmith.text.casing import Casing
from bertsmith.text.tokenizer import tokenizer_for

# Work is bytes of text times passes. This much takes a fifth of a second, which pays for a process.
MIN_WORK_PER_PROCESS = 1 << 23
_PASSES_AS_COSTLY_AS_TOKENIZING = 3
_EXAMPLES_SHOWN = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class Summary:
    """What `create_data` read and wrote."""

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
    """Writes the records of a corpus, as `bertsmith create-data` does."""
    start_time = time.monotonic()
    vocabulary, stored_casing = find_vocabulary(options.vocab_file)
    casing = options.choose_casing(stored_casing, vocabulary, options.vocab_file)
    paths = find_files(options.input_file)
    _check_outputs(options, paths)
    input_files = probe_input_files(options, paths)
    settings = resolve(
        options,
        casing=casing,
        config=find_config(options.vocab_file),
        tokenizer=tokenizer_for(vocabulary, casing),
        text_samples=input_files.text_samples,
    )
    if settings.chinese_words == "jieba":
        chinese_words.import_jieba()  # If it is missing, that shows before any work is done.
    checks.log_choices(options, settings)

    with open_job(settings, vocabulary, input_files) as job, _start_workers(job, input_files) as runner:
        summary = _run(job, input_files, Stages(runner, progress))
    return dataclasses.replace(
        summary,
        seconds=time.monotonic() - start_time,
        examples=tuple(read_examples(summary.shards[0].path, _EXAMPLES_SHOWN, vocabulary)),
    )


def _check_outputs(options: CreateDataOptions, corpus_paths: list[str]) -> None:
    written = [path for output in options.outputs for path in publishing.written_paths(output, options)]
    outputs.check_files(
        [("--output_file", path) for path in written], inputs=[*corpus_paths, *options.input_paths()]
    )


def _run(job: Job, input_files: InputFiles, stages: Stages) -> Summary:
    """Runs the stages, and publishes their shards."""
    whole, token_counts = stages.tokenize(job, input_files)
    input_files.check_unchanged()  # It is checked now too, to spare the longest stages.
    if not token_counts.tokens:
        raise BertsmithError(f"--input_file: there is no text in {job.settings.input_file}. Check the files.")
    has_pairs = checks.choose_pairs(job.settings, token_counts, whole)
    checks.check_vocabulary(job.settings, job.vocabulary, token_counts)
    checks.check_chinese(job.settings, token_counts)
    # This is the one setting that had to wait for the corpus.
    settings = dataclasses.replace(job.settings, next_sentence_prediction=has_pairs)
    job = Job(settings, job.scratch)

    held_out_ranges = held_out.choose_ranges(job, whole)
    training = token_stream.index_training(whole, left_out=held_out_ranges)
    held_out_documents = stages.hold_out(job, whole, held_out_ranges, training)

    runs = stages.pair(job, training)
    pair_counts = PairCounts.total(runs)
    checks.check_labels(pair_counts)
    staged = stages.mask_and_join(job, [run.records for run in runs])

    are_whole_documents = held_out.are_whole_documents(whole, held_out_ranges)
    held_out_parts = _stage_held_out(job, held_out_documents, are_whole_documents)
    manifests = {
        output: _manifest(job, input_files, shards, held_out_parts.get(output))
        for output, shards in staged.by_output.items()
    }
    input_files.check_unchanged()
    publishing.publish(job, manifests)

    return Summary(
        shards=tuple(shard for shards in staged.by_output.values() for shard in shards),
        documents=whole.document_count,
        sentences=token_counts.sentences,
        tokens=token_counts.tokens,
        unknown_share=token_counts.unknown_share,
        records=pair_counts.records,
        mean_length=pair_counts.record_tokens / pair_counts.records,
        mean_predictions=staged.predictions / pair_counts.records,
        random_next_share=pair_counts.random_next / pair_counts.records,
        next_sentence_prediction=has_pairs,
        max_seq_length=settings.max_seq_length,
        max_predictions_per_seq=settings.max_predictions_per_seq,
        casing=settings.casing,
        held_out=held_out_parts.get(settings.outputs[0]),
    )


def _stage_held_out(job: Job, documents: list[np.ndarray], are_whole: bool) -> dict[str, HeldOut]:
    """Gives each output a copy of the held-out records, since each may be trained on alone."""
    if not documents:
        return {}
    data, count = held_out.make_records(job, documents)
    tokens = sum(map(len, documents))
    parts = {}
    for output in job.settings.outputs:
        shard = publishing.stage_held_out(job, output, data, count)
        parts[output] = HeldOut(shard, len(documents), tokens, are_whole)
    return parts


def _manifest(
    job: Job, input_files: InputFiles, shards: tuple[Shard, ...], held_out_part: HeldOut | None
) -> Manifest:
    return Manifest(
        shards=shards,
        held_out=held_out_part,
        options=job.settings.recipe(),
        vocabulary=job.vocabulary,
        casing=job.settings.casing,
        has_word_starts=job.settings.chinese_words != "characters",
        versions=versions(),
        corpus=tuple(CorpusFile(file.path, file.size) for file in input_files.files),
    )


@contextlib.contextmanager
def _start_workers(job: Job, input_files: InputFiles) -> Iterator[Runner]:
    """Yields a runner of tasks: a Dask cluster, this process, or as many processes as the work pays for."""
    settings = job.settings
    if settings.dask_scheduler:
        staging = [publishing.staging_folder(job, files.absolute(output)) for output in settings.outputs]
        needed = [str(job.scratch), *staging, input_files.files[0].path]
        mounted = [path for path in needed if not files.is_remote(path)]
        with dask_workers(settings.dask_scheduler, mounted) as runner:
            yield runner
        return

    corpus_bytes = sum(file.size for file in input_files.files)
    work = corpus_bytes * (settings.dupe_factor + _PASSES_AS_COSTLY_AS_TOKENIZING)
    processes = min(settings.num_workers or usable_cpus(), 1 + work // MIN_WORK_PER_PROCESS)
    # No other process can see ram://.
    is_in_memory = any("ram://" in path for path in (settings.input_file, *settings.outputs))
    if processes == 1 or is_in_memory:
        yield run_here
        return
    with process_pool(processes) as pool:
        yield runner_for(pool.submit, max_running=lambda: 2 * processes)
