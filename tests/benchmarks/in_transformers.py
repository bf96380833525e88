"""Runs in transformers' environment, and saves two random models of one narrow layer in a folder."""

import sys
from pathlib import Path

import torch
import transformers

folder = Path(sys.argv[1])
tokens = (folder / "vocab.txt").read_text().split()
ids = {token: index for index, token in enumerate(tokens)}
bert = transformers.BertConfig(
    vocab_size=len(tokens), hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
)
distilbert = transformers.DistilBertConfig(
    vocab_size=len(tokens), dim=16, n_layers=1, n_heads=2, hidden_dim=32
)

torch.manual_seed(0)
models = {
    "bert": transformers.BertForPreTraining(bert),
    "distilbert": transformers.DistilBertForMaskedLM(distilbert),
}
for name, model in models.items():
    model.save_pretrained(folder / name)
    transformers.BertTokenizer(ids, model_max_length=512).save_pretrained(folder / name)
