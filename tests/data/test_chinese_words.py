import sys

import numpy as np
import pytest
import rjieba
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.data.chinese_words import encode_lines
from bertsmith.records.sets import open_records
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from bertsmith.text.wordpiece import BertTokenizer
from tests.data.support import FIRST_WORD, is_masked, read, unmasked, write_vocabulary

# No character occurs twice, so an id tells whether it starts a word.
SENTENCES = ["我们 喜欢 图书馆 。", "今天 北京 下雨 ，", "学生 使用 计算机 play ！"]
PIECES = [*"".join(SENTENCES).replace(" ", "").replace("play", ""), "pl", "##ay"]
STARTS = [FIRST_WORD + PIECES.index(w[0] if w != "play" else "pl") for w in " ".join(SENTENCES).split()]


@pytest.fixture
def create_from(create, tmp_path):
    def run(separator, opening="", **flags):
        document = "\n".join(SENTENCES * 6).replace(" ", separator)
        (tmp_path / "text").write_text(opening + "\n\n".join([document] * 20))
        vocab_file = write_vocabulary(tmp_path / "vocab.txt", PIECES)
        return create(input_file=tmp_path / "text", vocab_file=vocab_file, max_seq_length=64, **flags)

    return run


@pytest.mark.parametrize("separator, method", [("", "jieba"), (" ", "spaces")])
@pytest.mark.parametrize("mode", [{"do_whole_word_mask": True}, {"max_ngram_size": 3}])
def test_words_choose_the_masks_and_change_no_id(create_from, tmp_path, separator, method, mode):
    path = tmp_path / "out" / "train"
    create_from(separator)
    plain = read(path)
    assert f"found by {method}" in create_from(separator, **mode).err
    features = read(path)
    ids, chosen = unmasked(features), is_masked(features)
    assert (ids == unmasked(plain)).all() and "word_starts" not in plain
    assert chosen.sum() == pytest.approx(plain["masked_lm_weights"].sum(), rel=0.01)

    continues = (ids >= FIRST_WORD) & ~np.isin(ids, STARTS) & (np.roll(ids, 1, axis=1) >= FIRST_WORD)
    assert (chosen == np.roll(chosen, 1, axis=1))[continues].all()
    assert (features["word_starts"] == features["input_mask"] * ~continues).all()
    assert open_records(str(path)).sources[str(path)].has_word_starts


def test_a_missing_extra_is_named_and_can_be_done_without(create_from, monkeypatch):
    monkeypatch.setitem(sys.modules, "rjieba", None)
    assert ".[zh]" in create_from("", do_whole_word_mask=True, status=1).err
    assert "Chinese" not in create_from("", do_whole_word_mask=True, chinese_words="characters").err


def test_chinese_that_the_first_lines_hide_needs_a_decision(create_from, monkeypatch):
    monkeypatch.setattr("bertsmith.data.inputs.SAMPLED_CHARACTERS", 100)
    assert "--chinese_words=jieba" in create_from("", "play\n" * 50, do_whole_word_mask=True, status=1).err


@given(
    st.lists(
        st.text("我们喜欢图书馆play 。\u200b\u0301\u2028\U00020000", max_size=20), min_size=1, max_size=5
    )
)
def test_finding_words_agrees_with_tokenizing_each_word(lines):
    encoder = BertTokenizer(Vocabulary([*SPECIAL_TOKENS, *PIECES]), Casing())
    ids, lengths, continuing = encode_lines(encoder, lines, "jieba")
    assert ids.tolist() == [i for line in lines for i in encoder.encode(line)]
    assert lengths.tolist() == [len(encoder.encode(line)) for line in lines]
    words = [word for line in lines for word in rjieba.cut(line)]
    assert len(continuing) == sum(len(word) - 1 for word in words if word[0] in "我们喜欢图书馆\U00020000")
