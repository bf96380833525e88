"""`bertsmith prepare`"""

from bertsmith.cli import terminal
from bertsmith.text.prepare import PrepareOptions, prepare

OPTIONS = PrepareOptions


def run(options: PrepareOptions) -> None:
    with terminal.progress() as progress:
        report = prepare(options, progress)
    outputs = [(options.output_file, report.training), (options.heldout_file, report.heldout)]
    terminal.print_table(
        ["written to", "documents", "sentences", "MB"],
        [
            (path, f"{tally.documents:,}", f"{tally.sentences:,}", f"{tally.bytes / 1e6:,.2f}")
            for path, tally in outputs
            if path
        ],
    )
    counts = {
        "input files": report.input_files,
        "repeated documents dropped": report.repeated_documents if options.deduplicate else None,
        "empty records dropped": report.empty_records or None,
        "bad lines dropped": report.skipped_lines if options.skip_bad_lines else None,
        "unreadable characters (U+FFFD)": report.replaced_characters or None,
    }
    terminal.print_facts({name: f"{count:,}" for name, count in counts.items() if count is not None})
