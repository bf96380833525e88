"""Reads the weights of a SavedModel that bertsmith wrote, without loading its functions."""

import os

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint

SAVED_MODEL_FILE = "saved_model.pb"
_OBJECT_GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"


def read_weights(folder: str) -> dict[str, np.ndarray]:
    """Returns the weights under the original's names."""
    prefix = os.path.join(folder, "variables", "variables")
    names = _names_by_checkpoint_key(prefix)
    if not names:
        raise BertsmithError(f"{folder} is a SavedModel that bertsmith did not write. Give a checkpoint.")
    return {names[key]: value for key, value in checkpoint.read(prefix, names).items()}


def _names_by_checkpoint_key(prefix: str) -> dict[str, str]:
    """Follows the saved object's dictionary `weights` to each variable's key in the checkpoint."""
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    if _OBJECT_GRAPH_KEY not in checkpoint.shapes(prefix):
        return {}
    serialized = checkpoint.read(prefix, [_OBJECT_GRAPH_KEY])[_OBJECT_GRAPH_KEY]
    nodes = TrackableObjectGraph.FromString(serialized.tobytes()).nodes
    if not nodes:
        return {}

    names = {}
    for attribute in nodes[0].children:  # The first node is the saved object itself.
        if attribute.local_name == "weights":
            for weight in nodes[attribute.node_id].children:
                for saved_value in nodes[weight.node_id].attributes:
                    names[saved_value.checkpoint_key] = weight.local_name
    return names
