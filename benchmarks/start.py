"""Times `pretrain` from the command to the checkpoint of its first step, beside the original.

python -m benchmarks.start TEXT_FILES VOCAB [SIZE...]
"""

import shutil
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from benchmarks.measuring import BERTSMITH, measure
from benchmarks.training import BATCH_AND_STEPS, ORIGINAL, make_inputs

PROGRAMS = {"bertsmith": (*BERTSMITH, "pretrain", "--recipe=original"), "the original": ORIGINAL}
ROUNDS = 3


def seconds_to_checkpoint(command, flags, step):
    began = time.time()
    measure(*command, num_train_steps=step, **flags)
    return (flags["output_dir"] / f"model.ckpt-{step}.index").stat().st_mtime - began


def main(folder, text_files, vocab, *sizes):
    for size in sizes or ("mini", "base"):
        _, flags = make_inputs(folder, text_files, vocab, size, 128)
        flags["train_batch_size"], times = BATCH_AND_STEPS[size][0], defaultdict(list)
        for _ in range(ROUNDS):
            for name, command in PROGRAMS.items():
                times[name, "starts"].append(seconds_to_checkpoint(command, flags, 1))
                times[name, "resumes"].append(seconds_to_checkpoint(command, flags, 2))
                shutil.rmtree(flags["output_dir"])
        for (name, kind), seconds in times.items():
            print(f"{size:6}{name:14}{kind:8}{median(seconds):6.1f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *sys.argv[1:])
