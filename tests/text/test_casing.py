import pytest

from bertsmith.text.casing import Casing, guess_casing
from bertsmith.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from tests.data.support import read, unmasked

WORDS = ["फूल फल", "ไก่ ไก", "かぎ かき", "바다 바람", "mạ ma", "мой мои", "año ano"]
PLAIN = [f"word{number}" for number in range(300)]


def tokens_of_records(cli, folder, **flags):
    outcome = cli("create-data", input_file=folder / "corpus", output_file=folder / "out", **flags)
    vocabulary = Vocabulary.load(folder / "vocab/vocab.txt")
    found = {vocabulary.tokens[each] for each in unmasked(read(folder / "out")).ravel()}
    return found - {"[PAD]", "[CLS]", "[SEP]"}, outcome.err


@pytest.mark.parametrize("words", WORDS)
@pytest.mark.parametrize("vocab_file", ["vocab", "vocab/vocab.txt"])
def test_words_that_differ_by_marks_stay_apart(cli, tmp_path, words, vocab_file):
    (tmp_path / "corpus").write_text("the sea\n" * 100 + f"{words}\n" * 3)
    cli("vocab", input_file=tmp_path / "corpus", output_dir=tmp_path / "vocab")
    if vocab_file != "vocab":  # The vocabulary alone shows it.
        (tmp_path / "vocab/tokenizer_config.json").unlink()
    tokens, log = tokens_of_records(cli, tmp_path, vocab_file=tmp_path / vocab_file)
    assert tokens == {"the", "sea", *words.split()} and "warning" not in log


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("Café crème 北京", {}, {"cafe", "creme", "北", "京"}),
        ("Café crème", {"strip_accents": False}, {"café", "crème"}),
        ("Café crème", {"do_lower_case": False}, {"Café", "crème"}),
        ("mạ ma", {"strip_accents": True}, {"ma"}),
    ],
)
def test_accents_that_tell_no_words_apart_are_stripped_and_flags_win(cli, tmp_path, text, flags, expected):
    (tmp_path / "corpus").write_text(f"{text}\n" * 3)
    cli("vocab", input_file=tmp_path / "corpus", output_dir=tmp_path / "vocab", **flags)
    assert tokens_of_records(cli, tmp_path, vocab_file=tmp_path / "vocab")[0] == expected


@pytest.mark.parametrize(
    ("tokens", "casing"),
    [
        (PLAIN, Casing(True)),
        ([*PLAIN, "Öl"], Casing(True)),
        ([*PLAIN, "DNA", "COVID", "Paris", "<S>", "[unusedA]"], Casing(True)),
        (["the", "Öl"], Casing(True, strip_accents=False)),
        ([*PLAIN, *map(str.title, PLAIN[:30])], Casing(False)),
        ([*"aAbB", *map(chr, range(0x4E00, 0x5E00))], Casing(False)),
        ([*PLAIN, *(f"{word}ü" for word in PLAIN[:30])], Casing(True, strip_accents=False)),
    ],
)
def test_a_vocabulary_shows_its_casing_whatever_strays_it_has(tokens, casing):
    assert guess_casing(Vocabulary([*SPECIAL_TOKENS, *tokens])) == casing


def test_a_bare_cased_vocabulary_gets_cased_text_unless_a_flag_says_otherwise(cli, tmp_path):
    (tmp_path / "corpus").write_text("The Nile\nthe nile\n")
    Vocabulary([*SPECIAL_TOKENS, "The", "the", "Nile", "nile"]).save(path := tmp_path / "vocab/vocab.txt")
    tokens, log = tokens_of_records(cli, tmp_path, vocab_file=path)
    assert tokens == {"The", "the", "Nile", "nile"} and "warning" not in log
    tokens, log = tokens_of_records(cli, tmp_path, vocab_file=path, do_lower_case=True)
    assert tokens == {"the", "nile"} and "can never occur. Pass --do_lower_case=false" in log
