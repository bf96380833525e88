"""Writes raw text to practise on: the prose of the manual and the docstrings that come with Python.

python scripts/sample_text.py OUTPUT.jsonl
"""

import ast
import json
import re
import sys
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

PROSE = re.compile(r"[A-Z][^=|>{]{30,}\.")


def pythons_own_texts():
    yield from topics.values()
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted([*library.glob("*.py"), *library.glob("*/*.py")]):
        if path.parent.name not in ("test", "pydoc_data", "encodings", "site-packages"):
            nodes = ast.walk(ast.parse(path.read_bytes()))
            documented = (n for n in nodes if isinstance(n, ast.Module | ast.ClassDef | ast.FunctionDef))
            yield "\n\n".join(ast.get_docstring(node) or "" for node in documented)


def write_sample_text(path):
    seen = set()  # Topics quote each other, and a repeated paragraph would not be held out.
    with open(path, "w", encoding="utf-8") as file:
        for text in pythons_own_texts():
            paragraphs = dict.fromkeys(" ".join(paragraph.split()) for paragraph in text.split("\n\n"))
            new = [each for each in paragraphs if each not in seen and PROSE.fullmatch(each)]
            seen.update(new)
            if len(new) > 1:
                print(json.dumps({"text": new}), file=file)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    write_sample_text(sys.argv[1])
