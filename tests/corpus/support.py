"""Raw text in which sentences and documents recur."""

import json
import random

from bertsmith import PrepareOptions, prepare


def sentence(number):
    return f"Boat number {number} left the harbour before the first light."


def crawl(count=300):
    """Returns documents, each a list of sentences. The last has some that others have too."""
    rng = random.Random(0)
    documents = []
    for number in range(count):
        own = [sentence(1000 + 10 * number + index) for index in range(rng.randint(1, 5))]
        shared = [sentence(rng.randrange(40)) for _ in range(rng.randint(0, 4))]
        documents.append(rng.choice(documents) if number % 10 == 9 else [*own, "Yes.", *shared])
    return documents


def as_json_lines(documents):
    return "".join(json.dumps({"text": " ".join(document)}) + "\n" for document in documents)


def as_corpus(documents):
    return "\n".join("".join(f"{line}\n" for line in document) for document in documents)


def read_documents(path):
    return [document.splitlines() for document in path.read_text().split("\n\n")]


def prepare_into(folder, input_file, progress=lambda *_: None, **flags):
    defaults = {
        "output_file": folder / "corpus.txt",
        "heldout_file": folder / "heldout.txt",
        "heldout_fraction": 0.2,
        "num_workers": 1,
    }
    return prepare(PrepareOptions(input_file=input_file, **defaults | flags), progress=progress)


def all_files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
