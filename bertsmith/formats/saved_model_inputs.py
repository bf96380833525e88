"""The part of a SavedModel that turns strings into the model's inputs, by the rules of `text/framing.py`.

It uses dense operations, because ragged ones bring thousands of nodes and double the time to save and load.
"""

from typing import NamedTuple

import tensorflow as tf

from bertsmith.formats.loading import Model
from bertsmith.text.graph_tokenizer import GraphTokenizer
from bertsmith.text.vocabulary import MASK

TEXT_SIGNATURE = [tf.TensorSpec([None], tf.string, "text")]
PAIR_SIGNATURE = [*TEXT_SIGNATURE, tf.TensorSpec([None], tf.string, "text_pair")]


class _Pieces(NamedTuple):
    ids: tf.Tensor  # These are the ids of all the texts of a batch, end to end.
    starts: tf.Tensor  # [batch]
    lengths: tf.Tensor  # [batch]


class Preprocessor(tf.Module):
    """Turns strings [batch] into the three inputs [batch, length], padded to the longest of the batch."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._tokenizer = GraphTokenizer(model.vocabulary, model.casing)
        self._vocabulary = model.vocabulary
        self._reads_masks = model.has("masked-LM head")
        self._max_length = model.max_seq_length
        self._truncation = model.truncation

    def frame(self, text: tf.Tensor, text_pair: tf.Tensor | None = None) -> dict[str, tf.Tensor]:
        """Returns the inputs for `[CLS] text [SEP]`, or for `[CLS] text [SEP] text_pair [SEP]`."""
        first = self._tokenize(text)
        if text_pair is None:
            first_kept = tf.minimum(first.lengths, self._max_length - 2)
            lengths = first_kept + 2
        else:
            # As in the original, the longer text loses its tokens first.
            second = self._tokenize(text_pair)
            room = self._max_length - 3
            first_kept = tf.minimum(first.lengths, tf.maximum(room - second.lengths, (room + 1) // 2))
            lengths = first_kept + tf.minimum(second.lengths, room - first_kept) + 3

        columns = tf.range(tf.maximum(tf.reduce_max(lengths), 2))  # An empty batch has two columns too.
        input_mask = tf.cast(columns < lengths[:, None], tf.int32)
        input_ids = tf.where(tf.equal(columns, 0), self._vocabulary.cls_id, self._vocabulary.pad_id)[None]
        input_ids = self._write(input_ids, first, first_kept, column=tf.ones_like(first_kept))
        if text_pair is not None:
            second_kept = lengths - first_kept - 3
            input_ids = self._write(input_ids, second, second_kept, column=first_kept + 2)
        segment_ids = input_mask * tf.cast(columns >= first_kept[:, None] + 2, tf.int32)
        return {"input_ids": input_ids, "input_mask": input_mask, "segment_ids": segment_ids}

    @tf.function(input_signature=TEXT_SIGNATURE, autograph=False)
    def _tokenize(self, text: tf.Tensor) -> _Pieces:
        """Returns each text's ids. For a model that can fill masks, a literal [MASK] is that token."""
        if not self._reads_masks:
            ids = self._tokenizer.tokenize(text)
            return _Pieces(ids.values, ids.row_starts(), ids.row_lengths())

        # Every part between masks is laid down with a mask before it. A text begins after its first mask.
        parts = tf.strings.split(text, MASK)  # [batch, (parts)]
        ids = self._tokenizer.tokenize(parts.values)  # [parts, (pieces)]
        piece_count = tf.size(ids.values, tf.int64)
        only_masks = tf.fill([piece_count + ids.nrows()], self._vocabulary.mask_id)
        piece_positions = tf.range(piece_count) + ids.value_rowids() + 1
        text_bounds = tf.gather(ids.row_splits, parts.row_splits) + parts.row_splits  # [batch + 1]
        starts = text_bounds[:-1] + 1
        joined = tf.tensor_scatter_nd_update(only_masks, piece_positions[:, None], ids.values)
        return _Pieces(joined, starts, text_bounds[1:] - starts)

    def _write(self, input_ids: tf.Tensor, pieces: _Pieces, kept: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
        """Puts `kept` [batch] pieces of each text, and then [SEP], into its row from `column` [batch] on."""
        offsets = tf.range(tf.shape(input_ids, tf.int64)[1]) - column[:, None]  # [batch, length]
        kept = kept[:, None]
        starts = pieces.starts[:, None]
        lengths = pieces.lengths[:, None]

        # This many pieces come from the text's beginning, and the others from its end.
        head = {"head": kept, "tail": 0 * kept, "head_tail": kept // 4}[self._truncation]
        indices = starts + tf.where(offsets < head, offsets, offsets + lengths - kept)

        # Every column outside the text points to a [SEP], of which only the one right after it is used.
        ids_and_sep = tf.concat([pieces.ids, [self._vocabulary.sep_id]], axis=0)
        is_piece = (offsets >= 0) & (offsets < kept)
        indices = tf.where(is_piece, indices, tf.size(pieces.ids, tf.int64))
        is_piece_or_sep = (offsets >= 0) & (offsets <= kept)
        return tf.where(is_piece_or_sep, tf.gather(ids_and_sep, indices), input_ids)
