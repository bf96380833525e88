"""What the tasks that judge a whole text, or a pair of texts, have in common."""

import abc
import logging
from collections.abc import Sequence
from typing import Any, ClassVar

from bertsmith.finetuning.task import Prediction, Task, Use
from bertsmith.readers.data_file import DataFile, read_lines
from bertsmith.readers.labelled import Text, read_table
from bertsmith.text.batches import Row
from bertsmith.text.framing import truncate
from bertsmith.text.tokenizer import room_for

logger = logging.getLogger(__name__)


class TextTask(Task[Text]):
    DEFAULTS: ClassVar[dict[str, Any]] = {"max_seq_length": 128, "truncation": "head"}
    CHOICES, UNIT = 1, "rows"

    @abc.abstractmethod
    def take_labels(self, file: DataFile, examples: list[Text], use: Use) -> list[Text]:
        """Checks the labels that were read, and in training learns from them."""

    @abc.abstractmethod
    def targets(self, label: Any) -> Sequence[Any]:
        """A row's labels, for an example's."""

    def read(self, file: DataFile, use: Use) -> list[Text]:
        columns = self.columns(use)
        if self.options.get("plain_text"):
            examples = [Text(number, (line,)) for number, line in enumerate(read_lines(file), 1)]
        else:
            examples = read_table(file, columns)
        self._check_texts(file, self.require_some(file, examples))
        if use == "train":
            self.settings |= {"text_columns": columns.texts, "texts_a_row": len(examples[0].texts)}
        return examples if use == "predict" else self.take_labels(file, examples, use)

    def _check_texts(self, file: DataFile, examples: list[Text]) -> None:
        first, kinds = examples[0], {1: "single texts", 2: "pairs of texts"}
        if (expected := self.settings.get("texts_a_row")) and expected != len(first.texts):
            raise file.error(
                first.line,
                f"this file has {kinds[len(first.texts)]}, and the training file had {kinds[expected]}. "
                "Name the columns with --text_column and --text_pair_column.",
            )
        if empty := [example.line for example in examples if not all(map(str.strip, example.texts))]:
            logger.warning(file.about(empty[0], f"a text is empty. Such rows, all kept: {len(empty):,}."))

    def rows(self, file: DataFile, examples: list[Text]) -> list[list[Row]]:
        rows, cut, truncation = [], 0, self.settings["truncation"]
        room = room_for(self.tokenizer, self.max_length, len(examples[0].texts))
        for example in examples:
            whole = [self.tokenizer.encode(text) for text in example.texts]
            kept = truncate(whole, room, truncation)
            cut += kept != whole
            rows.append([self.row([] if example.label is None else self.targets(example.label), *kept)])
        if cut:
            logger.warning(
                f"{file}: cut {cut:,} of {len(examples):,} rows to {self.max_length} tokens, with "
                f"--truncation={truncation}. "
                f"--max_seq_length can be up to {self.config.max_position_embeddings} for this model."
            )
        return rows

    def naming(self, example: Text) -> Prediction:
        return {"line": example.line, **({} if example.id is None else {"id": example.id})}
