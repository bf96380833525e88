"""Times the original's unchanged scripts under `bertsmith run` and under TensorFlow 1.15.

python -m benchmarks.old_scripts TEXT_FILES VOCAB [SIZE...] [--rounds=2]
"""

import contextlib
import datetime
import re
import shutil
import sys
from pathlib import Path
from statistics import mean

from benchmarks.measuring import BERTSMITH, measure, run_benchmark
from benchmarks.peers import PEERS, copy_original
from benchmarks.training import batch_and_steps, make_inputs
from bertsmith.records.sets import open_records

BATCH_AND_STEPS = {"tiny": (32, 40), "mini": (32, 12), "base": (8, 5)}
RUNNERS = {"TensorFlow 1.15": [PEERS / "original/bin/python"], "bertsmith run": [*BERTSMITH, "run"]}


def training_seconds(log):
    """From the checkpoint before the first step to the one after the last."""
    times = re.findall(r"^I\d{4} ([\d:.]+) .*Saving checkpoints for", log, re.MULTILINE)
    first, last = (datetime.datetime.strptime(times[index], "%H:%M:%S.%f") for index in (0, -1))
    return (last - first).total_seconds() % 86400


def compare(folder, title, script, sequences, flags, rounds):
    """The two take turns, so that a drift in the machine's speed falls on both."""
    costs = {name: [] for name in RUNNERS}
    order = list(RUNNERS)
    for _ in range(rounds):
        for name in order:
            with contextlib.chdir(folder):
                costs[name].append(measure(*RUNNERS[name], "-m", f"bert.{script}", **flags))
            shutil.rmtree(flags["output_dir"])
        order.reverse()
    speeds = {name: sequences / mean(training_seconds(run.output) for run in costs[name]) for name in costs}
    for name, runs in costs.items():
        seconds, peak, cpu_seconds = (mean(run[field] for run in runs) for field in range(3))
        ratio = speeds[name] / speeds["TensorFlow 1.15"]
        print(f"{title:6}{script:17}{name:17}{speeds[name]:8.2f} seq/s{ratio:6.2f}x", end="")
        print(f"   whole process:{seconds:6.1f} s{cpu_seconds:6.1f} CPU s{peak:6.0f} MB", flush=True)


def main(folder, text_files, vocab, *sizes, rounds=2):
    text = Path(text_files.split(",")[0]).read_text(encoding="utf-8")
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    copy_original("1.0.1", folder)  # The version that forks descend from.
    for size in sizes or BATCH_AND_STEPS:
        batch, steps = batch_and_steps(size, BATCH_AND_STEPS)
        _, flags = make_inputs(folder, text_files, vocab, size, 128)
        open_records(str(flags["input_file"])).vocabulary.save(folder / "vocab.txt")
        flags |= {"train_batch_size": batch}
        compare(folder, size, "run_pretraining", batch * steps, flags | {"num_train_steps": steps}, rounds)

        rows = (f"-\t{row % 2}\t-\t{lines[row % len(lines)]}\n" for row in range(batch * steps))
        (folder / "train.tsv").write_text("".join(rows), encoding="utf-8")
        del flags["input_file"], flags["max_predictions_per_seq"]
        flags |= {
            "task_name": "cola",
            "data_dir": folder,
            "vocab_file": folder / "vocab.txt",
            "num_train_epochs": 1,
        }
        compare(folder, size, "run_classifier", batch * steps, flags, rounds)


if __name__ == "__main__":
    run_benchmark(__doc__, main, sys.argv[1:])
