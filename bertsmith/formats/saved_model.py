"""Writes a SavedModel that needs only TensorFlow and tensorflow-text, to serve or to train further."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bertsmith.execution.weights import using_weights
from bertsmith.formats import checkpoint
from bertsmith.formats.loading import Model
from bertsmith.formats.saved_model_inputs import PAIR_SIGNATURE, TEXT_SIGNATURE, Preprocessor
from bertsmith.model import heads
from bertsmith.model.architecture import WORD_EMBEDDINGS
from bertsmith.model.networks import network_for
from bertsmith.model.task_heads import THRESHOLD, TaskInfo

Tensors = dict[str, tf.Tensor]

_IDS_SIGNATURE = [
    tf.TensorSpec([None, None], tf.int32, name) for name in ("input_ids", "input_mask", "segment_ids")
]


def write(model: Model, folder: str) -> None:
    module = _Exported(model)
    has_masked_lm = model.has("masked-LM head")
    full = _signatures(module, model.task, with_masked_lm=has_masked_lm)
    signatures = {"serving_default": full.from_ids, "text": full.from_text, "text_pair": full.from_pair}
    if has_masked_lm:  # Its logits are large, so these three signatures leave them out.
        lean = _signatures(module, model.task, with_masked_lm=False)
        signatures["encode"] = lean.from_ids
        signatures["encode_text"] = lean.from_text
        signatures["encode_text_pair"] = lean.from_pair
    with checkpoint.tensorflow_write_errors(folder):
        tf.saved_model.save(module, folder, signatures)
    model.assets.save(folder)


def computes_like(folder: str, model: Model) -> bool:
    """Loads the SavedModel, and compares it on one text with the tokenizer and model that it came from."""
    text = "Café 北京"
    served = tf.saved_model.load(folder)
    actual = served.signatures["text"](text=tf.constant([text]))

    ids = model.tokenizer.frame([model.tokenizer.encode(text)]).input_ids[None]
    if actual["input_ids"].shape[1] < ids.shape[1]:  # The model's longest sequence is shorter still.
        ids = actual["input_ids"]
    if not np.array_equal(actual["input_ids"], ids):
        return False

    inputs = {"input_ids": ids, "input_mask": tf.ones_like(ids), "segment_ids": tf.zeros_like(ids)}
    expected = _outputs(model, model.variables(), inputs)
    return all(np.allclose(actual[name], value, atol=1e-2, rtol=1e-2) for name, value in expected.items())


class _Exported(tf.Module):
    """The object that `tf.saved_model.load` gives back."""

    # This hides tf.Module's property, which is not saved, so that the list below is.
    trainable_variables: list[tf.Variable] | None = None

    def __init__(self, model: Model) -> None:
        super().__init__()
        variables = model.variables()
        self._preprocessor = Preprocessor(model)
        # `saved_model_reader.py` finds the weights' names through this dictionary.
        self.weights = {name: variables[name] for name in model.weights}
        self.trainable_variables = [variables[name] for name in model.weights]

        def call(
            input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor, training: bool = False
        ) -> Tensors:
            inputs = {"input_ids": input_ids, "input_mask": input_mask, "segment_ids": segment_ids}
            return _outputs(model, variables, inputs, training)

        def masked_lm_logits(hidden: tf.Tensor) -> tf.Tensor:
            with using_weights(variables):
                return network_for(model.config).masked_lm_logits(hidden, variables[WORD_EMBEDDINGS])

        # A SavedModel holds only the calls that have been traced.
        self.__call__ = tf.function(call, autograph=False)
        for training in (False, True):
            self.__call__.get_concrete_function(*_IDS_SIGNATURE, training)
        self.preprocess = tf.function(self._preprocessor.frame, autograph=False)
        for signature in (TEXT_SIGNATURE, PAIR_SIGNATURE):
            self.preprocess.get_concrete_function(*signature)
        if model.has("masked-LM head"):
            hidden = tf.TensorSpec([None, None, model.config.hidden_size])
            self.masked_lm_logits = tf.function(masked_lm_logits, [hidden], autograph=False)


def _outputs(model: Model, variables: Tensors, inputs: Tensors, training: bool = False) -> Tensors:
    """Returns all that the model's parts give, but for the masked-LM logits."""
    network = network_for(model.config)
    with using_weights(variables):
        encoded = network.encode(inputs, training)
        outputs = {"sequence_output": encoded.layers[-1]}
        if model.has("pooler"):
            pooled = encoded.pooled(1)[:, 0]
            outputs["pooled_output"] = pooled
            if model.has("next-sentence head"):
                outputs["next_sentence_logits"] = heads.next_sentence_logits(model.config, pooled)
        if model.task:
            logits = network.task_logits(encoded, model.task)
            outputs["logits"] = logits[:, 0] if model.task.head.is_pooled else logits
    return outputs


def _predictions(task: TaskInfo, logits: tf.Tensor) -> Tensors:
    """Returns what `bertsmith predict` would make of the logits of a task with labels."""
    if task.name == "regress":
        return {"score": logits[:, 0]}
    if task.name == "multilabel":
        probabilities = tf.sigmoid(logits)
        applies = probabilities > task.settings.get("threshold", THRESHOLD)
        return {"probabilities": probabilities, "labels": tf.where(applies, tf.constant(task.labels), "")}
    return {"label": tf.gather(tf.constant(task.labels), tf.argmax(logits, -1))}


class _Signatures(NamedTuple):
    from_ids: Callable
    from_text: Callable
    from_pair: Callable


def _signatures(module: _Exported, task: TaskInfo | None, *, with_masked_lm: bool) -> _Signatures:
    def from_ids(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Tensors:
        outputs = dict(module.__call__(input_ids, input_mask, segment_ids, False))
        if with_masked_lm:
            outputs["masked_lm_logits"] = module.masked_lm_logits(outputs["sequence_output"])
        if task and task.labels:
            outputs |= _predictions(task, outputs["logits"])
        return outputs

    def from_text(*texts: tf.Tensor) -> Tensors:
        inputs = module.preprocess(*texts)
        return inputs | from_ids(**inputs)

    return _Signatures(
        from_ids=tf.function(from_ids, _IDS_SIGNATURE, autograph=False),
        from_text=tf.function(from_text, TEXT_SIGNATURE, autograph=False),
        from_pair=tf.function(from_text, PAIR_SIGNATURE, autograph=False),
    )
