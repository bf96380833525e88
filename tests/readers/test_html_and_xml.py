import collections
import gzip
import html
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.readers import html_text, xml_text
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
        ("no-body.html", PAGE.replace("</head>", "").replace("<body>", "<main>")),
        ("custom.html", PAGE.replace("</head>", "").replace("<body>", "<my-app>")),
        ("page.xhtml", PAGE.replace("<h1>", '<script src="a.js"/><h1>')),
        ("frame.html", PAGE.replace("<h1>", "<iframe><p>No frames.</p></iframe><h1>")),
        ("page.xhtml", PAGE.replace("<h1>", '<NAV id="x"/><h1>')),
        ("noscript.html", PAGE.replace("<style>", "<noscript>Turn scripts on.</noscript><style>")),
    ],
    ids=range(11),
)
def test_a_page_gives_its_prose(prepare, name, content):
    assert prepare(name, content) == TEXT


def test_xml_gives_a_document_for_each_record(prepare):
    expected = "Tides é\nNeap tides are low.\nThey return.\nSo 1 < 2.\n\nOars\nThey row.\n"
    for name in ("set.xml", "set"):
        assert prepare(name, ARTICLES, text_column="title,p") == expected
    assert prepare("set.xml", ARTICLES, text_column="title") == "Tides é\n\nOars\n"


def test_xml_needs_its_elements_named(prepare):
    for flags in ({}, {"text_column": "title,para"}):
        assert "These hold the most text: p in body (55%), " in prepare(
            "set.xml", ARTICLES, status=1, **flags
        )


@pytest.mark.parametrize(
    ("content", "element", "expected"),
    [
        ("<d><s><w>It</w><w>left</w></s>\n<s>\n<w>Who</w>\n<w>?</w></s></d>", "s", "It left\nWho ?\n"),
        ("<b><part>Rules<p>Tie up</p><p>No dogs</p></part></b>", "part", "Rules\nTie up\nNo dogs\n"),
        ("<b><t>Drink H<sub>2</sub>O<note>cold</note></t></b>", "t", "Drink H2O cold\n"),
        (
            "<b><p>Read <title>Oars</title> to <name>Ann</name>'s son.</p></b>",
            "p",
            "Read Oars to Ann's son.\n",
        ),
        ('<b><p>A har<lb break="no"/>bour<lb/>wall (<abbr>HW</abbr>)</p></b>', "p", "A harbour wall (HW)\n"),
        (
            "<b><doc><title>Oars</title>Row<script>go()</script></doc><doc>Sail</doc></b>",
            "doc",
            "Oars\nRow\n\nSail\n",
        ),
        ('<!DOCTYPE b SYSTEM "b.dtd">\n<b><p>5&ndash;10&nbsp;mg</p></b>', "p", "5–10 mg\n"),
        (
            '<b xmlns:c="urn:c"><i><id>7</id><c:text>One.</c:text></i><i><c:text>Two.</c:text></i></b>',
            "c:text",
            "One.\n\nTwo.\n",
        ),
    ],
)
def test_the_words_of_xml_stay_as_they_were_meant(prepare, content, element, expected):
    assert prepare("a.xml", content, text_column=element) == expected


def test_an_entity_that_only_the_dtd_knows_is_refused(prepare):
    content = '<!DOCTYPE b SYSTEM "b.dtd">\n<b><p>By &publisher;.</p></b>'
    assert "a.xml, line 2" in prepare("a.xml", content, text_column="p", status=1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<tr><td>Monday</td><td>Closed</td></tr>", "Monday\nClosed\n"),
        ("Use the <iframe> tag.\nIt <b>works</b>.", "Use the tag.\nIt works.\n"),
        ("<!DOCTYPE html><head><title>Pier</title><main>It is open.", "It is open.\n"),
        ("A <b>Box<T></b> holds a Rc<Mutex<i32>> here.", "A Box<T> holds a Rc<Mutex<i32>> here.\n"),
        ("Write `<style>` and `</b>` <i>by hand</i>.", "Write `<style>` and `</b>` by hand.\n"),
        ("I don`t <b>like</b> it, and won`t go.", "I don`t like it, and won`t go.\n"),
        (
            "Ask <lee@example.org> or <b>see</b> <http://a/b=c/>",
            "Ask <lee@example.org> or see <http://a/b=c/>\n",
        ),
        ('It <ref>is</ref> <note id="1">open<pb/>.', "It is open.\n"),
    ],
)
def test_a_part_of_a_page_loses_no_text(prepare, text, expected):
    assert prepare("raw", json.dumps({"text": text}), remove_markup=True) == expected


def test_html_within_xml_needs_a_decision(prepare):
    feed = "<rss><item><about><![CDATA[<p>Salt &amp; <b>oars</b>.</p>]]></about></item></rss>"
    assert "--remove_markup to take it out" in prepare("feed.xml", feed, text_column="about", status=1)
    assert prepare("feed.xml", feed, text_column="about", remove_markup=True) == "Salt & oars.\n"


def test_so_do_entities_that_were_escaped_twice(prepare):
    feed = "<rss><item><about><![CDATA[It&#8217;s open.]]></about></item></rss>"
    assert "--remove_markup to take it out" in prepare("feed.xml", feed, text_column="about", status=1)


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
    found = html_text.page_lines("\n".join(lines))
    if is_xml:
        found = xml_text.element_lines(DataFile("f"), enumerate(lines, 1), ["p"], collections.Counter())
    assert list(filter(None, found)) == paragraphs
