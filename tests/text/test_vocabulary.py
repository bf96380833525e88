import hashlib
import pickle

import pytest

from bertsmith.errors import BertsmithError
from bertsmith.tokenization import Vocabulary

TOKENS = ("[PAD]", "\u2028", "[UNK]", "[CLS]", "", "[SEP]", "[MASK]", "a", "##\u2028", "中", "a")
TEXT = "\n".join(TOKENS) + "\n"


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", " \t\n").encode(),
        TEXT.rstrip().encode(),
        TEXT.encode() + b"\n\n",
    ],
)
def test_an_id_is_a_line_number_however_the_file_was_saved(tmp_path, content):
    (tmp_path / "vocab.txt").write_bytes(content)
    vocabulary = Vocabulary.load(tmp_path / "vocab.txt")
    assert vocabulary.tokens == TOKENS
    assert (vocabulary.unk_id, vocabulary.mask_id, vocabulary.ids["中"], vocabulary.ids["a"]) == (2, 6, 9, 10)
    assert vocabulary.sha256 == hashlib.sha256(TEXT.encode()).hexdigest()


def test_it_survives_saving_and_pickling(tmp_path):
    vocabulary = Vocabulary(TOKENS)
    vocabulary.save(tmp_path / "new" / "vocab.txt")
    assert (tmp_path / "new" / "vocab.txt").read_bytes() == TEXT.encode()
    assert pickle.loads(pickle.dumps(vocabulary)) == vocabulary != Vocabulary([*TOKENS, "b"])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace("[MASK]", "b").encode(), r"lacks \[MASK\]"),
        (b"[UNK]\n<s>\t0\nthe\t-3.2\n", "line 2: a second column"),
        (b'{\n  "version": "1.0"\n}', "tokenizer.json"),
        (b" \n", "empty"),
        (b"[UNK]\ncaf\xe9\n", "line 2: this is not UTF-8"),
    ],
)
def test_other_files_are_refused_by_name(tmp_path, content, message):
    (tmp_path / "vocab.txt").write_bytes(content)
    with pytest.raises(BertsmithError, match=f"vocab.txt.*{message}"):
        Vocabulary.load(tmp_path / "vocab.txt")


@pytest.mark.parametrize("form", ["{token}\t{id}", "{token} {id}", "{id}\t{token}"])
def test_a_column_of_ids_is_read_if_each_is_its_lines_number(tmp_path, form):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "7", "##\u2028", "5"]
    lines = [form.format(token=token, id=index) + "\r\n" for index, token in enumerate(tokens)]
    (tmp_path / "vocab.txt").write_text("".join(lines), newline="")
    assert Vocabulary.load(tmp_path / "vocab.txt").tokens == tuple(tokens)
    (tmp_path / "vocab.txt").write_text("".join(reversed(lines)), newline="")
    with pytest.raises(BertsmithError, match=r"cut -f1|lacks"):
        Vocabulary.load(tmp_path / "vocab.txt")
