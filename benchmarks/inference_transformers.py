"""transformers' side of benchmarks/inference.py: bare loops over batches of like length."""

import sys
from pathlib import Path

import numpy as np
import torch
import transformers


def in_batches(tokenizer, lines, compute):
    rows = tokenizer(lines, truncation=True, max_length=min(tokenizer.model_max_length, 8192))["input_ids"]
    order = torch.tensor([len(row) for row in rows]).argsort()
    batches = ({"input_ids": [rows[index] for index in part]} for part in order.split(32))
    return torch.cat([compute(tokenizer.pad(each, return_tensors="pt")) for each in batches])[order.argsort()]


def embed(name, tokenizer, lines):
    model = transformers.AutoModel.from_pretrained(name)

    def mean(batch):
        weights = batch["attention_mask"][..., None]
        return (model(**batch).last_hidden_state * weights).sum(1) / weights.sum(1)

    return in_batches(tokenizer, lines, mean)


def predict(name, tokenizer, lines):
    model = transformers.BertForSequenceClassification.from_pretrained(name)
    return in_batches(tokenizer, lines, lambda batch: model(**batch).logits.softmax(-1))


def score(name, tokenizer, lines):
    """A line's masked copies are one batch, without padding, and have logits at their masks alone."""
    model = transformers.BertForMaskedLM.from_pretrained(name)

    def likelihood(ids):
        masked = torch.eye(len(ids), dtype=torch.bool)[1:-1]
        hidden = model.bert(torch.where(masked, tokenizer.mask_token_id, ids)).last_hidden_state[masked]
        return -torch.nn.functional.cross_entropy(model.cls(hidden), ids[1:-1], reduction="sum")

    return torch.stack([likelihood(torch.tensor(ids)) for ids in tokenizer(lines)["input_ids"]])


@torch.inference_mode()
def main(command, name, text_file, output_file):
    work = {"embed": embed, "predict": predict, "score": score}[command]
    lines = Path(text_file).read_text().split("\n")
    np.save(output_file, work(name, transformers.AutoTokenizer.from_pretrained(name), lines).numpy())


if __name__ == "__main__":
    main(*sys.argv[1:])
