"""What the tasks that judge a whole text, or a pair of texts, have in common."""

import abc
import dataclasses
import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from bertsmith.finetuning.task import Prediction, Task, Use
from bertsmith.readers.columns import Columns
from bertsmith.readers.data_file import DataFile, read_lines
from bertsmith.readers.labelled import read_table
from bertsmith.readers.rows import Text
from bertsmith.readers.texts import read_unlabelled
from bertsmith.text.batches import Row

logger = logging.getLogger(__name__)

_MOST_PROBABILITIES = 1000


class TextTask(Task[Text]):
    # A batch is only as long as its longest text, so the model's full length costs short texts nothing.
    DEFAULTS: ClassVar[dict[str, Any]] = {"max_seq_length": None, "truncation": "head"}
    CHOICES: ClassVar[int | None] = 1
    UNIT = "rows"

    @abc.abstractmethod
    def take_labels(
        self, file: DataFile, examples: list[Text], use: Use, naming: Mapping[str, str]
    ) -> list[Text]:
        """Checks the labels that were read, and in training learns from them."""

    @abc.abstractmethod
    def targets(self, label: Any) -> Sequence[Any]:
        """Returns a row's labels, given its example's label."""

    def columns(self, use: Use) -> Columns:
        return dataclasses.replace(super().columns(use), skip_bad_lines=bool(self.options.skip_bad_lines))

    def read(self, file: DataFile, use: Use) -> list[Text]:
        columns = self.columns(use)
        if self.options.get("plain_text"):
            examples = [Text(number, (line,)) for number, line in enumerate(read_lines(file), 1)]
            naming: dict[str, str] = {}
        else:
            examples, naming = read_table(file, columns)
        self.check_texts(file, self.require_some(file, examples), use)
        if use == "train":
            texts = list(columns.texts or columns.remembered)
            self.settings |= {"text_columns": texts, "texts_a_row": len(examples[0].texts)}
        return examples if use == "predict" else self.take_labels(file, examples, use, naming)

    def read_unlabelled(self, file: DataFile) -> list[Text]:
        rows = read_unlabelled(file, self.columns("predict"))
        examples = [row for row in rows if any(map(str.strip, row.texts))]
        self.check_texts(file, self.require_some(file, examples), "train")
        self.settings["texts_a_row"] = len(examples[0].texts)
        return examples

    def identity(self, example: Text) -> tuple[str, ...]:
        return example.texts

    def check_texts(self, file: DataFile, examples: list[Text], use: Use) -> None:
        first = examples[0]
        kinds = {1: "single texts", 2: "pairs of texts"}
        expected = self.settings.get("texts_a_row")
        if expected and expected != len(first.texts):
            raise file.error(
                first.line,
                f"this file has {kinds[len(first.texts)]}, and the training file had {kinds[expected]}. "
                "Name the columns with --text_column and --text_pair_column.",
            )
        is_empty = np.array([[not text.strip() for text in each.texts] for each in examples])  # [rows, texts]
        lacking = np.flatnonzero(is_empty.any(axis=1))
        if not len(lacking):
            return
        line = examples[lacking[0]].line
        # Each row to predict must get its line of output, and a pair's second text may often be empty.
        if use != "predict" and (is_empty.all(axis=0).any() or is_empty.all(axis=1).mean() > 0.5):
            raise file.error(
                line,
                f"a text is empty in {len(lacking):,} of {len(examples):,} rows. "
                "Name the column that has the texts with --text_column, or delete those rows.",
            )
        logger.warning(file.about(line, f"a text is empty. Such rows, all kept: {len(lacking):,}."))

    def rows(self, file: DataFile, examples: list[Text]) -> list[list[Row]]:
        labels = ([] if example.label is None else self.targets(example.label) for example in examples)
        framed = self.framed(file, [example.texts for example in examples], "rows")
        return [[row._replace(labels=own)] for row, own in zip(framed, labels, strict=True)]

    def by_label(self, probabilities: np.ndarray) -> Prediction:
        """Returns each label's probability. Of very many labels, only the likeliest are listed."""
        kept = np.sort(np.argsort(-probabilities)[:_MOST_PROBABILITIES])
        labels = map(self.labels.__getitem__, kept.tolist())
        return {"probabilities": dict(zip(labels, probabilities[kept].round(6).tolist(), strict=True))}

    def find_list(self, between: str) -> str | None:
        """Returns a label that is just other labels with the pattern `between` them, or None."""
        known = set(self.labels)
        parts = ((label, re.split(between, label)) for label in self.labels)
        return next((label for label, each in parts if len(each) > 1 and known.issuperset(each)), None)
