"""ModernBERT's layers in ONNX's operations.

Shapes: B batch, L length, T tokens, H hidden, D the width of a head.
"""

from typing import NamedTuple

from bertsmith.formats.onnx.layers import MASKED_SCORE, Layers
from bertsmith.formats.onnx.sentences import sentence_embedding
from bertsmith.model.architecture import EMBEDDINGS, MASKED_LM_TRANSFORM, layer_scope
from bertsmith.model.modernbert_config import FINAL_NORM, ModernBertConfig
from bertsmith.model.sentence_head import SentenceHead


class _Attention(NamedTuple):
    """What all local layers share, or all global ones."""

    score_bias: str  # [1, 1, L, L], or no name for the global layers.
    cosines: str  # [L, D / 2]
    sines: str  # [L, D / 2]


class ModernBertLayers(Layers[ModernBertConfig]):
    def encode(self) -> str:
        attention_by_locality = self._attention_by_locality()
        hidden = self.norm(self.word_embeddings, f"{EMBEDDINGS}/LayerNorm")  # [T, H]
        for index in range(self.config.num_hidden_layers):
            hidden = self._layer(hidden, index, attention_by_locality[self.config.is_local(index)])
        return self.padded(self.norm(hidden, FINAL_NORM))

    def task_inputs(self, hidden: str, is_pooled: bool) -> str:
        if is_pooled and self.config.pools_first_token:
            hidden = self.graph("Gather", hidden, 0, axis=1)
        elif is_pooled:
            hidden = sentence_embedding(self.graph, hidden, SentenceHead(poolings=("mean",)))
        activation = self.config.classifier_activation
        if activation == "gelu":  # This is transformers' name for the exact form.
            activation = "gelu_erf"
        hidden = self.graph.activate(self.dense(hidden, f"{MASKED_LM_TRANSFORM}/dense"), activation)
        return self.norm(hidden, f"{MASKED_LM_TRANSFORM}/LayerNorm")

    def _attention_by_locality(self) -> dict[bool, _Attention]:
        """Returns what the global layers need under False and, if there are local ones, theirs under True."""
        graph = self.graph
        config = self.config
        positions = graph("Unsqueeze", graph.cast(graph("Range", 0, self.length, 1)), [1])  # [L, 1]
        distances = graph("Abs", graph("Sub", positions, graph("Transpose", positions)))  # [L, L]
        is_far = graph("Greater", distances, float(config.local_attention // 2))
        window_bias = graph("Unsqueeze", graph("Where", is_far, MASKED_SCORE, 0.0), [0, 1])

        attention = {}
        for is_local in sorted({config.is_local(index) for index in range(config.num_hidden_layers)}):
            angles = graph("Mul", positions, config.frequencies(is_local))
            score_bias = window_bias if is_local else ""
            attention[is_local] = _Attention(score_bias, graph("Cos", angles), graph("Sin", angles))
        return attention

    def _layer(self, hidden: str, index: int, attention: _Attention) -> str:
        """Returns a layer's output [T, H] for its input [T, H]."""
        graph = self.graph
        scope = layer_scope(index)
        # The first layer reads the embeddings, which have just been normalised.
        normalized = hidden if index == 0 else self.norm(hidden, f"{scope}/attention/LayerNorm")
        projected = self.padded(self.dense(normalized, f"{scope}/attention/qkv"))
        queries, keys, values = graph.split(projected, 3, axis=2)
        queries = graph("RotaryEmbedding", queries, [0], attention.cosines, attention.sines)
        keys = graph("RotaryEmbedding", keys, [0], attention.cosines, attention.sines)
        context = self.unpadded(
            self.attend(queries, keys, values, attention.score_bias), self.config.hidden_size
        )
        hidden = graph("Add", self.dense(context, f"{scope}/attention/output"), hidden)

        normalized = self.norm(hidden, f"{scope}/intermediate/LayerNorm")
        inner, gate = graph.split(self.dense(normalized, f"{scope}/intermediate/dense"), 2, axis=-1)
        gated = graph("Mul", graph.activate(inner, self.config.hidden_act), gate)
        return graph("Add", self.dense(gated, f"{scope}/output/dense"), hidden)
