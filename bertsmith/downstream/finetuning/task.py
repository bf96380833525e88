"""What a task must say, so that everything else can be shared."""

import abc
import collections
import dataclasses
import logging
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from bertsmith.downstream.finetuning.options import FinetuneOptions, PredictOptions, TaskOptions
from bertsmith.downstream.finetuning.reading import DataFile
from bertsmith.errors import BertsmithError
from bertsmith.formats.assets import Assets
from bertsmith.formats.names import listing
from bertsmith.model.bert import BertModel
from bertsmith.model.config import BertConfig
from bertsmith.text.tokenizer import Encoder

logger = logging.getLogger(__name__)

NO_LABEL = -1
_MANY_UNKNOWN = 0.05

Example = TypeVar("Example")
Prediction = dict[str, Any]
Features = dict[str, tf.Tensor]


class Row(NamedTuple):
    """One input of the model. It makes some choices, and `label_ids` has the right class for each."""

    input_ids: np.ndarray
    second_start: int  # Where segment B begins, or the length if there is none.
    label_ids: Sequence[int]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """`figures` are those of eval_results.txt. `table` has a header, and then rows with more detail."""

    figures: dict[str, float]
    table: list[list[Any]]


class Task(abc.ABC, Generic[Example]):
    """`settings` holds the flags named in `DEFAULTS`, and is stored with the model, as are `labels`."""

    DEFAULTS: ClassVar[dict[str, Any]]
    CHOICES: ClassVar[int | None]  # In a row. None stands for one at each token.
    UNIT: ClassVar[str]  # What its examples are called.

    def __init__(self, assets: Assets, options: TaskOptions) -> None:
        assert assets.config and assets.vocabulary and assets.casing
        self.config: BertConfig = assets.config
        self.encoder = Encoder(assets.vocabulary, assets.casing)
        self.labels = assets.task.labels if assets.task else ()
        self.options = options
        limit = self.config.max_position_embeddings
        self.settings = (
            {**self.DEFAULTS, "max_seq_length": min(self.DEFAULTS["max_seq_length"], limit)}
            | (assets.task.settings if assets.task else {})
            | {name: value for name in self.DEFAULTS if (value := getattr(options, name, None)) is not None}
        )
        self.max_length: int = self.settings["max_seq_length"]
        if self.max_length > limit:
            raise BertsmithError(
                f"--max_seq_length is {self.max_length}, but the model reads up to {limit} tokens. Lower it."
            )

    @abc.abstractmethod
    def read_training(self, file: DataFile, options: FinetuneOptions) -> list[Example]:
        """Also takes the labels, and the settings that depend on the data, from the file."""

    @abc.abstractmethod
    def read_evaluation(self, file: DataFile, options: FinetuneOptions) -> list[Example]: ...

    @abc.abstractmethod
    def read_unlabelled(self, file: DataFile, options: PredictOptions) -> list[Example]: ...

    @abc.abstractmethod
    def rows(self, file: DataFile, examples: list[Example]) -> list[list[Row]]:
        """One row or more for each example."""

    @abc.abstractmethod
    def logits(self, features: Features, is_training: bool) -> tf.Tensor:
        """[batch, choices, classes]"""

    @abc.abstractmethod
    def decode(self, example: Example, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        """One line of `bertsmith predict`'s output."""

    @abc.abstractmethod
    def score(self, examples: list[Example], predictions: list[Prediction]) -> Evaluation: ...

    def encode(self, file: DataFile, examples: list[Example]) -> list[list[Row]]:
        """`rows`, with a warning if the vocabulary does not suit the text."""
        rows = self.rows(file, examples)
        ids = np.concatenate([row.input_ids for group in rows for row in group])
        if (unknown := np.mean(ids == self.encoder.vocabulary.unk_id)) > _MANY_UNKNOWN:
            logger.warning(
                f"{unknown:.0%} of the tokens in {file} are [UNK]. "
                "Check that the model is for this language, and --do_lower_case."
            )
        return rows

    def frame(
        self, label_ids: Sequence[int], first: Sequence[int], second: Sequence[int] | None = None
    ) -> Row:
        """[CLS] first [SEP], and then second [SEP]."""
        vocabulary = self.encoder.vocabulary
        ids = [vocabulary.cls_id, *first, vocabulary.sep_id]
        if second is not None:
            if self.config.type_vocab_size < 2:
                raise BertsmithError("The model has type_vocab_size 1, so it cannot read pairs. Use another.")
            ids += [*second, vocabulary.sep_id]
        return Row(np.array(ids, np.int32), len(first) + 2, label_ids)

    def bert(
        self, features: Features, is_training: bool, output_positions: tf.Tensor | None = None
    ) -> BertModel:
        inputs = (features[name] for name in ("input_ids", "input_mask", "segment_ids"))
        return BertModel(self.config, is_training, *inputs, output_positions=output_positions)

    def learn_labels(self, file: DataFile, seen: Iterable[tuple[int, str]]) -> None:
        """`seen` has the line of each label. A head that has just these labels keeps its order."""
        first_lines: dict[str, int] = {}
        counts = collections.Counter[str]()
        for line, label in seen:
            first_lines.setdefault(label, line)
            counts[label] += 1
        if len(counts) < 2:
            raise BertsmithError(
                f"Every label in {file} is {next(iter(counts))!r}. Give examples of two or more."
            )
        if set(self.labels) != set(counts):
            self.labels = tuple(sorted(counts, key=lambda label: (label.isdecimal() and len(label), label)))
        logger.info(f"Labels: {listing([f'{label} ({counts[label]:,})' for label in self.labels], 20)}.")
        spellings: dict[str, str] = {}
        for label, _ in counts.most_common():
            usual = spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
            if usual != label:
                problem = f"{label!r} and {usual!r} count as two labels. If they are one, spell them alike."
                logger.warning(file.about(first_lines[label], problem))

    def check_labels(self, file: DataFile, seen: Iterable[tuple[int, str]]) -> None:
        known = set(self.labels)
        for line, label in seen:
            if label not in known:
                raise file.error(
                    line,
                    f"the label {label!r} is not in the training file, which has "
                    f"{listing(list(self.labels), 20)}. Correct it, or add training examples of it.",
                )

    def require_some(self, file: DataFile, examples: list[Example]) -> list[Example]:
        if not examples:
            raise file.error(1, f"the file is empty, or has no {self.UNIT}. Check that it was saved in full.")
        return examples


def windows(length: int, size: int, stride: int) -> list[range]:
    """Ranges of at most `size` that cover range(length), and begin at most `stride` apart."""
    stride = min(stride, size)
    return [
        range(start, min(start + size, length)) for start in range(0, max(length - size, 0) + stride, stride)
    ]


def f1_score(right: Any, predicted: Any, actual: Any) -> Any:
    """From counts, or arrays of them."""
    return 2 * right / np.maximum(predicted + actual, 1)
