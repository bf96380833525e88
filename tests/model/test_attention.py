"""Attention in blocks gives what the whole square does."""

import numpy as np
import pytest
import tensorflow as tf

from bertsmith.downstream.embed import embed
from bertsmith.execution.context import Execution, executing
from bertsmith.execution.weights import using_weights
from bertsmith.model import ARCHITECTURES, attention
from bertsmith.model.architecture import all_shapes
from bertsmith.model.networks import network_for
from tests.formats.models import random_model

LENGTH = 23
SIZES = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 8, "num_hidden_layers": 2}


def step_of(kind, *, in_blocks, is_packed=False, length=LENGTH, jit_compile=False, **execution):
    """A function from ids and mask to the outputs and the gradients, with dropout."""
    config, rng = ARCHITECTURES[kind](30, attention_probs_dropout_prob=0.2, **SIZES), np.random.default_rng(0)
    weights = {
        name: tf.constant(rng.normal(name.endswith("gamma"), 0.4, shape), tf.float32)
        for name, shape in all_shapes(config, None).items()
    }

    @tf.function(input_signature=[tf.TensorSpec([3, length], tf.int32)] * 2, jit_compile=jit_compile)
    def step(ids, mask):
        inputs = {"input_ids": ids, "input_mask": mask, "segment_ids": 0 * ids}
        inputs |= {"position_ids": ids} if is_packed else {}
        how = Execution(dropout_key=7, is_training=True, in_blocks=in_blocks, **execution)
        with executing(how), using_weights(weights), tf.GradientTape() as tape:
            tape.watch(weights)
            hidden = network_for(config).encode(inputs, True, ids[:, :9] % 9).layers[-1]
            loss = tf.reduce_mean(tf.sin(hidden))
        return [
            hidden,
            *(tf.convert_to_tensor(g) for g in tape.gradient(loss, weights).values() if g is not None),
        ]

    return step


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "settings", "tolerance"),
    [
        ("bert", {"jit_compile": True}, 2e-5),
        ("bert", {"is_packed": True, "length": None, "recompute_activations": True}, 2e-5),
        ("bert", {"dtype": tf.bfloat16}, 0.15),
        ("modernbert", {"is_packed": True, "jit_compile": True}, 2e-5),
    ],
)
def test_blocks_give_the_same_outputs_and_gradients_under_dropout(monkeypatch, kind, settings, tolerance):
    monkeypatch.setattr(attention, "BLOCK", 5)
    ids = np.random.default_rng(1).integers(30, size=(3, LENGTH), dtype=np.int32)
    mask = np.int32([np.arange(LENGTH) < count for count in (LENGTH, 11, 0)])
    if settings.get("is_packed"):
        mask *= np.arange(LENGTH, dtype=np.int32) // 7 + 1
    whole, blocks = (step_of(kind, in_blocks=each, **settings)(ids, mask) for each in (False, True))
    assert max(np.abs(gradient).max() for gradient in whole[1:]) > 0.01
    for expected, found in zip(whole, blocks, strict=True):
        # A row of padding alone has scores near -10,000, which float32 holds only roughly.
        np.testing.assert_allclose(
            found[:2], expected[:2], atol=tolerance * 10 * np.abs(expected).max() + 1e-5
        )


def test_inference_in_blocks_keeps_packed_examples_apart(monkeypatch):
    monkeypatch.setattr(attention, "BLOCK", 3)
    config, parts = (
        random_model().config.without_dropout(),
        tf.unstack(tf.random.stateless_normal([3, 2, LENGTH, 16], [0, 1])),
    )
    mask = attention.Mask.of_examples(tf.range(LENGTH) // [[7], [4]])
    with executing(Execution(in_blocks=True)):
        in_blocks = attention.attend(config, *parts, mask, 0)
    np.testing.assert_allclose(in_blocks, attention.attend(config, *parts, mask, 0), atol=1e-5)


def test_embed_takes_long_rows_in_blocks_with_the_same_result(monkeypatch):
    monkeypatch.setattr(attention, "BLOCK", 50)
    model, texts = random_model(max_position_embeddings=300), ["the cat sat . " * 70, "dog ran " * 100, "a"]
    in_blocks = embed(model, texts)
    monkeypatch.setattr("bertsmith.execution.context.LONG", 300)
    whole = embed(model, texts)
    np.testing.assert_allclose(in_blocks, whole, atol=1e-5)


@pytest.mark.parametrize("kind", ["bert", "modernbert"])
def test_no_tensor_is_as_large_as_the_square_of_a_packed_rows_length(kind):
    def largest(in_blocks):
        graph = step_of(kind, in_blocks=in_blocks, is_packed=True, length=500).get_concrete_function().graph
        return max(x.shape.num_elements() or 0 for op in graph.get_operations() for x in op.outputs)

    assert largest(True) < 500 * 500 < largest(False)
