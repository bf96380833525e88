"""The forward pass of each architecture. Unlike the configs, this module imports TensorFlow."""

from bertsmith.model.architecture import Architecture
from bertsmith.model.base_network import Network
from bertsmith.model.bert import BertNetwork
from bertsmith.model.distilbert import DistilBertNetwork
from bertsmith.model.modernbert import ModernBertNetwork
from bertsmith.model.roberta import RobertaNetwork

NETWORKS: dict[str, type[Network]] = {
    "bert": BertNetwork,
    "roberta": RobertaNetwork,
    "xlm-roberta": RobertaNetwork,
    "camembert": RobertaNetwork,
    "distilbert": DistilBertNetwork,
    "modernbert": ModernBertNetwork,
}


def network_for(config: Architecture) -> Network:
    """Returns the forward pass of a config. That creates no variables and costs nothing."""
    return NETWORKS[config.MODEL_TYPE](config)
