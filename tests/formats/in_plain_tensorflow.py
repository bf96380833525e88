"""Serves and trains the SavedModel in argv[1] with no bertsmith, saves it to argv[2], and prints JSON."""

import json
import sys

sys.modules["bertsmith"] = None

import tensorflow as tf  # noqa: E402
import tensorflow_text  # noqa: E402, F401

bert = tf.saved_model.load(sys.argv[1])
served = bert.signatures["text_pair"](text=tf.constant(["The CAFÉ"]), text_pair=tf.constant(["北京 [MASK]"]))
inputs = bert.preprocess(tf.constant(["the cat sat", "the dog ran"]))


def loss(training):
    logits = bert(**inputs, training=training)["pooled_output"][:, :2]
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits([0, 1], 3 * logits))


losses = [float(loss(False))]
for _ in range(40):
    with tf.GradientTape() as tape:
        value = loss(True)
    for variable, gradient in zip(bert.trainable_variables, tape.gradient(value, bert.trainable_variables)):  # noqa: B905
        if gradient is not None:
            variable.assign_sub(0.02 * tf.convert_to_tensor(gradient))
losses.append(float(loss(False)))
tf.saved_model.save(bert, sys.argv[2], bert.signatures)
trained = bert(**inputs)["pooled_output"].numpy().tolist()
print(
    json.dumps({"logits": served["masked_lm_logits"].numpy().tolist(), "losses": losses, "pooled": trained})
)
