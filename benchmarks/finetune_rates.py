"""Scores the default learning rate beside four fixed ones, on each task's dev file.

python -m benchmarks.finetune_rates TASKS_FOLDER [TASK ...] [--model=NAME] [--epochs=N] [--rates=A,B]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.finetune import find_files
from benchmarks.measuring import BERTSMITH, TINY, describe, measure, read_results

# The flags, and the main metric.
CASES = {
    "sst2": ({"task": "classify"}, "eval_accuracy"),
    "nli": ({"task": "classify"}, "eval_accuracy"),
    "stsb": ({"task": "regress", "column_names": "sentence1,sentence2,score"}, "eval_pearson"),
    "goemotions": ({"task": "multilabel"}, "eval_micro_f1"),
    "ncbi_disease": ({"task": "tag"}, "eval_f1"),
    "wnut17": ({"task": "tag"}, "eval_f1"),
    "ner_zh": ({"task": "tag", "max_unknown_share": 1}, "eval_f1"),
    "xquad": ({"task": "qa"}, "eval_f1"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--model", default=TINY)
    parser.add_argument("--epochs")
    parser.add_argument("--rates", default="1e-4,3e-4,1e-3,3e-3,default")
    parser.add_argument("--seed", default=1)
    given = parser.parse_args()
    for case in given.cases:
        for rate in given.rates.split(","):
            flags, metric = CASES[case]
            flags = flags | {"init_checkpoint": given.model, "random_seed": given.seed}
            flags |= {} if rate == "default" else {"learning_rate": rate}
            flags |= {"num_train_epochs": given.epochs} if given.epochs else {}
            with tempfile.TemporaryDirectory() as scratch:
                train_file, eval_file = find_files(case, given.folder, Path(scratch))
                run = Path(scratch, "run")
                measure(
                    *BERTSMITH,
                    "finetune",
                    train_file=train_file,
                    eval_file=eval_file,
                    output_dir=run,
                    **flags,
                )
                used = describe(run)["settings"]["learning_rate"]
                score = read_results(run)[metric]
            print(f"{case:14}{rate:9}{used:<9g}{metric} {100 * score:.1f}", flush=True)


if __name__ == "__main__":
    main()
