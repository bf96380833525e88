"""Resolves the options of `pretrain` into its plan. Every function here is pure.

Each value is the flag's if that was given, or else that of the run which resumes, or else the recipe's.
There are three stages, because each tells the command what it must look at for the next:

1. `resolve_settings` needs only the options and the stored run. It says which records to open.
2. `fit_to_records` adds what those records decide. It says how to feed them, and so how long an epoch is.
3. `resolve_schedule` gives the number of steps and the learning rate.
"""

import dataclasses
import math

from bertsmith.errors import BertsmithError
from bertsmith.options import given_or
from bertsmith.pretraining import recipes
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.pretraining.settings import PretrainSettings
from bertsmith.runs.options import resolve_shared_settings
from bertsmith.runs.plan import SchedulePlan
from bertsmith.runs.stored import StoredRun

StoredPretraining = StoredRun[PretrainSettings]

CHOSEN_BY_TRIALS = "trials"
CHOSEN_BY_RECIPE = "the recipe"


def resolve_settings(options: PretrainOptions, stored: StoredPretraining) -> PretrainSettings:
    fallback = _fallback_settings(options, stored)
    return dataclasses.replace(
        resolve_shared_settings(options, fallback),
        input_file=given_or(options.input_file, fallback.input_file),
        input_weights=given_or(options.input_weights, fallback.input_weights) or None,
        train_batch_size=given_or(options.train_batch_size, fallback.train_batch_size),
        optimizer=given_or(options.optimizer, fallback.optimizer),
        weight_decay_rate=given_or(options.weight_decay_rate, fallback.weight_decay_rate),
        beta_1=given_or(options.beta_1, fallback.beta_1),
        beta_2=given_or(options.beta_2, fallback.beta_2),
        max_gradient_norm=given_or(options.max_gradient_norm, fallback.max_gradient_norm),
        dropout_prob=given_or(options.dropout_prob, fallback.dropout_prob),
        pack_sequences=given_or(options.pack_sequences, fallback.pack_sequences),
        dynamic_masking=given_or(options.dynamic_masking, fallback.dynamic_masking),
        masked_lm_prob=given_or(options.masked_lm_prob, fallback.masked_lm_prob),
        do_whole_word_mask=given_or(options.do_whole_word_mask, fallback.do_whole_word_mask),
        max_predictions_per_seq=given_or(options.max_predictions_per_seq, fallback.max_predictions_per_seq),
        eval_file=given_or(options.eval_file, fallback.eval_file),
        eval_batch_size=given_or(options.eval_batch_size, fallback.eval_batch_size),
        max_eval_steps=given_or(options.max_eval_steps, fallback.max_eval_steps),
    )


def _fallback_settings(options: PretrainOptions, stored: StoredPretraining) -> PretrainSettings:
    """Returns the settings that hold wherever no flag is given."""
    if not stored.step:
        return recipes.RECIPES[options.recipe or options.default_recipe]
    # A run without a plan was begun by google-research/bert.
    earlier = stored.plan.settings if stored.plan else recipes.RECIPES["original"]
    if options.recipe is None or options.recipe == earlier.recipe:
        return earlier
    # The run changes its recipe. That replaces the old recipe's values, but not those that flags gave it.
    recipe = recipes.RECIPES[options.recipe]
    new_values = {
        name: getattr(recipe, name) for name in recipes.RESET_ON_RECIPE_CHANGE if name not in stored.flags
    }
    return dataclasses.replace(earlier, recipe=options.recipe, **new_values)


def fit_to_records(
    settings: PretrainSettings, options: PretrainOptions, *, has_vocabulary: bool, stored_masks: int | None
) -> PretrainSettings:
    """Settles the masking. `stored_masks` is the most that a record has, or None if the records have none."""
    if stored_masks:
        settings = dataclasses.replace(settings, max_predictions_per_seq=stored_masks)
    # No masks can be drawn without a vocabulary. Unless the user asked for them, the records' own will do.
    if settings.dynamic_masking and (has_vocabulary or options.dynamic_masking):
        return settings
    if options.masked_lm_prob is not None:
        raise BertsmithError("--masked_lm_prob cannot change stored masks. Add --dynamic_masking.")
    if options.do_whole_word_mask is not None:
        raise BertsmithError("--do_whole_word_mask cannot change stored masks. Add --dynamic_masking.")
    return dataclasses.replace(settings, dynamic_masking=False, masked_lm_prob=None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScheduleFacts:
    """What the schedule depends on, apart from the options and the stored run."""

    rows_per_epoch: float
    passes_per_epoch: float  # The records hold the text this many times.
    max_seq_length: int
    hidden_size: int
    # These two take time to measure, so they are None unless `needs_timing` or `needs_rate_trials` says so.
    steps_in_train_hours: int | None = None
    rate_from_trials: float | None = None


def needs_timing(options: PretrainOptions, stored: StoredPretraining) -> bool:
    """Returns whether the speed must be measured. Hours become steps only once, so that a resume is exact."""
    has_stored_hours = stored.plan is not None and stored.plan.schedule.train_hours is not None
    return options.train_hours is not None and not has_stored_hours


def needs_rate_trials(
    options: PretrainOptions, stored: StoredPretraining, settings: PretrainSettings
) -> bool:
    if settings.recipe != "adapt" or options.learning_rate is not None:
        return False
    return _kept_learning_rate(stored, settings) is None


def resolve_schedule(
    options: PretrainOptions, stored: StoredPretraining, settings: PretrainSettings, facts: ScheduleFacts
) -> SchedulePlan:
    earlier = stored.plan.schedule if stored.plan else None
    schedule = given_or(options.schedule, earlier.schedule if earlier else SchedulePlan.schedule)
    length = _resolve_length(options, stored, settings, facts)
    warmup_steps, warmup_proportion = _resolve_warmup(
        options, earlier, settings.recipe, schedule, length.steps
    )
    learning_rate, chosen_by = _resolve_learning_rate(options, stored, settings, facts)
    return SchedulePlan(
        schedule=schedule,
        learning_rate=learning_rate,
        learning_rate_chosen_by=chosen_by,
        num_train_steps=length.steps,
        num_train_epochs=length.epochs,
        train_hours=length.hours,
        num_warmup_steps=warmup_steps,
        warmup_proportion=warmup_proportion,
        eval_every_steps=given_or(options.eval_every_steps, earlier.eval_every_steps if earlier else None),
    )


def _resolve_learning_rate(
    options: PretrainOptions, stored: StoredPretraining, settings: PretrainSettings, facts: ScheduleFacts
) -> tuple[float, str | None]:
    """Returns the peak rate, and how bertsmith chose it. That is None if the user or the original did."""
    kept_rate = _kept_learning_rate(stored, settings)
    # A flag that only repeats the run's rate does not make it the user's choice.
    if options.learning_rate is not None and options.learning_rate != kept_rate:
        return options.learning_rate, None
    if stored.plan and kept_rate is not None:
        return kept_rate, stored.plan.schedule.learning_rate_chosen_by
    if facts.rate_from_trials is not None:
        return facts.rate_from_trials, CHOSEN_BY_TRIALS
    batch_tokens = settings.train_batch_size * facts.max_seq_length
    rate = recipes.default_learning_rate(settings.recipe, facts.hidden_size, batch_tokens)
    return rate, None if settings.recipe == "original" else CHOSEN_BY_RECIPE


def _kept_learning_rate(stored: StoredPretraining, settings: PretrainSettings) -> float | None:
    """Returns the run's own rate. It has none to keep if that came from a recipe which it now gives up."""
    if not stored.plan:
        return None
    if settings.recipe != stored.plan.settings.recipe and "learning_rate" not in stored.flags:
        return None
    return stored.plan.schedule.learning_rate


@dataclasses.dataclass(frozen=True)
class _Length:
    """A number of steps, with the epochs or the hours from which it was worked out."""

    steps: int
    epochs: float | None = None
    hours: float | None = None


def _resolve_length(
    options: PretrainOptions, stored: StoredPretraining, settings: PretrainSettings, facts: ScheduleFacts
) -> _Length:
    steps_per_epoch = facts.rows_per_epoch / settings.train_batch_size

    def of_epochs(epochs: float) -> _Length:
        return _Length(math.ceil(epochs * steps_per_epoch), epochs=epochs)

    earlier = stored.plan.schedule if stored.plan else None
    if stored.plan and earlier and _asks_for_the_same_length(options, earlier):
        has_other_batch = settings.train_batch_size != stored.plan.settings.train_batch_size
        if earlier.num_train_epochs and has_other_batch:
            return of_epochs(earlier.num_train_epochs)
        return _Length(earlier.num_train_steps, earlier.num_train_epochs, earlier.train_hours)

    if options.num_train_steps:
        return _Length(options.num_train_steps)
    if options.num_train_epochs:
        return of_epochs(options.num_train_epochs)
    if options.train_hours and earlier and earlier.train_hours:
        steps = math.ceil(earlier.num_train_steps * options.train_hours / earlier.train_hours)
        return _Length(steps, hours=options.train_hours)
    if options.train_hours:
        assert facts.steps_in_train_hours is not None
        return _Length(facts.steps_in_train_hours, hours=options.train_hours)
    return _Length(recipes.default_steps(settings.recipe, steps_per_epoch / facts.passes_per_epoch))


def _asks_for_the_same_length(options: PretrainOptions, earlier: SchedulePlan) -> bool:
    return (
        options.num_train_steps in (None, earlier.num_train_steps)
        and options.num_train_epochs in (None, earlier.num_train_epochs)
        and options.train_hours in (None, earlier.train_hours)
    )


def _resolve_warmup(
    options: PretrainOptions, earlier: SchedulePlan | None, recipe: str, schedule: str, steps: int
) -> tuple[int, float | None]:
    """Returns the steps of warm-up, and the proportion if they were worked out from one."""
    if (
        earlier
        and options.num_warmup_steps in (None, earlier.num_warmup_steps)
        and options.warmup_proportion in (None, earlier.warmup_proportion)
    ):
        # A run that is made longer keeps the warm-up that it has had, and not the same share of its steps.
        return earlier.num_warmup_steps, earlier.warmup_proportion
    if options.num_warmup_steps is not None:
        return options.num_warmup_steps, None
    if options.warmup_proportion is not None:
        return int(steps * options.warmup_proportion), options.warmup_proportion
    return recipes.default_warmup_steps(recipe, schedule, steps), None
