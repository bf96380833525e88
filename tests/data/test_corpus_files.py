import bz2
import gzip
import itertools
import lzma
import re
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith import files
from bertsmith.data import corpus_files
from bertsmith.errors import BertsmithError
from bertsmith.files import lines
from tests.text.saving import parquet, zstd

LINES = ["Café\u2028au\x85lait\x0c.", "", "  ", "第二篇。"]
TEXT = "\n".join(LINES) + "\n"


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"

    def write(content):
        path.write_bytes(content)
        return str(path)

    return write


def read(path, **keywords):
    return [line for batch in lines.read_lines(path, **keywords) for line in batch]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress, lzma.compress, zstd.compress])
@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT[:-1].encode(),
        TEXT.replace("\n", "\r").encode(),
        *(f"\ufeff{TEXT}".replace("\n", "\r\n").encode(name) for name in ("utf-8", "utf-16-le", "utf-16-be")),
        TEXT.encode("utf-32"),
    ],
)
def test_files_saved_in_other_ways_give_the_same_lines(write, monkeypatch, content, compress):
    monkeypatch.setattr(lines, "BATCH_CHARACTERS", 3)
    assert read(write(compress(content))) == LINES


@given(
    st.text("a中\r\n", max_size=30),
    st.booleans(),
    st.lists(st.integers(1, 60), max_size=5),
    st.integers(1, 9),
)
def test_ranges_share_out_the_lines(write, text, with_mark, cuts, batch):
    path = write(text.encode("utf-8-sig" if with_mark else "utf-8"))
    expected = re.split("\r\n|\r|\n", text)
    with mock.patch.object(lines, "BATCH_CHARACTERS", batch):
        ranges = [read(path, start=a, stop=b) for a, b in itertools.pairwise([0, *sorted(cuts), None])]
    assert list(itertools.chain(*ranges)) == (expected if expected[-1] else expected[:-1])


def test_only_plain_utf8_can_be_split(write):
    assert lines.probe(write(TEXT.encode("utf-8-sig")), encoding="UTF8").can_split
    assert not lines.probe(write(TEXT.encode()), encoding="latin-1").can_split
    assert not lines.probe(write(TEXT.encode("utf-16"))).can_split
    assert not lines.probe(write(gzip.compress(TEXT.encode()))).can_split


@pytest.mark.parametrize("start", [0, 1, 4, 5, 9])
@pytest.mark.parametrize("end", [b"\n", b"\r\n", b"\r"])
def test_a_bad_byte_is_named_by_its_true_line(write, monkeypatch, start, end):
    monkeypatch.setattr(lines, "BATCH_CHARACTERS", 4)
    path = write(end.join([b"one", b"two", b"three", b"\xe9t\xe9", b"five"]))
    with pytest.raises(
        BertsmithError, match=r"corpus.txt, line 4: .*--input_encoding.*--on_bad_bytes=replace"
    ):
        read(path, start=start)
    assert read(path, on_bad_bytes="replace")[3] == "\ufffdt\ufffd"
    assert read(path, encoding="latin-1")[3] == "été"


@pytest.mark.parametrize("saved_as", ["gbk", "utf-8-sig", "utf-16"])
def test_a_named_encoding_yields_to_a_byte_order_mark(write, saved_as):
    text = "今天早上下了一场很大的雨。"
    assert read(write(text.encode(saved_as)), encoding="gbk") == [text]


def test_a_named_encoding_holds_for_a_file_that_is_also_valid_utf8(write):
    assert read(write("Ã©".encode("cp1252") * 20), encoding="cp1252") == ["Ã©" * 20]


@pytest.mark.parametrize("compress", [bytes, lzma.compress])
def test_the_content_says_how_a_file_is_compressed(tmp_path, compress):
    (tmp_path / "text.gz").write_bytes(compress(TEXT.encode()))
    assert read(tmp_path / "text.gz") == LINES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(TEXT.encode())[:-9], "cut off"),
        (gzip.compress(TEXT.encode())[:10] + b"\xff" * 50, "damaged"),
        (bz2.compress(TEXT.encode())[:20] + bytes(50), "damaged"),
        ("one\n".encode("utf-16") + b"\x00\xd8a\x00", "line 2: the byte 0x00 is not valid utf-16"),
        (lzma.compress(TEXT.encode())[:20] + bytes(50), "damaged"),
        (zstd.compress(TEXT.encode())[:-3], "cut off"),
        (parquet([{"text": "One."}]), "Parquet.*bertsmith prepare"),
        (b"PK\x03\x04" + bytes(9), "zip"),
        ("No mark here.".encode("utf-16-le"), "--input_encoding=utf-16-le"),
        ("one\n中".encode()[:-1], "line 2"),
    ],
)
def test_unreadable_files_are_refused(write, content, message):
    with pytest.raises(BertsmithError, match=f"corpus.txt.*{message}"):
        read(write(content))


def test_an_endless_line_is_refused_without_reading_it_all(write):
    path = write(b"short\n" + b"word " * 200)
    with open(path, "r+b") as file:
        file.truncate(1 << 36)  # Sparse, so it takes no space.
    for stop in (None, 100):
        with pytest.raises(BertsmithError, match=r"line 2: .*16,000,000 characters"):
            read(path, stop=stop)


def test_zstandard_with_a_long_window_or_a_frame_to_skip(write, tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    content = compressor.compress(TEXT.encode()) + compressor.flush()
    (tmp_path / "text.zst").write_bytes(with_frame := b"P*M\x18\x04\0\0\0size" + content)
    assert read(write(content)) == read(tmp_path / "text.zst") == LINES
    with pytest.raises(BertsmithError, match=r"End its name in \.zst"):
        read(write(with_frame))


def test_remote_files():
    files.write_text("memory://corpus/text.txt", TEXT)
    assert read("memory://corpus/text.txt") == LINES
    assert read("memory://corpus/text.txt", start=1) == LINES[1:]


def test_finding_files(tmp_path):
    for name in ("b.txt", "a/2", "a/1", ".hidden", "empty/.keep"):
        files.write_text(str(tmp_path / name), "text")
    expected = [str(tmp_path / name) for name in ("a/1", "a/2", "b.txt")]
    assert (
        corpus_files.find_files(str(tmp_path))
        == corpus_files.find_files(f"{tmp_path}/a,{tmp_path}/*.txt")
        == expected
    )
    assert corpus_files.find_files(f"{tmp_path}/**") == expected
    assert corpus_files.find_files(f"{tmp_path}/b.txt,{tmp_path}/b.txt") == expected[2:] * 2
    with pytest.raises(BertsmithError, match=r"nothing matches .*\*\.gz"):
        corpus_files.find_files(f"{tmp_path}/a,{tmp_path}/*.gz")
    with pytest.raises(BertsmithError, match="no files"):
        corpus_files.find_files(f"{tmp_path}/empty")


@pytest.mark.parametrize("encoding", ["klingon", "base64"])
def test_an_unknown_encoding_is_refused(encoding):
    with pytest.raises(BertsmithError, match=f"--input_encoding={encoding}"):
        corpus_files.CorpusOptions(input_file="a", input_encoding=encoding)
