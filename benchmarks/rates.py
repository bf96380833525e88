"""Pretrains at the default learning rate and multiples of it, and gives the held-out loss before and after.

python -m benchmarks.rates FOLDER [--factors=3,0.333] FLAG...

The FLAGs are those of `pretrain`, with an --eval_file. Finished runs are kept in FOLDER, and not repeated.
"""

import argparse
from pathlib import Path

from benchmarks.measuring import BERTSMITH, measure
from bertsmith.formats.history import read_history
from bertsmith.runs.stored import read_settings


def train(folder, flags):
    """Returns the rate."""
    measure(*BERTSMITH, "pretrain", *flags, output_dir=folder, keep_checkpoint_max=1)
    first, *_, last = (entry for entry in read_history(str(folder)) if entry["mode"] == "eval")
    rate, losses = read_settings(str(folder))["learning_rate"], (e["masked_lm_loss"] for e in (first, last))
    print(
        f"rate {rate:8.2g}{last['step']:7} steps   loss {' to '.join(f'{x:.3f}' for x in losses)}", flush=True
    )
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--factors", default="3,0.333")
    arguments, flags = parser.parse_known_args()
    usual = train(arguments.folder / "default", flags)
    for factor in filter(None, arguments.factors.split(",")):
        train(arguments.folder / f"times-{factor}", [*flags, f"--learning_rate={usual * float(factor):.2g}"])


if __name__ == "__main__":
    main()
