"""What we train is the same model in transformers, whatever its architecture, size and tokenizer."""

import json

import numpy as np
import pytest

import bertsmith
from bertsmith.formats.loading import load_model
from bertsmith.model import ARCHITECTURES
from bertsmith.text.vocabulary import Vocabulary
from tests.formats import foreign
from tests.formats.encoders import (
    byte_level_vocabulary,
    hidden_states,
    inputs_for,
    random_encoder,
    with_random_weights,
)
from tests.formats.models import VOCABULARY, save_run
from tests.formats.test_roberta_positions import ORDERS, saved_by_transformers
from tests.peers.environments import ROOT, run_peer

TEXTS = ["the cat sat by a lighthouse", "a dog ☃ ran on the mat"]
PAIRS = ["on ☃ the mat", "cat"]
WORDS = ["the", "cat", "sat"]
TINY = [f"tiny {kind}" for kind in ARCHITECTURES]
BYTE_LEVEL = ["bpe", "bpe with a prefix", "bpe without <unk>"]
ODD_PADDING = ["[UNK] at 1", "no padding token", "<s> at 1"]
FOREIGN = [f"their {token} at 1{state}" for token in ORDERS for state in ("", ", exported")]
THEIR_IDS = """
import sys, transformers
print(transformers.AutoTokenizer.from_pretrained(sys.argv[1]).encode(sys.argv[2]))
"""


def our_models(root):
    models = {
        f"tiny {name}": with_random_weights(kind.of_size("tiny", vocab_size=len(VOCABULARY)), spread=0.05)
        for name, kind in ARCHITECTURES.items()
    }
    others = [token for token in VOCABULARY.tokens if token not in ("[PAD]", "[UNK]")]
    vocabularies = {
        "bpe": byte_level_vocabulary(root / "plain.json"),
        "bpe with a prefix": byte_level_vocabulary(root / "prefix.json", add_prefix_space=True),
        "bpe without <unk>": byte_level_vocabulary(root / "known.json", ("<s>", "<pad>", "</s>", "<mask>")),
        "[UNK] at 1": Vocabulary(["[PAD]", "[UNK]", *others]),
        "no padding token": Vocabulary(["[UNK]", *others]),
        "<s> at 1": byte_level_vocabulary(root / "moved.json", ORDERS["<s>"]),
    }
    return models | {name: random_encoder("roberta", each) for name, each in vocabularies.items()}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Gives each case our model, the folder that transformers has read, and what it made of that."""
    root = tmp_path_factory.mktemp("exports")
    models = our_models(root)
    folders = {}
    for index, token in enumerate(ORDERS):
        name = f"their {token} at 1"
        folders[name] = saved_by_transformers(root / f"source-{index}", token)
        models[name] = models[f"{name}, exported"] = load_model(folders[name])
    for index, name in enumerate(sorted(models.keys() - folders.keys())):
        run = save_run(models[name], root / f"run-{index}")
        folders[name] = root / f"export-{index}"
        bertsmith.export(
            bertsmith.ExportOptions(checkpoint=run, export_dir=folders[name], format="huggingface")
        )
    inputs = {"texts": TEXTS, "pairs": PAIRS, "words": WORDS}
    jobs = {name: inputs | {"folder": str(folder)} for name, folder in folders.items()}
    (root / "jobs.json").write_text(json.dumps(jobs))
    theirs = json.loads(run_peer("transformers", ROOT / "tests/peers/in_exports.py", root / "jobs.json"))
    return {name: (models[name], folders[name], theirs[name]) for name in models}


@pytest.mark.parametrize("name", [*TINY, *BYTE_LEVEL, *ODD_PADDING, *FOREIGN])
def test_it_computes_the_same_there(cases, name):
    model, _, theirs = cases[name]
    assert theirs["class"] == f"{model.config.NAME}ForMaskedLM"
    assert theirs["tokens"] == len(model.vocabulary)
    ours = hidden_states(model, inputs_for(model, TEXTS, PAIRS))
    np.testing.assert_allclose(theirs["hidden"], ours, atol=1e-4)


@pytest.mark.parametrize("name", TINY)
def test_its_config_has_every_key_that_transformers_writes(cases, name):
    _, folder, theirs = cases[name]
    ours = json.loads((folder / "config.json").read_text())
    changed = {key for key, value in theirs["config"].items() if key not in ours or ours[key] != value}
    assert changed <= {"architectures", "transformers_version"} <= ours.keys()


@pytest.mark.parametrize("name", BYTE_LEVEL)
def test_split_words_get_their_spaces_with_add_prefix_space(cases, name):
    model, _, theirs = cases[name]
    assert theirs["word_ids"] == model.tokenizer.encode(" the cat sat")


def test_an_onnx_export_keeps_our_long_words_there(tmp_path):
    model = random_encoder("bert")
    options = {
        "checkpoint": save_run(model, tmp_path / "run"),
        "export_dir": tmp_path / "out",
        "format": "onnx",
    }
    bertsmith.export(bertsmith.ExportOptions(**options))
    theirs = json.loads(run_peer("transformers", "-c", THEIR_IDS, tmp_path / "out", foreign.LONG_WORD))
    assert theirs[1:-1] == model.tokenizer.encode(foreign.LONG_WORD)
