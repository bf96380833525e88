"""The forward passes of `model/`, in ONNX's operations and under the names that servers expect.

Only attention sees the padding. All else works on the batch's tokens, end to end.
Shapes: B batch, L length, T tokens, H hidden.
"""

from collections.abc import Container

import numpy as np

from bertsmith.formats.loading import Model
from bertsmith.formats.onnx.graph import Graph
from bertsmith.formats.onnx.sentences import sentence_embedding
from bertsmith.model.architecture import (
    EMBEDDINGS,
    MASKED_LM_TRANSFORM,
    POSITION_EMBEDDINGS,
    WORD_EMBEDDINGS,
    layer_scope,
)
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.modernbert_config import FINAL_NORM, ModernBertConfig
from bertsmith.model.roberta_config import RobertaConfig
from bertsmith.model.sentence_head import SentenceHead

_MASKED_SCORE = -1e4


def build(model: Model, in_float: Container[str] | None = None) -> Graph:
    graph, task = Graph(model.weights, in_float), model.task
    layers = _Layers(graph, model)
    hidden = layers.modernbert() if isinstance(model.config, ModernBertConfig) else layers.bert()
    if not task:
        graph.output("last_hidden_state", hidden, ["batch", "length", model.config.hidden_size])
        graph.output(
            "sentence_embedding",
            sentence_embedding(graph, hidden, model.modules.head, model.unpooled_tokens()),
            ["batch", "width"],
        )
        return graph
    kernel, bias = (model.weights[f"{task.head.prefix}output_{name}"] for name in ("weights", "bias"))
    logits = graph.affine(layers.task_inputs(hidden, task.head.is_pooled), kernel.T, bias)
    if task.name == "qa":
        for index, name in enumerate(("start_logits", "end_logits")):
            graph.output(name, graph("Gather", logits, index, axis=2), ["batch", "length"])
    else:
        graph.output("logits", logits, ["batch", *([] if task.head.is_pooled else ["length"]), task.outputs])
    return graph


class _Layers:
    def __init__(self, graph: Graph, model: Model) -> None:
        self._graph, self._model, self._config = graph, model, model.config
        ids, mask = graph.input("input_ids"), graph.input("attention_mask")
        shape, flat_mask = graph("Shape", ids), graph("Reshape", mask, [-1])
        self._ids = ids
        self._length = graph("Gather", shape, 1)
        # [B, 1, 1, L]: what is added to the scores of the keys. WebGPU's attention takes no mask.
        is_token = graph("Greater", graph("Unsqueeze", graph.cast(mask), [1, 2]), 0.0)
        self._padding_bias = graph("Where", is_token, 0.0, _MASKED_SCORE)
        self._tokens = graph("Squeeze", graph("NonZero", flat_mask), [0])  # [T]: each one's place of B × L.
        # [B, L]: which token is at each place. Padding repeats the one before it.
        self._places = graph("Reshape", graph("Sub", graph("CumSum", flat_mask, 0), 1), shape)
        self._words = graph.look_up(model.weights[WORD_EMBEDDINGS], self._unpadded(ids, -1))

    def _unpadded(self, padded: str, *flat_shape: int) -> str:
        """[B, L, ...] -> [T, ...]"""
        return self._graph("Gather", self._graph("Reshape", padded, flat_shape), self._tokens)

    def _padded(self, tokens: str) -> str:
        """[T, width] -> [B, L, width]"""
        return self._graph("Gather", tokens, self._places)

    def _bias_for_every_query(self) -> str:
        """Returns the padding's bias as [B, 1, L, L], since attention does not broadcast it over queries."""
        graph = self._graph
        shape = graph("Concat", graph("Unsqueeze", self._length, [0]), [1], axis=0)
        return graph("Expand", self._padding_bias, shape)

    def _position_embeddings(self) -> str:
        """Returns [T, H]."""
        graph = self._graph
        config = self._config
        table = self._model.weights[POSITION_EMBEDDINGS]
        if isinstance(config, RobertaConfig) and config.skips_pad_token_id:
            is_counted = graph.cast(graph("Not", graph("Equal", self._ids, config.pad_token_id)), np.int64)
            rows = graph("Mul", graph("CumSum", is_counted, 1), is_counted)
            return graph.look_up(table[config.pad_token_id :], self._unpadded(rows, -1))
        places = graph("Mod", self._tokens, self._length)
        return graph.look_up(table[-config.max_position_embeddings :], places)  # RoBERTa skips rows.

    def bert(self) -> str:
        """[B, L, H], or [B, 1, H] for a task on whole texts."""
        graph, config, weights, task = self._graph, self._config, self._model.weights, self._model.task
        hidden = graph("Add", self._words, self._position_embeddings())
        score_bias = self._bias_for_every_query()
        if (segments := weights.get(f"{EMBEDDINGS}/token_type_embeddings")) is not None:
            ids = self._unpadded(graph.input("token_type_ids"), -1) if self._model.reads_segments else 0
            hidden = graph("Add", hidden, graph("Gather", segments, ids))
        hidden, is_pooled = self._norm(hidden, f"{EMBEDDINGS}/LayerNorm"), task and task.head.is_pooled
        for index in range(config.num_hidden_layers):
            scope = layer_scope(index)
            roles = [f"{scope}/attention/self/{role}" for role in ("query", "key", "value")]
            kernel = np.hstack([weights[f"{role}/kernel"] for role in roles])
            bias = np.hstack([weights[f"{role}/bias"] for role in roles])
            projected = self._padded(graph.affine(hidden, kernel, bias, f"{scope}/attention/self"))
            queries, keys, values = graph.several(3, "Split", projected, axis=2)
            if is_pooled and index == config.num_hidden_layers - 1:
                queries, hidden = (graph("Gather", x, [0], axis=1) for x in (queries, self._padded(hidden)))
                context = self._attend(queries, keys, values, self._padding_bias)
            else:
                context = self._attend(queries, keys, values, score_bias)
                context = self._unpadded(context, -1, config.hidden_size)
            hidden = graph("Add", self._dense(context, f"{scope}/attention/output/dense"), hidden)
            hidden = self._norm(hidden, f"{scope}/attention/output/LayerNorm")
            inner = graph.activate(self._dense(hidden, f"{scope}/intermediate/dense"), config.hidden_act)
            hidden = graph("Add", self._dense(inner, f"{scope}/output/dense"), hidden)
            hidden = self._norm(hidden, f"{scope}/output/LayerNorm")
        return hidden if is_pooled else self._padded(hidden)

    def modernbert(self) -> str:
        """[B, L, H]"""
        graph, config = self._graph, self._config
        assert isinstance(config, ModernBertConfig)
        positions = graph("Unsqueeze", graph.cast(graph("Range", 0, self._length, 1)), [1])  # [L, 1]
        distances = graph("Abs", graph("Sub", positions, graph("Transpose", positions)))
        is_far = graph("Greater", distances, float(config.local_attention // 2))
        global_bias = self._bias_for_every_query()
        local_bias = graph("Where", is_far, _MASKED_SCORE, global_bias)
        turns = {}
        for is_local in dict.fromkeys(map(config.is_local, range(config.num_hidden_layers))):
            angles = graph("Mul", positions, config.frequencies(is_local))
            turns[is_local] = graph("Cos", angles), graph("Sin", angles)
        hidden = self._norm(self._words, f"{EMBEDDINGS}/LayerNorm")
        for index in range(config.num_hidden_layers):
            scope, is_local = layer_scope(index), config.is_local(index)
            normalized = self._norm(hidden, f"{scope}/attention/LayerNorm") if index else hidden
            projected = self._padded(self._dense(normalized, f"{scope}/attention/qkv"))
            *turned, values = graph.several(3, "Split", projected, axis=2)
            queries, keys = (graph("RotaryEmbedding", each, [0], *turns[is_local]) for each in turned)
            context = self._attend(queries, keys, values, local_bias if is_local else global_bias)
            context = self._unpadded(context, -1, config.hidden_size)
            hidden = graph("Add", self._dense(context, f"{scope}/attention/output"), hidden)
            normalized = self._norm(hidden, f"{scope}/intermediate/LayerNorm")
            inner = self._dense(normalized, f"{scope}/intermediate/dense")
            activated, gate = graph.several(2, "Split", inner, axis=-1)
            gated = graph("Mul", graph.activate(activated, config.hidden_act), gate)
            hidden = graph("Add", self._dense(gated, f"{scope}/output/dense"), hidden)
        return self._padded(self._norm(hidden, FINAL_NORM))

    def task_inputs(self, hidden: str, is_pooled: bool) -> str:
        """[B, H] for a task on whole texts, and otherwise [B, L, H]."""
        graph, config = self._graph, self._config
        if is_pooled and config.pools_first_token:
            hidden = graph("Gather", hidden, 0, axis=1)
        elif is_pooled:
            hidden = sentence_embedding(graph, hidden, SentenceHead())
        if isinstance(config, ModernBertConfig):
            activation = config.classifier_activation.replace("gelu", "gelu_erf")
            return self._norm(
                graph.activate(self._dense(hidden, f"{MASKED_LM_TRANSFORM}/dense"), activation),
                f"{MASKED_LM_TRANSFORM}/LayerNorm",
            )
        assert isinstance(config, BertConfig)
        scope, activation = config.TASK_POOLER
        return graph.activate(self._dense(hidden, scope), activation) if is_pooled else hidden

    def _dense(self, inputs: str, scope: str) -> str:
        weights, name = self._model.weights, scope if scope.startswith("bert/encoder/") else ""
        return self._graph.affine(inputs, weights[f"{scope}/kernel"], weights.get(f"{scope}/bias"), name)

    def _norm(self, inputs: str, scope: str) -> str:
        gamma = self._model.weights[f"{scope}/gamma"]
        beta = self._model.weights.get(f"{scope}/beta", np.zeros_like(gamma))
        return self._graph(
            "LayerNormalization", inputs, gamma, beta, axis=-1, epsilon=float(self._config.layer_norm_eps)
        )

    def _attend(self, queries: str, keys: str, values: str, score_bias: str) -> str:
        heads = self._config.num_attention_heads
        return self._graph("MultiHeadAttention", queries, keys, values, "", "", score_bias, num_heads=heads)
