"""How the options of create-data become its settings."""

import dataclasses

import pytest

from bertsmith.data import CreateDataOptions
from bertsmith.data.settings import resolve
from bertsmith.errors import BertsmithError
from bertsmith.model.bert_config import BertConfig
from bertsmith.text.casing import Casing
from bertsmith.text.tokenizer import tokenizer_for
from bertsmith.text.vocabulary import SPECIAL_TOKENS, Vocabulary

OPTIONS = CreateDataOptions(input_file="in", output_file="a,b", vocab_file="vocab")
PLACES = {"input_file", "output_file", "vocab_file", "num_workers", "dask_scheduler", "scratch_dir"}
CHINESE = "今天早上下了一场很大的雨。"


def settings_for(positions=None, text="Rain.", **flags):
    """The options pass through `replace`, which must not turn a default into a given value."""
    return resolve(
        dataclasses.replace(OPTIONS, **flags),
        casing=Casing(),
        tokenizer=tokenizer_for(Vocabulary([*SPECIAL_TOKENS, "a"]), Casing()),
        config=BertConfig(6, max_position_embeddings=positions) if positions else None,
        text_samples=[text],
    )


@pytest.mark.parametrize(
    ("given", "positions", "length", "predictions"),
    [(None, None, 128, 20), (None, 512, 128, 20), (None, 64, 64, 20), (128, 64, 128, 20), (512, 64, 512, 77)],
)
def test_only_a_length_that_was_left_out_follows_the_model(given, positions, length, predictions):
    settings = settings_for(positions, max_seq_length=given)
    assert (settings.max_seq_length, settings.masking.max_predictions_per_seq) == (length, predictions)


@pytest.mark.parametrize(
    ("flags", "text", "method", "assumes_no_chinese"),
    [
        ({}, CHINESE, "characters", False),
        ({"chinese_words": "jieba"}, CHINESE, "characters", False),
        ({"do_whole_word_mask": True}, "Rain.", "characters", True),
        ({"do_whole_word_mask": True}, CHINESE, "jieba", False),
        ({"max_ngram_size": 2}, "今天 早上 下 了 雨", "spaces", False),
        ({"do_whole_word_mask": True, "chinese_words": "characters"}, CHINESE, "characters", False),
    ],
)
def test_what_a_chinese_word_is(flags, text, method, assumes_no_chinese):
    settings = settings_for(text=text, **flags)
    assert (settings.chinese_words, settings.assumes_no_chinese) == (method, assumes_no_chinese)


def test_a_limit_of_predictions_is_judged_against_the_resolved_length():
    with pytest.raises(BertsmithError, match="a record has only 64 tokens"):
        settings_for(64, max_predictions_per_seq=600)


def test_the_recipe_has_every_option_that_can_change_a_record():
    names = {field.name for field in dataclasses.fields(CreateDataOptions)}
    assert settings_for().recipe().keys() == names - PLACES - {"max_unknown_share"}
