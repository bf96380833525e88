"""`bertsmith attention`"""

from bertsmith.cli import runtime, terminal
from bertsmith.downstream.attention import AttentionOptions, attention

OPTIONS = AttentionOptions


def run(options: AttentionOptions) -> None:
    runtime.start_tensorflow()
    found = attention(options.load_model(), options.text, options.text_pair)
    found.draw(options.output_file, layers=options.layers, heads=options.heads, font_file=options.font_file)
    terminal.print_facts({"tokens": " ".join(found.tokens), "picture": options.output_file})
