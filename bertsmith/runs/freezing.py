"""What `--freeze` means: the embeddings, a number of layers, or both."""

import re

from bertsmith.errors import BertsmithError
from bertsmith.model.architecture import EMBEDDINGS, Architecture, layer_scope

_NOTHING = ("", "none", "0")
_SOMETHING = re.compile(r"embeddings(,\d{1,9})?|\d{1,9}(,embeddings)?")


def check_freeze(flag: str) -> None:
    setting = freeze_setting(flag)
    if setting and not _SOMETHING.fullmatch(setting):
        raise BertsmithError(
            f"--freeze is {flag}, but must be embeddings, a number of layers, or both, as in embeddings,2."
        )


def freeze_setting(flag: str) -> str | None:
    """Returns the flag's value as a plan holds it: without spaces, and None if nothing is frozen."""
    setting = flag.replace(" ", "")
    return None if setting in _NOTHING else setting


def frozen_scopes(freeze: str | None, config: Architecture) -> tuple[str, ...]:
    """Returns the beginnings of the names of the frozen weights."""
    words = (freeze or "").split(",")
    layers = sum(int(word) for word in words if word.isdecimal())
    if layers > config.num_hidden_layers:
        raise BertsmithError(
            f"--freeze names {layers} layers, and the model has {config.num_hidden_layers}. Lower it."
        )
    scopes = [layer_scope(index) for index in range(layers)]
    if "embeddings" in words:
        scopes.append(EMBEDDINGS)
    return tuple(f"{scope}/" for scope in scopes)
