import logging

import numpy as np
import pytest

from bertsmith.errors import BertsmithError
from bertsmith.formats.sources import open_model
from bertsmith.formats.warm_start import fit_weights, with_vocabulary
from bertsmith.model.architecture import MASKED_LM_BIAS, POSITION_EMBEDDINGS, WORD_EMBEDDINGS
from bertsmith.text.vocabulary import Vocabulary
from tests.formats.models import TASKS, VOCABULARY, assert_same_weights, random_model, save_run


@pytest.fixture(autouse=True)
def notes(caplog):
    caplog.set_level(logging.INFO, "bertsmith")


def fit(run, *, fresh=(), **settings):
    wanted = random_model(**settings)
    shapes = {name: value.shape for name, value in wanted.weights.items()}
    return fit_weights(open_model(str(run)), shapes, vocabulary=wanted.vocabulary, fresh=fresh)


def test_the_same_model_gets_every_weight_and_no_message(model, run, caplog):
    assert_same_weights(fit(run), model.weights)
    assert not caplog.text


def test_missing_heads_are_listed(tmp_path, caplog):
    body = random_model(without=["masked-LM head", "next-sentence head"])
    assert_same_weights(fit(save_run(body, tmp_path)), body.weights)
    (record,) = caplog.records
    assert record.levelno == logging.WARNING
    assert all(name in record.message for name in random_model().weights.keys() - body.weights.keys())


def test_a_fresh_head_is_left_out_even_if_the_source_has_one(tmp_path, caplog):
    head = {"output_weights", "output_bias"}
    weights = fit(save_run(random_model(TASKS["tag"]), tmp_path), task=TASKS["classify"], fresh=head)
    assert WORD_EMBEDDINGS in weights
    assert not head & weights.keys()
    assert not caplog.text


def test_layers_that_are_left_out_are_mentioned(run, caplog):
    fit(run, num_hidden_layers=1)
    assert "more layers than this model" in caplog.text


def test_no_matching_name_is_refused(run):
    with pytest.raises(BertsmithError, match=r"No weight in .* the model needs electra/embeddings"):
        fit_weights(open_model(str(run)), {"electra/embeddings": (3, 4)})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_size": 32}, r"word_embeddings has shape \[73, 16\] in .* and \[73, 32\] in this model"),
        ({"max_position_embeddings": 8}, r"\[24, 16\] in .* and \[8, 16\]"),
        ({"vocab_size": 80}, r"\[73, 16\] in .* and \[80, 16\].*vocab --extend"),
        ({"vocabulary": Vocabulary(VOCABULARY.tokens[:-1])}, "72 tokens, and that of .* has 73"),
        ({"vocabulary": Vocabulary(["The", *VOCABULARY.tokens[1:]])}, "Id 0 is 'The' .* and 'the'"),
    ],
)
def test_what_does_not_fit_is_refused_with_both_values(settings, message, run):
    with pytest.raises(BertsmithError, match=message):
        fit(run, **settings)


def test_new_tokens_start_from_the_mean_of_their_old_pieces(model, run, caplog):
    old_pieces = {"dogs": "dog ##s", "catting": "cat ##t ##ing", "##ings": "##ing ##s", "猫": "[UNK]"}
    vocabulary = Vocabulary(["the", "dogs", *VOCABULARY.tokens[2:], "catting", "##ings", "猫"])
    weights = fit(run, vocabulary=vocabulary, vocab_size=80)
    for name in (WORD_EMBEDDINGS, MASKED_LM_BIAS):
        old, new = model.weights[name], weights[name]
        assert len(new) == 80
        np.testing.assert_array_equal(np.delete(new[:73], 1, 0), np.delete(old, 1, 0))
        for token, pieces in old_pieces.items():
            expected = np.mean([old[VOCABULARY.ids[piece]] for piece in pieces.split()], 0)
            np.testing.assert_allclose(new[vocabulary.ids[token]], expected, atol=1e-7)
    assert "each of 4 new tokens" in caplog.text


def test_positions_are_extended(model, run, caplog):
    old, new = model.weights[POSITION_EMBEDDINGS], fit(run, max_position_embeddings=50)[POSITION_EMBEDDINGS]
    np.testing.assert_array_equal(new, np.concatenate([old, old, old[:2]]))
    assert "Extended 24 positions to 50" in caplog.text


def test_a_wholly_new_vocabulary_keeps_shared_rows_and_averages_the_others(model, run):
    old, specials = VOCABULARY.ids, [token for token in VOCABULARY.tokens if token.startswith("[")]
    word, piece = "cat", next(token for token in old if token.startswith("##") and token[2:].isalpha())
    pieces = {token: [token] for token in (piece, "the", *specials)}
    pieces |= {word + piece[2:] * 2: [word, piece, piece], piece + piece[2:]: [piece, piece]}
    pieces |= {"The": ["the"], "ǂ": ["[UNK]"]}
    new = Vocabulary(list(pieces))
    shapes = {name: value.shape for name, value in random_model(vocabulary=new).weights.items()}
    weights = fit_weights(with_vocabulary(open_model(str(run)), new, len(new)), shapes, vocabulary=new)
    for name, value in model.weights.items():
        if name in (WORD_EMBEDDINGS, MASKED_LM_BIAS):
            value = [value[[old[token] for token in each]].mean(0) for each in pieces.values()]
        np.testing.assert_array_equal(weights[name], value)
