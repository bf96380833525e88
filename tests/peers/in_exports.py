"""Run by the transformers peer: `python in_exports.py JOBS.json` prints what it makes of each folder."""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers


def describe(folder, texts, pairs, words):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    inputs = tokenizer(texts, pairs, padding=True, return_tensors="pt")
    with torch.no_grad():
        hidden = model(**inputs, output_hidden_states=True).hidden_states[-1]
    with tempfile.TemporaryDirectory() as saved:
        model.save_pretrained(saved)
        config = json.loads(Path(saved, "config.json").read_text())
    with_prefix = transformers.AutoTokenizer.from_pretrained(folder, add_prefix_space=True)
    return {
        "class": type(model).__name__,
        "config": config,
        "hidden": hidden[inputs["attention_mask"] > 0].tolist(),
        "tokens": len(tokenizer),
        "word_ids": with_prefix(words, is_split_into_words=True, add_special_tokens=False)["input_ids"],
    }


if __name__ == "__main__":
    jobs = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps({name: describe(**job) for name, job in jobs.items()}))
