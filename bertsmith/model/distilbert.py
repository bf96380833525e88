"""DistilBERT's forward pass: BERT's layers without a pooler."""

from collections.abc import Mapping

import tensorflow as tf

from bertsmith.model.base_network import Encoded
from bertsmith.model.bert import BertNetwork, encode_without_pooler


class DistilBertNetwork(BertNetwork):
    def encode(
        self,
        inputs: Mapping[str, tf.Tensor],
        is_training: bool = False,
        output_positions: tf.Tensor | None = None,
        one_hot: bool = False,
    ) -> Encoded:
        return encode_without_pooler(self.config, inputs, is_training, output_positions, one_hot)
