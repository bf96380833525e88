"""`bertsmith embed`"""

from bertsmith.cli import runtime, terminal
from bertsmith.downstream.embed import EmbedOptions, embed_file

OPTIONS = EmbedOptions


def run(options: EmbedOptions) -> None:
    runtime.start_tensorflow()
    with terminal.progress() as progress:
        count = embed_file(options, progress=progress)
    terminal.print_facts({"lines": f"{count:,}", "output": options.output_file})
