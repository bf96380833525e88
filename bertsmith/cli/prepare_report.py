"""What `prepare` prints: what became of every file and document, and what was written."""

from __future__ import annotations

import dataclasses

import bertsmith
from bertsmith.cli import terminal
from bertsmith.corpus.report import EntryReport, PrepareReport, count_extensions
from bertsmith.errors import listing

_PATHS_SHOWN = 3


def show(options: bertsmith.PrepareOptions, report: PrepareReport) -> None:
    _print_entries(report.entries)
    terminal.stdout.print()
    _print_details(options, report)
    terminal.stdout.print()
    outputs = [(options.output_file, report.training), (options.heldout_file, report.heldout)]
    terminal.print_table(
        ["written to", "documents", "sentences", "MB"],
        [
            (path, f"{tally.documents:,}", f"{tally.sentences:,}", f"{tally.bytes / 1e6:,.2f}")
            for path, tally in outputs
            if path
        ],
    )


def _print_entries(entries: dict[str, EntryReport]) -> None:
    """Prints a table of the files and one of the documents. A column of zeros is left out."""
    files = {}
    documents = {}
    for name, entry in entries.items():
        empty = len(entry.empty_files)
        left_out = len(entry.files_left_out)
        files[name] = {"with text": entry.files - empty - left_out, "empty": empty, "left out": left_out}
        fates = dataclasses.asdict(entry.documents)
        documents[name] = {fate.replace("_", " "): count for fate, count in fates.items()}
    _print_counts("files in", files)
    terminal.stdout.print()
    _print_counts("documents in", documents)


def _print_counts(title: str, counts: dict[str, dict[str, int]]) -> None:
    all_columns = next(iter(counts.values()))
    columns = [column for column in all_columns if any(own[column] for own in counts.values())]
    rows = [[name, *(f"{own[column]:,}" for column in columns)] for name, own in counts.items()]
    terminal.print_table([title, *columns], rows)


def _print_details(options: bertsmith.PrepareOptions, report: PrepareReport) -> None:
    empty_files = [path for entry in report.entries.values() for path in entry.empty_files]
    files_left_out = [path for entry in report.entries.values() for path in entry.files_left_out]
    counts = {
        "repeated sentences dropped": report.repeated_sentences,
        "excluded sentences dropped": report.excluded_sentences,
        "unreadable characters (U+FFFD)": report.replaced_characters,
    }
    facts = {
        "files read": _describe_extensions(report.extensions),
        "files without text": listing(empty_files, _PATHS_SHOWN),
        "files left out": _describe_left_out(files_left_out),
        **{name: f"{count:,}" for name, count in counts.items() if count},
    }
    if options.exclude_file and not report.excluded_sentences and not report.documents.excluded:
        facts["excluded"] = "nothing, since no text of --exclude_file was found"
    terminal.print_facts({name: value for name, value in facts.items() if value})


def _describe_left_out(paths: list[str]) -> str:
    if len(paths) <= _PATHS_SHOWN:
        return listing(paths)
    return f"{_describe_extensions(count_extensions(paths))}; first {paths[0]}"


def _describe_extensions(counts: dict[str, int]) -> str:
    return listing([f"{count:,} {name or 'without an extension'}" for name, count in counts.items()], 20)
