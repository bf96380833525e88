"""transformers' side of the training benchmarks, at its fastest.

That is a bare loop on batches in memory, with a fused AdamW and logits only at the masks.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from torch.nn.functional import cross_entropy

IGNORED = -100
# These are the layers of each masked-LM head, in order.
HEADS = {
    "modernbert": ("head", "decoder"),
    "roberta": ("lm_head",),
    "xlm-roberta": ("lm_head",),
    "distilbert": ("vocab_transform", "activation", "vocab_layer_norm", "vocab_projector"),
}


def loss_of(model, batch):
    positions = batch["masked_lm_positions"][..., None]
    ids = batch["masked_lm_ids"].masked_fill(batch["masked_lm_weights"] == 0, IGNORED).flatten()
    if model.config.model_type == "bert":
        sequence, pooled = model.bert(batch["input_ids"], batch["input_mask"], batch["segment_ids"])[:2]
        tokens, pairs = model.cls(sequence.take_along_dim(positions, 1), pooled)
        pair_loss = cross_entropy(pairs, batch["next_sentence_labels"][:, 0])
        return cross_entropy(tokens.flatten(0, 1), ids) + pair_loss
    hidden = model.base_model(batch["input_ids"], batch["input_mask"])[0].take_along_dim(positions, 1)
    for name in HEADS[model.config.model_type]:
        hidden = getattr(model, name)(hidden)
    return cross_entropy(hidden.flatten(0, 1), ids)


def load(folder, name):
    if name:
        return transformers.AutoModelForMaskedLM.from_pretrained(name, dtype=torch.float32)
    values = json.loads(Path(folder, "config.json").read_text())
    config = transformers.AutoConfig.for_model(**{"model_type": "bert", **values})
    if config.model_type == "bert":
        return transformers.BertForPreTraining(config)
    return transformers.AutoModelForMaskedLM.from_config(config)


def matrix_rate(precision):
    """Returns the most operations a second that PyTorch reaches in a large product."""
    matrix = torch.randn(2048, 2048, dtype=getattr(torch, precision))
    seconds = []
    for _ in range(6):
        began = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - began)
    return 2 * len(matrix) ** 3 / min(seconds)


def main(folder, batch_size, name, precision, compiled):
    model = load(folder, name).train()
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, fused=True)
    forward = torch.compile(loss_of) if compiled else loss_of
    arrays = np.load(f"{folder}/batches.npz")
    columns = {name: torch.tensor(values).long().split(batch_size) for name, values in arrays.items()}
    for parts in zip(*columns.values(), strict=True):
        began = time.perf_counter()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bfloat16"):
            loss = forward(model, dict(zip(columns, parts, strict=True)))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"examples/sec: {batch_size / (time.perf_counter() - began)}")
    print(f"matrix rate: {matrix_rate(precision)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("batch_size", type=int)
    parser.add_argument("--name", help="a published model, in the place of the folder's config.json")
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--compiled", type=int, default=0)
    main(**vars(parser.parse_args()))
