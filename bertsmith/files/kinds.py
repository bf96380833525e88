"""Decides what kind of file a user has given, by its name and its beginning.

`decide_kind` is the only place that decides. Commands differ in what they can read, and in how far they
trust a file's name. Each says so in an `Expectation`, and all of those are listed here.
"""

import dataclasses
import itertools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal

from bertsmith.files.paths import is_remote
from bertsmith.files.storage import is_rereadable, open_for_parts

# "csv" is any table with a separator between its cells, and "jsonl" is also a JSON array of objects.
# No command reads the last three kinds.
Kind = Literal[
    "text",
    "csv",
    "jsonl",
    "parquet",
    "html",
    "xml",
    "conll",
    "wikiextractor",
    "wikitext",
    "crawl",
    "subtitles",
    "unknown",
]

_LINES_THAT_BEGIN = 5
_CHARACTERS_THAT_BEGIN = 2000

PARQUET_SIGNATURE = b"PAR1\x15"
WIKITEXT_TITLE = re.compile(r" = [^=].* =\s*$")

_SUBTITLES = (
    r"WEBVTT\b|\[Script Info\]|\{\d+\}\{\d+\}|(\d+\s*\n)?\d+:[\d:]+[,.]\d+( *--> |,\d+:[\d:]+\.\d+\n)"
)
_RTF_LATEX_SCRIPT_OR_MAIL = r"\{\\rtf|\\documentclass|#!/|From \S+@\S+ +\w{3} \w{3} "
# How the first lines of each kind begin. The first kind that a file's lines or its name suggest wins.
_BEGINNINGS: dict[Kind, re.Pattern[str] | None] = {
    "crawl": re.compile(r"WARC/\d"),
    "subtitles": re.compile(_SUBTITLES),
    "unknown": re.compile(_RTF_LATEX_SCRIPT_OR_MAIL),
    "wikitext": re.compile(WIKITEXT_TITLE.pattern, re.MULTILINE),
    "wikiextractor": re.compile(r"\s*<doc id=", re.IGNORECASE),
    "jsonl": re.compile(r'\s*(\[$|(\[[ \t]*)?\{[ \t]*("[^"\n]*"\s*:|$))', re.MULTILINE),
    "html": re.compile(r"(?is)\s*(<\?xml[^>]*>\s*|<!--.*?-->\s*)?<(!doctype html|html|head|body)\b"),
    "xml": re.compile(r"(?i)\s*(<\?xml\b|<!doctype\s|<[\w:.-]+\s[^<>]*\bxmlns\b|<mediawiki\b)"),
    "conll": None,  # A word and its tag could be the first line of any text.
}
_UNREAD_KINDS: set[Kind] = {"crawl", "subtitles", "unknown"}
# A crawler saves a feed as index.html, and the feed may quote HTML.
_FEED = re.compile(r"\s*(<\?xml[^>]*>\s*)*<(rss|feed|rdf:RDF|urlset|sitemapindex)\b")
# XML without a declaration may begin with a line of tags that are neither HTML's nor a language model's.
_BARE_ROOT = re.compile(
    r"(?i)\s*(<(?!(p|div|br|span|h[1-6]|[ou]l|table|section|article|main|pre|s|unk)\b)[a-z][^<>]*>\s*)+(\n|$)"
)
_HTML_ROOT = re.compile(r"<(!doctype )?html\b", re.IGNORECASE)

_TEXT_NAMES: dict[str, Kind] = {"txt": "text"}
_TABLE_NAMES: dict[str, Kind] = {"csv": "csv", "tsv": "csv"}
_JSON_NAMES: dict[str, Kind] = {"json": "jsonl", "jsonl": "jsonl", "ndjson": "jsonl"}
_MARKUP_NAMES: dict[str, Kind] = {"html": "html", "htm": "html", "xhtml": "html", "xml": "xml"}
_CONLL_NAMES: dict[str, Kind] = dict.fromkeys(("conll", "conllu", "iob", "iob2", "bio"), "conll")
# In these formats a blank line divides paragraphs, and a file is one document.
NAMES_OF_ARTICLES = {"md", "markdown", "rst"}
NAMES_OF_PROSE = {"txt", "text", *NAMES_OF_ARTICLES}
# Corpora also end in these, in a number, in a language's code or in nothing.
_NAMES_OF_CORPORA = {
    *("raw", "tokens", "tok", "seg", "train", "dev", "valid", "test", "src", "tgt", "trg", "story"),
    *("shuffled", "deduped"),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Expectation:
    """What a command looks for in a file. A file that shows none of it is plain text."""

    kinds: Collection[Kind]  # The kinds that it tells apart, besides "text" and "csv".
    extensions: Mapping[str, Kind]  # The kind that each extension stands for.
    # Whether a .csv or .tsv file is plain text if it has just one column and no header.
    allows_text_named_as_table: bool = False
    # Whether a file that shows nothing else is plain text only under a name that prose has.
    needs_name_of_prose: bool = False


# `create-data` and `vocab` read only prose. They tell the other kinds apart to refuse them.
PROSE = Expectation(
    kinds={"wikiextractor", "jsonl", "html", "xml", *_UNREAD_KINDS},
    extensions=_TEXT_NAMES | _TABLE_NAMES | _JSON_NAMES | _MARKUP_NAMES,
)
# `prepare` reads every kind. It has --input_format, so the name .txt need not vouch for plain text.
DOCUMENTS = Expectation(
    kinds={"parquet", "wikitext", "wikiextractor", "jsonl", "html", "xml", "conll", *_UNREAD_KINDS},
    extensions=_TABLE_NAMES | _JSON_NAMES | _MARKUP_NAMES | _CONLL_NAMES,
    allows_text_named_as_table=True,
    needs_name_of_prose=True,
)
# The commands that run a model read rows. A name says only that a file is a table, and not its syntax.
ROWS = Expectation(
    kinds={"parquet", "jsonl"},
    extensions=_TEXT_NAMES | _TABLE_NAMES | dict.fromkeys(_JSON_NAMES, "csv"),
)
# A file of texts that may be either a table or a text on each line, as unlabelled texts and passages are.
ROWS_OR_LINES = Expectation(
    kinds={"parquet", "jsonl"},
    extensions=_TABLE_NAMES | dict.fromkeys(_JSON_NAMES, "csv"),
    allows_text_named_as_table=True,
)
# `prepare --exclude_file` takes the file of any task.
ANY_TASK = Expectation(kinds={"jsonl"}, extensions=_TABLE_NAMES | _JSON_NAMES)


def decide_kind(
    path: str,
    first_lines: Sequence[str],
    expected: Expectation,
    *,
    is_table: bool = False,
    header_names: Callable[[str], Sequence[str]] = lambda line: (),
) -> Kind:
    """Returns the kind of a file, given its first lines. A Parquet file has no lines.

    `is_table` says that the user or the task has ruled plain text out. `header_names` returns the cells
    of a line that names the columns which the command needs, and nothing for any other line.
    """
    if "parquet" in expected.kinds and is_parquet(path):
        return "parquet"

    extension = extension_of(path)
    kind_by_name = expected.extensions.get(extension)
    if kind_by_name == "text" and not is_table:
        return "text"

    top = list(itertools.islice(filter(str.strip, first_lines), _LINES_THAT_BEGIN))
    first_line = top[0] if top else ""
    top_text = "\n".join(line[:_CHARACTERS_THAT_BEGIN].rstrip() for line in top)
    if "xml" in expected.kinds and _FEED.match(top_text):
        return "xml"
    for kind, beginning in _BEGINNINGS.items():
        begins_so = beginning is not None and beginning.match(top_text)
        if kind in expected.kinds and (begins_so or kind == kind_by_name):
            is_xhtml = kind == "xml" and _HTML_ROOT.search("".join(first_lines))
            return "html" if is_xhtml else kind

    if "xml" in expected.kinds and extension not in NAMES_OF_PROSE and _BARE_ROOT.match(top_text):
        return "xml"
    if is_table:
        return "csv"
    names = header_names(first_line)
    if kind_by_name != "csv":
        # Prose can have the word "text" between commas, but its other cells then have spaces.
        is_header = len(names) > 1 and not any(" " in name for name in names)
        if is_header:
            return "csv"
        return "text" if is_named_as_prose(path) or not expected.needs_name_of_prose else "unknown"
    if expected.allows_text_named_as_table and not names:
        separators = "\t" if extension == "tsv" else "[\t,;|]"
        return "csv" if re.search(separators, "".join(first_lines)) else "text"
    return "csv"


def is_parquet(path: str) -> bool:
    """Returns whether a file is Parquet, which has to be known before it is opened as text."""
    # A look inside would use up a pipe. At a URL it takes requests, so there an extension is believed.
    if not is_rereadable(path) or (is_remote(path) and extension_of(path)):
        return path.lower().endswith((".parquet", ".parq", ".pq"))
    with open_for_parts(path) as file:
        return file.read(len(PARQUET_SIGNATURE)) == PARQUET_SIGNATURE


def is_named_as_prose(path: str) -> bool:
    extension = extension_of(path)
    if extension in NAMES_OF_PROSE | _NAMES_OF_CORPORA or not extension or extension.isdecimal():
        return True
    import langcodes  # It is slow to import, and every command imports this module.

    return len(extension) == 2 and langcodes.tag_is_valid(extension)


def extension_of(path: str) -> str:
    """Returns a file's extension in lower case, without that of a compression: "csv" for a.CSV.gz."""
    uncompressed = re.sub(r"\.(gz|bz2|xz|zstd?)$", "", path.lower())
    match = re.search(r"\.(\w+)$", uncompressed)
    return match[1] if match else ""
