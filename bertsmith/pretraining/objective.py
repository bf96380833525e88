"""BERT's two pretraining losses: guessing the masked tokens, and whether segment B follows segment A.

Shapes: B rows, L length, H hidden, P predictions a row, V vocabulary, N pairs (B, or [B, examples]).

Each function returns the mean loss, every example's loss, and the log-probabilities. `as_logits` leaves
the last unnormalised, which spares a pass over them. Where the rows may be one part of a split batch,
`total_weight` is the divisor from the Estimator's `params["weight_totals"]`.
"""

import tensorflow as tf

from bertsmith.model import heads
from bertsmith.model.architecture import Architecture
from bertsmith.model.layers import gather_positions, get_shape_list
from bertsmith.model.networks import network_for

Output = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


def gather_indexes(sequence_tensor: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """Takes the vectors at `positions` [B, P] from [B, L, H], and returns them as [B * P, H].

    The result is flat, because XLA would copy the logits to reshape them.
    """
    return tf.reshape(gather_positions(sequence_tensor, positions), [-1, sequence_tensor.shape[-1]])


def get_masked_lm_output(
    bert_config: Architecture,
    input_tensor: tf.Tensor,  # [B, L, H]
    output_weights: tf.Tensor,  # [V, H], the word embeddings
    positions: tf.Tensor,  # [B, P]
    label_ids: tf.Tensor,  # [B, P]
    label_weights: tf.Tensor,  # [B, P], 0 where a row has fewer than P predictions
    *,
    total_weight: tf.Tensor | None = None,
    as_logits: bool = False,
) -> Output:
    """Returns the loss, the losses [B * P] and the log-probabilities [B * P, V]."""
    logits = network_for(bert_config).masked_lm_logits(
        gather_indexes(input_tensor, positions), output_weights
    )
    return _output(logits, label_ids, label_weights, total_weight, as_logits)


def get_next_sentence_output(
    bert_config: Architecture,
    input_tensor: tf.Tensor,  # [N, H], the pooled output
    labels: tf.Tensor,  # [N], 1 where segment B is random
    *,
    label_weights: tf.Tensor | None = None,  # [N], 0 at the empty places of packed rows
    total_weight: tf.Tensor | None = None,
    as_logits: bool = False,
) -> Output:
    """Returns the loss, the losses [N] and the log-probabilities [N, 2]."""
    logits = heads.next_sentence_logits(bert_config, input_tensor)
    weights = tf.ones_like(labels) if label_weights is None else label_weights
    return _output(logits, labels, weights, total_weight, as_logits)


def _output(
    logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor, total_weight: tf.Tensor | None, as_logits: bool
) -> Output:
    shape = get_shape_list(logits)[:-1]
    losses = heads.cross_entropy(logits, tf.reshape(labels, shape))
    loss = heads.weighted_mean(losses, tf.reshape(weights, shape), total_weight)
    return loss, losses, logits if as_logits else tf.nn.log_softmax(logits)
