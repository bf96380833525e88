"""Where each attention head looks, for one text or a pair."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bertsmith import files
from bertsmith.downstream import attention_picture
from bertsmith.downstream.inputs import TextOptions, choose, encode_with_masks, running
from bertsmith.files.outputs import picture_format
from bertsmith.formats.loading import Model, as_model
from bertsmith.options import CommaList, PathName, option
from bertsmith.progress import Progress, no_progress
from bertsmith.text.framing import pad

__all__ = ["Attention", "attention"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttentionOptions(TextOptions):
    """Draw a model's attention heads.

    bertsmith attention --checkpoint=run 'The cat sat on the mat.'
    """

    output_file: PathName = option("attention.png", "The picture to write: .png, .svg or .pdf.")
    layers: CommaList = option("all", "The layers to draw: all, or a list such as 0,5,-1.")
    heads: CommaList = option("all", "The heads to draw of each layer: all, or a list such as 0,1.")
    font_file: PathName | None = option(None, "A font for the tokens, if the machine has no suitable one.")

    def __post_init__(self) -> None:
        super().__post_init__()
        picture_format("--output_file", self.output_file)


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
        font_file = font_file and files.as_path(font_file)
        attention_picture.draw(panels, self.tokens, files.as_path(output_file), font_file)


def attention(model: Model | str, text: str, text_pair: str | None = None) -> Attention:
    from bertsmith.model.networks import network_for

    model = as_model(model)
    inputs = encode_with_masks(model, text, text_pair)
    (layers,) = running(model, lambda features: network_for(model.config).encode(features).attention())(
        pad([inputs])
    )
    return Attention([model.vocabulary.tokens[i] for i in inputs.input_ids], np.stack(layers))


def draw_attention(options: AttentionOptions, *, progress: Progress = no_progress) -> Attention:
    """Does the work of `bertsmith attention`."""
    found = attention(options.load_model(), options.text, options.text_pair)
    found.draw(options.output_file, layers=options.layers, heads=options.heads, font_file=options.font_file)
    return found
