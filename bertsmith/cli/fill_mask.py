"""`bertsmith fill-mask`"""

from bertsmith.cli import runtime, terminal
from bertsmith.downstream.fill_mask import FillMaskOptions, fill_mask

OPTIONS = FillMaskOptions


def run(options: FillMaskOptions) -> None:
    runtime.start_tensorflow()
    masks = fill_mask(options.load_model(), options.text, options.text_pair, top_k=options.top_k)
    for number, candidates in enumerate(masks, 1):
        if number > 1:
            terminal.stdout.print()
        header = (f"[MASK] {number}" if len(masks) > 1 else "[MASK]", "probability")
        terminal.print_table(header, [(token, f"{probability:.4f}") for token, probability in candidates])
