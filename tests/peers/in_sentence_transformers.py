"""Run by the transformers peer: `python in_sentence_transformers.py JOBS.json` prints each result as JSON.

A job with `texts` names a `model` to encode them, and maybe a folder in which to `save` it. Any other names a
`tokenizer` and its `lines`.
"""

import json
import sys

import sentence_transformers
import transformers


def encode(model, texts, prompt=None, save=None):
    loaded = sentence_transformers.SentenceTransformer(model, device="cpu")
    if save:
        loaded.save(save)
    return loaded.encode(texts, prompt_name=prompt).tolist()


def tokenize(tokenizer, lines):
    return transformers.AutoTokenizer.from_pretrained(tokenizer)(lines).input_ids


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        jobs = json.load(file)
    print(json.dumps({name: (encode if "texts" in job else tokenize)(**job) for name, job in jobs.items()}))
