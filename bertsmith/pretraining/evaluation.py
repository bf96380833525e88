"""Which records a pretraining run is measured on, and how often, so that measuring stays cheap."""

import dataclasses
import math

from bertsmith.records.feed import RecordFeed
from bertsmith.records.sets import RecordSet
from bertsmith.runs.plan import Settings
from bertsmith.runs.run import EvalInput

SAMPLED_RECORDS = 1024
# An evaluated row costs at most about as much as a trained one, even where training has bfloat16.
_TRAINED_ROWS_FOR_EACH_EVALUATED = 30


@dataclasses.dataclass(frozen=True)
class EvalSample:
    """The records that every evaluation of a run reads."""

    records: RecordSet
    drawn_from: int
    batch_size: int
    vocab_size: int

    @classmethod
    def of(
        cls, held_out: RecordSet, max_eval_steps: int | None, batch_size: int, vocab_size: int
    ) -> "EvalSample":
        """Draws the sample. `max_eval_steps` is None for the default sample, and 0 for all the records."""
        wanted = SAMPLED_RECORDS if max_eval_steps is None else max_eval_steps * batch_size
        records = held_out.sample(wanted) if wanted else held_out
        return cls(records, held_out.count, batch_size, vocab_size)

    @property
    def is_whole(self) -> bool:
        return self.records.count == self.drawn_from

    @property
    def batches(self) -> int:
        return math.ceil(self.records.count / self.batch_size)

    @property
    def eval_input(self) -> EvalInput:
        feed = RecordFeed(self.records, vocab_size=self.vocab_size)
        input_fn = feed.for_evaluation_by_entry if len(self.records.entries) > 1 else feed.for_evaluation
        return EvalInput(input_fn, self.batches)

    def __str__(self) -> str:
        if self.is_whole:
            return f"{self.records.count:,} records"
        return f"a fixed sample of {self.records.count:,} of {self.drawn_from:,} records"


def steps_between_evaluations(sample: EvalSample, settings: Settings, eval_every_steps: int | None) -> int:
    """Returns `eval_every_steps`, if that was given.

    By default evaluation falls on checkpoints, and skips as many as keep it under a twentieth of the run.
    """
    if eval_every_steps:
        return eval_every_steps
    least_steps = _TRAINED_ROWS_FOR_EACH_EVALUATED * sample.records.count / settings.train_batch_size
    return math.ceil(least_steps / settings.save_checkpoints_steps) * settings.save_checkpoints_steps
