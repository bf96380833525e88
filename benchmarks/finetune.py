"""Fine-tunes BERT-Tiny here and in transformers, from the same weights with the same settings.

python -m benchmarks.finetune TASKS_FOLDER [nli] [wnut17] [xquad] [goemotions] [--model=NAME] [--seeds=1,2,3]

The folder holds qa/xquad.en.json, and for each other task a folder with train.* and dev*. A time is the CPU
seconds of a whole process on one core. The sides take turns, so that other load on the machine falls on both.
"""

import json
import os
import statistics
import sys
from pathlib import Path

from benchmarks.measuring import BERTSMITH, TINY, measure, read_results, run_benchmark
from benchmarks.peers import PEERS, ROOT

SIDES = {
    "bertsmith": [*BERTSMITH, "finetune", "--precision=float32"],
    "transformers": [PEERS / "transformers/bin/python", ROOT / "benchmarks/finetune_transformers.py"],
}
# The task, the figure, the epochs and the learning rate.
CASES = {
    "nli": ("classify", "eval_accuracy", 3, 3e-4),
    "wnut17": ("tag", "eval_f1", 5, 1e-3),
    "xquad": ("qa", "eval_f1", 3, 1e-3),
    "goemotions": ("multilabel", "eval_micro_f1", 2, 1e-3),
}


def find_files(case, tasks, scratch):
    if case == "goemotions":  # It has no header, and an id after the labels.
        for name in ("train.tsv", "dev.tsv"):
            rows = (tasks / case / name).read_bytes().splitlines()
            (scratch / name).write_bytes(
                b"\n".join([b"text\tlabels", *(row.rpartition(b"\t")[0] for row in rows)])
            )
        return [scratch / "train.tsv", scratch / "dev.tsv"]
    if case != "xquad":
        return [next((tasks / case).glob(f"{part}*")) for part in ("train", "dev")]
    # XQuAD is one file, so every fourth article is held out.
    articles = json.loads((tasks / "qa/xquad.en.json").read_text(encoding="utf-8"))["data"]
    parts = {
        "train.json": [each for index, each in enumerate(articles) if index % 4],
        "dev.json": articles[::4],
    }
    for name, part in parts.items():
        (scratch / name).write_text(json.dumps({"data": part}))
    return [scratch / name for name in parts]


def compare(case, tasks, scratch, model, seeds):
    task, figure, epochs, rate = CASES[case]
    train_file, eval_file = find_files(case, tasks, scratch)
    runs = {side: [] for side in SIDES}
    for seed in seeds:
        for side, command in SIDES.items():
            output_dir = scratch / f"{side}-{seed}"
            cost = measure(
                *command,
                task=task,
                init_checkpoint=model,
                train_file=train_file,
                eval_file=eval_file,
                output_dir=output_dir,
                num_train_epochs=epochs,
                learning_rate=rate,
                train_batch_size=32,
                random_seed=seed,
            )
            print(side, seed, read_results(output_dir), file=sys.stderr, flush=True)
            runs[side].append((100 * read_results(output_dir)[figure], cost.cpu_seconds))
    for side, results in runs.items():
        scores, times = (
            f"{statistics.mean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})"
            for values in zip(*results, strict=True)
        )
        print(f"{case:11}{side:14}{figure} {scores}  CPU seconds {times}", flush=True)


def main(folder, tasks, *cases, model=TINY, seeds=(1, 2, 3)):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    threads = ("OMP_NUM_THREADS", "RAYON_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")
    os.environ.update(dict.fromkeys(threads, "1"))
    for case in cases or CASES:
        (folder / case).mkdir()
        compare(case, Path(tasks), folder / case, model, seeds)


if __name__ == "__main__":
    run_benchmark(__doc__, main, sys.argv[1:])
