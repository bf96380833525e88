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
from bertsmith.readers.texts import read_texts
from bertsmith.text.batches import Row
from bertsmith.text.framing import truncate
from bertsmith.text.tokenizer import room_for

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
        self.check_texts(file, self.require_some(file, examples))
        if use == "train":
            texts = list(columns.texts or columns.remembered)
            self.settings |= {"text_columns": texts, "texts_a_row": len(examples[0].texts)}
        return examples if use == "predict" else self.take_labels(file, examples, use, naming)

    def read_unlabelled(self, file: DataFile) -> list[Text]:
        is_embed = self.NAME == "embed"
        columns = self.columns("predict")
        if is_embed:  # The flags name the columns of the pairs.
            columns = Columns(labelled=False, remembered=columns.texts[:1], usual_texts=columns.usual_texts)
        examples = [each for each in read_texts(file, columns) if any(map(str.strip, each.texts))]
        if is_embed:
            return [Text(each.line, (text,)) for each in examples for text in filter(str.strip, each.texts)]
        self.check_texts(file, self.require_some(file, examples))
        self.settings["texts_a_row"] = len(examples[0].texts)
        return examples

    def check_texts(self, file: DataFile, examples: list[Text]) -> None:
        first = examples[0]
        kinds = {1: "single texts", 2: "pairs of texts"}
        expected = self.settings.get("texts_a_row")
        if expected and expected != len(first.texts):
            raise file.error(
                first.line,
                f"this file has {kinds[len(first.texts)]}, and the training file had {kinds[expected]}. "
                "Name the columns with --text_column and --text_pair_column.",
            )
        if empty := [example.line for example in examples if not all(map(str.strip, example.texts))]:
            logger.warning(file.about(empty[0], f"a text is empty. Such rows, all kept: {len(empty):,}."))

    def rows(self, file: DataFile, examples: list[Text]) -> list[list[Row]]:
        labels = ([] if example.label is None else self.targets(example.label) for example in examples)
        framed = self.framed(file, [example.texts for example in examples])
        return [[row._replace(labels=own)] for row, own in zip(framed, labels, strict=True)]

    def framed(self, file: DataFile, inputs: list[tuple[str, ...]]) -> list[Row]:
        """Returns a row without labels for each text or pair."""
        rows = []
        cut = 0
        truncation = self.settings.get("truncation", "head")
        room = room_for(self.tokenizer, self.max_length, len(inputs[0]))
        for texts in inputs:
            whole = list(map(self.tokenizer.encode, texts))
            kept = truncate(whole, room, truncation)
            if kept != whole:
                cut += 1
            rows.append(self.row([], *kept))
        if cut:
            limit = self.config.max_position_embeddings
            fix = f"--max_seq_length can be up to {limit}" if self.max_length < limit else "That is the most"
            logger.warning(
                f"{file}: cut {cut:,} of {len(rows):,} rows to {self.max_length} tokens, with "
                f"--truncation={truncation}. {fix} for this model."
            )
        else:
            longest = max(len(row.inputs.input_ids) for row in rows)
            logger.info(f"{file}: no text is cut. The longest has {longest:,} tokens.")
        return rows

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
