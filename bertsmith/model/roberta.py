"""The forward pass of RoBERTa, XLM-R and CamemBERT: BERT's layers, with positions after the padding id."""

from collections.abc import Mapping

import tensorflow as tf

from bertsmith.model.base_network import Encoded
from bertsmith.model.bert import BertNetwork, encode_without_pooler
from bertsmith.model.roberta_config import RobertaConfig


class RobertaNetwork(BertNetwork):
    config: RobertaConfig

    def encode(
        self,
        inputs: Mapping[str, tf.Tensor],
        is_training: bool = False,
        output_positions: tf.Tensor | None = None,
        one_hot: bool = False,
    ) -> Encoded:
        config = self.config
        if config.type_vocab_size == 1:
            # The table has no row for a second segment, and records with pairs must still work.
            inputs = {**inputs, "segment_ids": 0 * inputs["segment_ids"]}
        return encode_without_pooler(
            config,
            inputs,
            is_training,
            output_positions,
            one_hot,
            first_position=config.first_position,
            skipped_id=config.pad_token_id if config.skips_pad_token_id else None,
        )
