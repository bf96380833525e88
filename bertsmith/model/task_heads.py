"""The head of each fine-tuning task: all that reading and writing a fine-tuned model needs to know of it."""

import dataclasses
from typing import Any, Literal

TaskName = Literal["classify", "regress", "multilabel", "tag", "qa", "embed"]  # The last has no head.
THRESHOLD = 0.5  # The probability above which one of several labels applies, unless a model has its own.


@dataclasses.dataclass(frozen=True)
class Head:
    """One linear layer, with the weights `output_weights` and `output_bias` under `prefix`."""

    class_suffix: str  # Of its class in transformers.
    pipeline_tag: str  # As model cards on the Hugging Face Hub name the task.
    is_pooled: bool  # Whether it reads the pooled output, or else every token's.
    prefix: str = ""
    outputs: int | None = None  # None stands for one for each label.
    has_dropout: bool = True
    problem_type: str | None = None  # What tells transformers the tasks of one class apart.


_WHOLE_TEXT = Head("ForSequenceClassification", "text-classification", is_pooled=True)
HEADS: dict[TaskName, Head] = {
    "classify": _WHOLE_TEXT,
    "regress": dataclasses.replace(_WHOLE_TEXT, problem_type="regression"),
    "multilabel": dataclasses.replace(_WHOLE_TEXT, problem_type="multi_label_classification"),
    "tag": Head("ForTokenClassification", "token-classification", is_pooled=False),
    "qa": Head(
        "ForQuestionAnswering", "question-answering", False, prefix="cls/squad/", outputs=2, has_dropout=False
    ),
}


@dataclasses.dataclass(frozen=True)
class TaskInfo:
    """What a model was fine-tuned for. `settings` is the task's own JSON, such as `max_seq_length`."""

    name: TaskName
    labels: tuple[str, ...] = ()
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.name == "classify" and len(self.labels) == 1:  # One output is a score, as in transformers.
            object.__setattr__(self, "name", "regress")

    @property
    def head(self) -> Head:
        return HEADS[self.name]

    @property
    def outputs(self) -> int:
        return self.head.outputs or len(self.labels)
