import gzip
import json
import os
import subprocess
import sys
import textwrap
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.readers import documents
from bertsmith.text import sentences
from tests.text.saving import parquet, zstd

FERRY = [
    "The ferry left at dawn, and Dr. Okafor watched the harbour shrink behind a low bank of cloud.",
    "Nobody on board had slept for more than 2.5 hours.",
    "Would the island still be there when they came?",
]
RAIN = [
    "今天早上下了一场很大的雨，街上几乎没有行人，店铺也都关着门。",
    "Mr. Li说：“我们明天再走！”",
    "大家都同意了。",
]
CORPUS = "\n".join(FERRY) + "\n\n" + "\n".join(RAIN) + "\n"
PARAGRAPHS = [" ".join(FERRY), "".join(RAIN)]


def wrap_chinese(text, width):
    return "\n".join(text[start : start + width] for start in range(0, len(text), width))


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("\n\n".join(PARAGRAPHS), {}),
        (CORPUS, {}),
        (f"\x1b[1;32m{PARAGRAPHS[0]}\x1b[0m\0\n\u200b\n\n\ufeff{PARAGRAPHS[1]}", {}),
        ("\n \n" + "\r\n\t\r\n\r\n".join(PARAGRAPHS), {}),
        (f"{textwrap.fill(PARAGRAPHS[0], 60)}\n\n{wrap_chinese(PARAGRAPHS[1], 20)}", {}),
        (f"{textwrap.fill(PARAGRAPHS[0], 15)}\n\n{PARAGRAPHS[1]}", {"hard_wrapped": True}),
        ("\n".join(PARAGRAPHS), {"document_boundary": "line"}),
        (gzip.compress("\n\n".join(PARAGRAPHS).encode("gbk")), {"input_encoding": "gbk"}),
        (json_lines({"text": text} for text in ["\n\n".join(FERRY), None, PARAGRAPHS[1]]), {}),
        (
            json_lines({"page": {"body": text}} for text in (FERRY, PARAGRAPHS[1])),
            {"text_column": "page.body"},
        ),
        ("".join(f'<doc id="1" title="A &amp; B">\nA & B\n\n{text}\n\n</doc>\n' for text in PARAGRAPHS), {}),
        (json.dumps([{"text": text} for text in PARAGRAPHS]), {}),
        (json.dumps([{"body": text} for text in PARAGRAPHS], indent=2), {"text_column": "body"}),
        (zstd.compress("\n\n".join(PARAGRAPHS).encode()), {}),
        (json_lines({"text": text} for text in [PARAGRAPHS[0], float("nan"), PARAGRAPHS[1]]), {}),
        (parquet([{"id": 1, "text": text} for text in [PARAGRAPHS[0], None, PARAGRAPHS[1]]]), {}),
        (parquet([{"page": {"body": text}} for text in (FERRY, RAIN)]), {"text_column": "page.body"}),
        ("Body,kind\n" + "".join(f'"{text}",body\n' for text in PARAGRAPHS), {"text_column": "body"}),
        ("id\ttext\n1\t" + "\nid\ttext\n2\t".join(PARAGRAPHS), {}),
        (
            "\n".join("\t".join(each) for each in (FERRY, RAIN)),
            {"column_names": "a,b,c", "text_column": "a,b,c"},
        ),
        ('text\n"' + '"\n"'.join(["\n".join(FERRY), PARAGRAPHS[1]]) + '"', {"input_format": "csv"}),
    ],
)
def test_every_form_of_the_same_text_gives_the_same_corpus(prepare, text, flags):
    assert prepare(text, **flags).corpus == CORPUS


@pytest.mark.parametrize(
    "expected",
    [
        ["他是射手。", "2009年他走了！", "iPod卖3.5元。", "She left.", "好吗？", "3个人。"],
        ["他说：“我走了。2010年再来。”", "后来他来了。"],
    ],
)
def test_chinese_sentences_may_start_with_digits_or_small_letters(expected):
    assert sentences.split_sentences("".join(expected)) == expected


def test_wikiextractors_json_gives_what_its_tags_give(prepare):
    text = "Salt &amp; Oars\n\nA R&amp;D shop. It keeps &lt; 9 boats &amp;amp; a\nHistory."
    tagged = prepare(f'<doc id="7" title="Salt &amp; Oars">\n{text}\n</doc>\n').corpus
    record = {"id": "7", "url": "https://example.org/wiki?curid=7", "title": "Salt &amp; Oars", "text": text}
    assert (
        prepare(json_lines([record])).corpus
        == tagged
        == "A R&D shop.\nIt keeps < 9 boats &amp; a\nHistory.\n"
    )
    assert "R&amp;D" in prepare(json_lines([record | {"url": "https://example.org/Salt"}])).corpus


WIKITEXT = (
    " \n = Oar = \n \n It is 2 @.@ 5 m long . It is hand @-@ made <unk> . \n \n = = Use = = \n \n Row . \n"
    " \n = Sail = \n \n Wind . \n"
)


@pytest.mark.parametrize(
    "content",
    [WIKITEXT, parquet([{"text": line.strip(" ") and f"{line}\n"} for line in WIKITEXT.split("\n")])],
)
def test_wikitext_has_a_document_for_each_article(prepare, content):
    assert prepare(content).corpus == "It is 2.5 m long .\nIt is hand-made .\nRow .\n\nWind .\n"


def test_a_tagging_files_sentences_stay_as_they_are(prepare):
    content = "# newdoc\n1 Oh O\n2 ! O\n3 Ada B-PER\n\n1 rows O\n\n-DOCSTART- O\n\n1 北 B-LOC\n2 京 I-LOC\n"
    assert prepare(content, input_format="conll").corpus == "Oh ! Ada\nrows\n\n北京\n"
    assert prepare(content, input_format="conll", text_column=3).corpus.startswith("O O B-PER\n")


@pytest.mark.parametrize("language", ["de", "de-AT", "DE", "deu", "de_DE.UTF-8"])
def test_a_language_has_several_codes(prepare, language):
    assert prepare("Am 3. Mai kam sie bzw. Ada. Gut.", language=language).corpus.count("\n") == 2


@pytest.mark.parametrize(
    ("text", "flags", "warning"),
    [
        (CORPUS, {"language": "sv"}, "--language=sv has no abbreviations of its own"),
        (
            CORPUS,
            {"text_column": "body", "input_format": "text"},
            "--text_column has no effect on input in the format text",
        ),
        (CORPUS, {"skip_bad_lines": True}, "--skip_bad_lines has no effect"),
        (CORPUS, {"random_seed": 1}, "--random_seed has no effect without --heldout_file"),
        (parquet([{"text": "One."}]), {"input_encoding": "gbk"}, "--input_encoding has no effect"),
        (WIKITEXT, {"hard_wrapped": True}, "--hard_wrapped has no effect"),
    ],
    ids=range(6),
)
def test_what_is_unlikely_to_be_meant_gets_a_warning(prepare, text, flags, warning):
    assert warning in prepare(text, **flags).err


def test_a_folders_files_are_listed_by_extension(prepare, tmp_path):
    (tmp_path / "texts").mkdir()
    for name in ("a.txt", "b.TXT", "one.column.csv", "letter"):
        (tmp_path / "texts" / name).write_text("One. Two.")
    (tmp_path / "texts/rows.tsv.zst").write_bytes(zstd.compress(b"my id\ttext\n1\tOne. Two."))
    outcome = prepare("", input_file="texts", output_file="corpus.zst")
    assert "2 .txt, 1 without an extension, 1 .csv, 1 .tsv.zst" in outcome.out
    assert "warning" not in outcome.err
    assert zstd.decompress((tmp_path / "corpus.zst").read_bytes()).decode() == "\n".join(["One.\nTwo.\n"] * 5)


def test_headings_are_not_joined_to_paragraphs(prepare):
    for paragraph in (PARAGRAPHS[0], textwrap.fill(PARAGRAPHS[0], 50)):
        assert prepare(f"The crossing\n{paragraph}").corpus.splitlines() == ["The crossing", *FERRY]


def test_a_files_end_ends_a_document(prepare, tmp_path):
    (tmp_path / "second").write_text(PARAGRAPHS[1])
    assert prepare(PARAGRAPHS[0], input_file="raw,second").corpus == CORPUS
    assert prepare("\n\n".join(FERRY), input_file="raw,second", document_boundary="file").corpus == CORPUS
    assert "Most documents have one sentence" in prepare("\n\n".join(FERRY)).err
    assert "one document" in prepare("\n".join(PARAGRAPHS)).err


@pytest.mark.parametrize("name", ["page.md", "page.rst"])
def test_a_file_of_markdown_is_one_document(prepare, tmp_path, name):
    (tmp_path / name).write_text("\n\n".join(PARAGRAPHS))
    assert prepare("", input_file=name).corpus == CORPUS.replace("\n\n", "\n")
    assert prepare("", input_file=name, input_format="text").corpus == CORPUS


def test_many_short_documents_in_a_text_file_may_be_its_paragraphs(prepare):
    text = "\n\n".join([PARAGRAPHS[0]] * 10)
    assert "If a file is one article or book" in prepare(text).err
    assert "If a file is one article or book" not in prepare(text, document_boundary="line").err
    assert "If a file is one article or book" not in prepare("\n\n".join(PARAGRAPHS)).err


def test_standard_input_to_a_compressed_file(tmp_path):
    command = [
        sys.executable,
        "-m",
        "bertsmith",
        "prepare",
        "--input_file=-",
        f"--output_file={tmp_path}/c.gz",
    ]
    subprocess.run(command, input=gzip.compress("\n\n".join(PARAGRAPHS).encode()), check=True)
    assert gzip.decompress((tmp_path / "c.gz").read_bytes()).decode() == CORPUS


@given(st.lists(st.text("aB1 中。.\"'(!?\u200b", max_size=12), max_size=12), st.integers(5, 60))
def test_splitting_loses_no_text(fragments, window):
    paragraph = " ".join("Mr. ".join(fragments).split())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sentences, "MAX_SENTENCE_CHARACTERS", window)
        split = sentences.split_sentences(paragraph)
    assert "".join(split).replace(" ", "") == paragraph.replace(" ", "")
    assert all(0 < len(sentence) <= window for sentence in split)


def test_decomposed_letters_give_the_corpus_of_composed_ones(prepare):
    text = "Tiếng Việt, café và 한국어.\n"
    assert prepare(unicodedata.normalize("NFD", text)).corpus == unicodedata.normalize("NFC", text)


def test_repeats_are_dropped_on_request(prepare):
    text = "\n\n".join([*PARAGRAPHS, "\n".join(FERRY).upper()])
    assert prepare(text).corpus.count("\n\n") == 2
    outcome = prepare(text, deduplicate=True)
    assert outcome.corpus == CORPUS
    assert "documents in kept repeated raw 2 1" in outcome.words


@pytest.mark.parametrize("part_characters", [10, 10_000])
def test_held_out_documents_are_whole_and_never_trained_on(prepare, tmp_path, monkeypatch, part_characters):
    monkeypatch.setattr(documents, "MAX_PART_CHARACTERS", part_characters)
    texts = [f"Boat {number} sailed away.\nIt came home." for number in range(400)]
    outcome = prepare("\n\n".join(texts * 2), heldout_file="heldout.txt", heldout_fraction=0.25)
    training, heldout = (
        c.strip().split("\n\n") for c in (outcome.corpus, (tmp_path / "heldout.txt").read_text())
    )
    assert sorted(training + heldout) == sorted(texts * 2)
    assert not set(training) & set(heldout)
    assert 150 < len(heldout) < 250


def test_a_small_corpus_still_holds_one_document_out(prepare, tmp_path):
    outcome = prepare(CORPUS, heldout_file="heldout.txt")
    assert {outcome.corpus, (tmp_path / "heldout.txt").read_text()} == {
        "\n".join(s) + "\n" for s in (FERRY, RAIN)
    }


def test_bad_lines_can_be_skipped(prepare):
    outcome = prepare('{"text": "Cut \\ud83d here."}\n{"text": 3}\n{"te', skip_bad_lines=True)
    assert outcome.corpus == "Cut \ufffd here.\n"
    assert "raw, line 2" in outcome.err
    assert "kept bad lines raw 1 2" in outcome.words
    assert (
        prepare('[log] Rows:\n{"text": "One."}', input_format="jsonl", skip_bad_lines=True).corpus == "One.\n"
    )
    outcome = prepare('id,text\n1,"Never closed\n2,One.\n3,Too,many\n4,Two.\n', skip_bad_lines=True)
    assert outcome.corpus == "One.\n\nTwo.\n"
    assert "kept bad lines raw 2 2" in outcome.words


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ('{"text": "One."}\n\n{"text": \n', {}, "raw, line 3: this is not valid JSON"),
        ('{"id": 1, "body": "One."}', {}, "Choose --text_column from: id, body"),
        ('[\n{"text": "One."},\n{"te\n]', {"skip_bad_lines": True}, "raw, line 3: this is not valid JSON"),
        ('{"text": "One."}\n["Two."]', {}, "raw, line 2: this is not an object"),
        (
            "1;One.\n2;Two.",
            {"text_column": "body"},
            "--text_column has no effect on input in the format text",
        ),
        ('<doc id="1">\nOne.\n</doc>\n<doc id="2">\nTwo', {}, "raw, line 4: this <doc> has no </doc>"),
        ('<doc id="1">\nOne.\n</doc>\nTwo.', {}, "raw, line 4: this text is outside"),
        (b"One.\ncaf\xe9", {}, "raw, line 2: the byte 0xe9"),
        ("id,body\n1,One.", {"input_format": "csv"}, "Choose --text_column from: id, body"),
        ("id,text\n1,One.\n2,Too,many", {}, "raw, line 3: this row has 3 columns"),
        (parquet([{"text": 1}]), {}, 'raw, row 1: the field "text" is not text'),
        ("One.", {"language": "german"}, "is not a language's code"),
        (" \n\n", {}, "there is no text in raw"),
        ("One.", {"heldout_file": "heldout.txt"}, "none to train on"),
        ("One.", {"sample_fraction": 10}, "between 0 and 1"),
        ("One.", {"heldout_fraction": 0.1}, "needs --heldout_file"),
        ("One.", {"heldout_file": "h.txt", "heldout_fraction": 10}, "between 0 and 1"),
        ("One.", {"heldout_file": "./corpus.txt"}, "is also written for --output_file"),
        ("One.", {"output_file": "./raw"}, "is also an input"),
        ("One.", {"output_file": "."}, "is not a file"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(prepare, text, flags, message):
    assert message in prepare(text, status=1, **flags).err
    assert os.listdir() == ["raw"]
