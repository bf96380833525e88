"""transformers' side of the training benchmarks: a bare loop with a fused AdamW, on batches in memory."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.nn.functional import cross_entropy

IGNORED = -100


def loss_of(model, batch, logits_at):
    inputs = batch["input_ids"], batch["input_mask"], batch["segment_ids"]
    positions, pair_labels = batch["masked_lm_positions"], batch["next_sentence_labels"][:, 0]
    ids = batch["masked_lm_ids"].masked_fill(batch["masked_lm_weights"] == 0, IGNORED)
    if logits_at == "all":
        labels = torch.full_like(inputs[0], IGNORED).scatter(1, positions, ids)
        if not hasattr(model, "bert"):  # The other encoders have only this loss.
            return model(*inputs[:2], labels=labels).loss
        return model(*inputs, labels=labels, next_sentence_label=pair_labels).loss
    sequence, pooled = model.bert(*inputs)[:2]
    tokens, pairs = model.cls(sequence.take_along_dim(positions[..., None], 1), pooled)
    return cross_entropy(tokens.flatten(0, 1), ids.flatten()) + cross_entropy(pairs, pair_labels)


def main(folder, batch_size, logits_at, name=None):
    if name:
        model = transformers.AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32).train()
    else:
        config = transformers.BertConfig(**json.loads(Path(folder, "config.json").read_text()))
        model = transformers.BertForPreTraining(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    columns = {
        n: torch.tensor(v).long().split(int(batch_size)) for n, v in np.load(f"{folder}/batches.npz").items()
    }
    for parts in list(zip(*columns.values(), strict=True))[: 6 if logits_at == "all" else None]:
        began = time.perf_counter()
        loss_of(model, dict(zip(columns, parts, strict=True)), logits_at).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"examples/sec: {int(batch_size) / (time.perf_counter() - began)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
