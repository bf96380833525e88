"""`bertsmith export`"""

from bertsmith.cli import runtime, terminal
from bertsmith.formats.export import ExportOptions, export

OPTIONS = ExportOptions


def run(options: ExportOptions) -> None:
    runtime.start_tensorflow()
    summary = export(options)
    terminal.print_facts(
        {
            "source": summary.source,
            "export": f"{options.export_dir} ({options.format})",
            "size": f"{summary.parameters:,} parameters, {summary.size_in_bytes / 1e6:,.1f} MB",
            "check": "read back, and equal to the source",
        }
    )
