"""Pretrains at the default learning rate and multiples of it, and gives the held-out loss before and after.

python -m benchmarks.rates FOLDER [--factors=3,0.333] FLAG...

The FLAGs are those of `pretrain`. The loss is that of the records' held-out part, or of an --eval_file.
Finished runs are kept in FOLDER, and not repeated.
"""

import argparse
from pathlib import Path

from benchmarks.measuring import BERTSMITH, describe, measure, read_history


def train(folder, flags):
    """Returns the learning rate."""
    measure(*BERTSMITH, "pretrain", *flags, output_dir=folder, keep_checkpoint_max=1)
    first, *_, last = read_history(folder, "eval")
    rate = describe(folder)["settings"]["learning_rate"]
    losses = f"{first['masked_lm_loss']:.3f} to {last['masked_lm_loss']:.3f}"
    print(f"rate {rate:8.2g}{last['step']:7} steps   loss {losses}", flush=True)
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--factors", default="3,0.333")
    arguments, flags = parser.parse_known_args()
    default = train(arguments.folder / "default", flags)
    for factor in filter(None, arguments.factors.split(",")):
        train(
            arguments.folder / f"times-{factor}", [*flags, f"--learning_rate={default * float(factor):.2g}"]
        )


if __name__ == "__main__":
    main()
