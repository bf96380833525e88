"""What the ONNX forward passes of all encoders share.

Only attention sees the padding. All else works on the batch's tokens, end to end.
Shapes: B batch, L length, T tokens, H hidden, N heads, D the width of a head.
"""

import abc
from typing import Generic, TypeVar, cast

import numpy as np

from bertsmith.formats.loading import Model
from bertsmith.formats.onnx.graph import Graph
from bertsmith.model.architecture import WORD_EMBEDDINGS, Architecture

MASKED_SCORE = -1e4

Config = TypeVar("Config", bound=Architecture)


class Layers(abc.ABC, Generic[Config]):
    """Adds an encoder's operations to a graph. Each tensor is known by its name."""

    def __init__(self, graph: Graph, model: Model) -> None:
        self.graph = graph
        self.model = model
        self.config = cast(Config, model.config)

        self.input_ids = graph.input("input_ids")  # [B, L]
        mask = graph.input("attention_mask")  # [B, L]
        shape = graph("Shape", self.input_ids)
        flat_mask = graph("Reshape", mask, [-1])  # [B × L]
        self.length = graph("Gather", shape, 1)

        heads = self.config.num_attention_heads
        self._head_width = self.config.hidden_size // heads
        is_token = graph("Greater", graph("Unsqueeze", graph.cast(mask), [2, 3]), 0.0)  # [B, L, 1, 1]
        # Attention divides its scores by this root.
        padding_scores = graph("Where", is_token, 0.0, MASKED_SCORE * self._head_width**0.5)
        self._padding_scores = graph("Expand", padding_scores, [heads, 1])  # [B, L, N, 1]

        # These two lead from each token to its place in B × L, and back. Padding repeats the token before it.
        self.place_of_token = graph("Squeeze", graph("NonZero", flat_mask), [0])  # [T]
        token_indices = graph("Sub", graph("CumSum", flat_mask, 0), 1)
        self.token_at_place = graph("Reshape", token_indices, shape)  # [B, L]

        token_ids = self.unpadded(self.input_ids)  # [T]
        self.word_embeddings = graph.look_up(model.weights[WORD_EMBEDDINGS], token_ids)  # [T, H]

    @abc.abstractmethod
    def encode(self) -> str:
        """Returns the last layer's output [B, L, H]. It may be [B, 1, H] if a task reads no more."""

    @abc.abstractmethod
    def task_inputs(self, hidden: str, is_pooled: bool) -> str:
        """Returns what a task's last layer reads: [B, H] if it `is_pooled`, and otherwise [B, L, H]."""

    def unpadded(self, padded: str, width: int | None = None) -> str:
        """Turns [B, L] into [T] or, given the width, [B, L, width] into [T, width]."""
        flat_shape = [-1] if width is None else [-1, width]
        return self.graph("Gather", self.graph("Reshape", padded, flat_shape), self.place_of_token)

    def padded(self, tokens: str) -> str:
        """Turns [T, width] into [B, L, width]."""
        return self.graph("Gather", tokens, self.token_at_place)

    def dense(self, inputs: str, scope: str) -> str:
        """Applies the dense layer in a scope. Only those of the encoder's layers may be quantised."""
        weights = self.model.weights
        name = scope if scope.startswith("bert/encoder/") else None
        return self.graph.affine(inputs, weights[f"{scope}/kernel"], weights.get(f"{scope}/bias"), name)

    def norm(self, inputs: str, scope: str) -> str:
        gamma = self.model.weights[f"{scope}/gamma"]
        beta = self.model.weights.get(f"{scope}/beta", np.zeros_like(gamma))
        epsilon = float(self.config.layer_norm_eps)
        return self.graph("LayerNormalization", inputs, gamma, beta, axis=-1, epsilon=epsilon)

    def attend(self, queries: str, keys: str, values: str, score_bias: str = "") -> str:
        """Returns the context, in the shape of the queries [B, L or 1, H]. A bias is [1, 1, L, L].

        Neither of attention's own ways to hide the padding works everywhere. WebGPU takes no mask, and ONNX
        Runtime up to 1.21.0 reads the wrong rows of a bias [B, 1, L, L]. So each head gets one more element.
        In a query it is 1, and in a key it is the score to add.
        """
        graph = self.graph
        heads = self.config.num_attention_heads
        by_head = [0, 0, heads, self._head_width]
        one_more = [0, 0, 0, 0, 0, 0, 0, 1]
        queries = graph("Pad", graph("Reshape", queries, by_head), one_more, 1.0)  # [B, L or 1, N, D + 1]
        keys = graph("Concat", graph("Reshape", keys, by_head), self._padding_scores, axis=3)
        queries = graph("Reshape", queries, [0, 0, -1])
        keys = graph("Reshape", keys, [0, 0, -1])
        attributes = {"num_heads": heads, "scale": self._head_width**-0.5}
        # The two empty names leave out the optional inputs for the projections' bias and for a mask.
        return graph("MultiHeadAttention", queries, keys, values, "", "", score_bias, **attributes)
