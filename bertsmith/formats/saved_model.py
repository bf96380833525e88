"""Writes a SavedModel that needs only TensorFlow and tensorflow-text, to serve or to train further."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bertsmith.execution.weights import using_weights
from bertsmith.formats import checkpoint
from bertsmith.formats.loading import Model
from bertsmith.model import heads
from bertsmith.model.architecture import WORD_EMBEDDINGS
from bertsmith.model.networks import network_for
from bertsmith.model.task_heads import THRESHOLD, TaskInfo
from bertsmith.text.graph_tokenizer import GraphTokenizer
from bertsmith.text.vocabulary import MASK

Tensors = dict[str, tf.Tensor]

IDS_SIGNATURE = [
    tf.TensorSpec([None, None], tf.int32, name) for name in ("input_ids", "input_mask", "segment_ids")
]
_TEXT_SIGNATURE = [tf.TensorSpec([None], tf.string, name) for name in ("text", "text_pair")]


class _Pieces(NamedTuple):
    ids: tf.Tensor  # Of all the texts of a batch, end to end.
    starts: tf.Tensor  # [batch]
    lengths: tf.Tensor  # [batch]


class _Preprocessor(tf.Module):
    """Strings [batch] to the three inputs [batch, length], padded to the longest of the batch."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._tokenizer = GraphTokenizer(model.vocabulary, model.casing)
        self._vocabulary, self._reads_masks = model.vocabulary, model.has("masked-LM head")
        self._max_length, self._truncation = model.max_seq_length, model.truncation

    @tf.function(input_signature=_TEXT_SIGNATURE[:1], autograph=False)
    def _tokenize(self, text: tf.Tensor) -> _Pieces:
        if not self._reads_masks:
            ids = self._tokenizer.tokenize(text)
            return _Pieces(ids.values, ids.row_starts(), ids.row_lengths())
        # Each part between masks is written with a mask before it, and each text begins after its first.
        parts = tf.strings.split(text, MASK)  # [batch, (parts)]
        ids = self._tokenizer.tokenize(parts.values)  # [parts, (pieces)]
        count = tf.size(ids.values, tf.int64)
        masks = tf.fill([count + ids.nrows()], self._vocabulary.mask_id)
        places = tf.range(count) + ids.value_rowids() + 1
        bounds = tf.gather(ids.row_splits, parts.row_splits) + parts.row_splits
        starts = bounds[:-1] + 1
        joined = tf.tensor_scatter_nd_update(masks, places[:, None], ids.values)
        return _Pieces(joined, starts, bounds[1:] - starts)

    def _write(self, input_ids: tf.Tensor, pieces: _Pieces, kept: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        """Puts `kept` [batch] pieces of each text, and then [SEP], into its row from `column` [batch] on."""
        places = tf.range(tf.shape(input_ids, tf.int64)[1]) - column[:, None]  # [batch, length]
        kept, starts, lengths = kept[:, None], pieces.starts[:, None], pieces.lengths[:, None]
        head = {"head": kept, "tail": 0 * kept, "head_tail": kept // 4}[self._truncation]
        sources = starts + tf.where(places < head, places, places + lengths - kept)
        ids = tf.concat([pieces.ids, [self._vocabulary.sep_id]], 0)
        sources = tf.where((places >= 0) & (places < kept), sources, tf.size(pieces.ids, tf.int64))
        return tf.where((places >= 0) & (places <= kept), tf.gather(ids, sources), input_ids)

    def frame(self, text: tf.Tensor, text_pair: tf.Tensor | None = None) -> Tensors:
        # In dense operations: ragged ones bring thousands of nodes, and double the time to save and load.
        first = self._tokenize(text)
        if text_pair is None:
            kept = tf.minimum(first.lengths, self._max_length - 2)
            lengths = kept + 2
        else:  # As in the original, the longer text loses its tokens first.
            second, room = self._tokenize(text_pair), self._max_length - 3
            kept = tf.minimum(first.lengths, tf.maximum(room - second.lengths, (room + 1) // 2))
            lengths = kept + tf.minimum(second.lengths, room - kept) + 3
        columns = tf.range(tf.maximum(tf.reduce_max(lengths), 2))
        input_mask = tf.cast(columns < lengths[:, None], tf.int32)
        input_ids = tf.where(tf.equal(columns, 0), self._vocabulary.cls_id, self._vocabulary.pad_id)[None]
        input_ids = self._write(input_ids, first, kept, tf.ones_like(kept))
        if text_pair is not None:
            input_ids = self._write(input_ids, second, lengths - kept - 3, kept + 2)
        segment_ids = input_mask * tf.cast(columns >= kept[:, None] + 2, tf.int32)
        return {"input_ids": input_ids, "input_mask": input_mask, "segment_ids": segment_ids}


def _outputs(model: Model, weights: Tensors, inputs: Tensors, training: bool = False) -> Tensors:
    """All that the model's parts give, but for the masked-LM logits, which are large."""
    with using_weights(weights):
        encoded = network_for(model.config).encode(inputs, training)
        outputs = {"sequence_output": encoded.layers[-1]}
        if model.has("pooler"):
            outputs["pooled_output"] = pooled = encoded.pooled(1)[:, 0]
        if model.has("pooler") and model.has("next-sentence head"):
            outputs["next_sentence_logits"] = heads.next_sentence_logits(model.config, pooled)
        elif model.task:
            logits = network_for(model.config).task_logits(encoded, model.task)
            outputs["logits"] = logits[:, 0] if model.task.head.is_pooled else logits
    return outputs


class _Exported(tf.Module):
    # Hides tf.Module's property, which is not saved, so that the list below is.
    trainable_variables: list[tf.Variable] | None = None

    def __init__(self, model: Model) -> None:
        super().__init__()
        weights, self._preprocessor = model.variables(), _Preprocessor(model)
        self.weights = {
            name: weights[name] for name in model.weights
        }  # `sources` reads an export back by this.
        self.trainable_variables = [weights[name] for name in model.weights]

        def call(
            input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor, training: bool = False
        ) -> Tensors:
            inputs = {"input_ids": input_ids, "input_mask": input_mask, "segment_ids": segment_ids}
            return _outputs(model, weights, inputs, training)

        def masked_lm_logits(hidden: tf.Tensor) -> tf.Tensor:
            with using_weights(weights):
                return network_for(model.config).masked_lm_logits(hidden, weights[WORD_EMBEDDINGS])

        self.__call__ = tf.function(call, autograph=False)
        for training in (False, True):
            self.__call__.get_concrete_function(*IDS_SIGNATURE, training)
        self.preprocess = tf.function(self._preprocessor.frame, autograph=False)
        for signature in (_TEXT_SIGNATURE[:1], _TEXT_SIGNATURE):
            self.preprocess.get_concrete_function(*signature)
        if model.has("masked-LM head"):
            hidden = tf.TensorSpec([None, None, model.config.hidden_size])
            self.masked_lm_logits = tf.function(masked_lm_logits, [hidden], autograph=False)


def _decided(task: TaskInfo, logits: tf.Tensor) -> Tensors:
    """What `bertsmith predict` would say."""
    if task.name == "regress":
        return {"score": logits[:, 0]}
    if task.name == "multilabel":
        probabilities = tf.sigmoid(logits)
        applies = probabilities > task.settings.get("threshold", THRESHOLD)
        return {"probabilities": probabilities, "labels": tf.where(applies, tf.constant(task.labels), "")}
    return {"label": tf.gather(tf.constant(task.labels), tf.argmax(logits, -1))}


def _signatures(module: _Exported, task: TaskInfo | None, *, with_masked_lm: bool) -> list[Callable]:
    """From ids, from one text and from two."""

    def from_ids(input_ids: tf.Tensor, input_mask: tf.Tensor, segment_ids: tf.Tensor) -> Tensors:
        outputs = module.__call__(input_ids, input_mask, segment_ids, False)
        if with_masked_lm:
            outputs["masked_lm_logits"] = module.masked_lm_logits(outputs["sequence_output"])
        return outputs | (_decided(task, outputs["logits"]) if task and task.labels else {})

    def from_text(*texts: tf.Tensor) -> Tensors:
        inputs = module.preprocess(*texts)
        return inputs | from_ids(**inputs)

    kinds = ((from_ids, IDS_SIGNATURE), (from_text, _TEXT_SIGNATURE[:1]), (from_text, _TEXT_SIGNATURE))
    return [tf.function(call, inputs, autograph=False) for call, inputs in kinds]


def write(model: Model, folder: str) -> None:
    module, has_head = _Exported(model), model.has("masked-LM head")
    full = _signatures(module, model.task, with_masked_lm=has_head)
    signatures = dict(zip(("serving_default", "text", "text_pair"), full, strict=True))
    if has_head:
        lean = _signatures(module, model.task, with_masked_lm=False)
        signatures |= zip(("encode", "encode_text", "encode_text_pair"), lean, strict=True)
    with checkpoint.tensorflow_write_errors(folder):
        tf.saved_model.save(module, folder, signatures)
    model.assets.save(folder)


def computes_like(folder: str, model: Model) -> bool:
    """Loads the SavedModel, and compares it on one text with the tokenizer and model that it came from."""
    text, tokenizer = "Café 北京", model.tokenizer
    served = tf.saved_model.load(folder)
    actual = served.signatures["text"](text=tf.constant([text]))
    ids = tokenizer.frame([tokenizer.encode(text)]).input_ids[None]
    if actual["input_ids"].shape[1] < ids.shape[1]:  # The model's longest sequence is shorter still.
        ids = actual["input_ids"]
    inputs = {"input_ids": ids, "input_mask": tf.ones_like(ids), "segment_ids": tf.zeros_like(ids)}
    expected = _outputs(model, model.variables(), inputs)
    return np.array_equal(actual["input_ids"], ids) and all(
        np.allclose(actual[name], value, atol=1e-2, rtol=1e-2) for name, value in expected.items()
    )
