"""A model's best guesses for each [MASK] in a text."""

import dataclasses
from typing import NamedTuple

import numpy as np

from bertsmith.downstream.looking import TextOptions, encode_with_masks, pad_batch
from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import Model, as_model
from bertsmith.options import option
from bertsmith.text.vocabulary import MASK

__all__ = ["Candidate", "fill_mask"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FillMaskOptions(TextOptions):
    top_k: int = option(5, "How many candidates to show for each [MASK].", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_mask(self.text, self.text_pair)


class Candidate(NamedTuple):
    token: str
    probability: float


def _require_mask(text: str, text_pair: str | None) -> None:
    if MASK not in text and MASK not in (text_pair or ""):
        raise BertsmithError(f"The text has no {MASK}. Write {MASK}, in capitals, for each piece to guess.")


def fill_mask(
    model: Model | str, text: str, text_pair: str | None = None, *, top_k: int = 5
) -> list[list[Candidate]]:
    """For each [MASK] in order, the likeliest pieces. All are guessed at once, each blind to the others."""
    import tensorflow as tf

    from bertsmith.formats.network import Network

    _require_mask(text, text_pair)
    model = as_model(model)
    if not model.has("masked-LM head"):
        raise BertsmithError(f"{model.name} has no masked-LM head. Use a model as pretraining left it.")
    vocabulary, network = model.vocabulary, Network(model)
    inputs = pad_batch(vocabulary, [encode_with_masks(model, text, text_pair)])
    hidden = network.encode(*inputs).get_sequence_output()[inputs[0] == vocabulary.mask_id]  # [masks, hidden]
    # The config's vocab_size may be padded beyond the vocabulary.
    probabilities = tf.nn.softmax(network.masked_lm_logits(hidden)).numpy()[:, : len(vocabulary)]
    return [
        [Candidate(vocabulary.tokens[i], float(row[i])) for i in np.argsort(-row, kind="stable")[:top_k]]
        for row in probabilities
    ]
