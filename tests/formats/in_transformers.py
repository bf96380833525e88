"""Run by the transformers peer: `python in_transformers.py JOBS.json` prints each job's results as JSON.

A job names a `model` and its `auto_class`. With `save`, that model is also saved to a new folder.
"""

import json
import sys

import torch
import transformers


def run(model, auto_class, texts, pairs=None, fill=None, save=None, dtype="float32", shard="1GB", top=None):
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network, info = getattr(transformers, auto_class).from_pretrained(
        model, output_loading_info=True, attn_implementation="eager"
    )
    if save:
        network.to(getattr(torch, dtype)).save_pretrained(save, max_shard_size=shard)
        tokenizer.save_pretrained(save)
    inputs = tokenizer(texts, pairs, padding=True, truncation=True, return_tensors="pt")
    with torch.no_grad():
        outputs = network.float()(**inputs, output_attentions=top is None)
    results = {
        name: (torch.stack(value) if isinstance(value, tuple) else value)[..., :top].tolist()
        for name, value in outputs.items()
        if len(value)
    }
    results |= {name: value.tolist() for name, value in inputs.items()}
    results |= {
        "class": type(network).__name__,
        "labels": list(network.config.id2label.values()),
        "problems": [str(key) for keys in info.values() for key in keys],
    }
    if fill:
        guesses = transformers.pipeline("fill-mask", model=model)(fill)
        results["guesses"] = [[tokenizer.convert_ids_to_tokens(g["token"]), g["score"]] for g in guesses]
    return results


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        print(json.dumps({name: run(**job) for name, job in json.load(file).items()}))
