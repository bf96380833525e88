"""A fine-tuning task: its reader, labels, head, loss and metrics. Everything else is shared."""

import abc
import collections
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
from scipy import special

from bertsmith.errors import BertsmithError, listing
from bertsmith.estimator.metrics import Metric, accuracy
from bertsmith.estimator.optimizers import Optimizer
from bertsmith.finetuning.options import TaskOptions
from bertsmith.formats import upgrades
from bertsmith.formats.assets import Assets
from bertsmith.formats.sentence_transformers import SentenceModules
from bertsmith.formats.sources import Weights
from bertsmith.model import heads
from bertsmith.model.architecture import Shapes, all_shapes
from bertsmith.model.networks import network_for
from bertsmith.model.task_heads import TaskInfo, TaskName
from bertsmith.options import given_or
from bertsmith.readers.columns import Columns, listed
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.labels import as_label
from bertsmith.readers.search_corpus import SearchCorpus
from bertsmith.text.batches import Batching, Row
from bertsmith.text.fingerprints import fingerprint
from bertsmith.text.framing import truncate
from bertsmith.text.tokenizer import room_for

logger = logging.getLogger(__name__)

_WORRYING_UNKNOWN_SHARE = 0.05
MAX_LABELS = 50_000  # Each has an output for every row of a batch.
_STORED_IF_GIVEN = (
    "label_column",
    "label_names",
    "label_numbers",
    "ignore_labels",
    "labels_as_written",
    "decimal_mark",
    "skip_bad_lines",
)

Example = TypeVar("Example")
Use = Literal["train", "evaluate", "predict"]
Prediction = dict[str, Any]
Features = dict[str, tf.Tensor]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A model's scores on a file. `metrics` go to eval_results.txt, and `table` has a header and more detail.

    The main metric is the mean of `by_example`. For F1 or a correlation, that holds each one's influence.
    """

    metrics: dict[str, float]
    table: list[list[Any]]
    by_example: np.ndarray = dataclasses.field(repr=False, compare=False)


class NothingToScore(BertsmithError):
    """The metric is not defined for these examples."""


class Feed(NamedTuple):
    """The items that training draws from.

    `lengths` has the length of each, and `batch(indices, size, rng)` gives the features of some.
    """

    lengths: np.ndarray
    batch: Callable[[np.ndarray, int, np.random.Generator], dict[str, np.ndarray]]


class Task(abc.ABC, Generic[Example]):
    """What a kind of task must say. `settings` has the flags in `DEFAULTS`, and is stored with the model.

    A task whose labels are not classes replaces `LABEL_TYPE`, `losses` and `training_metrics`.
    """

    NAME: ClassVar[TaskName]  # It is also the name of the task's head in `model/task_heads.py`.
    DEFAULTS: ClassVar[dict[str, Any]]
    CHOICES: ClassVar[int | None]  # A row has this many labels, or one at each token if this is None.
    UNIT: ClassVar[str]  # Messages call the examples this.
    LABEL_TYPE: ClassVar[type] = np.int32
    MAIN_METRIC: ClassVar[str]  # The best model has the highest value of it.
    # This rate was measured with BERT-Tiny. `plan.py` adapts it, and multiplies it for a student or for a
    # start from a sentence encoder.
    LEARNING_RATE: ClassVar[float] = 4e-4
    STUDENT_LR_MULTIPLIER: ClassVar[float] = 2.5
    SENTENCE_VECTORS_LR_MULTIPLIER: ClassVar[float] = 1
    ENOUGH_STEPS: ClassVar[int] = 1000
    HAS_ROW_LOSS: ClassVar[bool] = True
    modules: SentenceModules | None = None

    def __init__(self, assets: Assets, options: TaskOptions) -> None:
        assert assets.config
        self.config = assets.config
        self.tokenizer = assets.tokenizer
        self.options = options
        self.has_fixed_shapes = bool(options.get("use_tpu"))
        self.has_bucketed_lengths = False  # Training on a GPU sets it.
        self.labels = assets.task.labels if assets.task else ()

        stored = upgrades.task_settings(assets.task.settings) if assets.task else {}
        if stored.get("label_names") and options.get("label_names") not in (None, stored["label_names"]):
            del stored["label_numbers"]  # They belong to the stored names.
        # A new run's task has no settings yet, and at most the labels of the model that it starts from.
        self.is_new = not stored

        limit = self.config.max_position_embeddings
        defaults = self.DEFAULTS | {"max_seq_length": min(self.DEFAULTS["max_seq_length"] or limit, limit)}
        flags = (*self.DEFAULTS, *_STORED_IF_GIVEN)
        given = {name: options.get(name) for name in flags if options.get(name) is not None}
        self.settings: dict[str, Any] = defaults | stored | given
        self.max_length: int = self.settings["max_seq_length"]
        if self.max_length > limit:
            raise BertsmithError(
                f"--max_seq_length is {self.max_length}, but the model reads up to {limit} tokens. Lower it."
            )

    @abc.abstractmethod
    def read(self, file: DataFile, use: Use) -> list[Example]:
        """Reads a file's examples.

        For training, it also learns the labels, and the settings that depend on the data.
        """

    @abc.abstractmethod
    def rows(self, file: DataFile, examples: list[Example]) -> list[list[Row]]:
        """Returns one row or more for each example."""

    @abc.abstractmethod
    def identity(self, example: Example) -> tuple[str, ...]:
        """Returns the texts by which two examples are the same. See `held_out.py`."""

    def decode(self, example: Example, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        """Returns a line of `bertsmith predict`'s output, without what `details` adds."""
        raise NotImplementedError

    def details(self, logits: list[np.ndarray]) -> Prediction:
        """Returns the part of a prediction that `score` does not need."""
        return {}

    def score(self, examples: list[Example], predictions: list[Prediction]) -> Evaluation:
        """Scores predictions. Search makes none, and is scored in `search.py`."""
        raise NotImplementedError

    @property
    def search_corpus(self) -> SearchCorpus | None:
        return None

    def scoring_digest(self, rows_digest: str, examples: list[Example]) -> str:
        """Returns a digest of all that a score depends on, given that of the examples' rows."""
        return rows_digest

    def unit(self, examples: list[Example]) -> str:
        """Returns what messages call these examples."""
        return self.UNIT

    def stratum(self, example: Example) -> Any:
        """Returns the example's group. A split holds out the same share of each group."""
        return None

    def read_unlabelled(self, file: DataFile) -> list[Example]:
        """Reads the texts that a teacher is to label."""
        raise NotImplementedError

    @property
    def soft_target_width(self) -> int:
        return len(self.labels)

    def soft_target_rows(self, example: Example) -> int:
        return 1

    def soft_targets(self, rows: list[Row], logits: list[np.ndarray]) -> np.ndarray:
        """Returns a teacher's outputs for one example, in a form that does not depend on its tokenizer.

        The shape is [`soft_target_rows`, `soft_target_width`].
        """
        return special.softmax(logits[0], -1)

    def with_soft_targets(self, groups: list[list[Row]], soft_targets: np.ndarray) -> list[list[Row]]:
        """Returns a student's rows with their soft targets, given those of all examples end to end."""
        taken = 0

        def with_targets(row: Row) -> Row:
            nonlocal taken
            labels = np.array(row.labels or [0], float)  # None becomes NaN.
            places = np.flatnonzero(labels == 0)
            targets = soft_targets[taken : taken + len(places)]
            taken += len(places)
            labels[places] = targets.argmax(1)
            return Row(row.inputs, labels, targets)

        return [list(map(with_targets, group)) for group in groups]

    @property
    def shapes(self) -> Shapes:
        return all_shapes(self.config, self.info)

    def batching(self, size: int, rows: list[Row]) -> Batching:
        length = max(len(row.inputs.input_ids) for row in rows) if self.has_fixed_shapes else None
        targets = next((row.targets.shape[1] for row in rows if row.targets is not None), 0)
        return Batching(size, self.choices, self.LABEL_TYPE, length, target_width=targets)

    def training_batching(self, rows: list[Row]) -> Batching:
        batching = self.batching(0, rows)
        if not self.has_bucketed_lengths:
            return batching
        longest = max(len(row.inputs.input_ids) for row in rows)
        return dataclasses.replace(batching, length=longest, is_bucketed=True)

    def feed(self, examples: list[Example], groups: list[list[Row]]) -> Feed:
        rows = [row for group in groups for row in group]
        batching = self.training_batching(rows)
        lengths = np.array([len(row.inputs.input_ids) for row in rows])
        return Feed(lengths, lambda indices, size, _: batching.features([rows[at] for at in indices], size))

    def loss(self, features: Features, params: Mapping[str, Any]) -> tuple[tf.Tensor, dict[str, Metric]]:
        """Returns the loss of a training batch, and its metrics."""
        logits = self.logits(features, is_training=True)
        labels = features["labels"]  # [batch, choices]
        weights = features["label_weights"]  # [batch, choices]
        losses = self.losses(logits, labels)
        if "targets" in features:
            # These are a teacher's probabilities. They are all 0 in a row that has a label of its own.
            targets = features["targets"]
            soft = -tf.reduce_sum(targets * tf.nn.log_softmax(logits), -1)
            losses = tf.where(tf.reduce_sum(targets, -1) > 0, soft, losses)
        loss = heads.weighted_mean(losses, weights, params["weight_totals"].get("label_weights"))
        return loss, self.training_metrics(logits, labels, weights)

    @property
    def choices(self) -> int | None:
        return self.CHOICES

    @functools.cached_property
    def label_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}

    def logits(self, features: Features, is_training: bool) -> tf.Tensor:
        needs_one = self.info.head.is_pooled and self.config.pools_first_token
        first = tf.zeros_like(features["input_ids"][:, :1]) if needs_one else None
        encoded = network_for(self.config).encode(features, is_training, first)
        return self.arranged(network_for(self.config).task_logits(encoded, self.info, is_training), features)

    def arranged(self, logits: tf.Tensor, features: Features) -> tf.Tensor:
        """Returns the head's logits as [batch, choices, classes], unless `losses` takes another shape."""
        return logits

    def new_head(self, seed: int) -> Weights:
        """Returns first values for a head that is not to start as the original's do."""
        return {}

    def prepare_training(self, rows: list[Row]) -> None:
        """Takes what the loss must know from all the training rows. Every start of a run calls it."""

    def adapted_head(
        self, weights: Weights, run_sample: Callable[[Weights], tuple[list[Row], np.ndarray]]
    ) -> Weights:
        """Returns other first values for an inherited head that cannot learn the new labels as it is.

        `run_sample` gives some training rows, and their logits under the weights that it is given.
        """
        return {}

    def adapted_optimizer(self, optimizer: Optimizer) -> Optimizer:
        """Returns the optimizer that suits the gradients of `loss`."""
        return optimizer

    def losses(self, logits: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Returns the losses as [batch, choices]."""
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)

    def training_metrics(self, logits: tf.Tensor, labels: tf.Tensor, weights: tf.Tensor) -> dict[str, Metric]:
        return {"accuracy": accuracy(labels, tf.argmax(logits, -1), weights)}

    def outputs(self, features: Features) -> Features:
        """Returns each row's logits for `decode`, and its loss for the evaluation."""
        logits = self.logits(features, is_training=False)
        losses = self.losses(logits, features["labels"]) * features["label_weights"]  # [batch, choices]
        return {"logits": logits, "loss": tf.reduce_sum(losses, 1)}

    @property
    def info(self) -> TaskInfo:
        return TaskInfo(self.NAME, self.labels, self.settings)

    def encode(self, file: DataFile, examples: list[Example], *, is_for_training: bool) -> list[list[Row]]:
        """Returns the examples' rows.

        It warns, or refuses to train, if the vocabulary does not suit the text.
        """
        rows = self.rows(file, examples)
        ids = np.concatenate([row.inputs.input_ids for group in rows for row in group])
        unknown = np.mean(ids == self.tokenizer.vocabulary.unk_id)
        problem = (
            f"{unknown:.0%} of the tokens in {file} are [UNK]. "
            "Check that the model is for this language, and --do_lower_case."
        )
        if is_for_training and unknown > given_or(self.options.get("max_unknown_share"), 1):
            raise BertsmithError(f"{problem} To accept that loss, raise --max_unknown_share.")
        if unknown > _WORRYING_UNKNOWN_SHARE:
            logger.warning(problem)
        return rows

    def columns(self, use: Use) -> Columns:
        settings = self.settings
        return dataclasses.replace(
            self.options.columns(),
            labelled=use != "predict",
            label=settings.get("label_column"),
            remembered=settings.get("text_columns", ()),
            are_texts_settled=use != "train" or not self.is_new,
            class_names=list(map(as_label, listed(settings.get("label_names") or None))),
            class_numbers=listed(settings.get("label_numbers") or None),
            known=frozenset(self.labels),
            as_written=bool(settings.get("labels_as_written")),
            ignored=listed(settings.get("ignore_labels")),
        )

    def row(self, labels: Sequence[Any], *texts: Sequence[int]) -> Row:
        framed = self.tokenizer.frame(texts)
        if len(texts) > 1 and framed.has_segments and self.config.type_vocab_size == 1:
            raise BertsmithError("The model has type_vocab_size 1, so it cannot read pairs. Use another.")
        return Row(framed, labels)

    def framed(self, file: DataFile, inputs: list[tuple[str, ...]], unit: str) -> list[Row]:
        """Returns a row without labels for each text or pair, and says how many of those `unit` were cut."""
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
            how = f", with --truncation={truncation}" if "truncation" in self.settings else ""
            logger.warning(
                f"{file}: cut {cut:,} of {len(rows):,} {unit} to {self.max_length} tokens{how}. "
                f"{fix} for this model."
            )
        else:
            longest = max(len(row.inputs.input_ids) for row in rows)
            logger.info(f"{file}: no text is cut. The longest has {longest:,} tokens.")
        return rows

    def learn_labels(
        self, file: DataFile, seen: Iterable[tuple[int, str]], naming: Mapping[str, str]
    ) -> None:
        """Takes the labels from a training file.

        `seen` has the line of each label, and `naming` the names that were given, if any.
        """
        first_lines: dict[str, int] = {}
        counts = collections.Counter[str]()
        for line, label in seen:
            first_lines.setdefault(label, line)
            counts[label] += 1
        if len(counts) < 2:
            found = f"Every label in {file} is {next(iter(counts))!r}" if counts else f"{file} has no labels"
            raise BertsmithError(f"{found}. Give examples of two or more.")
        if self.is_new or not counts.keys() <= set(self.labels):
            self.labels = self._order(file, first_lines, naming)
        if len(self.labels) > MAX_LABELS:
            raise BertsmithError(
                f"{file} has {len(self.labels):,} labels, and the limit is {MAX_LABELS:,}. "
                "Check --label_column, or keep the most frequent labels."
            )
        if self.settings.get("label_names"):  # Another file may lack the labels that show the numbering.
            are_numbered = any(number != name for number, name in naming.items())
            self.settings.setdefault("label_numbers", ",".join(naming) if are_numbered else None)
        logger.info(f"Labels: {listing([f'{label} ({counts[label]:,})' for label in self.labels], 20)}.")
        # Names that the user gave are meant, and so are the labels that a model has already.
        if self.is_new and not naming:
            self.refuse_two_spellings(file, first_lines)

    def refuse_two_spellings(self, file: DataFile, first_lines: Mapping[str, int]) -> None:
        """Refuses labels that differ only in case, spacing or a full stop."""
        if self.settings.get("labels_as_written"):
            return
        spellings: dict[int, str] = {}
        for label, line in first_lines.items():
            first = spellings.setdefault(fingerprint(label.rstrip(".") or label), label)
            if first != label:
                raise file.error(
                    line,
                    f"{label!r} and {first!r} would count as two labels. If they are one, spell them alike. "
                    "If they are two, give --labels_as_written.",
                )

    def _order(
        self, file: DataFile, first_lines: dict[str, int], naming: Mapping[str, str]
    ) -> tuple[str, ...]:
        """Returns the labels in the order of the given names.

        Without names, a head that has just these labels keeps its own order, and other labels are sorted.
        """
        if not naming:
            if set(self.labels) == first_lines.keys():
                return self.labels
            return tuple(sorted(first_lines, key=lambda label: (label.isdecimal() and len(label), label)))
        ignored = listed(self.settings.get("ignore_labels"))
        names = dict.fromkeys(
            name for key, name in naming.items() if key not in ignored and name not in ignored
        )
        for label, line in first_lines.items():
            if label not in names:
                problem = f"the label {label!r} is not among {listing(list(names), 20)}."
                raise file.error(line, f"{problem} Correct it, or add it to --label_names.")
        return tuple(names)

    def check_labels(self, file: DataFile, seen: Iterable[tuple[int, str]]) -> None:
        known = set(self.labels)
        for line, label in seen:
            if label not in known:
                problem = (
                    f"the label {label!r} is not in the training file, which has "
                    f"{listing(self.labels, 20)}. Correct it, or add training examples of it."
                )
                if self.CHOICES is not None:
                    problem += f" To leave out its rows, give --ignore_labels={label}."
                raise file.error(line, problem)

    def require_some(self, file: DataFile, examples: list[Example]) -> list[Example]:
        if not examples:
            raise file.error(1, f"the file is empty, or has no {self.UNIT}. Check that it was saved in full.")
        return examples


def windows(length: int, size: int, stride: int) -> list[range]:
    """Returns ranges of at most `size` that cover range(length), and begin at most `stride` apart."""
    stride = min(stride, size)
    return [
        range(start, min(start + size, length)) for start in range(0, max(length - size, 0) + stride, stride)
    ]
