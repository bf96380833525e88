"""A weight's name in transformers, and back. An architecture's `renames` have what is not regular."""

import re

# This maps the endings of our names to those of transformers, in every architecture.
_ENDINGS = {
    "_embeddings": "_embeddings.weight",
    "LayerNorm.gamma": "LayerNorm.weight",
    "LayerNorm.beta": "LayerNorm.bias",
    ".kernel": ".weight",
}


def to_transformers(name: str, renames: dict[str, str]) -> str:
    """Returns transformers' name for one of our weights. The caller must also transpose a `kernel`."""
    name = re.sub(r"layer_(\d+)", r"layer.\1", name).replace("/", ".")
    name = _replace_ending(name, _ENDINGS)
    return _apply_renames(name, renames)


def from_transformers(name: str, renames: dict[str, str]) -> str:
    """Returns our name for a weight of transformers, by undoing each step of `to_transformers`."""
    name = _apply_renames(name, {theirs: ours for ours, theirs in reversed(renames.items())})
    name = _replace_ending(name, {theirs: ours for ours, theirs in _ENDINGS.items()})
    return re.sub(r"layer\.(\d+)", r"layer_\1", name).replace(".", "/")


def _replace_ending(name: str, endings: dict[str, str]) -> str:
    for old, new in endings.items():
        if name.endswith(old):
            return name.removesuffix(old) + new
    return name


def _apply_renames(name: str, renames: dict[str, str]) -> str:
    """Applies each rename in turn: at the beginning of the name, or anywhere if it begins with a dot."""
    for old, new in renames.items():
        if old.startswith(".") or name.startswith(old):
            name = name.replace(old, new, 1)
    return name
