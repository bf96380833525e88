import pytest

from bertsmith.text.vocabulary import SPECIAL_TOKENS, Vocabulary

WORDS = ["फूल फल", "ไก่ ไก", "かぎ かき", "바다 바람", "mạ ma"]


@pytest.mark.parametrize("words", WORDS)
def test_learning_a_vocabulary_warns_where_stripping_merges_words(cli, tmp_path, words):
    (tmp_path / "corpus").write_text(f"{words}\n" * 3)
    flags = {"input_file": tmp_path / "corpus", "output_dir": tmp_path / "vocab"}
    assert "--strip_accents=false" in cli("vocab", **flags).err
    assert "Stripping" not in cli("vocab", strip_accents=False, **flags).err
    assert set(words.split()) <= set(Vocabulary.load(tmp_path / "vocab/vocab.txt").tokens)


def test_accents_on_latin_letters_are_stripped_without_a_word(cli, tmp_path):
    (tmp_path / "corpus").write_text("Café crème, 北京\n")
    assert "Stripping" not in cli("vocab", input_file=tmp_path / "corpus", output_dir=tmp_path / "vocab").err


@pytest.mark.parametrize("words", WORDS)
def test_making_records_warns_where_stripping_loses_tokens(cli, tmp_path, words):
    (tmp_path / "corpus").write_text(f"{words}\n{words}\n\n" * 2)
    Vocabulary([*SPECIAL_TOKENS, *words.split()]).save(tmp_path / "vocab.txt")
    flags = {"input_file": tmp_path / "corpus", "vocab_file": tmp_path / "vocab.txt", "num_workers": 1}
    assert (
        "can never occur. Pass --strip_accents=false"
        in cli("create-data", output_file=tmp_path / "a", **flags).err
    )
    outcome = cli("create-data", output_file=tmp_path / "b", strip_accents=False, **flags)
    assert ("Stripping" in outcome.err, "8 tokens (0.00% [UNK])" in outcome.out) == (False, True)
