"""Chooses the files that `prepare` reads, and where tasks may divide the large ones."""

import dataclasses
import functools
import itertools
import math
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from bertsmith import files
from bertsmith.corpus.prepare_options import PrepareOptions
from bertsmith.data.corpus_files import FoundFile, find_files_by_entry
from bertsmith.errors import BertsmithError
from bertsmith.files import kinds, lines
from bertsmith.jobs.input_files import InputFile, task_bytes_for
from bertsmith.readers.documents import DocumentReader

# These come with a data set or a web site, and are no part of its text.
_SIDE_FILE = re.compile(
    r"(readme([._-][a-z]{2})?|licen[cs]e(-\w+)?|copying|notice|citation|checksums?|(md5|sha\d*)(sums?)?)"
    r"(\.(txt|md|rst|html|cff|bib|json))?(\.gz)?"
    r"|(dataset_infos?|dataset_dict|state|manifest)\.json|_success|_(common_)?metadata"
    r"|requirements\.txt|makefile|robots\.txt|sitemap[\w-]*\.xml(\.gz)?|wget-log|thumbs\.db|desktop\.ini"
    r"|.*\.(md5|sha\d+|crc|lock|ya?ml|toml|py|pyc|css|m?js|map|wasm|webmanifest"
    r"|png|jpe?g|gif|svg|ico|webp|avif|bmp|tiff?|woff2?|[ot]tf|eot|mp[34]|webm|ogg|wav)"
)
_WGET_SUFFIX = re.compile(r"(\?.*|\.\d)$")  # wget keeps a URL's query, and numbers a second copy.
_FILES_THAT_SHOW_A_CRAWL = 100
_MIN_PAGES_OF_A_CRAWL = 10
_BYTES_SEARCHED_FOR_A_CUT = 1 << 20
# The reader knows a file by any of these extensions. Any other is looked at before the work begins.
_KNOWN_EXTENSIONS = {*kinds.DOCUMENTS.extensions, "parquet"}


class RawFiles(NamedTuple):
    read: list[FoundFile]
    left_out: list[FoundFile]


@files.listing_once()
def find_raw_files(options: PrepareOptions) -> RawFiles:
    """Returns the files to read, and those that came with them. A file that is named is always read."""
    named = set(files.split_list(options.input_file))
    raw_files = RawFiles([], [])
    for _, group in itertools.groupby(find_files_by_entry(options.input_file), lambda file: file.entry):
        found = list(group)
        left_out = _paths_to_leave_out(options, [file.path for file in found]) - named
        raw_files.read.extend(file for file in found if file.path not in left_out)
        raw_files.left_out.extend(file for file in found if file.path in left_out)
    return raw_files


def _paths_to_leave_out(options: PrepareOptions, paths: list[str]) -> set[str]:
    """Returns the side files of one entry of --input_file, unless it has nothing else."""
    others = [path for path in paths if not _has_side_files_name(path)]
    if not others:
        return set()
    if not _is_crawl(options, others):
        return set(paths) - set(others)
    # A site has files of every kind, under names that say little. Its text is in its pages and text files.
    texts = {path for path in others if kinds.extension_of(path) in kinds.NAMES_OF_PROSE}
    rest = [path for path in paths if path not in texts]
    are_pages = files.for_each(functools.partial(_is_page, options), rest)
    return {path for path, is_page in zip(rest, are_pages, strict=True) if not is_page}


def _has_side_files_name(path: str) -> bool:
    name = _WGET_SUFFIX.sub("", os.path.basename(path).lower())
    return _SIDE_FILE.fullmatch(name) is not None


def _is_crawl(options: PrepareOptions, paths: list[str]) -> bool:
    """Returns whether most of these files are web pages, and no flag asks for files of another kind."""
    if options.input_format != "auto" or options.text_column or len(paths) < _MIN_PAGES_OF_A_CRAWL:
        return False
    sample = paths[:: math.ceil(len(paths) / _FILES_THAT_SHOW_A_CRAWL)]
    return 2 * sum(files.for_each(functools.partial(_is_page, options), sample)) > len(sample)


def _is_page(options: PrepareOptions, path: str) -> bool:
    if not files.is_rereadable(path):
        return False
    # A page in another encoding is still a page, and reading it will say what to do.
    reader = DocumentReader(dataclasses.replace(options, on_bad_bytes="replace", remove_markup=None))
    try:
        kind = reader.kind_of(path)
    except BertsmithError:
        kind = None
    if kind is None:
        return kinds.DOCUMENTS.extensions.get(kinds.extension_of(path)) == "html"
    return kind == "html"


@files.listing_once()
def plan_input_files(options: PrepareOptions, paths: list[str]) -> list[InputFile]:
    """Returns the files with their cuts, and refuses now those that would stop the job hours later."""
    reader = DocumentReader(options)
    input_files = {path: InputFile.at(path) for path in paths}
    task_bytes = task_bytes_for(input_files[path] for path in paths)

    def with_cuts(path: str) -> InputFile:
        file = input_files[path]
        if not file.stamp:  # A look inside would use up a pipe.
            return file
        if kinds.extension_of(path) not in _KNOWN_EXTENSIONS and not kinds.is_named_as_prose(path):
            reader.kind_of(path)
        if file.size > task_bytes:
            document_end = reader.document_end(path)
            encoding = {"encoding": options.input_encoding, "on_bad_bytes": options.on_bad_bytes}
            if document_end and lines.probe(path, **encoding).can_split:
                return dataclasses.replace(file, cuts=list(_cuts(file, document_end, task_bytes)))
        return file

    return files.for_each(with_cuts, paths)


def _cuts(file: InputFile, document_end: re.Pattern[bytes], task_bytes: int) -> Iterator[int]:
    """Yields the first end of a document after each task's share of the bytes, if there is one nearby."""
    with files.open_binary(file.path) as binary:
        for offset in range(task_bytes, file.size, task_bytes):
            binary.seek(offset)
            found = document_end.search(binary.read(min(_BYTES_SEARCHED_FOR_A_CUT, task_bytes)))
            if found:
                yield offset + found.end()
