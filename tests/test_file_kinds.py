"""What kind a file is, for each command that asks."""

import pytest

from bertsmith.files import kinds

JSON = '{"text": "One."}'
PAGE = "<html><body>One.</body></html>"


def header_names(line):
    names = line.split(",")
    return names if "text" in names else []


@pytest.mark.parametrize(
    ("name", "content", "as_prose", "as_documents", "as_rows"),
    [
        ("a", "One, two.", "text", "text", "text"),
        ("a", JSON, "jsonl", "jsonl", "jsonl"),
        ("a.txt", JSON, "text", "jsonl", "text"),
        ("a.csv.gz", JSON, "jsonl", "jsonl", "jsonl"),
        ("a.json", "text,label", "jsonl", "jsonl", "csv"),
        ("a.json", PAGE, "jsonl", "jsonl", "csv"),
        ("a", PAGE, "html", "html", "text"),
        ("a.xml", f"<?xml version='1.0'?>\n{PAGE}", "html", "html", "text"),
        ("a", "<?xml version='1.0'?>\n<a/>", "xml", "xml", "text"),
        ("a", '<doc id="1">', "wikiextractor", "wikiextractor", "text"),
        ("a", " = Title = ", "text", "wikitext", "text"),
        ("a.conll", "One O", "text", "conll", "text"),
        ("a.CSV", "One.\nTwo.", "csv", "text", "csv"),
        ("a.csv", "text\nOne.", "csv", "csv", "csv"),
        ("a.tsv", "One, two.", "csv", "text", "csv"),
        ("a", "\nid,text", "text", "csv", "csv"),
        ("a", "Of this,text,and others", "text", "text", "text"),
    ],
)
def test_the_name_and_the_beginning_decide(name, content, as_prose, as_documents, as_rows):
    lines = content.split("\n")
    assert kinds.decide_kind(name, lines, kinds.PROSE) == as_prose
    assert kinds.decide_kind(name, lines, kinds.DOCUMENTS, header_names=header_names) == as_documents
    assert kinds.decide_kind(name, lines, kinds.ROWS, header_names=header_names) == as_rows


@pytest.mark.parametrize(("first_line", "kind"), [("One.", "csv"), (JSON, "jsonl")])
def test_a_file_that_must_be_a_table_is_one_whatever_its_name(first_line, kind):
    assert kinds.decide_kind("a.txt", [first_line], kinds.ROWS, is_table=True) == kind


def test_a_local_file_is_parquet_by_its_content_and_a_remote_one_by_its_name(tmp_path):
    (tmp_path / "a.txt").write_bytes(kinds.PARQUET_SIGNATURE)
    (tmp_path / "a.parquet").write_text("text,label")
    assert kinds.decide_kind(str(tmp_path / "a.txt"), [], kinds.ROWS) == "parquet"
    assert not kinds.is_parquet(str(tmp_path / "a.parquet"))
    assert kinds.is_parquet("memory://a.parquet")
