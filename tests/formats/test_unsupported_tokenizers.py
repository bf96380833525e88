"""A tokenizer that bertsmith lacks is named, with advice that is true of it."""

import json

import pytest

from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import load_model
from bertsmith.formats.sources import find_vocabulary
from tests.formats import foreign
from tests.formats.models import VOCABULARY, edit_json

DICTIONARY = "the 90\nca@@ 70\nt 50\n"


def without_tokenizer(folder, tokenizer_class=None):
    return foreign.published(folder, without=["tokenizer.json", "vocab.txt"], tokenizer_class=tokenizer_class)


def assert_refused(folder, message, *file_names):
    """As a model, as a vocabulary, and by each of these files."""
    with pytest.raises(BertsmithError, match=message):
        load_model(folder)
    for path in (folder, *(folder / name for name in file_names)):
        with pytest.raises(BertsmithError, match=message) as refusal:
            find_vocabulary(str(path))
        assert "Add each" not in str(refusal.value)


@pytest.mark.parametrize("file_name", ["sentencepiece.bpe.model", "spiece.model", "mine.spm"])
def test_a_sentencepiece_file_is_named_with_the_way_to_convert_it(file_name, tmp_path):
    folder = without_tokenizer(tmp_path / "model", "XLMRobertaTokenizer")
    (folder / file_name).write_bytes(b"\n\x0e\n\x05<unk>\x15\x00\xff")
    assert_refused(folder, f"SentencePiece file {file_name}.*tokenizer.json.*save_pretrained", file_name)
    VOCABULARY.save(str(tmp_path / "mine.txt"))
    assert load_model(folder, vocab_file=tmp_path / "mine.txt").vocabulary == VOCABULARY


@pytest.mark.parametrize("evidence", ["class", "class in the config", "codes", "counts"])
def test_fastbpe_is_refused_whatever_shows_it(evidence, tmp_path):
    folder = without_tokenizer(tmp_path / "model", "BertweetTokenizer" if evidence == "class" else None)
    added = "" if evidence == "counts" else "[UNK]\n[CLS]\n[SEP]\n[MASK]\n"
    (folder / "vocab.txt").write_text(DICTIONARY + added)
    if evidence == "class in the config":
        edit_json(folder / "config.json", tokenizer_class="PhobertTokenizer")
    if evidence == "codes":
        (folder / "bpe.codes").write_text("c a 70\n")
    assert_refused(folder, "lacks the kind of tokenizer.*fastBPE", "vocab.txt")


@pytest.mark.parametrize("tokenizer_class", ["HerbertTokenizer", None])
def test_a_bpe_of_words_is_not_taken_for_one_of_bytes(tokenizer_class, tmp_path):
    folder = without_tokenizer(tmp_path / "model", tokenizer_class)
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "a", "t</w>", "at</w>"]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("a t</w>\n")
    assert_refused(folder, "lacks the kind of tokenizer.*save_pretrained", "vocab.json", "merges.txt")


def test_a_vocab_txt_is_berts_only_under_a_class_that_reads_it_so(tmp_path):
    folder = foreign.published(tmp_path / "model", without=["tokenizer.json"], tokenizer_class="EsmTokenizer")
    assert_refused(folder, "its class is EsmTokenizer", "vocab.txt")
    edit_json(folder / "tokenizer_config.json", tokenizer_class="ElectraTokenizerFast")
    assert load_model(folder).vocabulary == VOCABULARY


def test_a_models_vocabulary_is_not_mended_by_adding_tokens(tmp_path):
    folder = without_tokenizer(tmp_path / "model")
    (folder / "vocab.txt").write_text("<s>\n</s>\n<mask>\n[UNK]\n[PAD]\ncat\n")
    assert_refused(folder, r"its vocab.txt lacks \[CLS\], \[SEP\], \[MASK\]", "vocab.txt")


def test_a_splitter_of_words_is_refused_even_beside_a_tokenizer_json(tmp_path):
    assert_refused(foreign.published(tmp_path / "model", tokenizer_class="RoFormerTokenizer"), "Jieba")
