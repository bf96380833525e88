"""A linear-chain conditional random field (Lafferty et al., 2001).

Shapes: B batch, L length, K tags. Scores are [B, L, K], and transition_params[i, j] is for j after i.
"""

from typing import Any

import numpy as np
import tensorflow as tf

__all__ = ["crf_decode", "crf_log_likelihood", "crf_log_norm", "crf_sequence_score", "viterbi_decode"]

v1 = tf.compat.v1


def crf_log_likelihood(
    inputs: tf.Tensor, tag_indices: tf.Tensor, sequence_lengths: tf.Tensor, transition_params: Any = None
) -> tuple[tf.Tensor, Any]:
    """Returns the log-probability [B] of the tags, and the transitions, which are created if not given."""
    inputs = tf.convert_to_tensor(inputs)
    if transition_params is None:
        transition_params = v1.get_variable("transitions", [inputs.shape[2]] * 2)
    score = crf_sequence_score(inputs, tag_indices, sequence_lengths, transition_params)
    return score - crf_log_norm(inputs, sequence_lengths, transition_params), transition_params


def crf_sequence_score(
    inputs: tf.Tensor, tag_indices: tf.Tensor, sequence_lengths: tf.Tensor, transition_params: Any
) -> tf.Tensor:
    """Returns the score [B] of the tags [B, L], before it is normalised."""
    is_real = tf.sequence_mask(sequence_lengths, tf.shape(inputs)[1])
    tags = tf.where(is_real, tf.cast(tag_indices, tf.int32), 0)  # Padding may have any tag.
    own = tf.gather_nd(inputs, tags[..., None], batch_dims=2)
    following = tf.gather_nd(transition_params, tf.stack([tags[:, :-1], tags[:, 1:]], -1))
    return tf.reduce_sum(tf.where(is_real, own, 0), 1) + tf.reduce_sum(
        tf.where(is_real[:, 1:], following, 0), 1
    )


def crf_log_norm(inputs: tf.Tensor, sequence_lengths: tf.Tensor, transition_params: Any) -> tf.Tensor:
    """Returns the log of the sum over all sequences of tags, as [B], by the forward algorithm."""

    def advance(totals: tf.Tensor, position: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        scores, goes_on = position
        return tf.where(
            goes_on, tf.reduce_logsumexp(totals[..., None] + transition_params, 1) + scores, totals
        )

    scores, goes_on = _by_position(inputs, sequence_lengths)
    totals = tf.foldl(advance, (scores, goes_on), scores[0])  # [B, K], of the sequences that end in each tag
    return tf.where(tf.greater(sequence_lengths, 0), tf.reduce_logsumexp(totals, 1), 0)


def crf_decode(
    potentials: tf.Tensor, transition_params: Any, sequence_length: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the best tags [B, L], 0 after a sequence's end, and their score [B], by Viterbi's algorithm."""
    scores, goes_on = _by_position(potentials, sequence_length)
    unmoved = tf.zeros_like(scores[0], tf.int32) + tf.range(tf.shape(scores)[2])  # [B, K]

    def advance(state: tuple[tf.Tensor, tf.Tensor], position: tuple[tf.Tensor, tf.Tensor]) -> tuple:
        (best, _) = state
        (scores, goes_on) = position
        candidates = best[..., None] + transition_params  # [B, K before, K now]
        return (
            tf.where(goes_on, tf.reduce_max(candidates, 1) + scores, best),
            tf.where(goes_on, tf.argmax(candidates, 1, tf.int32), unmoved),
        )

    best, pointers = tf.scan(advance, (scores, goes_on), (scores[0], unmoved))  # [L, B, K]
    last = tf.argmax(best[-1], 1, tf.int32)
    before = tf.scan(lambda tags, back: tf.gather(back, tags, batch_dims=1), pointers, last, reverse=True)
    tags = tf.transpose(tf.concat([before[1:], last[None]], 0))
    is_real = tf.sequence_mask(tf.maximum(sequence_length, 1), tf.shape(tags)[1])
    return tf.where(is_real, tags, 0), tf.reduce_max(best[-1], 1)


def _by_position(scores: tf.Tensor, lengths: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the scores as [L, B, K], and whether a transition leads to each position as [L, B, 1]."""
    positions = tf.range(tf.shape(scores)[1])[:, None]
    goes_on = (positions > 0) & (positions < tf.cast(lengths, tf.int32))
    return tf.transpose(scores, [1, 0, 2]), goes_on[..., None]


def viterbi_decode(score: np.ndarray, transition_params: np.ndarray) -> tuple[list[int], float]:
    """Does what `crf_decode` does in NumPy, for the scores [L, K] of one sequence."""
    best = np.asarray(score[0])
    pointers = []
    for scores in score[1:]:
        candidates = best[:, None] + transition_params
        best = candidates.max(0) + scores
        pointers.append(candidates.argmax(0))
    tags = [int(best.argmax())]
    for back in reversed(pointers):
        tags.append(int(back[tags[-1]]))
    return tags[::-1], best.max()
