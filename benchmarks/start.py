"""Times `pretrain` from the command to the checkpoint of its first step, beside the original.

python -m benchmarks.start TEXT_FILES VOCAB [SIZE...] [--rounds=3]
"""

import shutil
import sys
import time
from statistics import median

from benchmarks.measuring import BERTSMITH, measure, run_benchmark
from benchmarks.training import ORIGINAL, batch_and_steps, make_inputs

PROGRAMS = {"bertsmith": (*BERTSMITH, "pretrain", "--recipe=original"), "the original": ORIGINAL}


def seconds_to_checkpoint(command, flags):
    began = time.time()
    measure(*command, num_train_steps=1, **flags)
    seconds = (flags["output_dir"] / "model.ckpt-1.index").stat().st_mtime - began
    shutil.rmtree(flags["output_dir"])
    return seconds


def main(folder, text_files, vocab, *sizes, rounds=3):
    for size in sizes or ("mini", "base"):
        _, flags = make_inputs(folder, text_files, vocab, size, 128)
        flags["train_batch_size"], _ = batch_and_steps(size)
        times = {name: [] for name in PROGRAMS}
        for _ in range(rounds):
            for name, command in PROGRAMS.items():
                times[name].append(seconds_to_checkpoint(command, flags))
        for name, seconds in times.items():
            print(f"{size:6}{name:14}{median(seconds):6.1f} s", flush=True)


if __name__ == "__main__":
    run_benchmark(__doc__, main, sys.argv[1:])
