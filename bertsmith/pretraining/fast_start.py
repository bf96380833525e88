"""Initial weights that take a new model past the plateau on which it ignores context.

Some hidden dimensions carry position, as sines and cosines. A head's keys read them as they are and its
queries read them rotated by one offset, so that the head begins by looking at a neighbour. For sentence
pairs, a few heads instead look for the same token elsewhere, or look everywhere. The output bias begins at
the tokens' log frequencies. Only values change: the model is an ordinary one.
"""

import enum
import itertools
import math

import numpy as np

from bertsmith.model.architecture import (
    MASKED_LM_BIAS,
    POSITION_EMBEDDINGS,
    TOKEN_TYPE_EMBEDDINGS,
    WORD_EMBEDDINGS,
    Architecture,
    Shapes,
    layer_scope,
)
from bertsmith.model.modernbert_config import ModernBertConfig
from bertsmith.records.feed import RecordFeed
from bertsmith.records.sets import RecordSet

_POSITION_AMPLITUDE = 0.15
_WORD_DEVIATION = 0.08
_NEIGHBOUR_OFFSETS = (1, -1, 2, -2, 3, -3, 4, -4)  # The heads take these in turn.

# These two are for a table of positions.
_MAX_POSITION_DIMENSIONS = 64
_PEAK_SCORE = 10  # A head has this attention score where it is to look. Elsewhere its scores are near zero.

# These three are for rotary positions.
_MAX_SHARED_DIMENSIONS = 8
_MAX_ROTARY_FREQUENCIES = 8  # Only the highest frequencies tell one neighbour from the next.
_ROTARY_PEAK_SCORE = 16

_SAMPLED_RECORDS = 32_768
_SAMPLE_BATCH_SIZE = 1024


class _Role(enum.Enum):
    """Where an attention head looks at first."""

    NEIGHBOUR = enum.auto()
    SAME_TOKEN = enum.auto()
    EVERYWHERE = enum.auto()


def first_weights(
    config: Architecture, records: RecordSet, seed: int, shapes: Shapes
) -> dict[str, np.ndarray]:
    """Returns first values for some of the weights in `shapes`. The others start at random, as usual."""
    rng = np.random.default_rng(seed % 2**31)
    if isinstance(config, ModernBertConfig):
        weights = first_rotary_attention(config, rng)
    else:
        weights = first_attention(config, rng, pairs=records.has_next_sentence)
    weights[MASKED_LM_BIAS] = log_frequencies(records, config.vocab_size)
    return {name: value.astype(np.float32) for name, value in weights.items() if name in shapes}


def log_frequencies(records: RecordSet, vocab_size: int) -> np.ndarray:
    """Returns the log of each token's share of the tokens to predict, in a sample of the records."""
    ids_feature = "masked_lm_ids" if records.has_masks else "input_ids"
    weights_feature = "masked_lm_weights" if records.has_masks else "input_mask"
    batches = RecordFeed(records, vocab_size=vocab_size).for_training({"batch_size": _SAMPLE_BATCH_SIZE})
    batch_count = math.ceil(min(records.count, _SAMPLED_RECORDS) / _SAMPLE_BATCH_SIZE)

    counts = np.ones(vocab_size)  # A token that the sample lacks must not be impossible.
    for batch in batches.take(batch_count).as_numpy_iterator():
        ids = batch[ids_feature][batch[weights_feature] > 0]
        counts += np.bincount(ids, minlength=vocab_size)
    return np.log(counts / counts.sum())


def first_attention(config: Architecture, rng: np.random.Generator, *, pairs: bool) -> dict[str, np.ndarray]:
    """Returns the embeddings, and the kernels of the queries and keys, for a model with BERT's layers."""
    width = config.hidden_size
    head_size = config.size_per_head
    frequency_count = min(head_size, width // 2, _MAX_POSITION_DIMENSIONS) // 2
    if frequency_count == 0:
        return {}
    position_width = 2 * frequency_count  # The first hidden dimensions carry position, and the rest words.
    word_width = width - position_width

    frequencies = np.linspace(0.05, 3.1, frequency_count)
    table_rows = config.pretraining_parts()["encoder"][POSITION_EMBEDDINGS][0]
    angles = np.arange(table_rows)[:, None] * frequencies
    positions = _POSITION_AMPLITUDE * np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
    words = rng.normal(0, _WORD_DEVIATION, (config.vocab_size, width))
    words[:, :position_width] /= 5  # Otherwise the words would drown the positions.
    weights = {
        WORD_EMBEDDINGS: words,
        POSITION_EMBEDDINGS: np.pad(positions, [(0, 0), (0, word_width)]),
        TOKEN_TYPE_EMBEDDINGS: np.zeros((config.type_vocab_size, width)),
    }

    # After layer norm, a position's dot product with itself is its share of the variance, times the width.
    # The gains scale that product, or a word's with itself, to the peak score.
    position_energy = frequency_count * _POSITION_AMPLITUDE**2
    self_product = width * position_energy / (position_energy + word_width * _WORD_DEVIATION**2)
    position_gain = math.sqrt(_PEAK_SCORE * math.sqrt(head_size) / self_product)
    word_gain = position_gain * math.sqrt(self_product / (width - self_product) * word_width / head_size)

    offsets = itertools.cycle(_NEIGHBOUR_OFFSETS)
    for layer in range(config.num_hidden_layers):
        query, key = rng.normal(
            0, config.initializer_range, (2, width, config.num_attention_heads, head_size)
        )
        for head, role in enumerate(_roles_of_heads(config, layer, pairs=pairs)):
            if role is _Role.NEIGHBOUR:
                rotation = _rotation_matrix(next(offsets) * frequencies)
                query[:position_width, head, :position_width] += position_gain * rotation
                key[:position_width, head, :position_width] += position_gain * np.eye(position_width)
            elif role is _Role.SAME_TOKEN:  # Queries and keys share one random projection of the words.
                projection, _ = np.linalg.qr(rng.normal(size=(word_width, head_size)))
                query[position_width:, head] += word_gain * projection
                key[position_width:, head] += word_gain * projection
        weights[f"{layer_scope(layer)}/attention/self/query/kernel"] = query.reshape(width, -1)
        weights[f"{layer_scope(layer)}/attention/self/key/kernel"] = key.reshape(width, -1)
    return weights


def _roles_of_heads(config: Architecture, layer: int, *, pairs: bool) -> list[_Role]:
    """Returns the role of each head in a layer.

    To compare two segments, early layers find the tokens that both have, and late ones gather them.
    """
    heads = config.num_attention_heads
    if not pairs:
        return [_Role.NEIGHBOUR] * heads
    pair_heads = heads // 4
    if layer == config.num_hidden_layers - 1:
        pair_heads *= 2
    pair_role = _Role.SAME_TOKEN if layer < config.num_hidden_layers // 2 else _Role.EVERYWHERE
    return [_Role.NEIGHBOUR] * (heads - pair_heads) + [pair_role] * pair_heads


def _rotation_matrix(angles: np.ndarray) -> np.ndarray:
    """Returns the matrix that adds these angles to a row of sines followed by their cosines."""
    cosines = np.diag(np.cos(angles))
    sines = np.diag(np.sin(angles))
    return np.block([[cosines, -sines], [sines, cosines]])


def first_rotary_attention(config: ModernBertConfig, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Returns the word embeddings, and the kernels of attention, for a model with rotary positions.

    The rotation gives the position, so queries and keys read dimensions that are the same in all words.
    """
    width = config.hidden_size
    heads = config.num_attention_heads
    head_size = config.size_per_head
    frequency_count = min(_MAX_ROTARY_FREQUENCIES, head_size // 2)

    # The shared dimensions alternate in sign, so that layer norm does not take them away with the mean.
    shared_width = min(_MAX_SHARED_DIMENSIONS, width // 4 * 2)
    signs = np.resize([1, -1], shared_width)
    words = rng.normal(0, _WORD_DEVIATION, (config.vocab_size, width))
    words[:, :shared_width] = _POSITION_AMPLITUDE * signs
    weights = {WORD_EMBEDDINGS: words}

    # After layer norm, the shared dimensions times `readout` are 1. It is then scaled to give the peak score.
    energy = shared_width * _POSITION_AMPLITUDE**2 + (width - shared_width) * _WORD_DEVIATION**2
    readout = signs * math.sqrt(energy / width) / (shared_width * _POSITION_AMPLITUDE)
    readout *= math.sqrt(_ROTARY_PEAK_SCORE * math.sqrt(head_size) / frequency_count)

    offsets = itertools.cycle(_NEIGHBOUR_OFFSETS)
    for layer in range(config.num_hidden_layers):
        theta = config.rope_theta(config.is_local(layer))
        frequencies = theta ** (-2 * np.arange(frequency_count) / head_size)
        # The kernel holds queries, keys and values, each with the two halves of a head that turn together.
        kernel = rng.normal(0, config.initializer_range, (width, 3, heads, 2, head_size // 2))
        query = kernel[:shared_width, 0]
        key = kernel[:shared_width, 1]
        for head in range(heads):
            angles = next(offsets) * frequencies
            query[:, head, :, :frequency_count] += readout[:, None, None] * [np.cos(angles), np.sin(angles)]
            key[:, head, 0, :frequency_count] += readout[:, None]
        weights[f"{layer_scope(layer)}/attention/qkv/kernel"] = kernel.reshape(width, -1)
    return weights
