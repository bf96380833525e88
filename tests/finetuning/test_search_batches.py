"""Which texts of a batch of `--task=embed` compete for each query."""

import re

import numpy as np

from bertsmith.finetuning import embed_batches
from bertsmith.readers.search import SearchExample
from bertsmith.text.batches import Batching, Row
from bertsmith.text.framing import Framed


def row(text):
    return Row(Framed(np.array([ord(letter) for letter in text], np.int32), len(text)))


def batch(examples, size):
    rows = [[row(text) for text in example.texts] for example in examples]
    batches = embed_batches.SearchBatches(examples, rows, Batching(0), empty_row=row(" "))
    return batches.batch(np.arange(len(examples)), size, np.random.default_rng(0))


def test_the_worked_example_in_the_docstring():
    pairs = re.findall(r"\((q\d), (\w)\)", embed_batches.__doc__)
    table = re.findall(r"^    q\d((?:  [01]){4})", embed_batches.__doc__, re.MULTILINE)
    competes = batch([SearchExample(1, pair) for pair in pairs], size=4)["competes"]
    assert len(table) == 4 and competes.tolist() == [list(map(int, line.split())) for line in table]


def test_a_labelled_text_is_matched_with_another_and_fillers_do_not_compete():
    features = batch(
        [SearchExample(1, ("a",), "x"), SearchExample(2, ("b",), "x"), SearchExample(3, ("c",), "y")], size=4
    )
    assert "".join(map(chr, features["passage_input_ids"][:, 0])) == "bac "
    assert features["competes"].tolist() == [[1, 0, 1, 0], [0, 1, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0]]
