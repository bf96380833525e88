"""Tokenizers against the original's, live, code point by code point."""

import functools
import itertools
import json
import sys
import unicodedata

import pytest

from bertsmith.text.graph_tokenizer import GraphTokenizer
from bertsmith.tokenization import Casing, Encoder, FullTokenizer, Vocabulary
from tests.peers.environments import ROOT, run_peer
from tests.text.test_tokenizer import encode_lines


def original_ids(vocab_file, do_lower_case, lines, folder):
    (folder / "lines.json").write_text(json.dumps(lines))
    script = ROOT / "tests" / "text" / "original.py"
    return json.loads(
        run_peer("original", script, vocab_file, str(do_lower_case).lower(), folder / "lines.json")
    )


def assert_every_path_gives(expected, vocab_file, do_lower_case, lines):
    vocabulary, casing = Vocabulary.load(vocab_file), Casing(do_lower_case)
    full, encoder = FullTokenizer(vocab_file, do_lower_case), Encoder(vocabulary, casing)
    graph = GraphTokenizer(vocabulary, casing)
    batches = (lines[start : start + 2000] for start in range(0, len(lines), 2000))
    paths = {
        "FullTokenizer": [full.convert_tokens_to_ids(full.tokenize(line)) for line in lines],
        "Encoder": encode_lines(encoder, lines),
        "GraphTokenizer": [ids for batch in batches for ids in graph.tokenize(batch).to_list()],
    }
    for name, ids in paths.items():
        unlike = [line for line, ours, theirs in zip(lines, ids, expected, strict=True) if ours != theirs]
        assert not unlike, f"{name}: {len(unlike)} lines differ, such as {unlike[:5]!a}"


@functools.cache
def comparable_characters():
    """The original runs on an older Unicode. These are the characters that both versions describe alike."""
    describe = (
        "import json, unicodedata as u; "
        "print(json.dumps({ord(c): [u.category(c), c.lower(), u.normalize('NFD', c)] "
        "for c in map(chr, range(0x110000)) if u.category(c) not in ('Cn', 'Co', 'Cs')}))"
    )
    theirs = {chr(int(key)): facts for key, facts in json.loads(run_peer("original", "-c", describe)).items()}
    return [
        c
        for c in map(chr, range(sys.maxunicode + 1))
        if theirs.get(c) == [unicodedata.category(c), c.lower(), unicodedata.normalize("NFD", c)]
        or (c not in theirs and unicodedata.category(c) in ("Cn", "Co"))
    ]


def check_characters(characters, do_lower_case, folder):
    """Each character goes inside a word. The vocabulary has a piece for each assigned one it can become."""
    forms = {form for c in characters for form in c + unicodedata.normalize("NFD", c.lower())}
    forms = sorted(c for c in forms if not c.isspace() and unicodedata.category(c) not in ("Cn", "Co"))
    pieces = ["[UNK]", "[CLS]", "[SEP]", "[MASK]", *forms, *(f"##{c}" for c in forms)]
    Vocabulary(pieces).save(vocab_file := folder / "vocab.txt")
    lines = [" ".join(f"a{c}b" for c in characters[at : at + 8]) for at in range(0, len(characters), 8)]
    expected = original_ids(vocab_file, do_lower_case, lines, folder)
    assert_every_path_gives(expected, vocab_file, do_lower_case, lines)


def describe_run(character):
    return unicodedata.category(character), unicodedata.name(character, "").partition(" ")[0]


@pytest.mark.parametrize("do_lower_case", [True, False])
def test_every_script_and_symbol(do_lower_case, tmp_path):
    """Of the long runs of like code points, this takes both ends and a sample. tests/long takes them all."""
    chosen = []
    for _, group in itertools.groupby(comparable_characters(), describe_run):
        run = list(group)
        chosen += run if len(run) < 2000 else run[:40] + run[40:-40:97] + run[-40:]
    assert len(chosen) > 40_000
    check_characters(chosen, do_lower_case, tmp_path)
