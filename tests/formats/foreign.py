"""Folders as other people's tools save them."""

import json

import numpy as np
import safetensors.numpy
import tokenizers

from bertsmith.formats import huggingface_writer
from tests.formats.models import VOCABULARY, edit_json, random_model

LONG_WORD = "a" * 150
LINES = ["The [unused0] Café sat.", "北京 covid ｃａｔ  dogs ", LONG_WORD]


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def published(folder, model=None, *, without=(), **tokenizer_settings):
    """Without our notes and card, and with transformers' class for BERT's tokenizer."""
    folder.mkdir(parents=True)
    huggingface_writer.write(model or random_model(), str(folder))
    config = json.loads((folder / "config.json").read_text())
    config.pop("settings_file", None)
    write_json(folder / "config.json", config)
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "BertTokenizer", **tokenizer_settings})
    for name in ("bertsmith.json", "README.md", *without):
        (folder / name).unlink()
    return folder


def with_normalizer(folder, tokenizer_class="PreTrainedTokenizerFast"):
    published(folder, tokenizer_class=tokenizer_class, **VOCABULARY.specials)
    edit_json(folder / "tokenizer.json", normalizer={"type": "NFKC"})
    return folder


def with_added_token(folder):
    published(folder, random_model(vocab_size=80), without=["tokenizer.json"])
    write_json(folder / "added_tokens.json", {"covid": len(VOCABULARY)})
    return folder


def with_byte_level_bpe(folder):
    """Only `vocab.json` and `merges.txt`."""
    without = ["tokenizer.json", "vocab.txt"]
    published(folder, random_model(vocab_size=300), without=without, tokenizer_class="RobertaTokenizer")
    learner = tokenizers.ByteLevelBPETokenizer()
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    learner.train_from_iterator(
        ["The cat sat on the mat"] * 2, 300, special_tokens=specials, show_progress=False
    )
    learner.save_model(str(folder))
    return folder


TOKENIZERS = {
    "plain": published,
    "markers": lambda f: published(f, without=["tokenizer.json"], additional_special_tokens=["[unused0]"]),
    "added": with_added_token,
    "accents": lambda f: published(f, strip_accents=False),
    "accents without tokenizer.json": lambda f: published(f, without=["tokenizer.json"], strip_accents=False),
    "normalizer": with_normalizer,
    "bpe": with_byte_level_bpe,
}


def dense(inputs, outputs, activation="activation.Tanh", bias=True):
    settings = {"in_features": inputs, "out_features": outputs, "bias": bias}
    shapes = {"linear.weight": (outputs, inputs)} | ({"linear.bias": (outputs,)} if bias else {})
    return "Dense", settings | {"activation_function": f"torch.nn.modules.{activation}"}, shapes


def layer_norm(width):
    return "LayerNorm", {"dimension": width}, {"norm.weight": (width,), "norm.bias": (width,)}


NORMALIZE = "Normalize", None, None


def add_modules(folder, pooling, *steps, encoder=None, **usage):
    """As sentence-transformers 2 to 5 do. A step is its kind, its config and its weights' shapes."""
    modules, random = [("Transformer", "")], np.random.default_rng(0)
    for kind, settings, shapes in [("Pooling", {"word_embedding_dimension": 16, **pooling}, None), *steps]:
        modules.append((kind, path := f"{len(modules)}_{kind}"))
        if settings:
            write_json(folder / path / "config.json", settings)
        if shapes:
            weights = {
                name: random.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()
            }
            safetensors.numpy.save_file(weights, folder / path / "model.safetensors")
    listed = [
        {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for index, (kind, path) in enumerate(modules)
    ]
    write_json(folder / "modules.json", listed)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 14, **(encoder or {})})
    write_json(folder / "config_sentence_transformers.json", usage)
    return folder
