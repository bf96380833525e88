"""Reads a file for search: pairs of texts, judgements of ids as BEIR and TREC have them, or labelled texts.

A query with several matches and negatives becomes several examples, each with one match and one negative.
The shorter list starts again, so that each passage is in some example:

    q, matches [a, b], negatives [x, y, z]   becomes   (q, a, x), (q, b, y), (q, a, z)
"""

import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bertsmith.errors import BertsmithError
from bertsmith.files import kinds
from bertsmith.readers import delimited
from bertsmith.readers.data_file import DataFile, read_lines_unless_parquet
from bertsmith.readers.labelled import labelled_rows
from bertsmith.readers.labels import FLAGS, INTEGER, as_label, as_list
from bertsmith.readers.rows import BadRows, Rows, Text, as_text, open_json, open_parquet, open_rows
from bertsmith.readers.search_columns import SearchColumns, has_grade_of_zero
from bertsmith.readers.search_corpus import Passage, SearchCorpus, as_id, read_queries

logger = logging.getLogger(__name__)

# TREC's judgements have no header. A line has the query, an unused number, the passage and the grade.
_TREC_LINE = re.compile(r"\s*([^\s,]+)\s+(?:[QF]?\d[\d.]*)\s+(\S+)\s+(-?\d+)\s*")
_LINES_THAT_DECIDE = 20
_LIKE_AN_ID = re.compile(r"(?=.*\d)[A-Za-z0-9_.:#/-]+")
_LIKE_A_LIST = re.compile(r"""\s*\[\s*(['"{].*['"}](,\s*(None|null|nan))*\s*)?\]\s*""", re.DOTALL)


class SearchExample(NamedTuple):
    """A query, a passage and perhaps a hard negative. Or it is one text, which may have a label."""

    line: int
    texts: tuple[str, ...]
    label: str | None = None
    grade: int = 1  # It is 0 only for a query that has no match at all.
    # These two are set if the file has ids.
    query_id: str | None = None
    place_in_corpus: int | None = None


@dataclasses.dataclass
class _Judged:
    """A query with its passages. Each is a text, or else an id."""

    line: int
    query: str
    matches: list[tuple[str, int]]  # Each has its grade.
    negatives: list[str]


@dataclasses.dataclass(frozen=True)
class Collection:
    """The files in which ids are looked up. Each is read when it is first needed."""

    corpus_file: DataFile | None = None
    query_file: DataFile | None = None
    skip_bad_lines: bool | None = None

    @functools.cached_property
    def corpus(self) -> SearchCorpus | None:
        return (
            SearchCorpus(self.corpus_file, skip_bad_lines=self.skip_bad_lines) if self.corpus_file else None
        )

    @functools.cached_property
    def queries(self) -> dict[str, str]:
        return read_queries(self.query_file, skip_bad_lines=self.skip_bad_lines) if self.query_file else {}


def read_search(
    file: DataFile, chooser: SearchColumns, collection: Collection, lines: list[str] | None = None
) -> list[SearchExample]:
    """Returns a file's examples. It may be given the file's `lines`, if they are at hand."""
    if lines is None:
        lines = read_lines_unless_parquet(file)
    bad_rows = BadRows(chooser.columns.skip_bad_lines)
    if not chooser.columns.header and _is_trec(lines):
        judged = _by_query(_trec_rows(file, lines, bad_rows))
        are_ids = True
    else:
        found = open_rows(file, enumerate(lines, 1), chooser, bad_rows)
        if not found:
            return []
        roles = chooser.roles(found.table)
        if not roles:
            texts, _ = labelled_rows(file, found, chooser.columns, bad_rows)
            return [SearchExample(text.line, text.texts, text.label) for text in texts]
        judged = list(_table_rows(file, found, bad_rows))
        if roles.grade:
            judged = _by_query(judged)
        are_ids = roles.are_ids or _look_like_ids(judged) or _are_in_query_file(judged, collection)
        if not are_ids:
            _refuse_ids_as_negatives(file, judged)

    if are_ids:
        examples = _examples_of_ids(file, judged, collection, bad_rows)
    else:
        examples = [
            example
            for each in judged
            for example in _examples(
                each.line,
                each.query,
                [(Passage(text), grade) for text, grade in each.matches],
                list(map(Passage, each.negatives)),
            )
        ]
    bad_rows.report()
    return examples


def has_pairs(file: DataFile, lines: list[str], chooser: SearchColumns) -> bool:
    """Returns whether a file has the columns of pairs. Any other may be a table of texts, or plain text."""

    def header_names(line: str) -> list[str]:
        return delimited.header_names(line, lambda names: len(chooser.pairs_in(names)))

    is_table = bool(chooser.columns.header)
    kind = kinds.decide_kind(
        file.path, lines, kinds.ROWS_OR_LINES, is_table=is_table, header_names=header_names
    )
    if kind == "text":
        return False
    if kind == "csv":
        return bool(
            chooser.pairs_in(chooser.columns.header) or any(map(header_names, lines[:_LINES_THAT_DECIDE]))
        )
    table = (
        open_parquet(file, is_held=True)
        if kind == "parquet"
        else open_json(file, enumerate(lines, 1), _ignore)
    )
    if table:
        table.sample_names()
    return bool(table and chooser.pairs_in(table.names))


def _ignore(error: BertsmithError) -> None:
    """Passes over a bad row, which is reported when the file is read in earnest."""


def _is_trec(lines: list[str]) -> bool:
    top = list(itertools.islice(filter(str.strip, lines), _LINES_THAT_DECIDE))
    return bool(top) and all(map(_TREC_LINE.fullmatch, top))


def _trec_rows(file: DataFile, lines: list[str], bad_rows: BadRows) -> list[_Judged]:
    rows = []
    for number, line in enumerate(lines, 1):
        cells = _TREC_LINE.fullmatch(line)
        if cells:
            rows.append(_graded(number, cells[1], [cells[2]], int(cells[3])))
        elif line.strip():
            bad_rows(file.error(number, "this is not a judgement such as `12 0 doc7 1`. Correct it."))
    return rows


def _table_rows(file: DataFile, found: Rows, bad_rows: BadRows) -> Iterator[_Judged]:
    for row in found.rows:
        try:
            yield _table_row(file, found, row)
        except BertsmithError as error:
            bad_rows(error)


def _table_row(file: DataFile, found: Rows, row: Text) -> _Judged:
    query_cell, positive_cells, negative_cells = row.texts
    if _as_passages(file, row.line, query_cell) is not None:
        raise file.error(row.line, f"the {found.texts[0]} is a list. Give each row one query.")
    query = as_text(file, row.line, found.texts[0], query_cell)
    positives = _passages_in(file, row.line, positive_cells)
    negatives = _passages_in(file, row.line, negative_cells)
    objects = [
        each for cell in positive_cells if isinstance(cell, list) for each in cell if isinstance(each, dict)
    ]
    if any(map(has_grade_of_zero, objects)):
        raise file.error(
            row.line, "a passage among the matches says that it is none. Move it to the negatives."
        )
    has_empty_list = any(_as_passages(file, row.line, cell) == [] for cell in positive_cells)
    if not query.strip() or not (positives or has_empty_list):
        raise file.error(row.line, "a text is empty. Fill it in, or delete the row.")
    grade = _as_grade(file, row.line, found.labels[0], row.label) if found.labels else 1
    judged = _graded(row.line, query, positives, grade)
    judged.negatives += negatives
    return judged


def _graded(line: int, query: str, passages: list[str], grade: int) -> _Judged:
    if grade > 0:
        return _Judged(line, query, [(passage, grade) for passage in passages], [])
    return _Judged(line, query, [], passages)


def _as_grade(file: DataFile, line: int, name: str, value: Any) -> int:
    spelled = as_label(as_text(file, line, name, value))
    if spelled.lower() in FLAGS:
        return int(FLAGS[spelled.lower()])
    if not INTEGER.fullmatch(spelled):
        raise file.error(
            line,
            f"the {name} is {spelled[:40]!r}. A grade is a whole number, and 0 is no match. "
            "To learn scores, give --task=regress.",
        )
    return int(spelled)


def _passages_in(file: DataFile, line: int, cells: list[Any]) -> list[str]:
    """Returns the passages in some cells, each of which has none, one or a list."""
    passages = []
    for cell in cells:
        values = _as_passages(file, line, cell)
        for value in [cell] if values is None else values:
            if isinstance(value, dict) and "text" in value:  # DPR and Tevatron write passages so.
                body = as_text(file, line, "text", value["text"])
                passages.append(f"{value.get('title') or ''} {body}".strip())
            elif value is not None:
                passages.append(as_text(file, line, "passage", value))
    return list(filter(str.strip, passages))


def _as_passages(file: DataFile, line: int, cell: Any) -> list[Any] | None:
    """Returns the items of a list, or of a cell that spells one. Any other cell gives None."""
    if not isinstance(cell, str):
        return as_list(cell)
    is_bracketed = cell.lstrip().startswith(("[", "('", '("', "{'", '{"'))
    values = as_list(cell) if is_bracketed else None
    if values is None and _LIKE_A_LIST.fullmatch(cell):
        raise file.error(line, f"{cell[:40]!r} is not a list of plain texts. Save the file as JSON Lines.")
    return values


def _by_query(rows: list[_Judged]) -> list[_Judged]:
    """Joins the rows of each query, so that the passages with a grade of 0 are its negatives."""
    by_query: dict[str, _Judged] = {}
    for row in rows:
        # An id may be spelt 7 in one row and 7.0 in another.
        joined = by_query.setdefault(as_label(row.query), _Judged(row.line, row.query, [], []))
        joined.matches += row.matches
        joined.negatives += row.negatives
    return list(by_query.values())


def _look_like_ids(judged: list[_Judged]) -> bool:
    """Returns whether all the passages are like `7` or `doc-7`. A query may be a code, but not a number."""
    passages = [passage for each in judged for passage, _ in each.matches]
    are_queries_numbers = all(INTEGER.fullmatch(as_label(each.query)) for each in judged)
    return bool(passages) and (are_queries_numbers or all(_LIKE_AN_ID.fullmatch(p.strip()) for p in passages))


def _are_in_query_file(judged: list[_Judged], collection: Collection) -> bool:
    """Returns whether all the queries are ids of --query_file. Ids may be words, such as a page's title."""
    return bool(judged) and all(as_label(each.query) in collection.queries for each in judged)


def _refuse_ids_as_negatives(file: DataFile, judged: list[_Judged]) -> None:
    negatives = [negative for each in judged for negative in each.negatives]
    if negatives and all(_LIKE_AN_ID.fullmatch(negative.strip()) for negative in negatives):
        raise BertsmithError(
            f"The negatives in {file} are ids, such as {negatives[0][:40]!r}, but the passages are texts. "
            "Put their texts in their place, or name only --text_column and --text_pair_column."
        )


def _examples_of_ids(
    file: DataFile, judged: list[_Judged], collection: Collection, bad_rows: BadRows
) -> list[SearchExample]:
    if not (collection.corpus_file and collection.query_file):
        raise BertsmithError(
            f"{file} has ids where texts would be, such as {judged[0].query[:40]!r} for a query. "
            "Give the passages as --corpus_file and the queries as --query_file, each with its id."
        )
    assert collection.corpus

    def id_of(cell: str) -> str:
        return as_id(file, 1, "id", cell)

    wanted = {id_of(id) for each in judged for id in (*(id for id, _ in each.matches), *each.negatives)}
    passages = collection.corpus.look_up(wanted)
    examples = []
    for each in judged:
        query_id = id_of(each.query)
        if query_id not in collection.queries:
            problem = f"the query {query_id[:40]!r} is not in {collection.query_file}. Check --query_file."
            bad_rows(file.error(each.line, problem))
            continue
        matches = []
        for id, grade in each.matches:
            if id_of(id) in passages:
                matches.append((passages[id_of(id)], grade))
            else:
                problem = f"this query's passage {id[:40]!r} is not in {collection.corpus_file}."
                bad_rows(file.error(each.line, f"{problem} Check --corpus_file."))
        # A negative that the corpus lacks could not be ranked anyway.
        negatives = [passages[id] for id in map(id_of, each.negatives) if id in passages]
        own = _examples(each.line, collection.queries[query_id], matches, negatives)
        examples += [example._replace(query_id=query_id) for example in own]
    return examples


def _examples(
    line: int, query: str, matches: list[tuple[Passage, int]], negatives: list[Passage]
) -> list[SearchExample]:
    """Returns a query's examples. Without any match, each has a negative as its passage, with grade 0."""
    if not matches:
        return _examples(line, query, [(passage, 0) for passage in negatives], []) if negatives else []
    examples = []
    for index in range(max(len(matches), len(negatives))):
        passage, grade = matches[index % len(matches)]
        texts = [query, passage.text]
        if negatives:
            texts.append(negatives[index % len(negatives)].text)
        examples.append(
            SearchExample(line, tuple(texts), grade=grade, place_in_corpus=passage.place_in_corpus)
        )
    return examples


def count_unmatched(examples: list[SearchExample]) -> int:
    """Returns how many queries have no match at all."""
    matched = {example.texts[0] for example in examples if example.grade}
    unmatched = {example.texts[0] for example in examples} - matched
    return len(unmatched)
