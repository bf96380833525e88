"""The flags of `bertsmith finetune` and `bertsmith predict`."""

import dataclasses
from typing import Literal

from bertsmith.errors import BertsmithError
from bertsmith.formats.assets import TaskName
from bertsmith.formats.loading import ModelOptions
from bertsmith.options import REQUIRED, Options, option
from bertsmith.training.run_config import RunOptions

Truncation = Literal["head", "tail", "head_tail"]

_TASKS_OF_FLAG = {
    "input_encoding": ("classify", "tag"),
    "text_column": ("classify", "tag"),
    "label_column": ("classify", "tag"),
    "plain_text": ("classify", "tag"),
    "text_pair_column": ("classify",),
    "column_names": ("classify",),
    "truncation": ("classify",),
    "doc_stride": ("qa",),
    "max_answer_length": ("qa",),
    "null_score_diff_threshold": ("qa",),
    "repair_answers": ("qa",),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """How files become a model's inputs. `predict` takes what is left out from the fine-tuned model."""

    input_encoding: str | None = option(None, "classify, tag: the files' encoding, if not UTF-8 or UTF-16.")
    text_column: str | None = option(
        None, "classify: the name of the column of texts. tag: the number of the column of words, from 1."
    )
    text_pair_column: str | None = option(None, "classify: the name of the column of second texts.")
    column_names: str | None = option(
        None, "classify: a comma list that names the columns of a table without a header."
    )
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

    def check_for(self, task: TaskName) -> None:
        for flag, tasks in _TASKS_OF_FLAG.items():
            value = getattr(self, flag, None)
            if task not in tasks and value is not None and value is not False:
                raise BertsmithError(f"--{flag} is for {' and '.join(tasks)}, not {task}. Leave it out.")
        if self.text_pair_column and not self.text_column:
            raise BertsmithError("--text_pair_column names the second text. Give --text_column as well.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneOptions(RunOptions, TaskOptions):
    task: TaskName = option(REQUIRED, "Label texts or pairs, find named entities, or answer questions.")
    init_checkpoint: str = option(REQUIRED, "A checkpoint, a run's folder, an export or a hub name.")
    train_file: str = option(
        REQUIRED, "classify: TSV, CSV or JSON Lines. tag: CoNLL-style columns. qa: SQuAD-format JSON."
    )
    eval_file: str | None = option(None, "A file of the same kind, scored into eval_results.txt at the end.")
    label_column: str | None = option(
        None, "classify: the name of the column of labels. tag: the number of the column of tags, from 1."
    )
    repair_answers: bool = option(
        False, "qa: moves a misplaced answer to the nearest place that has its text, or leaves it out."
    )

    bert_config_file: str | None = option(None, "The model's config, if none lies beside the checkpoint.")
    vocab_file: str | None = option(None, "Its vocab.txt, if none lies beside the checkpoint.")
    do_lower_case: bool | None = option(None, "Whether it reads lower-cased text, if it does not say.")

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
    train_batch_size: int = option(32, "Texts or windows in one update, over all replicas.", minimum=1)
    eval_batch_size: int = option(32, "Texts or windows in one batch of evaluation.", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_for(self.task)
        if self.num_train_epochs == 0:
            raise BertsmithError("--num_train_epochs is 0, so nothing would be trained. Give more.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PredictOptions(ModelOptions, TaskOptions):
    input_file: str = option(
        REQUIRED, "A file like those that the model was fine-tuned on. Labels are optional."
    )
    output_file: str = option(REQUIRED, "The JSON Lines file to write, in the order of the input.")
    plain_text: bool = option(False, "classify, tag: reads each line as one text, with no header or columns.")
    predict_batch_size: int = option(32, "Texts or windows computed at once.", minimum=1)
