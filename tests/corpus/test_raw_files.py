"""Which files `prepare` takes for prose, and how it accounts for them."""

import gzip
import os
import random

import pytest

import bertsmith
from bertsmith import files
from tests.text.saving import parquet

PROSE = "The ferry left at dawn.\nIt came home.\n"
WARC = "WARC/1.0\r\nWARC-Type: warcinfo\r\n\r\nThe ferry left.\r\n"
SUBTITLES = "1\n00:00:01,000 --> 00:00:02,500\nThe ferry left.\n"


def write(folder, contents):
    for name, content in contents.items():
        with files.atomic_write(folder / name) as file:
            file.write(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize(
    "name",
    [
        "a.txt",
        "a.TXT.gz",
        "notes.md",
        "wiki_00.gz",
        "train.de",
        "train.cs",
        "wiki.train.raw",
        "news.2019",
        "README",
    ],
)
def test_the_usual_names_of_prose(prepare, tmp_path, name):
    write(tmp_path, {name: gzip.compress(PROSE.encode()) if name.endswith(".gz") else PROSE})
    assert prepare("", input_file=name).corpus == PROSE


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("crawl.warc.wet.gz", gzip.compress(WARC.encode()), "a tool such as datatrove"),
        ("crawl.txt", WARC, "a tool such as datatrove"),
        ("film.srt", SUBTITLES, "subtitles with their time codes"),
        ("film", SUBTITLES.replace("\n", "\r\n").encode("utf-8-sig"), "subtitles with their time codes"),
        ("film.txt", "WEBVTT\n\n00:01.000 --> 00:02.000\nThe ferry left.", "subtitles with their time codes"),
        ("letter.txt", r"{\rtf1\ansi The ferry left.}", "no kind that is known to be prose"),
        ("paper.tex", r"\section{Ferries} The ferry left.", "pass --input_format=text"),
        ("server.log", "12:00 GET /ferry", "pass --input_format=text"),
        ("shard.mds", b"\2\0\0\0X\0\0\0\xdc\0\0\0" + PROSE.encode() * 3, "is not text"),
        ("shard", random.Random(0).randbytes(1000), "is not text"),
        (
            "part.xml-p1p9.gz",
            gzip.compress(b'<mediawiki xmlns="urn:x">\n<page>[[A]]</page>'),
            "WikiExtractor",
        ),
        ("records", "<Set>\n<Record><Id>1</Id></Record>\n</Set>", "Id in Record"),
        ("film.txt", "0:00:01.000,0:00:03.000\nThe ferry left.", "subtitles with their time codes"),
        ("train.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        ("index.html", '<?xml version="1.0"?>\n<rss><item><link>a.org</link></item></rss>', "link in item"),
    ],
    ids=range(15),
)
def test_what_is_not_prose_stops_the_job(prepare, tmp_path, name, content, message):
    write(tmp_path / "in", {name: content, "a.txt": PROSE})
    assert message in prepare("", input_file="in", status=1).err
    assert sorted(os.listdir()) == ["in", "raw"]


@pytest.mark.parametrize("content", [WARC, SUBTITLES])
def test_no_vocabulary_is_learned_from_headers_or_time_codes(cli, tmp_path, content):
    write(tmp_path, {"raw": content})
    assert (
        "learned as language" in cli("vocab", input_file=tmp_path / "raw", output_dir=tmp_path, status=1).err
    )


def test_the_user_can_vouch_for_a_file(prepare, tmp_path):
    write(tmp_path, {"ferry.story": PROSE})
    assert prepare("", input_file="ferry.story", input_format="text").corpus == PROSE


def test_lines_may_begin_with_a_language_models_tokens(prepare):
    assert prepare("<unk>\n\n<unk> left at dawn.").corpus == "<unk>\n\n<unk> left at dawn.\n"


def test_markdown_may_begin_with_a_tag(prepare, tmp_path):
    write(tmp_path, {"notes.md": f"<Untitled>\n\n{PROSE}"})
    assert prepare("", input_file="notes.md").corpus == f"<Untitled>\n{PROSE}"


def test_a_crawl_gives_its_pages_and_its_texts(prepare, tmp_path):
    names = ["wiki/Node.js", "wiki/License", "view.php?img=a.png", *(f"{number}.html" for number in range(9))]
    pages = dict.fromkeys(names, "<!DOCTYPE html><p>A page.")
    others = {
        "css?family=Roboto": "@font-face { font-family: Roboto }",
        "app.js.1": "go()",
        "feed/index.html": '<?xml version="1.0"?>\n<rss><item><link>a.org</link></item></rss>',
        "fares.pdf": "%PDF-1.4",
        "robots.txt": "User-agent: *",
        "wp-json/1": '{"id": 1}',
    }
    write(tmp_path / "site", pages | others | {"zoo.txt": PROSE, "empty.html": ""})
    outcome = prepare("", input_file="site")
    assert outcome.corpus == "A page.\n\n" * 12 + PROSE
    assert "files in with text empty left out site 13 1 6" in outcome.words
    write(tmp_path / "site", {"latin": b"<!DOCTYPE html><p>Caf\xe9."})
    assert "latin, line 1: the byte 0xe9" in prepare("", input_file="site", status=1).err


def test_every_file_and_document_is_accounted_for(prepare, tmp_path):
    data_set = {
        "README.md": "---\nlicense: mit\n---\nThis is a card.",
        "SHA256SUMS": "00ff  data/0.parquet",
        "dataset_infos.json": "{}",
        "data/0.parquet": parquet([{"text": text} for text in (PROSE, None, PROSE)]),
    }
    site = {
        "a.html": "<p>We keep your name.",
        "b.html": "\n",
        "c.php?page=2": "<!-- cached -->\n<!DOCTYPE html><script>go()</script>",
        "logo.png": b"\x89PNG\0",
        "style.css?ver=3": "p { color: red }",
    }
    write(tmp_path / "set", data_set)
    write(tmp_path / "site", site)
    outcome = prepare("", input_file="set,site/*", deduplicate=True)
    assert outcome.corpus == f"{PROSE}\nWe keep your name.\n"
    assert "files in with text empty left out set 1 0 3 site/* 1 2 2" in outcome.words
    assert "documents in kept empty repeated set 1 1 1 site/* 1 0 0" in outcome.words
    assert "files without text site/b.html, site/c.php?page=2" in outcome.words
    assert "1 .md, 1 .json, 1 .png; first set/README.md" in outcome.words

    report = bertsmith.prepare(bertsmith.PrepareOptions(input_file="set,set/README.md", output_file="other"))
    assert report.entries["set"].files_left_out == ["set/SHA256SUMS", "set/dataset_infos.json"]
    assert report.documents.kept == 3


@pytest.mark.parametrize(
    "line",
    [
        "เรือข้ามฟากออกจากท่าเรือตอนเจ็ดโมงเช้า",
        "ເຮືອຂ້າມຟາກອອກຈາກທ່າເຮືອຕອນເຈັດໂມງເຊົ້າ",
        "کشتی صبح سات بجے بندرگاہ سے روانہ ہوئی۔",
    ],
)
def test_lines_without_a_latin_full_stop_are_not_taken_for_wrapped(prepare, line):
    assert prepare(f"{line}\n" * 6).corpus == f"{line}\n" * 6
