"""An Estimator's SavedModel: what it is fed, and writing it."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model.model_utils import export_utils

from bertsmith.tf1.estimator.spec import EstimatorSpec

__all__ = [
    "ServingInputReceiver",
    "TensorServingInputReceiver",
    "build_parsing_serving_input_receiver_fn",
    "build_raw_serving_input_receiver_fn",
]

v1 = tf.compat.v1


class TensorServingInputReceiver:
    """A client feeds `receiver_tensors`, and `model_fn` gets `features`."""

    def __init__(
        self, features: Any, receiver_tensors: Any, receiver_tensors_alternatives: Any = None
    ) -> None:
        self.features = features
        self.receiver_tensors = _named(receiver_tensors, "input")
        self.receiver_tensors_alternatives = receiver_tensors_alternatives


class ServingInputReceiver(TensorServingInputReceiver):
    """Here `model_fn` gets a dictionary, even of a single tensor."""

    def __init__(
        self, features: Any, receiver_tensors: Any, receiver_tensors_alternatives: Any = None
    ) -> None:
        super().__init__(_named(features, "feature"), receiver_tensors, receiver_tensors_alternatives)


def _named(tensors: Any, default_name: str) -> dict[str, Any]:
    return dict(tensors) if isinstance(tensors, Mapping) else {default_name: tensors}


def build_raw_serving_input_receiver_fn(
    features: Mapping[str, tf.Tensor], default_batch_size: int | None = None
) -> Callable[[], ServingInputReceiver]:
    """Returns a serving input function for clients that feed tensors like `features`."""

    def receive() -> ServingInputReceiver:
        fed = {
            name: tf.compat.v1.placeholder(
                like.dtype, [default_batch_size, *like.shape.as_list()[1:]], like.op.name
            )
            for name, like in features.items()
        }
        return ServingInputReceiver(fed, fed)

    return receive


def build_parsing_serving_input_receiver_fn(
    feature_spec: Mapping[str, Any], default_batch_size: int | None = None
) -> Callable[[], ServingInputReceiver]:
    """Returns a serving input function for clients that feed serialized `tf.train.Example`s."""

    def receive() -> ServingInputReceiver:
        examples = v1.placeholder(tf.string, [default_batch_size], "input_example_tensor")
        return ServingInputReceiver(v1.parse_example(examples, feature_spec), {"examples": examples})

    return receive


def save(
    session: tf.compat.v1.Session,
    checkpoint: str,
    receiver: TensorServingInputReceiver,
    spec: EstimatorSpec,
    export_dir_base: str,
    assets_extra: Mapping[str, str] | None,
    as_text: bool,
) -> bytes:
    """Exports the session's graph with the weights of `checkpoint`. The folder is named once whole."""
    scaffold = spec.scaffold or v1.train.Scaffold()
    saver = scaffold.saver or v1.train.Saver(sharded=True)
    saver.restore(session, checkpoint)
    outputs = export_utils.get_export_outputs(spec.export_outputs, spec.predictions)
    folder = export_utils.get_timestamped_export_dir(os.fsdecode(export_dir_base))
    unfinished = os.fsdecode(export_utils.get_temp_export_dir(folder))
    builder = v1.saved_model.Builder(unfinished)
    builder.add_meta_graph_and_variables(
        session,
        [tf.saved_model.SERVING],
        export_utils.build_all_signature_defs(
            receiver.receiver_tensors, outputs, receiver.receiver_tensors_alternatives
        ),
        v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
        main_op=scaffold.local_init_op or v1.train.Scaffold.default_local_init_op(),
        strip_default_attrs=True,
        saver=saver,
    )
    builder.save(as_text)
    for name, source in (assets_extra or {}).items():
        target = os.path.join(unfinished, "assets.extra", name)
        tf.io.gfile.makedirs(os.path.dirname(target))
        tf.io.gfile.copy(source, target)
    tf.io.gfile.rename(unfinished, folder)
    return os.fsencode(folder)
