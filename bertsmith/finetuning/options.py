"""The flags of `bertsmith finetune` and `bertsmith predict`."""

import dataclasses
import logging
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.estimator.config import MAX_BATCH_SIZE, EngineOptions
from bertsmith.formats.loading import AssetOptions, ModelOptions
from bertsmith.formats.task_heads import TaskName
from bertsmith.options import REQUIRED, CommaList, Options, PathName, option
from bertsmith.text.framing import Truncation

logger = logging.getLogger(__name__)

_TASKS_OF_FLAG = {
    "text_column": ("classify", "tag"),
    "label_column": ("classify", "tag"),
    "plain_text": ("classify", "tag"),
    "text_pair_column": ("classify",),
    "column_names": ("classify", "tag"),
    "label_names": ("classify", "tag"),
    "ignore_labels": ("classify",),
    "truncation": ("classify",),
    "doc_stride": ("qa",),
    "max_answer_length": ("qa",),
    "null_score_diff_threshold": ("qa",),
    "repair_answers": ("qa",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """How files become a model's inputs. `predict` takes what is left out from the fine-tuned model."""

    input_encoding: str | None = option(None, "The files' encoding, if not UTF-8 or UTF-16.")
    text_column: str | None = option(
        None, "The name of the column of texts or words; in CoNLL-style files its number, from 1."
    )
    text_pair_column: str | None = option(None, "classify: the name of the column of second texts.")
    column_names: CommaList | None = option(None, "A comma list of names, if the table has no header.")
    max_seq_length: int | None = option(
        None, "The most tokens that the model reads at once. 128 in a new run, or 384 for qa.", minimum=8
    )
    truncation: Truncation | None = option(
        None, "classify: what a long text keeps: its start (in a new run), its end, or some of both."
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
        """The value of an option that only one of `finetune` and `predict` has, or None."""
        return getattr(self, name, None)

    def check_for(self, task: TaskName) -> None:
        for flag, tasks in _TASKS_OF_FLAG.items():
            if task not in tasks and self.get(flag) is not None and self.get(flag) is not False:
                raise BertsmithError(f"--{flag} is for {' and '.join(tasks)}, not {task}. Leave it out.")
        if self.get("plain_text") and (self.text_column or self.column_names):
            logger.warning("--plain_text reads whole lines, so the flags that name columns have no effect.")
        if self.text_pair_column and not self.text_column:
            raise BertsmithError("--text_pair_column names the second text. Give --text_column as well.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneOptions(EngineOptions, AssetOptions, TaskOptions):
    """Train a classifier, a tagger or a question answerer from a checkpoint.

    bertsmith finetune --task=classify --init_checkpoint=run --train_file=train.tsv --output_dir=classifier
    """

    output_dir: PathName = option(REQUIRED, "The folder for checkpoints and results. A run in it resumes.")
    task: TaskName = option(REQUIRED, "Label texts or pairs, find named entities, or answer questions.")
    init_checkpoint: PathName = option(REQUIRED, "A checkpoint, a run's folder, an export or a hub name.")
    train_file: PathName = option(
        REQUIRED,
        "TSV, CSV, JSON Lines or Parquet. For tag also CoNLL-style columns, and for qa SQuAD's JSON.",
    )
    eval_file: PathName | None = option(None, "A file of the same kind, which is scored at the end.")
    label_column: str | None = option(
        None, "The name of the column of labels or tags; in CoNLL-style files its number, from 1."
    )
    label_names: CommaList | None = option(None, "A comma list of names for the labels 0, 1, 2 and so on.")
    ignore_labels: CommaList | None = option(
        None, "classify: a comma list of labels, such as - or -1, whose rows are left out."
    )
    repair_answers: bool = option(
        False, "qa: moves a misplaced answer to the nearest place that has its text, or leaves it out."
    )

    learning_rate: float | None = option(
        None, "The peak rate. By default 3e-5 at width 768, and higher for narrower models.", minimum=0
    )
    num_train_epochs: float | None = option(
        None,
        "Passes over the data. By default enough for 1,000 steps, from 2 to 20.",
        minimum=0,
        maximum=10_000,
    )
    warmup_proportion: float = option(0.1, "The share of steps with a rising rate.", minimum=0, maximum=1)
    train_batch_size: int = option(
        32, "Texts or windows in one update, over all replicas.", minimum=1, maximum=MAX_BATCH_SIZE
    )
    eval_batch_size: int = option(32, "Texts or windows in one batch of evaluation.", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_for(self.task)
        if self.num_train_epochs == 0:
            raise BertsmithError("--num_train_epochs is 0, so nothing would be trained. Give more.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictOptions(ModelOptions, TaskOptions):
    """Label a file with a fine-tuned model.

    bertsmith predict --checkpoint=classifier --input_file=heldout.txt --plain_text \\
        --output_file=labels.jsonl
    """

    input_file: PathName = option(REQUIRED, "A file like the model's training file. Labels are optional.")
    output_file: PathName = option(REQUIRED, "The JSON Lines file to write, in the order of the input.")
    plain_text: bool = option(False, "classify, tag: reads each line as one text, with no header or columns.")
    predict_batch_size: int = option(32, "Texts or windows computed at once.", minimum=1)
