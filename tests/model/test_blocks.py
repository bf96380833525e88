import numpy as np
import pytest
import tensorflow as tf

from bertsmith import modeling
from bertsmith.errors import BertsmithError
from bertsmith.execution.weights import discover, using_weights
from bertsmith.formats import checkpoint
from tests.model.test_model import IDS, START, model

v1 = tf.compat.v1


def test_put_together_they_are_bert_with_its_variable_names():
    ids, mask = tf.constant(IDS), tf.sequence_mask([9, 4], 9, tf.int32)
    with using_weights({name: tf.constant(value) for name, value in checkpoint.read(START).items()}):
        with v1.variable_scope("bert/embeddings"):
            words, _ = modeling.embedding_lookup(ids, 86, 16)
            hidden = modeling.embedding_postprocessor(words, True, ids % 2, 2, dropout_prob=0)
        with v1.variable_scope("bert/encoder"):
            square = modeling.create_attention_mask_from_input_mask(ids, mask)
            layers = modeling.transformer_model(hidden, square, 16, 2, 2, 32, modeling.gelu, 0, 0, 0.2, True)
    expected = model(input_mask=mask, token_type_ids=ids % 2)
    np.testing.assert_allclose(
        [hidden, *layers], [expected.embedding_output, *expected.all_encoder_layers], atol=1e-6
    )


def test_attention_follows_the_formula():
    random = np.random.default_rng(0)
    asking, asked = random.normal(size=(3, 4)).astype("f"), random.normal(size=(5, 6)).astype("f")

    def attention():
        return modeling.attention_layer(tf.constant(asking[None]), tf.constant(asked[None]), size_per_head=2)

    weights = {name: random.normal(size=each.shape).astype("f") for name, each in discover(attention).items()}
    queries, keys, values = (
        inputs @ weights[f"{name}/kernel"] + weights[f"{name}/bias"]
        for name, inputs in [("query", asking), ("key", asked), ("value", asked)]
    )
    shares = np.exp(queries @ keys.T / 2**0.5)
    with using_weights(weights):
        np.testing.assert_allclose(attention()[0], shares / shares.sum(1, keepdims=True) @ values, atol=1e-5)


def test_a_session_may_feed_the_dropout_rate():
    with tf.Graph().as_default(), v1.Session() as session:
        rate = v1.placeholder(tf.float32, [])
        dropped = modeling.dropout(tf.ones([10_000]), rate)
        assert (session.run(dropped, {rate: 0}) == 1).all()
        first, second = (session.run(dropped, {rate: 0.75}) for _ in range(2))
    assert set(first) == {0, 4} and first.mean() == pytest.approx(1, abs=0.15) and (first != second).any()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: modeling.embedding_postprocessor(x, use_token_type=True), "give token_type_ids"),
        (lambda x: modeling.embedding_postprocessor(x, max_position_embeddings=2), "have length 3"),
        (lambda x: modeling.attention_layer(x, x[0]), "to_tensor has shape"),
        (lambda x: modeling.attention_layer(x[0], x[0]), "give batch_size"),
        (lambda x: modeling.transformer_model(x), "width 4, but hidden_size is 768"),
        (lambda x: modeling.transformer_model(x, hidden_size=4), "not a multiple"),
        (lambda x: modeling.reshape_to_matrix(x[0, 0]), "rank 2 or more"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises(BertsmithError, match=message):
        mistake(tf.zeros([2, 3, 4]))
