"""Which of a table's columns hold the texts, the label and the id."""

import dataclasses
from collections.abc import Sequence

from bertsmith.errors import listing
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
    class_names: Sequence[str] = ()  # What numbers in the label's column stand for.
    ignored: Sequence[str] = ()  # Labels whose rows are left out.
    separators: str | None = None  # Between a cell's labels, if it may have several.
    usual_texts: Sequence[str] = _USUAL_TEXTS
    usual_labels: Sequence[str] = _USUAL_LABELS

    def _candidates(self, header: Sequence[str]) -> tuple[list[Sequence[str]], list[Sequence[str]]]:
        """The columns that could be the texts, and those that could be the label."""
        keys = set(map(name_key, header))

        def present(*choices: Sequence[str]) -> list[Sequence[str]]:
            found = [names for names in choices if names and keys.issuperset(map(name_key, names))]
            return [names for names in found if not any(set(names) < set(pair) for pair in found)]

        texts = present(self.remembered) or present(*map(str.split, self.usual_texts))
        labels = present([self.label]) if self.label else present(*map(str.split, self.usual_labels))
        return present(self.texts) if self.texts else texts, labels

    def known_names(self, header: Sequence[str]) -> int:
        texts, labels = self._candidates(header)
        if not texts or (self.labelled and not labels):
            return 0
        others = [name for name in (labels, find_id(header)) if name]
        return len(texts[0]) + len(others)

    def locate(self, file: DataFile, table: Table) -> list[str]:
        """The names of the texts' columns, and then that of the label's if one is needed."""
        texts, labels = self._candidates(table.names)
        wanted = [
            ("text", texts, " and ".join(self.texts), "--text_column (and --text_pair_column for pairs)")
        ]
        if self.labelled:
            wanted.append(("label", labels, self.label or "", "--label_column"))
        keys, located = list(map(name_key, table.names)), []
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
                located.append(table.names[keys.index(name_key(name))])
        return located


def find_id(header: Sequence[str]) -> str | None:
    return next((name for name in header if name_key(name) in _USUAL_IDS), None)
