"""Few labels, distillation and search, with default flags. The scores are those of the test files.

python -m benchmarks.few_labels scores TASKS_FOLDER [SEED...]    on Banking77 and MedQuAD's pairs
python -m benchmarks.few_labels teacher TASKS_FOLDER             MiniLM's whole run, beside transformers
python -m benchmarks.few_labels search TASKS_FOLDER              training speed, beside sentence-transformers
"""

import csv
import lzma
import re
from pathlib import Path

from benchmarks.finetune import SIDES
from benchmarks.measuring import BERTSMITH, TINY, describe, measure, read_history, read_results, run_named
from benchmarks.peers import PEERS, ROOT

MINILM, TIMED_PAIRS = "sentence-transformers/all-MiniLM-L6-v2", 64 * 40


def scores(folder, tasks, *seeds, model=TINY, teacher=MINILM):
    bank, pairs = Path(tasks, "banking77"), Path(tasks, "medquad_pairs")
    few = {"task": "classify", "train_file": bank / "few.csv", "init_checkpoint": model}
    for seed in seeds or (1, 2, 3):
        runs = {
            "tiny": few,
            "teacher": few | {"init_checkpoint": teacher},
            "student": few
            | {"teacher": folder / f"teacher-{seed}", "unlabeled_file": bank / "unlabelled.csv"},
            "search": few | {"task": "embed", "train_file": pairs / "train.jsonl.xz"},
        }
        for name, flags in runs.items():
            run, test = (
                folder / f"{name}-{seed}",
                pairs / "test.jsonl.xz" if name == "search" else bank / "test.csv",
            )
            cost = measure(*BERTSMITH, "finetune", output_dir=run, random_seed=seed, **flags)
            printed = measure(*BERTSMITH, "evaluate", checkpoint=run, eval_file=test).output
            score = re.search(r"eval_(accuracy|ndcg_at_10) +(\S+)", printed)[2]
            print(f"{name:8} seed {seed}: {score} in {cost.seconds:.0f} s", flush=True)


def teacher(folder, tasks, *, model=MINILM):
    """transformers gets the epochs and the rate that are our defaults. Both score every fourth test row."""
    flags = {"task": "classify", "init_checkpoint": model, "random_seed": 1}
    for flag, name, every in (("train_file", "few.csv", 1), ("eval_file", "test.csv", 4)):
        with Path(tasks, "banking77", name).open(encoding="utf-8", newline="") as file:
            rows = [f"{' '.join(text.split())}\t{label}\n" for text, label in csv.reader(file)]
        (path := folder / f"{flag}.tsv").write_text("".join(rows[::every]).replace('"', ""))
        flags[flag] = path
    ours = measure(*BERTSMITH, "finetune", output_dir=folder / "ours", **flags)
    plan = describe(folder / "ours")["settings"]
    flags |= {name: plan[name] for name in ("learning_rate", "train_batch_size")}
    theirs = measure(
        *SIDES["transformers"],
        output_dir=folder / "theirs",
        num_train_epochs=int(plan["num_train_epochs"]),
        **flags,
    )
    for side, cost in (("ours", ours), ("theirs", theirs)):
        print(f"{side}: {read_results(folder / side)['eval_accuracy']:.3f} in {cost.seconds:.0f} s")


def search(folder, tasks, *, model=TINY):
    """One epoch at batch 64, with no text cut."""
    with lzma.open(Path(tasks, "medquad_pairs/train.jsonl.xz"), "rt", encoding="utf-8") as file:
        (train := folder / "pairs.jsonl").write_text("".join(list(file)[:TIMED_PAIRS]))
    flags = {"init_checkpoint": model, "train_file": train, "num_train_epochs": 1, "save_summary_steps": 4}
    ours = measure(*BERTSMITH, "finetune", task="embed", output_dir=folder / "run", **flags)
    steps = read_history(folder / "run", "train")[1:]
    speed = 4 * 64 * len(steps) / sum(entry["seconds"] for entry in steps)
    theirs = measure(
        PEERS / "transformers/bin/python", ROOT / "benchmarks/search_transformers.py", model, train
    )
    peer = float(theirs.output.split()[-1])
    print(f"pairs a second: {speed:.0f} and {peer:.0f}, {speed / peer:.2f}x")
    print(
        f"whole process: {ours.seconds:.0f} and {theirs.seconds:.0f} s, {theirs.seconds / ours.seconds:.2f}x"
    )


if __name__ == "__main__":
    run_named(__doc__, scores, teacher, search)
