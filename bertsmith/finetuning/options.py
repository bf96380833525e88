"""The flags of `finetune`, `compare`, `evaluate` and `predict`."""

import dataclasses
import logging
import math
from typing import Any, Literal

from bertsmith.errors import BertsmithError
from bertsmith.estimator.config import MAX_BATCH_SIZE
from bertsmith.finetuning.settings import WARMUP_PROPORTION, FinetuneSettings, HeadStart
from bertsmith.formats.loading import AssetOptions, HeadOptions, WholeModelOptions
from bertsmith.model.task_heads import TaskName
from bertsmith.options import REQUIRED, CommaList, Options, PathList, PathName, option
from bertsmith.readers.columns import ColumnOptions
from bertsmith.runs.options import RunOptions
from bertsmith.text.framing import Truncation

logger = logging.getLogger(__name__)

TEXT_TASKS = ("classify", "regress", "multilabel")
MAX_UNKNOWN_SHARE = 0.1
_DEFAULT_EVAL_SHARE = 0.2
_FILE_KINDS = "TSV, CSV, JSON Lines or Parquet. For tag also CoNLL-style columns, and for qa SQuAD's JSON."
_EVAL_BATCH_SIZE_HELP = "Texts or windows in one batch of evaluation."
_TASKS_OF_FLAG = {
    **dict.fromkeys(
        ("text_column", "label_column", "column_names", "teacher"), (*TEXT_TASKS, "tag", "embed")
    ),
    **dict.fromkeys(("text_pair_column", "ignore_labels", "skip_bad_lines"), (*TEXT_TASKS, "embed")),
    **dict.fromkeys(("truncation", "head_start"), TEXT_TASKS),
    "plain_text": (*TEXT_TASKS, "tag"),
    **dict.fromkeys(("negative_column", "corpus_file", "query_file"), ("embed",)),
    **dict.fromkeys(("label_names", "label_numbers"), ("classify", "multilabel", "tag")),
    "labels_as_written": ("classify", "multilabel", "tag", "embed"),
    "decimal_mark": ("regress",),
    "label_separator": ("multilabel",),
    "threshold": ("multilabel",),
    "doc_stride": ("qa",),
    "max_answer_length": ("qa",),
    "null_score_diff_threshold": ("qa",),
    "repair_answers": ("qa",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskOptions(ColumnOptions):
    """How files become a model's inputs. `predict` takes what is left out from the fine-tuned model."""

    input_encoding: str | None = option(None, "The files' encoding, if not UTF-8 or UTF-16.")
    max_seq_length: int | None = option(
        None,
        "The most tokens that the model reads at once. In a new run all that it can, "
        "but windows of 128 for tag and 384 for qa.",
        minimum=8,
    )
    truncation: Truncation | None = option(
        None,
        "What a long text keeps: its start (in a new run), its end, or some of both. "
        "Not for tag, qa or embed.",
    )
    threshold: float | None = option(
        None,
        "multilabel: a label applies if its probability is above this. 0.5 in a new run.",
        minimum=0,
        maximum=1,
    )
    doc_stride: int | None = option(
        None, "qa: tokens from the start of one window to the next. 128 in a new run.", minimum=1
    )
    max_answer_length: int | None = option(
        None,
        "qa: the most tokens in an answer. In a new run, enough for 99% of the training answers.",
        minimum=1,
    )
    null_score_diff_threshold: float | None = option(
        None,
        'qa: how far "no answer" must lead the best span to win. '
        "In a new run 0, or never if every training question has an answer.",
    )

    def get(self, name: str) -> Any:
        """Returns the value of an option that not every command has, or None."""
        return getattr(self, name, None)

    def check_for(self, task: TaskName) -> None:
        for flag, tasks in _TASKS_OF_FLAG.items():
            if task not in tasks and self.get(flag) is not None and self.get(flag) is not False:
                raise BertsmithError(f"--{flag} is for {', '.join(tasks)}, not {task}. Leave it out.")
        if self.get("plain_text") and (self.text_column or self.column_names):
            logger.warning("--plain_text reads whole lines, so the flags that name columns have no effect.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelOptions(TaskOptions):
    """How files with labels are read. `evaluate` takes what is left out from the fine-tuned model."""

    label_column: str | None = option(
        None,
        "The name of the column of labels or tags; in CoNLL-style files its number, from 1. "
        "For multilabel also a comma list of columns of 0 and 1. For embed's pairs, the column of grades.",
    )
    negative_column: str | None = option(
        None, "embed: the name of the column of hard negatives, or a comma list of several."
    )
    corpus_file: PathName | None = option(
        None, "embed: all the passages that a query is to search. Judgements name them by their ids."
    )
    query_file: PathName | None = option(None, "embed: the queries that judgements name by their ids.")
    label_names: CommaList | None = option(
        None, "A comma list of the model's labels, in order. They name the file's numbers, from 0 or from 1."
    )
    label_numbers: CommaList | None = option(
        None, "A comma list of the numbers that --label_names name, where the file does not show which."
    )
    labels_as_written: bool | None = option(
        None, 'Learns even the labels that look like scores, lists, marks for "no label" or other spellings.'
    )
    decimal_mark: Literal["point", "comma"] | None = option(
        None, "regress: what stands before a score's decimals. The other may then group thousands."
    )
    ignore_labels: CommaList | None = option(
        None, "A comma list of labels, such as - or -1, whose rows are left out. Not for tag or qa."
    )
    label_separator: str | None = option(
        None, "multilabel: the characters that may stand between a cell's labels. In a new run, , ; and |."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.negative_column and not self.text_pair_column:
            raise BertsmithError("--negative_column names the third text. Give --text_pair_column as well.")
        if self.query_file and not self.corpus_file:
            raise BertsmithError(
                "--query_file is for judgements, which need the passages too. Give --corpus_file."
            )
        if self.label_numbers and not self.label_names:
            raise BertsmithError("--label_numbers are the numbers of --label_names. Give those as well.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingOptions(RunOptions, AssetOptions, LabelOptions):
    """The flags that `finetune` and `compare` share."""

    task: TaskName = option(
        REQUIRED,
        "Give texts or pairs one label, a number or several labels; find entities; answer questions; "
        "embed texts for search.",
    )
    train_file: PathName = option(REQUIRED, _FILE_KINDS)
    eval_share: float | None = option(
        None,
        "Holds out this share of each label's training examples, in the place of --eval_file. "
        "Without either, compare holds out 0.2.",
        minimum=0,
        maximum=0.9,
    )
    head_start: HeadStart | None = option(
        None,
        "How a new head for whole texts starts: at random, fitted to the outputs at [CLS], or fitted to "
        "their mean, which adds a layer. By default it is fitted where the labels are few.",
    )
    repair_answers: bool | None = option(
        None,
        "qa: moves a misplaced answer to the nearest place that has its text, or leaves it out.",
        usual=FinetuneSettings.repair_answers,
    )
    max_unknown_share: float | None = option(
        None,
        "Stops if more than this share of the training tokens are [UNK].",
        usual=MAX_UNKNOWN_SHARE,
        minimum=0,
        maximum=1,
    )
    num_train_epochs: float | None = option(
        None,
        "Passes over the data. By default from 2 to 20: enough for 1,000 steps, "
        "or 300 for embed, or 3,000 with a teacher.",
        minimum=0,
        maximum=10_000,
    )
    early_stopping_patience: int | None = option(
        None, "Stops after this many epochs without a better score on --eval_file. 0 never does.", minimum=0
    )
    warmup_proportion: float | None = option(
        None, "The share of steps with a rising rate.", usual=WARMUP_PROPORTION, minimum=0, maximum=1
    )
    eval_batch_size: int | None = option(
        None, _EVAL_BATCH_SIZE_HELP, usual=FinetuneSettings.eval_batch_size, minimum=1
    )
    train_batch_size: int | None = option(
        None,
        "Texts or windows in one update, over all replicas. For embed, 64 pairs.",
        usual=FinetuneSettings.train_batch_size,
        minimum=1,
        maximum=MAX_BATCH_SIZE,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_for(self.task)
        if self.num_train_epochs == 0:
            raise BertsmithError("--num_train_epochs is 0, so nothing would be trained. Give more.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneOptions(TrainingOptions):
    """Train a checkpoint to classify, score, tag or embed texts, or to answer questions.

    bertsmith finetune --task=classify --init_checkpoint=run --train_file=train.tsv --output_dir=classifier
    """

    init_checkpoint: PathName = option(REQUIRED, "A checkpoint, a run's folder, an export or a hub name.")
    train_file: PathName = option(None, f"{_FILE_KINDS} With --teacher it may be left out.")
    teacher: PathName | None = option(
        None, "A fine-tuned model, whose outputs the new one learns. Not for qa."
    )
    unlabeled_file: PathName | None = option(
        None, "The texts for --teacher: one on each line, or a file like --train_file that needs no labels."
    )
    eval_file: PathName | None = option(
        None, "A file like --train_file. It is scored after each epoch, and the best model is kept in best/."
    )
    learning_rate: float | None = option(
        None, "The peak rate. The default depends on the task, the model's width and the steps.", minimum=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.teacher) != bool(self.unlabeled_file):
            raise BertsmithError("--teacher labels the texts of --unlabeled_file. Give both, or neither.")
        if not self.train_file and (self.head_start not in (None, "random") or not self.teacher):
            raise BertsmithError("Give --train_file.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareOptions(TrainingOptions):
    """Fine-tune several models alike, and say which is better.

    bertsmith compare --checkpoints=run,run/best --task=classify --train_file=train.tsv --eval_file=dev.tsv \\
        --output_dir=comparison
    """

    checkpoints: PathList = option(
        REQUIRED, "A comma list of models. The others are compared with the first."
    )
    output_dir: PathName = option(REQUIRED, "The folder for the runs and comparison.json. It resumes.")
    eval_file: PathName | None = option(None, "A file like --train_file, on which rate and epoch are chosen.")
    test_file: PathName | None = option(None, "A third such file, whose scores are then the ones compared.")
    learning_rates: CommaList | None = option(
        None, "A comma list of peak rates. By default each model's usual one, half of it and twice it."
    )
    num_seeds: int = option(
        3, "Runs at each rate. Their seeds count up from --random_seed.", minimum=1, maximum=1000
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.checkpoints:
            raise BertsmithError("--checkpoints is empty. Give a comma list of models.")
        if not all(0 < rate <= 1 for rate in self.rates):
            raise BertsmithError(
                f"--learning_rates is {self.learning_rates}, but must be a comma list such as 1e-4,3e-4."
            )

    @property
    def rates(self) -> list[float]:
        """The rates of --learning_rates, in ascending order and rounded as the names of their folders are."""
        words = filter(None, (self.learning_rates or "").split(","))
        try:
            return sorted({float(f"{float(word):g}") for word in words})
        except ValueError:
            return [math.nan]

    @property
    def held_out_share(self) -> float | None:
        """The share of --train_file on which rate and epoch are chosen, if there is no --eval_file."""
        return self.eval_share if self.eval_file or self.eval_share else _DEFAULT_EVAL_SHARE

    def for_finetune(self, model: str, output_dir: str) -> FinetuneOptions:
        """Returns the options with which one of the models is fine-tuned."""
        flags = self._flags_shared_with(FinetuneOptions)
        flags |= {"init_checkpoint": model, "output_dir": output_dir, "eval_share": self.held_out_share}
        return FinetuneOptions(**flags)

    def for_evaluate(self, model: str, eval_file: str) -> "EvaluateOptions":
        """Returns the options with which a fine-tuned model is scored.

        It has its own config and vocabulary.
        """
        flags = self._flags_shared_with(EvaluateOptions)
        flags |= {"checkpoint": model, "eval_file": eval_file, "bert_config_file": None, "vocab_file": None}
        return EvaluateOptions(**flags)

    def _flags_shared_with(self, other: type[Options]) -> dict[str, Any]:
        names = {field.name for field in dataclasses.fields(other)}
        return {name: value for name, value in self.as_flags().items() if name in names}


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluateOptions(WholeModelOptions, LabelOptions):
    """Score a fine-tuned model on a labelled file, or any encoder on search.

    bertsmith evaluate --checkpoint=classifier --eval_file=dev.tsv --output_file=scores.txt
    """

    eval_file: PathName = option(REQUIRED, "A file like the model's training file.")
    eval_batch_size: int = option(FinetuneSettings.eval_batch_size, _EVAL_BATCH_SIZE_HELP, minimum=1)
    output_file: PathName | None = option(None, "A file for the metrics, as lines of `key = number`.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictOptions(HeadOptions, TaskOptions):
    """Label a file with a fine-tuned model.

    bertsmith predict --checkpoint=classifier --input_file=heldout.txt --plain_text \\
        --output_file=labels.jsonl
    """

    input_file: PathName = option(REQUIRED, "A file like the model's training file. Labels are optional.")
    output_file: PathName = option(REQUIRED, "The JSON Lines file to write, in the order of the input.")
    plain_text: bool = option(False, "Reads each line as one text, with no header or columns. Not for qa.")
    predict_batch_size: int = option(32, "Texts or windows computed at once.", minimum=1)
