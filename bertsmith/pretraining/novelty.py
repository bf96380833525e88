"""How new a corpus is to a model, which decides how far adapting may move it.

A high rate pays on a new domain, and on familiar text only shakes what the model knows. On familiar text a
model expects each token about as often as it occurs, so the measure is how far those two counts lie apart.
"""

import itertools

import tensorflow as tf

from bertsmith.estimator.config import RunConfig
from bertsmith.estimator.estimator import Estimator
from bertsmith.estimator.metrics import Metric
from bertsmith.estimator.spec import EstimatorSpec
from bertsmith.pretraining.inputs import Inputs
from bertsmith.pretraining.model_fn import Features, encode, task_losses
from bertsmith.progress import quietly
from bertsmith.records.feed import RecordFeed

_PREDICTIONS, _ROWS_A_BATCH, _MOST_BATCHES = 4096, 8, 512
_LEAST_COUNT = 5  # Of a token's occurrences, seen and expected. Rarer ones are counted as one.


def measure_novelty(inputs: Inputs, feed: RecordFeed, config: RunConfig) -> float:
    """In nats, on the first rows of `feed`, for the weights that the run starts or resumes from."""
    rows = feed.for_training({"batch_size": _ROWS_A_BATCH})
    batches, count = [], 0.0
    for batch in itertools.islice(rows, _MOST_BATCHES):
        batches.append(batch)
        if (count := count + float(tf.reduce_sum(batch["masked_lm_weights"]))) >= _PREDICTIONS:
            break
    sample = tf.data.Dataset.from_tensor_slices(tf.nest.map_structure(lambda *each: tf.stack(each), *batches))

    def model_fn(features: Features, mode: str) -> EstimatorSpec:
        encoded = encode(inputs.config, features, is_training=False, one_hot=False)
        task = task_losses(inputs.config, encoded, features, {})["masked_lm"]
        seen = tf.math.unsorted_segment_sum(task.weights, task.labels, inputs.config.vocab_size)
        expected = tf.linalg.matvec(tf.nn.softmax(task.logits), task.weights, transpose_a=True)
        metrics = {"novelty": Metric(seen, expected, divergence)}
        return EstimatorSpec(mode, loss=task.loss, eval_metric_ops=metrics, init_checkpoint=inputs.warm_start)

    with quietly("formats"):  # Training loads the same weights, and says what there is to say of them.
        return Estimator(model_fn, config=config).evaluate(lambda: sample)["novelty"]


def divergence(seen: tf.Tensor, expected: tf.Tensor) -> tf.Tensor:
    """Kullback-Leibler's, between two counts [vocabulary], less what so small a sample has by chance."""
    is_common = seen + expected >= _LEAST_COUNT
    seen, expected = (tf.concat([x[is_common], [tf.reduce_sum(x[~is_common])]], 0) for x in (seen, expected))
    total = tf.reduce_sum(tf.math.xlogy(seen, seen / (expected + 1e-9)))
    by_chance = tf.cast(tf.size(seen) - 1, seen.dtype) / 2
    return tf.math.divide_no_nan(tf.maximum(total - by_chance, 0), tf.reduce_sum(seen))
