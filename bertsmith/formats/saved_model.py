"""Writes a SavedModel that needs only TensorFlow and tensorflow-text, to serve or to train further."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from bertsmith.formats import checkpoint
from bertsmith.formats.loading import Model
from bertsmith.formats.network import IDS_SIGNATURE, Network
from bertsmith.text.graph_tokenizer import GraphTokenizer
from bertsmith.text.tokenizer import Encoder
from bertsmith.text.vocabulary import MASK

Tensors = dict[str, tf.Tensor]

_TEXT_SIGNATURE = [tf.TensorSpec([None], tf.string, name) for name in ("text", "text_pair")]


class _Preprocessor(tf.Module):
    """Strings [batch] to the three inputs [batch, length], padded to the longest of the batch."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._tokenizer = GraphTokenizer(model.vocabulary, model.casing)
        self._vocabulary, self._reads_masks = model.vocabulary, model.has("masked-LM head")
        settings = model.task.settings if model.task else {}
        self._max_length = settings.get("max_seq_length", model.config.max_position_embeddings)
        self._truncation = settings.get("truncation", "head")

    @tf.function(input_signature=_TEXT_SIGNATURE[:1])
    def _tokenize(self, text: tf.Tensor) -> tf.RaggedTensor:
        if not self._reads_masks:
            return self._tokenizer.tokenize(text)
        parts = tf.strings.split(text, MASK)  # [batch, (parts)]
        masks = tf.fill([tf.size(parts.values), 1], self._vocabulary.mask_id)
        ids = tf.concat([masks, self._tokenizer.tokenize(parts.values)], 1)  # [parts, (pieces)]
        return parts.with_values(ids).merge_dims(1, 2)[:, 1:]

    def _truncate(self, ids: tf.RaggedTensor, kept: tf.Tensor) -> tf.RaggedTensor:
        lengths = ids.row_lengths()
        head = {"head": kept, "tail": 0 * kept, "head_tail": kept // 4}[self._truncation]
        places = tf.ragged.range(lengths)
        is_kept = (places < head[:, None]) | (places >= (lengths - kept + head)[:, None])
        return tf.ragged.boolean_mask(ids, is_kept)

    def frame(self, text: tf.Tensor, text_pair: tf.Tensor | None = None) -> Tensors:
        first = self._tokenize(text)
        cls, sep = (
            tf.fill([tf.size(text), 1], i) for i in (self._vocabulary.cls_id, self._vocabulary.sep_id)
        )
        if text_pair is None:
            kept = tf.minimum(first.row_lengths(), self._max_length - 2)
            ids = tf.concat([cls, self._truncate(first, kept), sep], 1)
        else:  # As in the original, the longer text loses its tokens first.
            second, room = self._tokenize(text_pair), self._max_length - 3
            kept = tf.minimum(first.row_lengths(), tf.maximum(room - second.row_lengths(), (room + 1) // 2))
            second = self._truncate(second, tf.minimum(second.row_lengths(), room - kept))
            ids = tf.concat([cls, self._truncate(first, kept), sep, second, sep], 1)
        input_ids = ids.to_tensor(self._vocabulary.pad_id)
        length = tf.shape(input_ids)[1]
        input_mask = tf.sequence_mask(ids.row_lengths(), length, tf.int32)
        segment_ids = input_mask - tf.sequence_mask(kept + 2, length, tf.int32)
        return {"input_ids": input_ids, "input_mask": input_mask, "segment_ids": segment_ids}


class _Exported(tf.Module):
    # Hides tf.Module's property, which is not saved, so that the list below is.
    trainable_variables: list[tf.Variable] | None = None

    def __init__(self, model: Model) -> None:
        super().__init__()
        network, self._preprocessor = Network(model), _Preprocessor(model)
        self.weights = dict(network.weights)  # `sources` reads an export back through this name.
        self.trainable_variables = list(network.weights.values())

        def call(
            input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor, training: bool = False
        ) -> Tensors:
            return network.outputs(network.encode(input_ids, input_mask, segment_ids, training))

        self.__call__ = tf.function(call, autograph=False)
        for training in (False, True):
            self.__call__.get_concrete_function(*IDS_SIGNATURE, training)
        self.preprocess = tf.function(self._preprocessor.frame, autograph=False)
        for signature in (_TEXT_SIGNATURE[:1], _TEXT_SIGNATURE):
            self.preprocess.get_concrete_function(*signature)
        if model.has("masked-LM head"):
            hidden = tf.TensorSpec([None, None, model.config.hidden_size])
            self.masked_lm_logits = tf.function(network.masked_lm_logits, [hidden], autograph=False)


def _signatures(module: _Exported, *, with_masked_lm: bool) -> list[Callable[..., Tensors]]:
    """From ids, from one text and from two."""
    encode = module.__call__.get_concrete_function(*IDS_SIGNATURE, False)

    def from_ids(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Tensors:
        outputs = encode(input_ids, input_mask, segment_ids, False)
        if with_masked_lm:
            outputs["masked_lm_logits"] = module.masked_lm_logits(outputs["sequence_output"])
        return outputs

    def from_text(*texts: tf.Tensor) -> Tensors:
        inputs = module.preprocess.get_concrete_function(*_TEXT_SIGNATURE[: len(texts)])(*texts)
        return inputs | from_ids(**inputs)

    kinds = ((from_ids, IDS_SIGNATURE), (from_text, _TEXT_SIGNATURE[:1]), (from_text, _TEXT_SIGNATURE))
    return [tf.function(call, autograph=False).get_concrete_function(*inputs) for call, inputs in kinds]


def write(model: Model, folder: str) -> None:
    module, has_head = _Exported(model), model.has("masked-LM head")
    full = _signatures(module, with_masked_lm=has_head)
    signatures = dict(zip(("serving_default", "text", "text_pair"), full, strict=True))
    if has_head:
        lean = _signatures(module, with_masked_lm=False)
        signatures |= zip(("encode", "encode_text", "encode_text_pair"), lean, strict=True)
    with checkpoint.tensorflow_write_errors(folder):
        tf.saved_model.save(module, folder, signatures)
    model.assets.save(folder)


def computes_like(folder: str, model: Model) -> bool:
    """Loads the SavedModel, and compares it on one text with the tokenizer and model that it came from."""
    text, vocabulary = "Café 北京", model.vocabulary
    served = tf.saved_model.load(folder)
    actual = served.signatures["text"](text=tf.constant([text]))
    ids = tf.constant(
        [[vocabulary.cls_id, *Encoder(vocabulary, model.casing).encode(text), vocabulary.sep_id]]
    )
    if actual["input_ids"].shape[1] < ids.shape[1]:  # The model's longest sequence is shorter still.
        ids = actual["input_ids"]
    network = Network(model)
    expected = network.outputs(network.encode(ids, tf.ones_like(ids), tf.zeros_like(ids)))
    return np.array_equal(actual["input_ids"], ids) and all(
        np.allclose(actual[name], value, atol=1e-2, rtol=1e-2) for name, value in expected.items()
    )
