import gzip
import html
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.readers import markup
from bertsmith.readers.data_file import DataFile
from tests.data.support import FIXTURES

PAGE = """<!DOCTYPE html>
<html><head><title>Ferries</title><style>p { color: red }</style>
<script>if (a < b) go("</p>");</script></head>
<body><nav><a href="/">Home</a></nav><h1>The crossing</h1><!-- draft -->
<p>The <b>fer</b>ry left at
dawn. Salt&nbsp;&amp; oars cost &lt; 9 €.<br>It rained.<ul><li>North<li>South</ul></body></html>"""
TEXT = "The crossing\nThe ferry left at dawn.\nSalt & oars cost < 9 €.\nIt rained.\nNorth\nSouth\n"
ARTICLES = """<?xml version="1.0" encoding="ISO-8859-1"?>
<set xmlns="urn:x"><article><title>Tides é</title><body><p><i>Neap</i> tides are <b>low</b>. They
return.</p><p><![CDATA[So 1 < 2.]]></p></body></article>
<article><title>Oars</title><p>They row.</p></article></set>"""


@pytest.fixture
def prepare(cli, tmp_path):
    def run(name, content, status=0, **flags):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        log = cli(
            "prepare", input_file=tmp_path / name, output_file=tmp_path / "out", status=status, **flags
        ).err
        assert (tmp_path / "out").exists() != bool(status)
        return log if status else (tmp_path / "out").read_text()

    return run


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("page.html", PAGE),
        ("page", "\n" + PAGE.replace("\n", "\r\n")),
        ("page.txt", PAGE.encode("utf-16")),
        ("page.htm.gz", gzip.compress(PAGE[PAGE.index("<h1>") :].encode())),
        ("page", '<?xml version="1.0"?>\n' + PAGE),
    ],
    ids=range(5),
)
def test_a_page_gives_its_prose(prepare, name, content):
    assert prepare(name, content) == TEXT


def test_xml_gives_a_document_for_each_record(prepare):
    expected = "Tides é\nNeap tides are low.\nThey return.\nSo 1 < 2.\n\nOars\nThey row.\n"
    assert prepare("set.xml", ARTICLES) == prepare("set", ARTICLES) == expected


def test_xml_reads_no_other_file_and_names_its_faults(prepare, tmp_path):
    (tmp_path / "secret").write_text("Hidden.")
    declared = f'<!DOCTYPE a [<!ENTITY x SYSTEM "file://{tmp_path}/secret">]>\n<a>&x;</a>'
    assert "a.xml, line 2: this is not well-formed" in prepare("a.xml", declared, status=1)
    assert "a.xml, line 3" in prepare("a.xml", "\n<a>\n<b>One.</a>", status=1)
    dump = '<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/"><page>[[A]]</page></mediawiki>'
    assert "WikiExtractor" in prepare("a.xml", dump, status=1)


@pytest.mark.parametrize("content", ["One.<br /><br />Two.", json.dumps({"text": "One.<br /><br />Two."})])
def test_tags_among_prose_need_a_decision(prepare, content):
    assert "--remove_markup to take it out, or --remove_markup=false" in prepare("raw", content, status=1)
    assert prepare("raw", content, remove_markup=True) == "One.\nTwo.\n"
    assert "<br /><br />" in prepare("raw", content, remove_markup=False)


@pytest.mark.parametrize("name", ["page.html", "page", "rows.jsonl", "rows.csv"])
def test_records_and_vocabularies_are_not_made_of_markup(cli, tmp_path, name):
    (path := tmp_path / name).write_text(
        {"rows.jsonl": '{"text": "One."}', "rows.csv": "text\nOne."}.get(name, PAGE)
    )
    assert "bertsmith prepare" in cli("vocab", input_file=path, output_dir=tmp_path / "vocab", status=1).err
    flags = {"vocab_file": FIXTURES / "vocab.txt", "output_file": tmp_path / "out"}
    assert "bertsmith prepare" in cli("create-data", input_file=path, status=1, **flags).err


@given(st.lists(st.text("ab<>&\"'中 ", min_size=1).map(str.strip).filter(bool), min_size=1), st.booleans())
def test_escaped_text_comes_back(paragraphs, is_xml):
    lines = ["<body>", *(f"<p>{html.escape(text)}</p>" for text in paragraphs), "</body>"]
    assert (
        list(filter(None, markup.page_lines(DataFile("f"), enumerate(lines, 1), is_xml=is_xml))) == paragraphs
    )
