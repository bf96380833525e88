"""Where each attention head looks, for one text or a pair."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bertsmith.downstream import attention_picture
from bertsmith.downstream.looking import TextOptions, choose, encode_with_masks, pad_batch
from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import Model, as_model
from bertsmith.options import option

__all__ = ["Attention", "attention"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttentionOptions(TextOptions):
    output_file: str = option("attention.png", "The picture to write: .png, .svg or .pdf.")
    layers: str = option("all", "The layers to draw: all, or a list such as 0,5,-1.")
    heads: str = option("all", "The heads to draw of each layer: all, or a list such as 0,1.")
    font_file: str | None = option(None, "A font for the tokens, if the machine has none for their script.")

    def __post_init__(self) -> None:
        super().__post_init__()
        attention_picture.format_of(self.output_file)


@dataclasses.dataclass(frozen=True, eq=False)
class Attention:
    tokens: list[str]
    probabilities: np.ndarray  # [layers, heads, the token that looks, the token that it looks at]

    def draw(
        self,
        output_file: str,
        *,
        layers: str | Sequence[int] = "all",
        heads: str | Sequence[int] = "all",
        font_file: str | None = None,
    ) -> None:
        """Writes a picture with a row of panels for each layer, and a panel for each head."""
        layer_count, head_count = self.probabilities.shape[:2]
        chosen_layers = choose(layers, layer_count, flag="--layers")
        chosen_heads = choose(heads, head_count, flag="--heads")
        panels = [
            [(f"layer {layer}, head {head}", self.probabilities[layer, head]) for head in chosen_heads]
            for layer in chosen_layers
        ]
        attention_picture.draw(panels, self.tokens, str(output_file), font_file)


def attention(model: Model | str, text: str, text_pair: str | None = None) -> Attention:
    from bertsmith.formats.network import Network

    model = as_model(model)
    segments = encode_with_masks(model, text, text_pair)
    if not any(segments):
        raise BertsmithError("The text has no tokens. Give a sentence.")
    inputs = pad_batch(model.vocabulary, [segments])
    layers = Network(model).encode(*inputs).get_attention_probabilities()
    return Attention([model.vocabulary.tokens[i] for i in inputs[0, 0]], np.concatenate(layers))
