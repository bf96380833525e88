"""What pretraining did to the masked-LM loss on held-out text, as a run's history tells it."""

import dataclasses
import os

from bertsmith.errors import BertsmithError
from bertsmith.formats import checkpoint, provenance
from bertsmith.formats.history import by_part, metrics_of, read_history

LOSS = "masked_lm_loss"
STANDARD_ERROR = "masked_lm_standard_error"
# A run has this among its facts if bertsmith chose its learning rate.
RATE_CHOSEN_BY = "learning_rate_chosen_by"
_STANDARD_ERRORS_OF_NOISE = 2
# After a start that changes one of these, evaluations cannot be compared with earlier ones.
_HELD_OUT_SETTINGS = {"eval_file", "eval_data", "eval_sample"}


@dataclasses.dataclass(frozen=True)
class LossChange:
    """`before` is None if the first weights were not measured on the same records."""

    before: float | None
    after: float
    standard_error: float | None

    @property
    def is_worse(self) -> bool:
        if self.before is None or self.standard_error is None:
            return False
        return self.after - self.before > _STANDARD_ERRORS_OF_NOISE * self.standard_error

    def __str__(self) -> str:
        text = f"{self.after:.3f} after"
        if self.before is not None:
            text = f"{self.before:.3f} before, {text}"
        if self.standard_error is not None:
            text += f" (standard error {self.standard_error:.3f})"
        return text


def loss_changes(folder: str, step: int) -> dict[str, LossChange]:
    """Returns the change up to a step: under "" for all the records, and for each of several entries.

    The result is empty if the run was not evaluated at that step.
    """
    evaluations = {entry["step"]: entry for entry in read_history(folder) if entry["mode"] == "eval"}
    if step not in evaluations:
        return {}
    starts = [start for start in provenance.read_starts(folder) if start["step"] < step]
    has_other_records = any(_HELD_OUT_SETTINGS.intersection(start.get("changes", ())) for start in starts)
    first = {} if has_other_records else by_part(metrics_of(evaluations.get(0, {})))
    return {
        part: LossChange(first.get(part, {}).get(LOSS), metrics[LOSS], metrics.get(STANDARD_ERROR))
        for part, metrics in by_part(metrics_of(evaluations[step])).items()
        if LOSS in metrics
    }


def describe(changes: dict[str, LossChange]) -> dict[str, str]:
    """Returns a line for each change, for a command's last lines and for the model card."""
    return {
        f"held-out masked-LM loss on {part}" if part else "held-out masked-LM loss": str(change)
        for part, change in changes.items()
    }


def has_got_worse(changes: dict[str, LossChange]) -> bool:
    """Tells whether every held-out loss has risen. A model may forget one entry's text to learn another's."""
    return bool(changes) and all(change.is_worse for change in changes.values())


def refusal(folder: str, step: int, changes: dict[str, LossChange]) -> BertsmithError:
    """Returns the error for the weights of a step, which are in `folder` and worse than the first ones."""
    return BertsmithError(
        "Training made the model worse, so bertsmith will not export it. "
        f"Its held-out masked-LM loss was {changes['']}. "
        f"{_weights_to_keep(folder)}, or start a new run with more text, fewer --num_train_steps "
        "or a lower --learning_rate. If the held-out text is meant to be of another kind, export these "
        f"weights by name, with --checkpoint={checkpoint.prefix_at(folder, step)}."
    )


def _weights_to_keep(folder: str) -> str:
    """Returns advice on what to keep: `best/` if its loss is below that of step 0, or the first model."""
    best_folder = os.path.join(folder, checkpoint.BEST_FOLDER)
    best = loss_changes(folder, checkpoint.last_step(best_folder)).get("")
    if best and best.before is not None and best.after < best.before:
        return f"Export {best_folder}, whose loss is {best.after:.3f}"
    return "Keep the model that the run began from"
