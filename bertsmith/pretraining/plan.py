"""Settles what `pretrain` does. Each setting is a flag's, else the resumed run's, else the recipe's."""

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.formats import upgrades
from bertsmith.formats.held_out_loss import RATE_CHOSEN_BY
from bertsmith.pretraining import recipes
from bertsmith.pretraining.evaluation import EvalSample, default_steps_between_evaluations
from bertsmith.pretraining.inputs import Inputs
from bertsmith.pretraining.options import LENGTHS, WARMUPS, PretrainOptions, shares_of
from bertsmith.runs.plan import Plan, incidental
from bertsmith.runs.run import Run

logger = logging.getLogger(__name__)

# The schedule may depend on the speed, which is measured with a draft of the plan. Any will do for that.
_PLACEHOLDER_SCHEDULE = {"learning_rate": 1e-4, "num_train_steps": 100_000, "num_warmup_steps": 100_000}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainPlan(Plan):
    recipe: str
    input_file: str = incidental()
    input_weights: str | None
    train_hours: float | None = incidental()  # If the steps came from it.
    dropout_prob: float | None
    pack_sequences: bool
    dynamic_masking: bool
    masked_lm_prob: float | None
    do_whole_word_mask: bool | None
    max_predictions_per_seq: int | None
    max_eval_steps: int | None = incidental()
    learning_rate_chosen_by: str | None = incidental()  # None for a flag, and for the original's recipe.

    @property
    def shares(self) -> list[float]:
        return shares_of(self.input_weights, self.input_file)

    def steps_between_evaluations(self, sample: EvalSample) -> int:
        return self.eval_every_steps or default_steps_between_evaluations(
            sample.records.count, self.train_batch_size, self.save_checkpoints_steps
        )

    def facts(self) -> dict[str, Any]:
        """For the model card."""
        names = (
            "init_checkpoint",
            "recipe",
            "optimizer",
            "learning_rate",
            RATE_CHOSEN_BY,
            "train_batch_size",
            "num_train_steps",
        )
        facts = {name: value for name in names if (value := getattr(self, name)) is not None}
        return facts | {"records": self.train_rows, "max_seq_length": self.max_seq_length}


def with_defaults(options: PretrainOptions, run: Run) -> PretrainOptions:
    """Fills in what the run has, and the recipe's values for the rest."""
    # A run without a recipe on record is one of the original's.
    earlier = run.stored.get("recipe", "original") if run.step else options.usual_recipe
    recipe, stored = options.recipe or earlier, upgrades.pretraining_settings(run.stored)
    if recipe != earlier:
        outdated = {*recipes.RECIPES[earlier], "learning_rate"} - run.earlier_flags.keys()
        stored = {name: value for name, value in stored.items() if name not in outdated}
    precision = "float32" if run.step else options.usual_precision
    return options.defaulting_to(
        {"recipe": recipe, "precision": precision, **recipes.RECIPES[recipe], **stored}
    )


def draft_plan(options: PretrainOptions, run: Run, inputs: Inputs) -> PretrainPlan:
    """All but the schedule."""
    # Without a vocabulary no masks can be drawn, and the records' own are used.
    draws_masks = options.dynamic_masking and bool(
        inputs.assets.vocabulary or "dynamic_masking" in options.given
    )
    if not draws_masks:
        for name in options.given.keys() & {"masked_lm_prob", "do_whole_word_mask"}:
            raise BertsmithError(f"--{name} cannot change stored masks. Add --dynamic_masking.")
        inputs.records.check_masks("Add --dynamic_masking, which draws masks while it trains.")
    sample = inputs.eval_sample(options.max_eval_steps, options.eval_batch_size)
    return PretrainPlan.of(
        options,
        **run.origin(inputs.start),
        **_PLACEHOLDER_SCHEDULE,
        train_data=inputs.records.fingerprint,
        train_rows=inputs.records.count,
        max_seq_length=inputs.records.max_seq_length,
        eval_data=inputs.held_out and inputs.held_out.fingerprint,
        eval_sample=sample.records.count if sample and not sample.is_whole else None,
        learning_rate_chosen_by=None,
        max_predictions_per_seq=(
            inputs.records if inputs.records.has_masks else options
        ).max_predictions_per_seq,
        input_weights=options.input_weights or None,
        dynamic_masking=draws_masks,
        masked_lm_prob=options.masked_lm_prob if draws_masks else None,
    )


def with_schedule(
    draft: PretrainPlan,
    options: PretrainOptions,
    stored: Mapping[str, Any],
    inputs: Inputs,
    *,
    steps_per_epoch: float,
    steps_in_hours: Callable[[float], int],
    rate_from_trials: Callable[[int], float | None],
) -> PretrainPlan:
    """Steps are fixed at the first start, so that a resume is exact. Both functions take time.

    `rate_from_trials` is given the run's steps, and returns None if no trials can be made.
    """
    length, warmup = ({name: options.given.get(name) for name in names} for names in (LENGTHS, WARMUPS))
    if _is_as_stored(length, stored):
        length = {name: stored.get(name) for name in LENGTHS}
        if length["num_train_epochs"] and draft.train_batch_size != stored.get("train_batch_size"):
            length["num_train_steps"] = None

    def count_steps() -> int:
        if length["num_train_steps"]:
            return length["num_train_steps"]
        if epochs := length["num_train_epochs"]:
            return math.ceil(epochs * steps_per_epoch)
        if (hours := length["train_hours"]) and stored.get("train_hours"):
            return math.ceil(stored["num_train_steps"] * hours / stored["train_hours"])
        if hours:
            return steps_in_hours(hours)
        return recipes.usual_steps(draft.recipe, steps_per_epoch / inputs.records.passes)

    steps = count_steps()
    rate = options.learning_rate
    chosen_by = stored.get(RATE_CHOSEN_BY) if rate == stored.get("learning_rate") else None
    if rate is None and draft.recipe == "adapt":
        rate = rate_from_trials(steps)
        chosen_by = "trials"
        steps = count_steps()  # The trials have used up some of --train_hours.
    if rate is None:
        batch_tokens = draft.train_batch_size * draft.max_seq_length
        rate = recipes.usual_rate(draft.recipe, inputs.config.hidden_size, batch_tokens)
        chosen_by = None if draft.recipe == "original" else "the recipe"

    if _is_as_stored(warmup, stored):  # So a longer run does not take the same share of its steps again.
        warmup = {name: stored.get(name) for name in WARMUPS}
    if warmup["num_warmup_steps"] is not None:
        warmup_steps = warmup["num_warmup_steps"]
    elif warmup["warmup_proportion"] is not None:
        warmup_steps = int(steps * warmup["warmup_proportion"])
    else:
        warmup_steps = recipes.usual_warmup_steps(draft.recipe, draft.schedule, steps)
    if warmup_steps > steps:
        logger.warning(
            f"--num_warmup_steps ({warmup_steps:,}) is more than --num_train_steps ({steps:,}), so the "
            f"learning rate never reaches its peak. Try --num_warmup_steps={steps // 10}."
        )

    settled: dict[str, Any] = {
        **length,
        **warmup,
        "num_train_steps": steps,
        "num_warmup_steps": warmup_steps,
        "learning_rate": rate,
        RATE_CHOSEN_BY: chosen_by,
    }
    return dataclasses.replace(draft, **settled)


def _is_as_stored(flags: Mapping[str, Any], stored: Mapping[str, Any]) -> bool:
    return all(value in (None, stored.get(name)) for name, value in flags.items())
