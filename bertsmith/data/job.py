"""`create_data` turns a corpus into masked and shuffled TFRecords.

Tokenize, pair, mask and join are stages of independent tasks that hand files on through a scratch folder.
"""

import contextlib
import dataclasses
import time

import numpy as np

from bertsmith.data import checks, chinese_words, held_out, passes, publishing, token_stream
from bertsmith.data.context import Job
from bertsmith.data.corpus_files import find_files
from bertsmith.data.inputs import probe_input_files
from bertsmith.data.options import CreateDataOptions
from bertsmith.data.pairing import PairCounts
from bertsmith.data.settings import resolve
from bertsmith.data.stages import Stages
from bertsmith.errors import BertsmithError
from bertsmith.files import outputs
from bertsmith.formats.sources import find_config, find_vocabulary
from bertsmith.jobs.input_files import InputFile, check_unchanged
from bertsmith.jobs.tasks import versions
from bertsmith.jobs.workers import Workers, start_workers
from bertsmith.jobs.workspace import open_scratch, staging_folder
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
    input_files, text_samples = probe_input_files(options, paths)
    settings = resolve(
        options,
        casing=casing,
        config=find_config(options.vocab_file),
        tokenizer=tokenizer_for(vocabulary, casing),
        text_samples=text_samples,
    )
    if settings.chinese_words == "jieba":
        chinese_words.import_jieba()  # If it is missing, that shows before any work is done.
    checks.log_choices(options, settings)

    recipe = [settings.recipe(), vocabulary.to_dict()]
    with open_scratch(
        recipe, inputs=input_files, outputs=settings.outputs, scratch_dir=options.scratch_dir
    ) as scratch:
        job = Job(settings, scratch)
        job.save_vocabulary(vocabulary)
        with _start_workers(options, job, input_files, progress) as workers:
            summary = _run(job, input_files, Stages(workers))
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


def _run(job: Job, input_files: list[InputFile], stages: Stages) -> Summary:
    """Runs the stages, and publishes their shards."""
    whole, token_counts = stages.tokenize(job, input_files)
    check_unchanged(input_files)  # It is checked now too, to spare the longest stages.
    if not token_counts.tokens:
        raise BertsmithError(f"--input_file: there is no text in {job.settings.input_file}. Check the files.")
    has_pairs = checks.choose_pairs(job.settings, token_counts, whole)
    checks.check_vocabulary(job.settings, job.vocabulary, token_counts)
    checks.check_chinese(job.settings, token_counts)
    # These two settings had to wait for the corpus.
    dupe_factor = job.settings.dupe_factor or passes.default_passes(whole.size)
    settings = dataclasses.replace(job.settings, next_sentence_prediction=has_pairs, dupe_factor=dupe_factor)
    passes.log_plan(
        settings, was_chosen=not job.settings.dupe_factor, tokens=whole.size, documents=whole.document_count
    )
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
    check_unchanged(input_files)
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
    job: Job, input_files: list[InputFile], shards: tuple[Shard, ...], held_out_part: HeldOut | None
) -> Manifest:
    return Manifest(
        shards=shards,
        held_out=held_out_part,
        options=job.settings.recipe(),
        vocabulary=job.vocabulary,
        casing=job.settings.casing,
        has_word_starts=job.settings.chinese_words != "characters",
        versions=versions(),
        corpus=tuple(CorpusFile(file.path, file.size) for file in input_files),
    )


def _start_workers(
    options: CreateDataOptions, job: Job, input_files: list[InputFile], progress: Progress
) -> contextlib.AbstractContextManager[Workers]:
    staging = [staging_folder(job.scratch, output) for output in options.outputs]
    corpus_bytes = sum(file.size for file in input_files)
    work = corpus_bytes * ((options.dupe_factor or passes.MAX_PASSES) + _PASSES_AS_COSTLY_AS_TOKENIZING)
    return start_workers(
        options,
        progress,
        paths=[str(job.scratch), *staging, input_files[0].path],
        max_processes=1 + work // MIN_WORK_PER_PROCESS,
    )
