"""Whole-word masks in scripts whose words hold marks and joiners, for each kind of tokenizer."""

import itertools
import random

import pytest
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, processors, trainers

from bertsmith.formats.sources import find_vocabulary
from bertsmith.records.feed import RecordFeed
from bertsmith.records.masking import Masker
from bertsmith.records.sets import open_records
from bertsmith.text.characters import continues_word
from bertsmith.text.vocabulary import SPECIAL_TOKENS
from tests.data.support import is_masked, read, unmasked

# Hindi, Tamil, Bengali, Sinhala with a joiner, Persian with a non-joiner, and an accent that is not composed.
WORDS = ["किताबों", "पानी", "हिंदी", "தமிழ்", "வீடு", "বাংলা", "ශ්\u200dරී", "می\u200cروم", "cafe\u0301s"]
CHARACTERS = sorted(set("".join(WORDS)))
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def unigram(characters=CHARACTERS):
    pieces = [*SPECIALS, "▁", "▁कि", "ों", "ிழ்", *characters]
    tokenizer = tokenizers.Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


def unigram_that_lacks_a_mark():
    return unigram([character for character in CHARACTERS if character != "\u0301"])


def byte_level():
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(WORDS, trainer)
    return tokenizer


def wordpiece():
    pieces = [*SPECIALS, *CHARACTERS, *(f"##{character}" for character in CHARACTERS)]
    ids = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(models.WordPiece(ids, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def assert_whole_words_are_masked(features, vocabulary, first_pieces):
    """`first_pieces` are the tokens that follow a space, and no others begin a word of this corpus."""
    masked_words = 0
    for ids, masked in zip(unmasked(features), is_masked(features), strict=True):
        end = ids.tolist().index(vocabulary.sep_id)
        starts = [at for at in range(1, end) if vocabulary.tokens[ids[at]] in first_pieces]
        for start, stop in itertools.pairwise([*starts, end]):
            assert len(set(masked[start:stop])) == 1, [vocabulary.readable(each) for each in ids[start:stop]]
            masked_words += masked[start]
    assert masked_words >= len(features["input_ids"])


def assert_stored_and_dynamic_masks(cli, folder, vocab_file, first_pieces, **flags):
    rng = random.Random(0)
    (folder / "corpus.txt").write_text("\n\n".join(" ".join(rng.choices(WORDS, k=12)) for _ in range(64)))
    cli(
        "create-data",
        input_file=folder / "corpus.txt",
        vocab_file=vocab_file,
        output_file=folder / "records",
        do_whole_word_mask=True,
        next_sentence_prediction=False,
        dupe_factor=1,
        num_workers=1,
        **flags,
    )
    vocabulary, _ = find_vocabulary(str(vocab_file))
    stored = read(folder / "records")
    assert_whole_words_are_masked(stored, vocabulary, first_pieces)
    records = open_records(str(folder / "records"))
    maskers = {source: Masker(records.vocabulary, source.masking) for source in records.sources.values()}
    batch = next(RecordFeed(records, maskers).for_training({"batch_size": 32}).as_numpy_iterator())
    assert_whole_words_are_masked(batch, vocabulary, first_pieces)


@pytest.mark.parametrize("has_decoder", [True, False])
@pytest.mark.parametrize("make", [unigram, unigram_that_lacks_a_mark, byte_level, wordpiece])
def test_a_word_is_masked_with_its_marks(cli, tmp_path, make, has_decoder):
    tokenizer = make()
    tokenizer.add_special_tokens(SPECIALS)
    first_pieces = {tokenizer.encode(word).tokens[0] for word in WORDS}
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    if not has_decoder:
        tokenizer.decoder = None
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert_stored_and_dynamic_masks(cli, tmp_path, tmp_path / "tokenizer.json", first_pieces)


def test_a_word_is_masked_with_its_marks_under_a_vocab_txt(cli, tmp_path):
    tokens = [*SPECIAL_TOKENS, *CHARACTERS, *(f"##{character}" for character in CHARACTERS)]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens))
    assert_stored_and_dynamic_masks(cli, tmp_path, tmp_path / "vocab.txt", CHARACTERS, do_lower_case=False)


def test_marks_and_joiners_continue_a_word_and_separators_do_not():
    assert all(map(continues_word, "a7कािंி்\u0301\u20dd\u200c\u200d\u00ad"))
    assert not any(map(continues_word, " \u200b।,-$北"))
