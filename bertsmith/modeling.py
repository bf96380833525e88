"""The model, under the names of the original's modeling.py."""

from bertsmith.model.bert import BertModel
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.dropout import dropout
from bertsmith.model.layers import (
    assert_rank,
    create_initializer,
    gelu,
    get_activation,
    get_shape_list,
    layer_norm,
)
from bertsmith.tf1.blocks import (
    attention_layer,
    create_attention_mask_from_input_mask,
    embedding_lookup,
    embedding_postprocessor,
    layer_norm_and_dropout,
    reshape_from_matrix,
    reshape_to_matrix,
    transformer_model,
)
from bertsmith.tf1.bridge import get_assignment_map_from_checkpoint

__all__ = [
    "BertConfig",
    "BertModel",
    "assert_rank",
    "attention_layer",
    "create_attention_mask_from_input_mask",
    "create_initializer",
    "dropout",
    "embedding_lookup",
    "embedding_postprocessor",
    "gelu",
    "get_activation",
    "get_assignment_map_from_checkpoint",
    "get_shape_list",
    "layer_norm",
    "layer_norm_and_dropout",
    "reshape_from_matrix",
    "reshape_to_matrix",
    "transformer_model",
]
