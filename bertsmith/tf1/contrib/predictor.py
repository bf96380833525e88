"""Runs an exported SavedModel as a function of arrays."""

import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from bertsmith.errors import BertsmithError

__all__ = ["from_saved_model"]

v1 = tf.compat.v1


class Predictor:
    def __init__(self, session: tf.compat.v1.Session, signature: Any) -> None:
        self.session = session
        self.graph = session.graph
        self.feed_tensors, self.fetch_tensors = (
            {name: self.graph.get_tensor_by_name(tensor.name) for name, tensor in tensors.items()}
            for tensors in (signature.inputs, signature.outputs)
        )

    def __call__(self, input_dict: Mapping[str, Any]) -> dict[str, Any]:
        if unknown := input_dict.keys() - self.feed_tensors.keys():
            raise BertsmithError(
                f"The model has no input {min(unknown)}. It has {sorted(self.feed_tensors)}."
            )
        feeds = {self.feed_tensors[name]: value for name, value in input_dict.items() if value is not None}
        return self.session.run(self.fetch_tensors, feeds)


def from_saved_model(
    export_dir: str,
    signature_def_key: str | None = None,
    *,
    tags: str | None = None,
    graph: tf.Graph | None = None,
    config: tf.compat.v1.ConfigProto | None = None,
) -> Predictor:
    with (graph or tf.Graph()).as_default():
        session = v1.Session(config=config)
        model = v1.saved_model.load(
            session, (tags or tf.saved_model.SERVING).split(","), os.fsdecode(export_dir)
        )
    key = signature_def_key or tf.saved_model.DEFAULT_SERVING_SIGNATURE_DEF_KEY
    if key not in model.signature_def:
        raise BertsmithError(f"The model has no signature {key}. It has {sorted(model.signature_def)}.")
    return Predictor(session, model.signature_def[key])
