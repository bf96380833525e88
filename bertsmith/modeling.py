"""The model, under the names of the original's modeling.py."""

from bertsmith.model.bert import BertModel
from bertsmith.model.config import BertConfig
from bertsmith.model.dropout import dropout
from bertsmith.model.layers import create_initializer, gelu, get_activation, get_shape_list, layer_norm
from bertsmith.tf1.bridge import get_assignment_map_from_checkpoint

__all__ = [
    "BertConfig",
    "BertModel",
    "create_initializer",
    "dropout",
    "gelu",
    "get_activation",
    "get_assignment_map_from_checkpoint",
    "get_shape_list",
    "layer_norm",
]
