"""A weight's name in transformers, and back. An architecture's `renames` have what is not regular."""

import re

_ENDINGS = {
    "_embeddings": "_embeddings.weight",
    "LayerNorm.gamma": "LayerNorm.weight",
    "LayerNorm.beta": "LayerNorm.bias",
    ".kernel": ".weight",
}


def to_transformers(name: str, renames: dict[str, str]) -> str:
    """A `kernel` is transposed there too."""
    name = re.sub(r"layer_(\d+)", r"layer.\1", name).replace("/", ".")
    return _renamed(_with_ending(name, _ENDINGS), renames)


def from_transformers(name: str, renames: dict[str, str]) -> str:
    name = _renamed(name, {theirs: ours for ours, theirs in reversed(renames.items())})
    name = _with_ending(name, {theirs: ours for ours, theirs in _ENDINGS.items()})
    return re.sub(r"layer\.(\d+)", r"layer_\1", name).replace(".", "/")


def _with_ending(name: str, endings: dict[str, str]) -> str:
    return next((name.removesuffix(old) + new for old, new in endings.items() if name.endswith(old)), name)


def _renamed(name: str, renames: dict[str, str]) -> str:
    """Each rename holds at the beginning of a name, or anywhere if it begins with a dot."""
    for old, new in renames.items():
        if old.startswith(".") or name.startswith(old):
            name = name.replace(old, new, 1)
    return name
