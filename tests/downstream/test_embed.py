import functools
import gzip
import io
import itertools
import json
import sys

import numpy as np
import pytest

from bertsmith.downstream.embed import embed, embed_stream
from bertsmith.errors import BertsmithError
from bertsmith.readers.texts import TextsOptions
from tests.formats.models import random_model, reference, save_run
from tests.text.saving import parquet

close = functools.partial(np.testing.assert_allclose, atol=1e-4)

LINES = {
    "The cat sat on the mat.": "[CLS] the cat sat on the mat . [SEP]",
    "": "[CLS] [SEP]",
    "北京\u2028café": "[CLS] 北 京 cafe [SEP]",
    "the dog ||| ran": "[CLS] the dog [SEP] ran [SEP]",
    "dogs": "[CLS] dog ##s [SEP]",
}
TEXT = "\n".join(LINES) + "\n"


@pytest.fixture(scope="module")
def layers(model):
    """For each line, [layers, length, hidden]."""
    return [reference(model, tokens).layers for tokens in LINES.values()]


@pytest.fixture(scope="module")
def means(layers):
    return [outputs[-1].mean(0) for outputs in layers]


@pytest.fixture
def command(cli, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").write_text(TEXT)
    defaults = {"checkpoint": run, "input_file": "in.txt", "output_file": "out.npy"}
    return lambda **flags: cli("embed", **defaults | flags)


def test_rows_keep_their_order_and_ignore_padding(model, means):
    close(embed(model, list(LINES) * 9, batch_size=2), means * 9)


def test_chosen_layers_are_joined_in_the_order_given(model, layers):
    expected = [np.concatenate([outputs[1, 0], outputs[0, 0]]) for outputs in layers]
    close(embed(model, LINES, layers=[-1, 0], pooling="cls"), expected)


def test_texts_are_streamed_and_the_longer_of_a_pair_is_cut(model):
    endless = itertools.repeat("a b c d e ||| f g")
    first = next(embed_stream(model, endless, max_seq_length=8))
    assert first.tokens == ["[CLS]", "a", "b", "c", "[SEP]", "f", "g", "[SEP]"]


def test_one_string_is_not_taken_for_a_list_of_characters(model):
    with pytest.raises(BertsmithError, match="Give a list of texts"):
        embed(model, "the cat")


def test_json_lines_of_tokens(command, layers, tmp_path):
    outcome = command(output_file="out.jsonl", pooling="tokens", layers="all")
    assert "Blank texts: 1." in outcome.err
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["line"], " ".join(row["tokens"])) for row in rows] == list(enumerate(LINES.values(), 1))
    for row, outputs in zip(rows, layers, strict=True):
        close(row["embeddings"], np.concatenate(outputs, -1))


def test_an_array_of_tokens_is_cut_and_padded(command, layers):
    assert "Texts cut to 6 tokens: 1." in command(pooling="tokens", max_seq_length=6).err
    array = np.load("out.npy")
    assert (array.shape, array.dtype) == ((5, 6, 16), np.float32)
    close(array[4], np.pad(layers[4][-1], ((0, 2), (0, 0))))


def test_files_saved_in_other_ways_give_the_same_rows(command, means, tmp_path):
    saved = [
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r").encode("utf-16"),
        gzip.compress(TEXT.rstrip().encode()),
    ]
    for number, data in enumerate(saved):
        (tmp_path / f"saved{number}").write_bytes(data)
    command(input_file="saved*")
    close(np.load("out.npy"), means * 3)


ROWS = [
    {"id": "a", "text": "The cat sat\non the mat.", "label": "x"},
    {"id": "b", "text": "dogs", "label": "y"},
]
TABLE = 'id,text,label\na,"The cat sat\non the mat.",x\nb,dogs,y\n'


@pytest.mark.parametrize(
    ("name", "content", "flags", "lines"),
    [
        ("in.csv", TABLE.encode(), {}, [2, 4]),
        ("in", gzip.compress(TABLE.encode()), {}, [2, 4]),
        ("in.txt", TABLE.replace("text", "words").encode(), {"text_column": "words"}, [2, 4]),
        ("in.csv", TABLE.partition("\n")[2].encode(), {"column_names": "id,text,label"}, [1, 3]),
        ("in", "\n".join(map(json.dumps, ROWS)).encode(), {}, [1, 2]),
        ("in.parquet", parquet(ROWS), {}, [1, 2]),
    ],
    ids=range(6),
)
def test_a_table_gives_a_vector_for_each_row(command, means, tmp_path, name, content, flags, lines):
    (tmp_path / name).write_bytes(content)
    assert command(input_file=name, output_file="out.jsonl", **flags).err.count("reading the text from") == 1
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(row["line"], row["id"]) for row in rows] == list(zip(lines, "ab", strict=True))
    close([row["embedding"] for row in rows], [means[0], means[4]])


def test_a_table_has_pairs_in_columns_and_can_be_read_as_lines(command, means, tmp_path):
    for name in ("in.csv", "in.txt"):
        (tmp_path / name).write_text("text,text_pair\nthe dog,ran\n")
    command(input_file="in.csv")
    close(np.load("out.npy"), [means[3]])
    for flags in ({"input_file": "in.csv", "plain_text": True}, {"input_file": "in.txt"}):
        command(**flags)
        assert len(np.load("out.npy")) == 2


@pytest.mark.parametrize(("header", "row"), [(b"id,text\n", b"1,cat\n"), (b"", b'{"text": "cat"}\n')])
def test_a_table_is_streamed(monkeypatch, header, row):
    source = io.BytesIO(header + row * 1_000_000)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(source)))
    texts = TextsOptions(input_file="-").texts(["-"])
    assert next(texts).texts == ("cat",) and source.tell() < 1e6


def test_the_length_follows_the_texts(cli, tmp_path):
    model = random_model(max_position_embeddings=200)
    assert len(next(embed_stream(model, ["cat " * 150])).tokens) == 152
    paths = {"input_file": tmp_path / "in.txt", "output_file": tmp_path / "out.npy"}
    for words, length in ((5, 128), (150, 152), (300, 200)):
        (tmp_path / "in.txt").write_text("cat " * words)
        cli("embed", checkpoint=save_run(model, tmp_path / "long"), pooling="tokens", **paths)
        assert np.load(tmp_path / "out.npy").shape == (1, length, 16)


def test_standard_input_of_unknown_length(command, means, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(TEXT.encode() * 30))))
    command(input_file="-")
    close(np.load("out.npy"), means * 30)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (b"", {}, "in.txt is empty"),
        (b"cat\ncaf\xe9\n", {}, "in.txt, line 2"),
        (b"cat", {"layers": "2"}, "--layers is 2, but the model has 2"),
        (b"cat", {"output_file": "out.csv"}, ".npy or .jsonl"),
        (b"cat", {"input_file": "out.npy"}, "also an input"),
        (b"cat", {"output_file": "https://host.invalid/out.npy"}, "can only be read"),
    ],
)
def test_a_refusal_keeps_the_earlier_output(content, flags, message, command, tmp_path):
    (tmp_path / "in.txt").write_bytes(content)
    (tmp_path / "out.npy").write_text("earlier")
    assert message in command(status=1, **flags).err
    assert (tmp_path / "out.npy").read_text() == "earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.txt", "out.npy", "run"]


@pytest.fixture
def sentence_model(transformers_folder):
    def write(*kinds, pooling=None, **encoder):
        modules = [
            {"path": f"{i}_{kind}", "type": f"sentence_transformers.models.{kind}"}
            for i, kind in enumerate(kinds, 1)
        ]
        modules.insert(0, {"path": "", "type": "sentence_transformers.models.Transformer"})
        (transformers_folder / "1_Pooling").mkdir()
        contents = {"modules": modules, "1_Pooling/config": pooling or {}, "sentence_bert_config": encoder}
        for name, content in contents.items():
            (transformers_folder / f"{name}.json").write_text(json.dumps(content))
        return transformers_folder

    return write


def unit(vector):
    return vector / np.linalg.norm(vector)


def test_sentence_transformers_modules_are_the_defaults_and_flags_win(command, sentence_model, model, means):
    switches = {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
    folder = sentence_model("Pooling", "Normalize", pooling=switches, max_seq_length=5)
    assert "Texts cut to 5 tokens" in command(checkpoint=folder).err
    expected = unit(reference(model, "[CLS] the cat sat [SEP]").layers[-1, 0])
    close(np.load("out.npy")[0], expected)
    close(embed(folder, LINES)[0], expected)
    command(checkpoint=folder, pooling="mean", max_seq_length=128)
    close(np.load("out.npy"), list(map(unit, means)))
    close(embed(folder, LINES, pooling="mean", max_seq_length=128, normalize=False), means)


def test_a_newer_folder_names_its_pooling(sentence_model, layers):
    folder = sentence_model("Pooling", pooling={"pooling_mode": "max"})
    close(embed(folder, LINES), [outputs[-1].max(0) for outputs in layers])
