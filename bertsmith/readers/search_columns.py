"""Chooses which of a table's columns hold the query, its matches, its negatives and a grade.

A column that is passed over could say that a pair is no match, or could hold further passages. So unless the
user has named the columns, each one must be either read or known to be harmless.
"""

import dataclasses
import logging
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from bertsmith.errors import listing
from bertsmith.readers import delimited
from bertsmith.readers.columns import Columns, is_prose, name_columns
from bertsmith.readers.delimited import Record, name_key
from bertsmith.readers.rows import Choice, Table, Text, none_if_missing

logger = logging.getLogger(__name__)

# All the names here are keys, as `name_key` makes them.
_QUERIES = ("query", "question", "anchor")
_PASSAGES = ("passage", "document", "answer", "context")
_OF_TEXTS = "(passages?|ctxs?|contexts?|documents?|docs?|texts?|answers?)?"
_POSITIVE = re.compile(rf"(pos|positives?){_OF_TEXTS}\d*")
_NEGATIVE = re.compile(rf"(hard)?(negs?|negatives?){_OF_TEXTS}(ids?)?\d*")
_OTHER_PAIRS = (
    ("premise", "hypothesis"),
    ("text", "textpair"),
    ("texta", "textb"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("sentencea", "sentenceb"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("#1string", "#2string"),
)
_QUERY_IDS = ("queryid", "qid", "topicid")
_PASSAGE_IDS = ("corpusid", "docid", "documentid", "passageid", "pid", "docno", "positiveid", "posid")
_GRADES = ("score", "relevance", "rel", "grade", "label", "judgement", "judgment")
_HARMLESS = re.compile(
    r"idx|index(level\d+)?|unnamed:\d+|iteration|q0|title|url|link|source|data(set)?|file(name)?|split"
    r"|lang(uage)?|domain|topic|subject|(query|question|q)?type|task|year|date|time(stamp)?|(crea|upda)tedat"
    r"|meta(data)?|prompt|instruction|answers|(pos|neg)scores"
)
# This is matched with the name as it is spelt, since the key of `valid` ends as that of `val_id` does.
_ID_NAME = re.compile(r"(?i:(.*[\W_]|doc|query|passage|q|p|pm|gu|uu)?ids?)|.*[a-z]I[Dd]s?")
# A column with one of these in its name is never harmless, whatever else its name says.
_NAMES_A_GRADE = re.compile("label|relevan|grade|judge?ment")
_NAMES_A_PASSAGE = re.compile("answer|passage|negative|positive|distractor")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?")
_VERDICT = re.compile(r"true|false|yes|no|(ir)?relevant|pos(itive)?|neg(ative)?|entailment|contradiction")
_MOST_VALUES_OF_A_JUDGEMENT = 10


class Roles(NamedTuple):
    """The names of a table's columns, by what they hold."""

    query: str
    positives: list[str]
    negatives: list[str]
    grade: str | None = None
    are_ids: bool = False  # The names say that the cells are ids, and not texts.


@dataclasses.dataclass(frozen=True)
class SearchColumns:
    """The `ColumnChooser` of search. It leaves a table of single texts with labels to `columns`.

    The texts of a pair's row are its query's cell, a list of its positives' cells and one of its negatives'.
    """

    columns: Columns
    negatives: Sequence[str] = ()  # The user has named these.
    are_remembered_settled: bool = False  # The remembered names were given for this very file.
    is_any_column_harmless: bool = False  # So it is where only the texts count, and not which of them match.

    def rules(self) -> delimited.Rules:
        return dataclasses.replace(self.columns.rules(), known_names=self.known_names)

    def known_names(self, header: Sequence[str]) -> int:
        return 2 if self.pairs_in(header) else self.columns.known_names(header)

    def pairs_in(self, header: Sequence[str]) -> list[Roles]:
        """Returns each way in which a header's columns could be read as pairs."""
        given = self.columns.texts
        if given:
            return _named_pair(header, [*given, *self.negatives])
        return _named_pair(header, self.columns.remembered) or _usual_pairs(header) or _id_pairs(header)

    def choose(self, table: Table) -> Choice:
        table.sample_names()
        roles = self.roles(table)
        if not roles:
            if len(self.columns.texts) > 1 or not self.columns.known_names(table.names):
                self._refuse_missing_columns(table)
            return self._choose_labelled_texts(table)

        read = [roles.query, *roles.positives, *roles.negatives, *filter(None, [roles.grade])]
        for name in read:
            if table.names.count(name) > 1:
                raise table.repeated_column_error(name)
        unread = [name for name in table.names if name and name not in read]
        has_vouched = self._has_vouched(roles)
        checked = [] if has_vouched else unread
        _refuse_doubtful(table, table.sample([*read, *checked]), roles, checked)
        _log_choice(table, roles, unread)

        def take(record: Record) -> Text:
            values = record.values
            row = Text(
                record.line,
                texts=(
                    values.get(roles.query),
                    [none_if_missing(values.get(name)) for name in roles.positives],
                    [none_if_missing(values.get(name)) for name in roles.negatives],
                ),
                label=values.get(roles.grade) if roles.grade else None,
                surplus=record.surplus,
            )
            if "".join(record.surplus).strip():
                raise table.surplus_error(row)
            if table.kind == "jsonl" and not has_vouched:  # The first rows may lack a name that this one has.
                _refuse_doubtful(table, [record], roles, [name for name in values if name not in table.names])
            return row

        return Choice([roles.query, *roles.positives], [roles.grade] if roles.grade else [], read, take)

    def _choose_labelled_texts(self, table: Table) -> Choice:
        """Chooses a text and its label, unless the table may hold pairs under names that are not known."""
        is_text_known = bool(self.columns.texts or self.columns.remembered)
        choice = dataclasses.replace(self.columns, are_texts_settled=is_text_known).choose(table)
        unread = [name for name in table.names if name and name not in (*choice.texts, *choice.labels)]
        others = [
            name for name in unread if not _is_harmless(name) and not _NAMES_A_GRADE.search(name.lower())
        ]
        if not is_text_known and others and _with_keys(table.names, _QUERIES):
            text = choice.texts[0]
            raise table.error(
                f"{text} and {others[0]} may be a pair. If so, name the query with --text_column, its "
                "passage with --text_pair_column and the grade with --label_column. If texts with the same "
                f"label match, give --text_column={text} alone."
            )
        return choice

    def roles(self, table: Table) -> Roles | None:
        """Returns the columns of a table of pairs, or None if it is not one."""
        readings = self.pairs_in(table.names)
        if not readings:
            return None
        if len(readings) > 1:
            choices = " or ".join(f"{each.query} with {each.positives[0]}" for each in readings)
            raise table.error(
                f"the text could be {choices}. Choose with --text_column and --text_pair_column."
            )
        roles = readings[0]
        grades = _with_keys(table.names, [name_key(self.columns.label)] if self.columns.label else [])
        return roles._replace(grade=grades[0]) if grades else roles

    def _has_vouched(self, roles: Roles) -> bool:
        """Returns whether the user has named all the columns that count."""
        if self.is_any_column_harmless:
            return True
        if self.columns.label and not roles.grade:  # Its name may be misspelt.
            return False
        return bool(self.columns.texts or (self.are_remembered_settled and self.columns.remembered))

    def _refuse_missing_columns(self, table: Table) -> None:
        """Says what a table lacks. That of a single text is left to `columns`, which knows labels too."""
        seen = listing([repr(name[:40]) for name in table.names])
        given = [*self.columns.texts, *self.negatives]
        if len(self.columns.texts) > 1:
            raise table.error(f"found no {' and '.join(given)} columns among {seen}. Correct the names.")
        if not dataclasses.replace(self.columns, labelled=False).known_names(table.names):
            raise table.error(
                f"found no query and passage columns among {seen}. Name them with --text_column and "
                "--text_pair_column. For a file without a header, give --column_names=query,passage, "
                "or --column_names=query_id,corpus_id,score for judgements."
            )


def _with_keys(header: Sequence[str], keys: Sequence[str]) -> list[str]:
    return [name for name in header if name_key(name) in keys]


def _matching(header: Sequence[str], pattern: re.Pattern[str]) -> list[str]:
    return [name for name in header if pattern.fullmatch(name_key(name))]


def _named_pair(header: Sequence[str], names: Sequence[str]) -> list[Roles]:
    """Reads `names` as the query, the positive and any negatives. `negative` also stands for `negative_1`."""
    if len(names) < 2:
        return []
    query, positive, *negatives = map(name_key, names)

    def numbered(key: str) -> list[str]:
        return _matching(header, re.compile(rf"{re.escape(key)}\d*"))

    queries = _with_keys(header, [query])
    positives = _with_keys(header, [positive]) or numbered(positive)
    by_negative = list(map(numbered, negatives))
    if not (queries and positives and all(by_negative)):
        return []
    return [Roles(queries[0], positives, list(dict.fromkeys(name for own in by_negative for name in own)))]


def _usual_pairs(header: Sequence[str]) -> list[Roles]:
    negatives = [name for name in _matching(header, _NEGATIVE) if not _ID_NAME.fullmatch(name)]
    candidates = [[name] for name in _with_keys(header, _PASSAGES)]
    if _matching(header, _POSITIVE):
        candidates.append(_matching(header, _POSITIVE))
    readings = [Roles(query, own, negatives) for query in _with_keys(header, _QUERIES) for own in candidates]
    for first_key, second_key in _OTHER_PAIRS:
        firsts = _with_keys(header, [first_key])
        seconds = _with_keys(header, [second_key])
        if firsts and seconds:
            readings.append(Roles(firsts[0], seconds[:1], negatives))
    return readings


def _id_pairs(header: Sequence[str]) -> list[Roles]:
    queries = _with_keys(header, _QUERY_IDS)
    passages = _with_keys(header, _PASSAGE_IDS)
    if not (queries and passages):
        return []
    grade = next(iter(_with_keys(header, _GRADES)), None)
    return [Roles(queries[0], passages[:1], _matching(header, _NEGATIVE), grade, are_ids=True)]


def _is_harmless(name: str) -> bool:
    if _NAMES_A_GRADE.search(name_key(name)):
        return False
    return bool(_ID_NAME.fullmatch(name) or _HARMLESS.fullmatch(name_key(name)))


def _refuse_doubtful(table: Table, sample: list[Record], roles: Roles, names: list[str]) -> None:
    to_name = f"--text_column={roles.query} --text_pair_column={roles.positives[0]}"
    if roles.negatives:
        to_name += f" --negative_column={','.join(roles.negatives[:3])}"
    for name in names:
        values = [none_if_missing(record.values.get(name)) for record in sample]
        values = [value for value in values if value not in (None, "", [])]
        if not values:
            continue
        if _is_harmless(name):
            if not _hides_judgements(values):
                continue
        elif _holds_text(name, values):
            raise table.error(
                f"{name} holds text, but would not be read. To do without it, give {to_name}. "
                "If it holds hard negatives, add it to --negative_column."
            )
        if _is_harmless(name) or name_key(name) in _GRADES or _could_be_judgements(values):
            raise table.error(
                f"these pairs have a {name}, but every pair would count as a match. If it is a grade, "
                f"in which 0 is no match, give --label_column={name}. If all the pairs are matches, give "
                f"{to_name} alone."
            )


def _holds_text(name: str, values: list[Any]) -> bool:
    if any(isinstance(value, list | dict) for value in values) or is_prose(values):
        return True
    # An answer may be a single word.
    return bool(_NAMES_A_PASSAGE.search(name_key(name))) and not _could_be_judgements(values)


def _hides_judgements(values: list[Any]) -> bool:
    """Returns whether a column with a harmless name has words such as "negative", or objects with a grade."""
    if any(isinstance(value, dict) and has_grade_of_zero(value) for value in values):
        return True
    return all(isinstance(value, str) and _VERDICT.fullmatch(value.lower()) for value in values)


def has_grade_of_zero(fields: dict[str, Any]) -> bool:
    """Returns whether an object has a field that says that it is no match."""
    graded = (name for name in fields if _NAMES_A_GRADE.search(name_key(name)) or name == "is_selected")
    return any(fields[name] == 0 for name in graded)


def _could_be_judgements(values: list[Any]) -> bool:
    """Returns whether a column has numbers, words such as yes and no, or a few words again and again."""
    spelled = {str(value).strip().lower() for value in values}
    if all(_NUMBER.fullmatch(value) or _VERDICT.fullmatch(value) for value in spelled):
        return True
    return 1 < len(spelled) <= min(_MOST_VALUES_OF_A_JUDGEMENT, len(values) // 2)


def _log_choice(table: Table, roles: Roles, unread: list[str]) -> None:
    read = [
        f"the query from {name_columns([roles.query])}",
        f"its passages from {name_columns(roles.positives)}",
    ]
    if roles.negatives:
        read.append(f"negatives from {name_columns(roles.negatives)}")
    if roles.grade:
        read.append(f"the grade from {name_columns([roles.grade])}")
    not_read = f" Not read: {listing(unread)}." if unread else ""
    logger.info(f"{table.file}: reading {', '.join(read)}.{not_read}")
