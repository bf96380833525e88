"""Which of a table's columns hold the texts, the label and the id."""

import dataclasses
from collections.abc import Collection, Sequence

from bertsmith.errors import BertsmithError, listing
from bertsmith.options import CommaList, Options, option
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.tables import Table, name_key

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


@dataclasses.dataclass(frozen=True)
class Columns:
    """The names that the user gave. Without any, the texts are those `remembered`, or the usual ones."""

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
    separators: str | None = None  # Between a cell's labels, if it may have several.
    are_pairs_matches: bool = False  # If so, only single texts have a label.
    usual_texts: Sequence[str] = _USUAL_TEXTS
    usual_labels: Sequence[str] = _USUAL_LABELS

    @property
    def label_list(self) -> list[str]:
        """Where a row may have several labels, each may have a column."""
        return listed(self.label) if self.separators else []

    def _candidates(self, header: Sequence[str]) -> tuple[list[Sequence[str]], list[Sequence[str]]]:
        """The columns that could be the texts, and those that could be the label."""
        keys = set(map(name_key, header))

        def present(*choices: Sequence[str]) -> list[Sequence[str]]:
            found = [names for names in choices if names and keys.issuperset(map(name_key, names))]
            return [names for names in found if not any(set(names) < set(pair) for pair in found)]

        texts = present(self.remembered) or present(*map(str.split, self.usual_texts))
        if self.label:
            labels = present([self.label]) or present(self.label_list)
        else:
            labels = present(*map(str.split, self.usual_labels))
        return present(self.texts) if self.texts else texts, labels

    def _needs_label(self, texts: list[Sequence[str]]) -> bool:
        return self.labelled and not (self.are_pairs_matches and texts and len(texts[0]) > 1)

    def known_names(self, header: Sequence[str]) -> int:
        texts, labels = self._candidates(header)
        if not texts or (self._needs_label(texts) and not labels):
            return 0
        others = [name for name in (labels, find_id(header)) if name]
        return len(texts[0]) + len(others)

    def locate(self, file: DataFile, table: Table) -> tuple[list[str], list[str]]:
        """The names of the texts' columns, and of the labels' if any are needed."""
        texts, labels = self._candidates(table.names)
        wanted = [
            ("text", texts, " and ".join(self.texts), "--text_column (and --text_pair_column for pairs)")
        ]
        if self.labelled and labels and not self._needs_label(texts) and (self.label or not self.texts):
            raise file.error(
                table.line,
                f"these pairs have a {labels[0][0]}, but every pair would count as a match. Keep only those "
                f"that are, and give --text_column={texts[0][0]} --text_pair_column={texts[0][1]} alone.",
            )
        if self._needs_label(texts):
            each = " (a comma list, if each label has a column)" if self.separators else ""
            wanted.append(("label", labels, self.label or "", f"--label_column{each}"))
        keys = list(map(name_key, table.names))
        located: dict[str, list[str]] = {"text": [], "label": []}
        for kind, found, given, flags in wanted:
            if len(found) > 1:
                choices = " or ".join(" with ".join(names) for names in found)
                raise file.error(table.line, f"the {kind} could be {choices}. Choose with {flags}.")
            if not found:
                seen = listing([repr(name[:40]) for name in table.names])
                no_header = "--column_names=text,label" if self.labelled else "--column_names or --plain_text"
                raise file.error(
                    table.line,
                    f"found no {given or kind} column among {seen}. Name it with {flags}. "
                    f"For a file without a header, give {no_header}.",
                )
            for name in found[0]:
                if keys.count(name_key(name)) > 1:
                    raise file.error(table.line, f"several columns are named {name}. Rename all but one.")
                located[kind].append(table.names[keys.index(name_key(name))])
        return located["text"], located["label"]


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
            texts=list(filter(None, (self.text_column, self.text_pair_column))),
            header=listed(self.column_names or None),
        )


def listed(value: str | None) -> list[str]:
    return [] if value is None else [each.strip() for each in value.split(",")]


def find_id(header: Sequence[str]) -> str | None:
    return next((name for name in header if name_key(name) in _USUAL_IDS), None)
