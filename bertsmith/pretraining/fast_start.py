"""Initial weights that take a new model past the plateau on which it ignores context.

Some hidden dimensions carry position, as sines and cosines. A head's keys read them as they are and its
queries read them rotated by one offset, so that the head begins by looking at a neighbour. For sentence
pairs, a few heads instead look for the same token elsewhere, or look everywhere. The output bias begins at
the tokens' log frequencies. Only values change: the model is an ordinary one.
"""

import itertools
import math

import numpy as np

from bertsmith.estimator.spec import Shapes
from bertsmith.model.architecture import (
    MASKED_LM_BIAS,
    POSITION_EMBEDDINGS,
    WORD_EMBEDDINGS,
    Architecture,
    layer_scope,
)
from bertsmith.model.modernbert_config import ModernBertConfig
from bertsmith.records.feed import RecordFeed
from bertsmith.records.sets import RecordSet

_POSITION_AMPLITUDE, _WORD_DEVIATION = 0.15, 0.08
_MOST_POSITION_DIMENSIONS, _OFFSETS = 64, (1, -1, 2, -2, 3, -3, 4, -4)
_PEAK_SCORE = 10  # A head's attention score where it is to look. Elsewhere scores are near zero.
_CONSTANT_DIMENSIONS, _FASTEST_TURNS, _ROTARY_PEAK_SCORE = 8, 8, 16
_SAMPLED_RECORDS = 32_768


def first_weights(
    config: Architecture, records: RecordSet, seed: int, shapes: Shapes
) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(seed % 2**31)
    if isinstance(config, ModernBertConfig):
        weights = first_rotary_attention(config, rng)
    else:
        weights = first_attention(config, rng, pairs=records.has_next_sentence)
    weights[MASKED_LM_BIAS] = log_frequencies(records, config.vocab_size)
    return {name: value.astype(np.float32) for name, value in weights.items() if name in shapes}


def log_frequencies(records: RecordSet, vocab_size: int) -> np.ndarray:
    counts = np.ones(vocab_size)
    ids, used = ("masked_lm_ids", "masked_lm_weights") if records.has_masks else ("input_ids", "input_mask")
    batches = RecordFeed(records, vocab_size=vocab_size).for_training({"batch_size": 1024})
    for batch in batches.take(math.ceil(min(records.count, _SAMPLED_RECORDS) / 1024)).as_numpy_iterator():
        counts += np.bincount(batch[ids][batch[used] > 0], minlength=vocab_size)
    return np.log(counts / counts.sum())


def roles_of_heads(config: Architecture, layer: int, *, pairs: bool) -> list[str]:
    """To compare two segments, early layers find the tokens that both have, and late ones gather them."""
    layers, heads = config.num_hidden_layers, config.num_attention_heads
    others = heads // 4 * (2 if layer == layers - 1 else 1) if pairs else 0
    return ["neighbour"] * (heads - others) + ["same token" if layer < layers // 2 else "everywhere"] * others


def first_attention(config: Architecture, rng: np.random.Generator, *, pairs: bool) -> dict[str, np.ndarray]:
    hidden, heads = config.hidden_size, config.num_attention_heads
    head_size = hidden // heads
    waves = min(head_size, hidden // 2, _MOST_POSITION_DIMENSIONS) // 2
    span = 2 * waves  # The first `span` hidden dimensions carry position.
    if not waves:
        return {}
    frequencies = np.linspace(0.05, 3.1, waves)
    angles = np.arange(config.parts(None)["encoder"][POSITION_EMBEDDINGS][0])[:, None] * frequencies
    positions = _POSITION_AMPLITUDE * np.concatenate([np.sin(angles), np.cos(angles)], 1)
    words = rng.normal(0, _WORD_DEVIATION, (config.vocab_size, hidden))
    words[:, :span] /= 5  # Or the words would drown the positions.
    weights = {
        WORD_EMBEDDINGS: words,
        POSITION_EMBEDDINGS: np.pad(positions, [(0, 0), (0, hidden - span)]),
        "bert/embeddings/token_type_embeddings": np.zeros((config.type_vocab_size, hidden)),
    }

    # After layer norm, a position's dot product with itself is its share of the variance, times the width.
    position_energy = waves * _POSITION_AMPLITUDE**2
    own_product = hidden * position_energy / (position_energy + (hidden - span) * _WORD_DEVIATION**2)
    gain = math.sqrt(_PEAK_SCORE * math.sqrt(head_size) / own_product)
    word_gain = gain * math.sqrt(own_product / (hidden - own_product) * (hidden - span) / head_size)
    offsets = itertools.cycle(_OFFSETS)
    for layer in range(config.num_hidden_layers):
        query, key = rng.normal(0, config.initializer_range, (2, hidden, heads, head_size))
        for head, role in enumerate(roles_of_heads(config, layer, pairs=pairs)):
            if role == "neighbour":
                turns = next(offsets) * frequencies
                cosines, sines = np.diag(np.cos(turns)), np.diag(np.sin(turns))
                query[:span, head, :span] += gain * np.block([[cosines, -sines], [sines, cosines]])
                key[:span, head, :span] += gain * np.eye(span)
            elif role == "same token":  # Queries and keys see the words from one random side.
                view = word_gain * np.linalg.qr(rng.normal(size=(hidden - span, head_size)))[0]
                query[span:, head] += view
                key[span:, head] += view
        for name, kernel in (("query", query), ("key", key)):
            weights[f"{layer_scope(layer)}/attention/self/{name}/kernel"] = kernel.reshape(hidden, -1)
    return weights


def first_rotary_attention(config: ModernBertConfig, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The rotation gives the position, so queries and keys read dimensions that all words share."""
    hidden, heads = config.hidden_size, config.num_attention_heads
    head_size, span = hidden // heads, min(_CONSTANT_DIMENSIONS, hidden // 4 * 2)
    waves, signs = min(_FASTEST_TURNS, head_size // 2), np.resize([1, -1], span)
    words = rng.normal(0, _WORD_DEVIATION, (config.vocab_size, hidden))
    words[:, :span] = _POSITION_AMPLITUDE * signs
    weights = {WORD_EMBEDDINGS: words}
    deviation = math.sqrt((span * _POSITION_AMPLITUDE**2 + (hidden - span) * _WORD_DEVIATION**2) / hidden)
    reading = signs * deviation / (span * _POSITION_AMPLITUDE)  # Gives 1 after layer norm.
    reading *= math.sqrt(_ROTARY_PEAK_SCORE * math.sqrt(head_size) / waves)
    offsets = itertools.cycle(_OFFSETS)
    for layer in range(config.num_hidden_layers):
        theta = config.local_rope_theta if config.is_local(layer) else config.global_rope_theta
        # Queries, keys and values, each with the two halves of a head that turn together.
        kernel = rng.normal(0, config.initializer_range, (hidden, 3, heads, 2, head_size // 2))
        for head in range(heads):
            turns = next(offsets) * theta ** (-2 * np.arange(waves) / head_size)
            kernel[:span, 0, head, :, :waves] += reading[:, None, None] * [np.cos(turns), np.sin(turns)]
            kernel[:span, 1, head, 0, :waves] += reading[:, None]
        weights[f"{layer_scope(layer)}/attention/qkv/kernel"] = kernel.reshape(hidden, -1)
    return weights
