"""`bertsmith finetune`"""

from bertsmith.cli import runtime, terminal
from bertsmith.downstream.finetuning.options import FinetuneOptions

OPTIONS = FinetuneOptions


def run(options: FinetuneOptions) -> None:
    runtime.start_tensorflow()
    from bertsmith.downstream.finetuning.finetune import finetune

    with terminal.progress() as progress:
        evaluation = finetune(options, progress=progress)
    if evaluation:
        header, *rows = evaluation.table
        terminal.print_table(header, [list(map(_shown, row)) for row in rows])
        terminal.stdout.print()
    figures = evaluation.figures if evaluation else {}
    terminal.print_facts({**{name: _shown(figures[name]) for name in figures}, "model": options.output_dir})


def _shown(value: object) -> object:
    return f"{value:.4f}" if isinstance(value, float) else value
