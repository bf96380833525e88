"""How often `bertsmith score` prefers a BLiMP pair's grammatical sentence.

python -m benchmarks.blimp PAIRS.jsonl MODEL
"""

import json
import statistics
import sys
from pathlib import Path

from benchmarks.measuring import BERTSMITH, measure, run_benchmark


def main(folder, pairs_file, model):
    pairs = map(json.loads, Path(pairs_file).read_text(encoding="utf-8").splitlines())
    text = "".join(f"{pair['sentence_good']}\n{pair['sentence_bad']}\n" for pair in pairs)
    lines, output = folder / "lines", folder / "scores"
    lines.write_text(text, encoding="utf-8")
    measure(*BERTSMITH, "score", checkpoint=model, input_file=lines, output_file=output)
    scores = [json.loads(line)["pseudo_log_likelihood"] for line in output.read_bytes().splitlines()]
    right = statistics.fmean(good > bad for good, bad in zip(scores[::2], scores[1::2], strict=True))
    print(f"accuracy {right:.1%} on {len(scores) // 2:,} pairs")


if __name__ == "__main__":
    run_benchmark(__doc__, main, sys.argv[1:])
