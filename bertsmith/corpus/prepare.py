"""Raw text to a corpus: one sentence a line, and a blank line between documents.

Read, split, match, clean and join are stages of independent tasks, which hand files on in a scratch folder.
"""

import collections
import dataclasses
import logging

from bertsmith.corpus import reading, shards
from bertsmith.corpus.cleaning import CleanTask
from bertsmith.corpus.exclusion import write_exclusions
from bertsmith.corpus.pieces import HELD_OUT, TRAINING, Job
from bertsmith.corpus.prepare_options import DEFAULT_HELDOUT_FRACTION, PrepareOptions, check_unused_flags
from bertsmith.corpus.raw_files import RawFiles, find_raw_files, plan_input_files
from bertsmith.corpus.reading import Findings
from bertsmith.corpus.repeats import MatchTask, partitions_for
from bertsmith.corpus.report import EntryReport, PrepareReport, count_extensions
from bertsmith.corpus.shards import JoinTask, KeptText
from bertsmith.corpus.splitting import SplitTask
from bertsmith.data.corpus_files import find_files
from bertsmith.errors import BertsmithError, listing
from bertsmith.files.lines import name_of
from bertsmith.jobs.input_files import InputFile, check_unchanged, has_pipe
from bertsmith.jobs.workers import Workers, start_workers, useful_processes
from bertsmith.jobs.workspace import open_scratch, staging_folder
from bertsmith.machine.workers import can_fork
from bertsmith.progress import Progress, no_progress
from bertsmith.readers.xml_text import describe_elements, missing_elements
from bertsmith.text.sentences import language_code

logger = logging.getLogger(__name__)

_MANY_DOCUMENTS_IN_A_FILE = 5
_MOST_SENTENCES_OF_A_PARAGRAPH = 8


def prepare(options: PrepareOptions, *, progress: Progress = no_progress) -> PrepareReport:
    """Writes a corpus, as `bertsmith prepare` does. Returns what went into it and what was dropped."""
    if options.num_shards:
        options = dataclasses.replace(options, output_file=options.output_file.rstrip("/"))
    raw_files = find_raw_files(options)
    paths = [file.path for file in raw_files.read]
    task_paths = find_files(options.exclude_file, flag="--exclude_file") if options.exclude_file else []
    left_out_paths = [file.path for file in raw_files.left_out]
    shards.check_outputs(options, inputs=[*paths, *left_out_paths, *task_paths, *options.input_paths()])
    language = language_code(options.language)
    input_files = plan_input_files(options, paths)
    all_inputs = [*input_files, *map(InputFile.at, task_paths)]
    outputs = [output for output in (options.output_file, options.heldout_file) if output]

    with open_scratch(
        options.recipe(), inputs=all_inputs, outputs=outputs, scratch_dir=options.scratch_dir
    ) as scratch:
        job = Job(options, scratch, language)
        if task_paths:
            write_exclusions(job, task_paths)
        shared_paths = [str(scratch), *(staging_folder(scratch, output) for output in outputs)]
        shared_paths += [file.path for file in input_files[:1] if file.stamp]
        # Processes that are not forks import the caller's script, so those must be asked for.
        processes = useful_processes(input_files) if options.num_workers or can_fork() else 1
        with start_workers(options, progress, paths=shared_paths, max_processes=processes) as workers:
            report, joins = _run(job, raw_files, input_files, workers)
        check_unchanged(all_inputs)
        shards.publish(options, joins)
    return report


def _run(
    job: Job, raw_files: RawFiles, input_files: list[InputFile], workers: Workers
) -> tuple[PrepareReport, list[JoinTask]]:
    """Runs the stages. Returns the report, and the tasks whose files are waiting to be put in place."""
    options = job.options
    readers = workers.here() if has_pipe(input_files) else workers
    entries = [file.entry for file in raw_files.read]
    findings = readers.results("read", reading.plan(job, input_files, entries))
    check_unchanged(input_files)  # It is checked now too, to spare the other stages.
    report = _report_of_reading(raw_files, findings)
    formats = {name for found in findings for name in found.formats}
    _check_reading(job, findings, report, formats)
    if options.heldout_file:
        # One document is held out even if the corpus is too small for the share to make up one.
        lowest_rank = min(found.lowest_rank for found in findings)
        fraction = options.heldout_fraction or DEFAULT_HELDOUT_FRACTION
        job = dataclasses.replace(job, heldout_rank=max(fraction, lowest_rank))

    pieces = [name for found in findings for name in found.pieces]
    partitions = 0
    if options.looks_for_repeats:
        partitions = partitions_for(
            characters=sum(found.characters for found in findings),
            documents=sum(found.documents for found in findings),
        )
    workers.results("split", [SplitTask(job, index, name, partitions) for index, name in enumerate(pieces)])
    if partitions:
        workers.results("match", [MatchTask(job, index, len(pieces)) for index in range(partitions)])
    results = workers.results("clean", [CleanTask(job, index, partitions) for index in range(len(pieces))])
    for cleaned in results:
        report.training.add(cleaned.tallies[TRAINING])
        report.heldout.add(cleaned.tallies[HELD_OUT])
        report.repeated_sentences += cleaned.repeated_sentences
        report.excluded_sentences += cleaned.excluded_sentences
        report.replaced_characters += cleaned.replaced_characters
        for entry, fates in cleaned.fates.items():
            report.entries[entry].documents.add(fates)
    _check_result(options, report, formats)

    joins: list[JoinTask] = []
    for side, output, tally in (
        (TRAINING, options.output_file, report.training),
        (HELD_OUT, options.heldout_file, report.heldout),
    ):
        if output:
            text = KeptText(job.scratch, side, [cleaned.tallies[side].bytes for cleaned in results])
            num_shards = options.num_shards if side == TRAINING else None
            own_joins = shards.plan(job, text, output, num_shards, first_index=len(joins))
            tally.bytes -= len(own_joins)  # A file does not begin with its first document's blank line.
            joins += own_joins
    workers.results("join", joins)
    return report, joins


def _report_of_reading(raw_files: RawFiles, findings: list[Findings]) -> PrepareReport:
    entries: dict[str, EntryReport] = collections.defaultdict(EntryReport)
    files_with_text = {number for found in findings for number in found.files_with_text}
    for number, file in enumerate(raw_files.read):
        entries[file.entry].files += 1
        if number not in files_with_text:
            entries[file.entry].empty_files.append(file.path)
    for file in raw_files.left_out:
        entries[file.entry].files += 1
        entries[file.entry].files_left_out.append(file.path)
    for found in findings:
        for entry, fates in found.dropped.items():
            entries[entry].documents.add(fates)
    return PrepareReport(dict(entries), count_extensions([file.path for file in raw_files.read]))


def _check_reading(job: Job, findings: list[Findings], report: PrepareReport, formats: set[str]) -> None:
    """Passes on what the readers said, and refuses input that gave no text or less than was asked for."""
    options = job.options
    # Each task notes which columns it reads, and once is enough.
    first_to_speak = next((found for found in findings if found.messages), None)
    for found in findings:
        for level, text in found.messages:
            if level > logging.INFO or found is first_to_speak:
                logger.log(level, text)

    xml_characters: collections.Counter[str] = collections.Counter()
    for found in findings:
        xml_characters.update(found.xml_characters)
    missing = missing_elements(options.xml_elements, xml_characters)
    if xml_characters and missing and formats <= {"xml"}:
        raise BertsmithError(
            f"--text_column: the XML has no element {listing(missing)}. {describe_elements(xml_characters)}"
        )

    first_bad_line = reading.describe_first_bad_line(job, findings)
    if not any(found.documents for found in findings):
        if report.documents.not_sampled:
            raise BertsmithError(
                f"The sample has none of the {report.documents.not_sampled:,} documents. Raise "
                "--sample_fraction, or cut the text into more documents with --document_boundary."
            )
        cause = first_bad_line or "Check the path."
        raise BertsmithError(f"--input_file: there is no text in {name_of(options.input_file)}. {cause}")
    if first_bad_line:
        logger.warning(f"Bad lines were skipped. The first is {first_bad_line}")
    check_unused_flags(options, formats)


def _check_result(options: PrepareOptions, report: PrepareReport, formats: set[str]) -> None:
    """Refuses an empty output, and warns of documents that do not look as they were meant."""
    training = report.training
    if not training.sentences and not report.heldout.sentences:
        raise BertsmithError("--exclude_file contains all the text of --input_file. Check both paths.")
    if not training.sentences:
        raise BertsmithError(
            f"Every document ({report.heldout.documents:,} in all) is held out, leaving none to train on. "
            "Lower --heldout_fraction, or cut the text into more documents with --document_boundary."
        )
    if options.heldout_file and not report.heldout.sentences:
        raise BertsmithError(
            "All the text that was drawn for --heldout_file is excluded, or is in the training text too. "
            "Raise --heldout_fraction, or give another --random_seed."
        )
    if training.sentences < 1.5 * training.documents:
        logger.info(
            "Most documents have one sentence, so create-data will make no sentence pairs. If they belong "
            "together, pass --document_boundary=file."
        )
    elif training.documents == 1 and not report.heldout.documents and formats <= {"text", "xml"}:
        logger.warning("The corpus is one document. If each line is one, pass --document_boundary=line.")
    elif _has_paragraphs_as_documents(options, report, formats):
        mean_sentences = training.sentences / training.documents
        logger.info(
            f"Each blank line has ended a document, which leaves {mean_sentences:.1f} sentences in each. "
            "If a file is one article or book, pass --document_boundary=file."
        )


def _has_paragraphs_as_documents(options: PrepareOptions, report: PrepareReport, formats: set[str]) -> bool:
    documents = report.training.documents
    is_cut_at_blank_lines = formats == {"text"} and options.document_boundary == "blank_line"
    has_many_in_a_file = documents > _MANY_DOCUMENTS_IN_A_FILE * sum(report.extensions.values())
    are_short = report.training.sentences < _MOST_SENTENCES_OF_A_PARAGRAPH * documents
    return is_cut_at_blank_lines and has_many_in_a_file and are_short
