"""What a file is, by its name and its beginning."""

import re

from bertsmith.errors import BertsmithError

PARQUET = b"PAR1\x15"

_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or an Office document. Extract its text first",
    PARQUET: "a Parquet table. Take its text out with `bertsmith prepare`, which needs it as a plain file",
    rb"ARROW1\0|\xff\xff\xff\xff": "an Arrow table. Save it as Parquet, with `Dataset.to_parquet`",
    rb"[P-_]\*M\x18": "compressed with Zstandard. End its name in .zst",
    rb"%PDF-\d": "a PDF. Extract its text first",
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive. Extract its files first",
}
_RAW_FORMATS = {
    "wikiextractor": ((), r"<doc id="),
    "jsonl": (("json", "jsonl", "ndjson"), r'\[$|(\[\s*)?\{\s*("[^"]*"\s*:|$)'),
    "html": (("html", "htm", "xhtml"), r"(<\?xml[^>]*>\s*)?<(!doctype html|html|head|body)\b"),
    "xml": (("xml",), r"<\?xml\b"),
}


def raw_format(path: str, first_line: str) -> str | None:
    """The format of a file whose text is wrapped in markup or JSON, by its name or its beginning."""
    for kind, (extensions, beginning) in _RAW_FORMATS.items():
        if re.match(beginning, first_line.strip(), re.IGNORECASE) or extension_of(path) in extensions:
            return kind
    return None


def extension_of(path: str) -> str:
    """Without that of a compression."""
    named = re.search(r"\.(\w+?)(\.(gz|bz2|xz|zstd?))?$", path.lower())
    return named[1] if named else ""


def refuse_binary(name: str, head: bytes, encoding: str) -> None:
    for signature, kind in _NOT_TEXT.items():
        if re.match(signature, head):
            raise BertsmithError(f"{name} is {kind}.")
    if head.decode(encoding, "replace").count("\0") > max(2, len(head) // 5):
        raise BertsmithError(
            f"{name} is full of zero bytes, so it is not {encoding} text. "
            "If it is UTF-16, pass --input_encoding=utf-16-le or utf-16-be."
        )
