import functools
import json

import pytest
import tensorflow as tf
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.formats.tokenizer_json import wordpiece_spec
from bertsmith.text.graph_tokenizer import GraphTokenizer
from bertsmith.tokenization import Casing, Encoder, Vocabulary
from tests.text.test_tokenizer import LINES, ORIGINAL_IDS, VOCABULARY, reference_ids


@functools.cache
def traced(casing):
    tokenizer = GraphTokenizer(VOCABULARY, casing)
    return tf.function(tokenizer.tokenize, input_signature=[tf.TensorSpec([None], tf.string)])


@pytest.mark.parametrize("name", ["uncased", "cased"])
def test_it_gives_the_originals_ids(name):
    ids = traced(Casing(name == "uncased"))(LINES)
    assert ids.dtype == tf.int32
    assert ids.to_list() == ORIGINAL_IDS[name]


@given(st.lists(st.text("ΣΑσ .'\0\u0301İ我a\u00ad\u2028", max_size=10), max_size=4))
def test_it_agrees_with_python_where_context_matters(lines):
    assert traced(Casing())(tf.constant(lines, tf.string)).to_list() == reference_ids(Casing(), lines)


@pytest.mark.parametrize("casing", [Casing(), Casing(False)])
def test_a_model_from_transformers_follows_its_rules(casing):
    vocabulary = Vocabulary(VOCABULARY.tokens, 100)
    lines = ["ΟΔΟΣ ΣΣ door", "do\uf0b7or \U000f0001 a", "a" * 101]
    theirs = tokenizers.Tokenizer.from_str(json.dumps(wordpiece_spec(vocabulary, casing)))
    expected = [each.ids for each in theirs.encode_batch(lines, add_special_tokens=False)]
    encoder = Encoder(vocabulary, casing)
    assert [encoder.encode_with_spans(line)[0] for line in lines] == expected
    assert encoder.encode_lines(lines)[0].tolist() == [i for ids in expected for i in ids]
    assert GraphTokenizer(vocabulary, casing).tokenize(lines).to_list() == expected


def test_it_does_not_sort_the_few_marks_that_survive_stripping():
    """The difference that docs/tokenizer.md describes: in Python, the virama moves before the tone mark."""
    vocabulary = Vocabulary([*VOCABULARY.tokens, "##\u1b44", "##\u302e"])
    virama, tone, a = (vocabulary.ids[token] for token in ("##\u1b44", "##\u302e", "a"))
    assert Encoder(vocabulary, Casing()).encode("a\u302e\u1b44") == [a, virama, tone]
    assert GraphTokenizer(vocabulary, Casing()).tokenize(["a\u302e\u1b44"]).to_list() == [[a, tone, virama]]


def test_bad_bytes_are_left_out():
    assert traced(Casing())([b"do\xffor"]).to_list() == [[VOCABULARY.ids["door"]]]


def test_repeated_and_empty_pieces_in_tf_data_and_a_saved_model(tmp_path):
    vocabulary = Vocabulary([*VOCABULARY.tokens, "", "door", "##", "\u2028", "\0", "b" * 300])
    expected = [Encoder(vocabulary, Casing()).encode(line) for line in LINES]
    module = tf.Module()
    module.tokenizer = GraphTokenizer(vocabulary, Casing())
    batches = tf.data.Dataset.from_tensor_slices(LINES).batch(7).map(module.tokenizer.tokenize)
    assert [ids for batch in batches for ids in batch.to_list()] == expected

    module.tokenize = tf.function(
        module.tokenizer.tokenize, input_signature=[tf.TensorSpec([None], tf.string)]
    )
    tf.saved_model.save(module, str(tmp_path))
    assert tf.saved_model.load(str(tmp_path)).tokenize(LINES).to_list() == expected
