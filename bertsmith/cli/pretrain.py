"""`bertsmith pretrain`, also known as run_pretraining.py."""

from bertsmith.cli import runtime, terminal
from bertsmith.training.pretrain_options import PretrainOptions

OPTIONS = PretrainOptions


def run(options: PretrainOptions) -> None:
    runtime.start_tensorflow()
    from bertsmith.training.pretrain import pretrain

    with terminal.progress() as progress:
        results = pretrain(options, progress=progress)
    terminal.print_facts({name: round(results[name], 4) for name in sorted(results)})
