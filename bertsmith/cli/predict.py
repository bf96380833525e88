"""`bertsmith predict`"""

from bertsmith.cli import runtime, terminal
from bertsmith.downstream.finetuning.options import PredictOptions

OPTIONS = PredictOptions


def run(options: PredictOptions) -> None:
    runtime.start_tensorflow()
    from bertsmith.downstream.finetuning.predict import predict_file

    with terminal.progress() as progress:
        count = predict_file(options, progress=progress)
    terminal.print_facts({"predictions": f"{count:,}", "output": options.output_file})
