"""Times `embed`, `predict` and `score` as whole processes, beside transformers, and compares the results.

python -m benchmarks.inference TEXT_FILE SENTENCES [MODEL] [COMMAND...] [--rounds=3]
"""

import itertools
import json
import sys

import numpy as np

from benchmarks.measuring import BERTSMITH, TINY, measure, run_benchmark
from benchmarks.peers import PEERS, ROOT

PEER = (PEERS / "transformers/bin/python", ROOT / "benchmarks/inference_transformers.py")
FIELDS = {"predict": "probabilities", "score": "pseudo_log_likelihood"}


def make_classifier(folder, model, sentences):
    """Its labels mean nothing. Both programs load the same export of it."""
    rows = (json.dumps({"text": text, "label": index % 2}) for index, text in enumerate(sentences[:32]))
    (folder / "train.jsonl").write_text("\n".join(rows))
    flags = {"init_checkpoint": model, "train_file": folder / "train.jsonl", "output_dir": folder / "run"}
    measure(*BERTSMITH, "finetune", task="classify", **flags)
    export = {"checkpoint": folder / "run", "export_dir": folder / "classifier", "format": "huggingface"}
    measure(*BERTSMITH, "export", **export)
    return export["export_dir"]


def read_values(command, path):
    if command == "embed":
        return np.load(path)
    values = (json.loads(line)[FIELDS[command]] for line in path.read_text().splitlines())
    return np.array([list(value.values()) if isinstance(value, dict) else value for value in values])


def main(folder, text_file, count, model=TINY, *commands, rounds=3):
    with open(text_file, encoding="utf-8") as file:
        sentences = list(itertools.islice(filter(None, map(str.strip, file)), int(count)))
    (folder / "lines.txt").write_text("\n".join(sentences))
    (folder / "rows.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in sentences))
    for command in commands or ("embed", "predict", "score"):
        is_task = command == "predict"
        flags = {
            "checkpoint": make_classifier(folder, model, sentences) if is_task else model,
            "input_file": folder / ("rows.jsonl" if is_task else "lines.txt"),
            "output_file": folder / ("ours.npy" if command == "embed" else "ours.jsonl"),
        } | ({"normalize": False} if command == "embed" else {})
        peer = (*PEER, command, flags["checkpoint"], folder / "lines.txt", folder / "theirs.npy")
        costs = [(measure(*BERTSMITH, command, **flags), measure(*peer)) for _ in range(rounds)]
        (ours, peak, *_), (theirs, peer_peak, *_) = (
            sorted(side)[rounds // 2] for side in zip(*costs, strict=True)
        )
        gap = np.abs(read_values(command, flags["output_file"]) - np.load(folder / "theirs.npy")).max()
        print(
            f"{command:8}{ours:6.1f} s and {peak:.0f} MB, transformers {theirs:6.1f} s and "
            f"{peer_peak:.0f} MB, {theirs / ours:.2f}x, gap {gap:.0e}",
            flush=True,
        )


if __name__ == "__main__":
    run_benchmark(__doc__, main, sys.argv[1:])
