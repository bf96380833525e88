"""The text on which tokenizers are compared with their peers."""

import os
import pydoc_data.topics

from bertsmith.data.corpus_files import find_files
from bertsmith.files.lines import read_lines
from tests.data.support import FIXTURES


def real_lines():
    """Those of the files or folders in $BERTSMITH_CORPUS, or else of Python's manual and our sample."""
    if paths := os.environ.get("BERTSMITH_CORPUS"):
        return [line for path in find_files(paths) for batch in read_lines(path) for line in batch]
    return "\n".join([*pydoc_data.topics.topics.values(), (FIXTURES / "corpus.txt").read_text()]).splitlines()
