"""BERT's layers in ONNX's operations. RoBERTa and DistilBERT have them too.

Shapes: B batch, L length, T tokens, H hidden.
"""

import numpy as np

from bertsmith.formats.onnx.layers import Layers
from bertsmith.model.architecture import EMBEDDINGS, POSITION_EMBEDDINGS, TOKEN_TYPE_EMBEDDINGS, layer_scope
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.roberta_config import RobertaConfig


class BertLayers(Layers[BertConfig]):
    def encode(self) -> str:
        hidden = self.graph("Add", self.word_embeddings, self._position_embeddings())  # [T, H]
        if TOKEN_TYPE_EMBEDDINGS in self.model.weights:
            hidden = self.graph("Add", hidden, self._token_type_embeddings())
        hidden = self.norm(hidden, f"{EMBEDDINGS}/LayerNorm")

        task = self.model.task
        is_pooled = task is not None and task.head.is_pooled
        for index in range(self.config.num_hidden_layers):
            is_last = index == self.config.num_hidden_layers - 1
            hidden = self._layer(hidden, layer_scope(index), first_token_only=is_pooled and is_last)
        return hidden if is_pooled else self.padded(hidden)

    def task_inputs(self, hidden: str, is_pooled: bool) -> str:
        if not is_pooled:
            return hidden
        pooler = self.config.TASK_POOLER
        first_token = self.graph("Gather", hidden, 0, axis=1)
        return self.graph.activate(self.dense(first_token, pooler.scope), pooler.activation)

    def _position_embeddings(self) -> str:
        """Returns each token's embedding of its position, as [T, H]."""
        graph = self.graph
        config = self.config
        table = self.model.weights[POSITION_EMBEDDINGS]
        if isinstance(config, RobertaConfig) and config.skips_pad_token_id:
            is_skipped = graph("Equal", self.input_ids, config.pad_token_id)
            is_counted = graph.cast(graph("Not", is_skipped), np.int64)
            rows = graph("Mul", graph("CumSum", is_counted, 1), is_counted)  # A skipped token gets row 0.
            return graph.look_up(table[config.pad_token_id :], self.unpadded(rows))
        positions = graph("Mod", self.place_of_token, self.length)
        # A RoBERTa's table begins with rows that are not positions.
        return graph.look_up(table[-config.max_position_embeddings :], positions)

    def _token_type_embeddings(self) -> str:
        """Returns [T, H], or the first segment's embedding [H] for a model that reads no segments."""
        ids = self.unpadded(self.graph.input("token_type_ids")) if self.model.reads_segments else 0
        return self.graph("Gather", self.model.weights[TOKEN_TYPE_EMBEDDINGS], ids)

    def _layer(self, hidden: str, scope: str, *, first_token_only: bool) -> str:
        """Returns a layer's output for its input [T, H]: [T, H], or [B, 1, H] with `first_token_only`."""
        graph = self.graph
        queries, keys, values = self._queries_keys_values(hidden, f"{scope}/attention/self")
        if first_token_only:
            padded_hidden = self.padded(hidden)
            queries = graph("Gather", queries, [0], axis=1)
            hidden = graph("Gather", padded_hidden, [0], axis=1)
            context = self.attend(queries, keys, values)
        else:
            context = self.unpadded(self.attend(queries, keys, values), self.config.hidden_size)
        hidden = graph("Add", self.dense(context, f"{scope}/attention/output/dense"), hidden)
        hidden = self.norm(hidden, f"{scope}/attention/output/LayerNorm")

        intermediate = graph.activate(
            self.dense(hidden, f"{scope}/intermediate/dense"), self.config.hidden_act
        )
        hidden = graph("Add", self.dense(intermediate, f"{scope}/output/dense"), hidden)
        return self.norm(hidden, f"{scope}/output/LayerNorm")

    def _queries_keys_values(self, hidden: str, scope: str) -> list[str]:
        """Returns the three projections, each [B, L, H], from one product with all three matrices."""
        weights = self.model.weights
        roles = ("query", "key", "value")
        kernel = np.hstack([weights[f"{scope}/{role}/kernel"] for role in roles])
        bias = np.hstack([weights[f"{scope}/{role}/bias"] for role in roles])
        projected = self.padded(self.graph.affine(hidden, kernel, bias, scope))
        return self.graph.split(projected, 3, axis=2)
