import collections
import itertools
import json
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.corpus import word_counts
from bertsmith.corpus.merges import merged_pieces
from bertsmith.model.bert_config import BertConfig
from bertsmith.progress import no_progress
from bertsmith.text.vocabulary import SPECIAL_TOKENS
from bertsmith.tokenization import BasicTokenizer, Casing, FullTokenizer, Vocabulary
from tests.text.test_tokenizer import LINES

TEXT = "The Café's baker bakes, and the taker takes.\nBaking is making; the maker makes 面包。\n" * 3


def brute_force_merges(words, likelihood, min_count):
    """Recounts everything for each merge, in exact arithmetic."""
    ages, made = sorted({piece for pieces, _ in words for piece in pieces}), []
    while True:
        singles, pairs = collections.Counter(), collections.Counter()
        for pieces, count in words:
            singles.update(pieces * count)
            pairs.update(list(itertools.pairwise(pieces)) * count)
        ranked = [
            (
                -Fraction(count, singles[a] * singles[b] if likelihood else 1),
                -count,
                ages.index(a),
                ages.index(b),
            )
            for (a, b), count in pairs.items()
            if count >= min_count
        ]
        if not ranked:
            return made
        left, right = (ages[age] for age in min(ranked)[2:])
        made.append(left + right[2:])
        ages.append(made[-1])
        spaced = [(f" {'  '.join(pieces)} ", count) for pieces, count in words]
        words = [
            (text.replace(f" {left}  {right} ", f" {made[-1]} ").split(), count) for text, count in spaced
        ]


@pytest.mark.parametrize("likelihood", [True, False])
@given(
    st.dictionaries(st.text("abc", min_size=1, max_size=9), st.integers(1, 6), max_size=15), st.integers(1, 4)
)
def test_merging_matches_brute_force(likelihood, counts, min_count):
    words = [([word[0], *(f"##{c}" for c in word[1:])], count) for word, count in counts.items()]
    merges = list(merged_pieces(words, likelihood=likelihood, min_count=min_count))
    assert merges == brute_force_merges(words, likelihood, min_count)


def count(paths, workers):
    options = word_counts.CountingOptions(input_file=paths, num_workers=workers)
    with word_counts.counted_words(options, Casing(), f"{paths[0]}.out", no_progress) as counts:
        return counts


@pytest.mark.parametrize("workers", [1, 2])
def test_counting_sees_the_tokenizers_words(tmp_path, monkeypatch, small_tasks, workers):
    monkeypatch.setattr(word_counts, "BLOCK_CHARACTERS", 10)
    (tmp_path / "text").write_text("\n".join(LINES))
    expected = collections.Counter(BasicTokenizer().tokenize("\n".join(LINES)) * 9)
    assert count([str(tmp_path / "text")] * 9, workers) == expected


def test_counting_forgets_only_the_rarest_words(tmp_path, monkeypatch):
    monkeypatch.setattr(word_counts, "BLOCK_CHARACTERS", 10)
    monkeypatch.setattr(word_counts, "MAX_WORDS", 2)
    for number in range(9):
        (tmp_path / str(number)).write_text(f"the the and and a{number} b{number} c{number}")
    assert count(sorted(map(str, tmp_path.iterdir())), 1) == {"the": 18, "and": 18}


@pytest.fixture
def vocab(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text=TEXT, **flags):
        Path("corpus.txt").write_text(text)
        return cli("vocab", **{"input_file": "corpus.txt", "output_dir": "out", **flags})

    return run


@pytest.mark.parametrize("method", ["frequency", "likelihood"])
def test_it_writes_a_vocabulary_its_config_and_its_casing(vocab, method):
    outcome = vocab(vocab_size=60, model_size="mini", method=method, strip_accents=False)
    tokens = Vocabulary.load("out/vocab.txt").tokens
    assert (len(set(tokens)), tokens[:5]) == (60, SPECIAL_TOKENS)
    assert BertConfig.from_json_file("out/bert_config.json") == BertConfig.of_size("mini", vocab_size=60)
    casing = json.loads(Path("out/tokenizer_config.json").read_text())
    assert casing.pop("written_sha256").keys() == {"vocab.txt", "bert_config.json", "tokenizer_config.json"}
    assert casing == {"do_lower_case": True, "strip_accents": False}

    tokenizer = FullTokenizer("out/vocab.txt", **casing)
    pieces = tokenizer.tokenize(TEXT)
    assert "[UNK]" not in pieces
    assert f"{len(pieces) / len(tokenizer.basic_tokenizer.tokenize(TEXT)):.3f}" in outcome.out

    vocab("".join(reversed(TEXT.splitlines(True))), vocab_size=60, method=method, strip_accents=False)
    assert Vocabulary.load("out/vocab.txt").tokens == tokens


def test_the_character_method(vocab):
    assert "characters fill 13 of" in vocab("猫猫猫和狗狗。ab ab", method="character").err
    assert Vocabulary.load("out/vocab.txt").tokens[5:] == ("猫", "##b", "a", "狗", "。", "和", "##a", "b")
    outcome = vocab("猫猫猫和狗狗", method="character", vocab_size=7)
    assert "need --vocab_size=8" in outcome.err
    assert "16.667%" in outcome.out


@pytest.mark.parametrize(("vocab_size", "kept"), [(60, False), (600, True)])
def test_rare_characters_get_only_the_room_that_is_left(vocab, vocab_size, kept):
    vocab(TEXT + "☃", character_coverage=0.995, vocab_size=vocab_size)
    assert ("☃" in Vocabulary.load("out/vocab.txt").ids) == kept


def test_likelihood_warns_when_rare_pairs_take_the_room(vocab):
    text = "abcd bcda cdab dabc " * 50 + "wxyz " * 2
    assert "Raise --min_count from 2" in vocab(text, method="likelihood", vocab_size=24).err


def test_a_small_corpus_is_reported_and_the_config_follows(vocab):
    assert "too small for --vocab_size=5000" in vocab(vocab_size=5000).err
    assert BertConfig.from_json_file("out/bert_config.json").vocab_size == len(
        Vocabulary.load("out/vocab.txt")
    )


@pytest.mark.parametrize("extend", ["base", "base/vocab.txt"])
def test_extending_keeps_ids_casing_and_architecture(vocab, extend):
    vocab(output_dir="base", model_size="tiny", do_lower_case=False)
    old = Vocabulary.load("base/vocab.txt").tokens
    vocab("The Banana " * 9 + "猫", extend=extend, vocab_size=len(old) + 3)
    new = Vocabulary.load("out/vocab.txt").tokens
    assert new[: len(old)] == old
    assert {"猫", "Banana"} < set(new[len(old) :])
    assert BertConfig.from_json_file("out/bert_config.json") == BertConfig.of_size(
        "tiny", vocab_size=len(new)
    )


def test_refusals(vocab):
    assert "no text" in vocab(" \n\u200b", status=1).err
    vocab()
    before = Path("out/vocab.txt").read_text()
    assert "Give the new total" in vocab(extend="out", output_dir="new", vocab_size=10, status=1).err
    assert "would be lost" in vocab(extend="out", status=1).err
    Path("out/model.ckpt-5.index").touch()
    assert "holds a model" in vocab("other text", status=1).err
    assert Path("out/vocab.txt").read_text() == before
