"""sentence-transformers' side of `few_labels search`: a bare loop. It prints pairs a second."""

import json
import sys
import time
from pathlib import Path

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

BATCH, WARM_UP_STEPS = 64, 4


def main(name, train_file):
    model = SentenceTransformer(name, device="cpu").train()
    loss, optimizer = (
        MultipleNegativesRankingLoss(model),
        torch.optim.AdamW(model.parameters(), 5e-4, fused=True),
    )
    pairs, times = list(map(json.loads, Path(train_file).read_text().splitlines())), []
    for batch in torch.randperm(len(pairs)).split(BATCH):
        texts = [model.preprocess([pairs[index][role] for index in batch]) for role in ("query", "passage")]
        began = time.perf_counter()
        loss(texts, None).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - began)
    print(BATCH * len(times[WARM_UP_STEPS:]) / sum(times[WARM_UP_STEPS:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
