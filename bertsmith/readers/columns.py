"""Chooses which of a table's columns hold the texts, the label and the id."""

import dataclasses
import logging
import re
from collections.abc import Collection, Iterable, Sequence

from bertsmith.errors import BertsmithError, listing
from bertsmith.options import CommaList, Options, option
from bertsmith.readers import delimited
from bertsmith.readers.delimited import Record, name_key
from bertsmith.readers.rows import Choice, Table, Text, none_if_missing
from bertsmith.text import characters

logger = logging.getLogger(__name__)

# A space stands between the two names of a pair.
_USUAL_TEXTS = (
    *("text", "sentence", "review", "content", "comment", "message", "tweet", "utterance", "question"),
    *("body", "document", "text_a", "文本", "句子", "内容", "评论"),
    *("text text_pair", "text_a text_b", "text1 text2", "sentence1 sentence2", "sentence_a sentence_b"),
    *("premise hypothesis", "question1 question2", "question sentence", "#1string #2string"),
    *("query passage", "query document"),
)
_USUAL_LABELS = (
    *("label", "labels", "gold_label", "class", "category", "target", "sentiment", "intent"),
    *("is_duplicate", "quality", "标签", "类别"),
)
_USUAL_IDS = ("id", "idx", "index", "guid")
_WORD = re.compile(rf"[{characters.CHINESE}]{{2}}|(?<!\S)[^\W\d_]")
_WORDS_IN_PROSE = 4  # A name or a date has fewer.

# The names of columns that are read together, such as the two texts of a pair.
_Group = Sequence[str]


@dataclasses.dataclass(frozen=True)
class Columns:
    """The `ColumnChooser` of the commands that run a model.

    It holds the names that the user gave. Without any, the texts are those `remembered`, or the usual ones.
    A row's values are as the file has them, and its label is a list with a value for each column of labels.
    """

    labelled: bool
    texts: Sequence[str] = ()
    label: str | None = None
    header: Sequence[str] = ()
    remembered: Sequence[str] = ()
    are_texts_settled: bool = False  # If not, a second column of prose stops the run.
    class_names: Sequence[str] = ()  # What numbers in the label's column stand for.
    class_numbers: Sequence[str] = ()  # Those numbers, unless the file is to show them.
    known: Collection[str] = ()  # The labels that the model has.
    as_written: bool = False  # Whether a label that looks like something else is a label still.
    skip_bad_lines: bool | None = None  # None where there is no such flag.
    ignored: Sequence[str] = ()  # Labels whose rows are left out.
    separators: str | None = None  # What stands between a cell's labels, if it may have several.
    keeps_repeated_headers: bool = True  # Without labels, each row may need its line of output.
    no_header_advice: str = "give --column_names or --plain_text"  # This is for a file without labels.
    usual_texts: Sequence[str] = _USUAL_TEXTS
    usual_labels: Sequence[str] = _USUAL_LABELS

    @property
    def label_list(self) -> list[str]:
        """Returns the names in `label`. Where a row may have several labels, each may have a column."""
        return listed(self.label) if self.separators else []

    def rules(self) -> delimited.Rules:
        return delimited.Rules(
            known_names=self.known_names,
            header=self.header,
            keeps_repeated_headers=self.keeps_repeated_headers and not self.labelled,
            # Only a displaced label can show that a comma has split a text.
            surplus_separators=delimited.SEPARATORS if self.labelled else "\t",
        )

    def known_names(self, header: Sequence[str]) -> int:
        """Returns how many of a header's names are known, or 0 if a needed one is missing."""
        text_groups = self._text_candidates(header)
        has_label = bool(self._label_candidates(header))
        if not text_groups or (self.labelled and not has_label):
            return 0
        has_id = _find_id(header) is not None
        return len(text_groups[0]) + int(has_label) + int(has_id)

    def is_label(self, name: str) -> bool:
        return bool(self._label_candidates([name]))

    def header_names(self, line: str) -> list[str]:
        """Returns the cells of a line that has the needed names, and otherwise nothing."""
        return delimited.header_names(line, self.known_names)

    def choose(self, table: Table) -> Choice:
        if self.header and table.kind != "csv":
            logger.warning(f"--column_names has no effect on {table.file}, which names its own columns.")
        table.sample_names()
        texts, labels = self._locate(table)
        id_name = _find_id(table.names)
        ids = [id_name] if id_name else []
        unread = [name for name in table.names if name and name not in (*texts, *labels, *ids)]

        is_text_a_guess = len(texts) == 1 and not self.texts and not self.are_texts_settled
        other_texts = [name for name in unread if is_text_a_guess and name not in table.without_text]
        columns = list(dict.fromkeys([*texts, *labels, *ids, *other_texts]))
        _refuse_second_text(table, table.sample(columns), texts[0], other_texts)
        _log_choice(table, {"text": texts, "label": labels, "id": ids}, unread)

        def take(record: Record) -> Text:
            values = record.values
            return Text(
                record.line,
                texts=tuple(none_if_missing(values.get(name)) for name in texts),
                label=[none_if_missing(values.get(name)) for name in labels] if labels else None,
                id=none_if_missing(values.get(id_name)) if id_name else None,
                surplus=record.surplus,
            )

        return Choice(texts, labels, columns, take)

    def _text_candidates(self, header: Sequence[str]) -> list[_Group]:
        if self.texts:
            return _groups_in(header, [self.texts])
        return _groups_in(header, [self.remembered]) or _groups_in(header, map(str.split, self.usual_texts))

    def _label_candidates(self, header: Sequence[str]) -> list[_Group]:
        if self.label:
            return _groups_in(header, [[self.label]]) or _groups_in(header, [self.label_list])
        return _groups_in(header, map(str.split, self.usual_labels))

    def _locate(self, table: Table) -> tuple[list[str], list[str]]:
        """Returns the table's names for the columns of texts, and for those of labels if any are needed."""
        text_groups = self._text_candidates(table.names)
        label_groups = self._label_candidates(table.names)
        text_flags = "--text_column (and --text_pair_column for pairs)"
        texts = self._only_group(table, text_groups, "text", " and ".join(self.texts), text_flags)
        if not self.labelled:
            return texts, []
        label_flags = "--label_column"
        if self.separators:
            label_flags += " (a comma list, if each label has a column)"
        return texts, self._only_group(table, label_groups, "label", self.label, label_flags)

    def _only_group(
        self, table: Table, groups: list[_Group], role: str, given: str | None, flags: str
    ) -> list[str]:
        """Returns the one candidate for a role, in the table's spelling, and refuses none or several."""
        if len(groups) > 1:
            choices = " or ".join(" with ".join(names) for names in groups)
            raise table.error(f"the {role} could be {choices}. Choose with {flags}.")
        if not groups:
            seen = listing([repr(name[:40]) for name in table.names])
            no_header = "give --column_names=text,label" if self.labelled else self.no_header_advice
            raise table.error(
                f"found no {given or role} column among {seen}. Name it with {flags}. "
                f"For a file without a header, {no_header}."
            )
        found = []
        for name in groups[0]:
            spellings = [column for column in table.names if name_key(column) == name_key(name)]
            if len(spellings) > 1:
                raise table.repeated_column_error(name)
            found.append(spellings[0])
        return found


@dataclasses.dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options):
    text_column: str | None = option(
        None, "The name of the column of texts or words; in CoNLL-style files its number, from 1."
    )
    text_pair_column: str | None = option(None, "The name of the column of second texts.")
    column_names: CommaList | None = option(None, "A comma list of names, if the table has no header.")
    skip_bad_lines: bool | None = option(None, "Leaves out a table's broken rows, and counts them.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.text_pair_column and not self.text_column:
            raise BertsmithError("--text_pair_column names the second text. Give --text_column as well.")

    def columns(self) -> Columns:
        return Columns(
            labelled=False,
            texts=[name for name in (self.text_column, self.text_pair_column) if name],
            header=listed(self.column_names) if self.column_names else [],
        )


def listed(value: str | None) -> list[str]:
    """Returns the entries of a comma list."""
    return [] if value is None else [each.strip() for each in value.split(",")]


def _groups_in(header: Sequence[str], groups: Iterable[_Group]) -> list[_Group]:
    """Returns the groups that the header has in full, but for those that are part of a larger one."""
    keys = set(map(name_key, header))
    present = [group for group in groups if group and keys.issuperset(map(name_key, group))]
    return [group for group in present if not any(set(group) < set(other) for other in present)]


def _find_id(header: Sequence[str]) -> str | None:
    return next((name for name in header if name_key(name) in _USUAL_IDS), None)


def is_prose(values: Sequence[object]) -> bool:
    """Returns whether some cells of a column hold text, rather than names, dates or numbers."""
    words = sum(len(_WORD.findall(value[:200])) for value in values if isinstance(value, str))
    return bool(values) and words >= _WORDS_IN_PROSE * len(values)


def _refuse_second_text(table: Table, sample: list[Record], text: str, others: list[str]) -> None:
    """Refuses a table in which one of the other columns holds prose too, since it may be half of a pair."""
    for name in others:
        holds_prose = is_prose([record.values.get(name) for record in sample])
        if holds_prose and not name_key(name).startswith("label"):  # label_text spells out a number.
            raise table.error(
                f"both {text} and {name} hold text. To read one alone, give --text_column={text} or "
                f"--text_column={name}. To read a pair, name the second with --text_pair_column."
            )


def name_columns(names: Sequence[str]) -> str:
    """Returns a phrase for a log line, such as "column text" or "columns premise, hypothesis"."""
    return f"{'column' if len(names) == 1 else 'columns'} {listing(names)}"


def _log_choice(table: Table, columns_by_role: dict[str, list[str]], unread: list[str]) -> None:
    read = ", ".join(
        f"the {role} from {name_columns(names)}" for role, names in columns_by_role.items() if names
    )
    not_read = f" Not read: {listing(unread)}." if unread else ""
    logger.info(f"{table.file}: reading {read}.{not_read}")
