"""The head of each fine-tuning task: all that reading and writing a fine-tuned model needs to know of it."""

import dataclasses
from typing import Any, Literal

TaskName = Literal["classify", "regress", "multilabel", "tag", "qa", "embed"]  # embed has no head.
THRESHOLD = 0.5  # One of several labels applies above this probability, unless a model has its own.


@dataclasses.dataclass(frozen=True)
class Head:
    """A task's last layer, which has the weights `output_weights` and `output_bias` under `prefix`."""

    class_suffix: str  # The name of its class in transformers ends with this.
    pipeline_tag: str  # Model cards on the Hugging Face Hub name the task so.
    is_pooled: bool  # It reads either one vector for the whole text, or that of every token.
    prefix: str = ""
    outputs: int | None = None  # None stands for one output for each label.
    has_dropout: bool = True
    problem_type: str | None = None  # By this, transformers tells apart the tasks of one class.


_WHOLE_TEXT = Head("ForSequenceClassification", "text-classification", is_pooled=True)
HEADS: dict[TaskName, Head] = {
    "classify": _WHOLE_TEXT,
    "regress": dataclasses.replace(_WHOLE_TEXT, problem_type="regression"),
    "multilabel": dataclasses.replace(_WHOLE_TEXT, problem_type="multi_label_classification"),
    "tag": Head("ForTokenClassification", "token-classification", is_pooled=False),
    "qa": Head(
        "ForQuestionAnswering",
        "question-answering",
        is_pooled=False,
        prefix="cls/squad/",
        outputs=2,
        has_dropout=False,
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
        return len(self.labels) if self.head.outputs is None else self.head.outputs
