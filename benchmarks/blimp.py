"""How often `bertsmith score` prefers a BLiMP pair's grammatical sentence, and whether its memory is flat.

python -m benchmarks.blimp PAIRS.jsonl MODEL
"""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import BERTSMITH, measure


def main(pairs_file, model):
    pairs = map(json.loads, Path(pairs_file).read_text(encoding="utf-8").splitlines())
    text = "".join(f"{pair['sentence_good']}\n{pair['sentence_bad']}\n" for pair in pairs)
    with tempfile.TemporaryDirectory() as folder:
        lines, output = Path(folder, "lines"), Path(folder, "scores")
        for copies in (10, 1):
            lines.write_text(text * copies, encoding="utf-8")
            cost = measure(*BERTSMITH, "score", checkpoint=model, input_file=lines, output_file=output)
            scores = [json.loads(line)["pseudo_log_likelihood"] for line in output.read_bytes().splitlines()]
            print(f"{len(scores):7,} lines{cost.seconds:6.1f} s{cost.peak_megabytes:6.0f} MB at the peak")
    right = statistics.fmean(good > bad for good, bad in zip(scores[::2], scores[1::2], strict=True))
    print(f"accuracy {right:.1%} on {len(scores) // 2:,} pairs")


if __name__ == "__main__":
    main(*sys.argv[1:])
