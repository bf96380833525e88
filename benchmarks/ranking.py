"""Measures the ranking of a large corpus: its time beside the matrix product's, and its memory.

python -m benchmarks.ranking speed                 ranks random vectors
python -m benchmarks.ranking memory TEXT_FILE      runs `evaluate` on passages made of that text's words
"""

import itertools
import time

import numpy as np

from benchmarks.measuring import BERTSMITH, TINY, measure, run_named
from bertsmith.finetuning.retrieval import Judgements, dot_products, score_rankings


def speed(folder, *, passages=(2000, 20_000, 1_000_000), queries=2000, width=128, matches=5):
    rng = np.random.default_rng(0)
    for count in passages:
        vectors = rng.standard_normal((count, width), np.float32)
        own = [np.unique(rng.integers(count, size=matches)) for _ in range(queries)]
        judgements = [Judgements(each, np.ones(len(each))) for each in own]
        # Each query is near its first match, so that its ranking must be worked out in depth.
        asked = vectors[[each[0] for each in own]]

        began = time.perf_counter()
        score_rankings(dot_products(asked, vectors), judgements)
        ranking = time.perf_counter() - began

        # The product alone is timed in large blocks, which suit it best.
        block = np.empty((min(queries, 500), count), np.float32)
        np.matmul(asked[: len(block)], vectors.T, out=block)
        began = time.perf_counter()
        for start in range(0, queries, len(block)):
            batch = asked[start : start + len(block)]
            np.matmul(batch, vectors.T, out=block[: len(batch)])
        product = time.perf_counter() - began
        print(f"{count:10,} passages{ranking:8.2f} s, the product {product:6.2f} s, {ranking / product:.2f}x")


def memory(folder, text_file, *, model=TINY, passages=(1000, 1_000_000), queries=1000, words=8):
    with open(text_file, encoding="utf-8") as file:
        vocabulary = np.array("".join(itertools.islice(file, 100_000)).split(), object)
    for count in passages:
        rng = np.random.default_rng(0)
        with open(folder / "corpus.tsv", "w") as corpus, open(folder / "queries.tsv", "w") as asked:
            for number in range(count):
                text = vocabulary[rng.integers(len(vocabulary), size=words)]
                corpus.write(f"{number}\t{' '.join(text)}\n")
                if number < queries:
                    asked.write(f"{number}\t{' '.join(text[: words // 2])}\n")
        (folder / "qrels").write_text("".join(f"{at} 0 {at} 1\n" for at in range(min(queries, count))))
        files = {"corpus_file": folder / "corpus.tsv", "query_file": folder / "queries.tsv"}
        cost = measure(
            *BERTSMITH, "evaluate", checkpoint=model, eval_file=folder / "qrels", eval_batch_size=256, **files
        )
        print(
            f"{count:10,} passages{cost.seconds:6.0f} s{cost.peak_megabytes:6.0f} MB at the peak", flush=True
        )


if __name__ == "__main__":
    run_named(__doc__, speed, memory)
