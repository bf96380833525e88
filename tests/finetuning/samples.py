"""Toy tasks that a model of one layer learns in a few dozen steps, and such a model."""

import dataclasses
import json
import random

import numpy as np

from tests.formats.models import random_model

FILLERS = ("the", "sat", "on", "mat", "ran", "running")
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


def small_model(task=None, **settings):
    model = random_model(task, **{"num_hidden_layers": 1, "max_position_embeddings": 48, **settings})
    weights = {
        name: np.ones_like(value) if name.endswith("gamma") else value * (1 if "word" in name else 0.2)
        for name, value in model.weights.items()
    }
    return dataclasses.replace(model, weights=weights)


def sentences(count, seed, *, longest):
    """Each has fillers, and one of three keys: a cat, a dog, or Beijing in two characters."""
    rng = random.Random(seed)
    for index in range(count):
        words = rng.choices(FILLERS, k=rng.randint(1, longest))
        place, key = rng.randint(0, len(words)), ("Cat", "dog", "北 京")[index % 3]
        yield words[:place], key, words[place:]


def table(count, seed, *, longest=4):
    labels = {"Cat": "feline", "dog": "canine", "北 京": "城市"}
    rows = [
        f"{' '.join([*before, key])}\t{' '.join([*after, '.'])}\t{labels[key]}\n"
        for before, key, after in sentences(count, seed, longest=longest)
    ]
    return "".join(["sentence1\tsentence2\tlabel\n", *rows])


def scored(count, seed, *, longest=4):
    """Prices, far from the range in which a new head starts."""
    text = table(count, seed, longest=longest).replace("label", "score")
    return text.replace("feline", "1200.5").replace("canine", "1900").replace("城市", "3.1e3")


def listed(count, seed, *, longest=4):
    text = table(count, seed, longest=longest)
    return text.replace("feline", "pet, purrs").replace("canine", "pet").replace("城市", "")


def columns(count, seed, *, longest=4):
    entities = {"Cat": "Cat\tB-PET\n", "dog": "dog\tO\n", "北 京": "北\tB-LOC\n京\tI-LOC\n"}
    return "".join(
        "".join(
            [*(f"{word}\tO\n" for word in before), entities[key], *(f"{word}\tO\n" for word in after), "\n"]
        )
        for before, key, after in sentences(count, seed, longest=longest)
    )


def questions(count, seed, *, longest=4):
    """A passage with a dog has no answer."""
    paragraphs = []
    for index, (before, key, after) in enumerate(sentences(count, seed, longest=longest)):
        key = key.replace(" ", "")
        passage = " ".join([*before, key, *after])
        answers = [] if key == "dog" else [{"text": key, "answer_start": passage.index(key)}]
        paragraphs.append(
            {"context": passage, "qas": [{"id": f"q{index}", "question": "x", "answers": answers}]}
        )
    return json.dumps({"data": [{"paragraphs": paragraphs}]}, ensure_ascii=False, indent=1)


MAKERS = {"classify": table, "regress": scored, "multilabel": listed, "tag": columns, "qa": questions}


def read_results(folder):
    lines = (folder / "eval_results.txt").read_text().splitlines()
    return {name: float(value) for name, value in (line.split(" = ") for line in lines)}


def read_predictions(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]
