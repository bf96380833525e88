import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith import tokenization
from bertsmith.errors import BertsmithError
from bertsmith.text import array_tokenizer
from bertsmith.text import wordpiece as tokenizer
from bertsmith.tokenization import Casing, Encoder, FullTokenizer, Vocabulary

FIXTURES = Path(__file__).parents[1] / "fixtures" / "text"
VOCAB_FILE = str(FIXTURES / "vocab.txt")
VOCABULARY = Vocabulary.load(VOCAB_FILE)
LINES = json.loads((FIXTURES / "lines.json").read_text())
ORIGINAL_IDS = json.loads((FIXTURES / "original_ids.json").read_text())
CASINGS = [Casing(lower, strip) for lower in (True, False) for strip in (True, False)]

fragments = st.sampled_from([*sorted(set("".join(LINES))), " ", "door", "locked", "un"]) | st.characters()
texts = st.lists(fragments, max_size=25).map("".join)


def encode_lines(encoder, lines):
    ids, lengths = encoder.encode_lines(lines)
    assert ids.dtype == np.int32
    return [part.tolist() for part in np.split(ids, np.cumsum(lengths))[:-1]]


def reference_ids(casing, lines):
    full = FullTokenizer(VOCAB_FILE, casing.do_lower_case, strip_accents=casing.strip_accents)
    return [full.convert_tokens_to_ids(full.tokenize(line)) for line in lines]


@pytest.mark.parametrize("name", ["uncased", "cased"])
def test_every_path_gives_the_originals_ids(name):
    casing, expected = Casing(name == "uncased"), ORIGINAL_IDS[name]
    encoder = Encoder(VOCABULARY, casing)
    assert reference_ids(casing, LINES) == expected
    assert encode_lines(encoder, LINES) == expected
    assert [encoder.encode(line) for line in LINES] == expected
    assert [encoder.encode_with_spans(line)[0] for line in LINES] == expected


@pytest.mark.parametrize("casing", CASINGS)
@given(lines=st.lists(texts, max_size=6))
def test_all_paths_agree_on_any_text(casing, lines):
    encoder, expected = Encoder(VOCABULARY, casing), reference_ids(casing, lines)
    assert encode_lines(encoder, lines) == expected
    for line, line_ids in zip(lines, expected, strict=True):
        ids, spans = encoder.encode_with_spans(line)
        assert encoder.encode(line) == ids == line_ids
        assert spans == sorted(spans)
        assert all(0 <= start < end <= len(line) for start, end in spans)


def test_lines_around_the_size_of_a_block():
    size = array_tokenizer.BLOCK_CHARACTERS
    lines = ["door", *(("the doors " * size)[: size + extra] for extra in (-2, -1, 0)), "", "the"]
    encoder = Encoder(VOCABULARY, Casing())
    assert encode_lines(encoder, lines) == [encoder.encode(line) for line in lines]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Unlocked,\tdoor☃s", ["Un", "locked", ",", "door☃s"]),
        ("\u200bCAFE\u0301 zero\u200bwidth", ["CAFE\u0301", "zero", "width"]),
        ("İs 我爱door", ["İ", "s", "我", "爱", "door"]),
        ("한 the", ["한", "한", "한", "the"]),
    ],
)
def test_spans_point_into_the_untouched_text(text, expected):
    _, spans = Encoder(VOCABULARY, Casing()).encode_with_spans(text)
    assert [text[start:end] for start, end in spans] == expected


def test_accents_are_separate_from_case():
    words = [
        tokenization.BasicTokenizer(casing.do_lower_case, strip_accents=casing.strip_accents).tokenize("Việt")
        for casing in CASINGS
    ]
    assert words == [["viet"], ["việt"], ["Viet"], ["Việt"]]
    assert (Casing(True), Casing(False)) == (Casing(True, True), Casing(False, False))


def test_special_tokens_in_text_are_ordinary_text():
    ids, _ = Encoder(VOCABULARY, Casing(False)).encode_lines(["[MASK] a[SEP]"])
    assert not {VOCABULARY.mask_id, VOCABULARY.sep_id} & set(ids)


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(tokenizer, "MAX_CACHED_CHUNKS", 5)
    encoder = pickle.loads(pickle.dumps(Encoder(VOCABULARY, Casing())))
    assert [encoder.encode(line) for line in LINES] == ORIGINAL_IDS["uncased"]
    before = sys.getallocatedblocks()
    for number in range(5000):
        encoder.encode(str(number))
    assert sys.getallocatedblocks() - before < 1000


def test_the_originals_helpers(tmp_path):
    (tmp_path / "vocab.txt").write_text("[UNK]\nun\n##lock\n")
    full = FullTokenizer(vocab_file=tmp_path / "vocab.txt", do_lower_case=True)
    assert full.tokenize(b"UNlock\xff door") == ["un", "##lock", "[UNK]"]
    assert tokenization.convert_tokens_to_ids(full.vocab, ["##lock"]) == [2]
    assert (
        tokenization.convert_ids_to_tokens(full.inv_vocab, [1]) == full.convert_ids_to_tokens([1]) == ["un"]
    )
    assert tokenization.WordpieceTokenizer(full.vocab, "?", 5).tokenize("unlock un") == ["?", "un"]
    assert tokenization.printable_text("é".encode()) == "é"
    with pytest.raises(ValueError, match="int"):
        tokenization.convert_to_unicode(3)


@pytest.mark.parametrize(
    ("folder", "lower_cased"),
    [("uncased", True), ("chinese", True), ("multilingual", True), ("cased", False), ("multi_cased", False)],
)
def test_casing_is_checked_against_a_released_checkpoint(folder, lower_cased):
    checkpoint = f"gs://models/{folder}_L-12_H-768_A-12/bert_model.ckpt"
    tokenization.validate_case_matches_checkpoint(lower_cased, checkpoint)
    tokenization.validate_case_matches_checkpoint(not lower_cased, None)
    with pytest.raises(BertsmithError, match=f"--do_lower_case={lower_cased}"):
        tokenization.validate_case_matches_checkpoint(not lower_cased, checkpoint)


def test_it_imports_from_a_checkout_without_tensorflow():
    script = "import sys, tokenization; assert tokenization.FullTokenizer and 'tensorflow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], cwd=FIXTURES.parents[2], check=True)
