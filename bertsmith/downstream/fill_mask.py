"""A model's best guesses for each [MASK] in a text."""

import dataclasses
from typing import NamedTuple

import numpy as np

from bertsmith.downstream.inputs import TextOptions, encode_with_masks, require_masked_lm, running
from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import Model, as_model
from bertsmith.options import option
from bertsmith.progress import Progress, no_progress
from bertsmith.text.framing import pad
from bertsmith.text.vocabulary import MASK

__all__ = ["Candidate", "fill_mask"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class FillMaskOptions(TextOptions):
    """Show a model's best guesses for [MASK].

    bertsmith fill-mask --checkpoint=run 'It was [MASK].'
    """

    top_k: int = option(5, "How many candidates to show for each [MASK].", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_mask(self.text, self.text_pair)


class Candidate(NamedTuple):
    token: str
    probability: float


def _require_mask(text: str, text_pair: str | None) -> None:
    if not any(mask in f"{text} {text_pair or ''}" for mask in (MASK, "<mask>")):
        raise BertsmithError(f"The text has no {MASK}. Write {MASK}, in capitals, for each piece to guess.")


def fill_mask(
    model: Model | str, text: str, text_pair: str | None = None, *, top_k: int = 5
) -> list[list[Candidate]]:
    """Returns the likeliest pieces for each [MASK], in order.

    All are guessed at once, each blind to the others.
    """
    import tensorflow as tf

    from bertsmith.model.networks import network_for

    _require_mask(text, text_pair)
    model = as_model(model)
    require_masked_lm(model)
    vocabulary = model.vocabulary
    inputs = encode_with_masks(model, text, text_pair)
    positions = np.flatnonzero(inputs.input_ids == vocabulary.mask_id)[None]
    if not positions.size:
        raise BertsmithError(f"{model.name} takes <mask> for text. Write {MASK}.")

    def compute(features: dict[str, tf.Tensor]) -> tf.Tensor:
        encoded = network_for(model.config).encode(features, output_positions=tf.constant(positions))
        return tf.nn.softmax(
            network_for(model.config).masked_lm_logits(encoded.layers[-1], encoded.embedding_table)
        )

    # The config's vocab_size may be padded beyond the vocabulary.
    probabilities = running(model, compute)(pad([inputs]))[0][:, : len(vocabulary)]  # [masks, vocabulary]
    return [
        [Candidate(vocabulary.readable(i), float(row[i])) for i in np.argsort(-row, kind="stable")[:top_k]]
        for row in probabilities
    ]


def guess_masks(options: FillMaskOptions, *, progress: Progress = no_progress) -> list[list[Candidate]]:
    """Does the work of `bertsmith fill-mask`."""
    return fill_mask(options.load_model(), options.text, options.text_pair, top_k=options.top_k)
