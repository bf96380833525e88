"""The settings of a fine-tuning run, as its plan holds them.

A task's own settings, such as its threshold, are stored with the model, where `predict` finds them.
"""

import dataclasses
from typing import Literal

from bertsmith.options import PathName
from bertsmith.runs.plan import Plan, Settings, bookkeeping

HeadStart = Literal["random", "cls", "mean"]

WARMUP_PROPORTION = 0.1
BATCH_SIZE_FOR_SEARCH = 64


@dataclasses.dataclass(frozen=True, kw_only=True)
class FinetuneSettings(Settings):
    FIXED = ("train_data", "teacher_data", "head_start")

    head_start: HeadStart | None = None
    eval_file: PathName | None = bookkeeping(None)
    eval_batch_size: int = bookkeeping(32)

    teacher: PathName | None = bookkeeping(None)
    unlabeled_file: PathName | None = bookkeeping(None)
    teacher_data: str | None = None  # This is a digest of the teacher's weights and of its texts.

    # These say how the files are read. The digests of the data show whether a change has any effect.
    input_encoding: str | None = bookkeeping(None)
    column_names: str | None = bookkeeping(None)
    repair_answers: bool = bookkeeping(False)
    eval_share: float | None = bookkeeping(None)
    corpus_file: PathName | None = bookkeeping(None)
    query_file: PathName | None = bookkeeping(None)
    # This is False only in a run that an earlier release began, which must keep its training examples.
    holds_out_copies: bool = bookkeeping(True)


FinetunePlan = Plan[FinetuneSettings]
