"""The recipes, which are sets of defaults. A flag that is given wins over its recipe's value."""

import dataclasses
import math

from bertsmith.pretraining.settings import PretrainSettings

_FAST = PretrainSettings(
    recipe="fast",
    optimizer="adamw",
    beta_2=0.98,
    dropout_prob=0.0,
    pack_sequences=True,
    dynamic_masking=True,
)
RECIPES = {
    "original": PretrainSettings(precision="float32"),
    "fast": _FAST,
    "adapt": dataclasses.replace(_FAST, recipe="adapt", masked_lm_prob=0.3),
}
# A run that changes its recipe gets these settings anew. It keeps its precision.
RESET_ON_RECIPE_CHANGE = (
    "optimizer",
    "beta_2",
    "dropout_prob",
    "pack_sequences",
    "dynamic_masking",
    "masked_lm_prob",
)

_ORIGINAL_RATE = 5e-5
_ORIGINAL_STEPS = 100_000
_ORIGINAL_WARMUP_STEPS = 10_000
_EXTENSIBLE_WARMUP_STEPS = 100
_SHORT_WARMUP_STEPS = 30
_PASSES = 10
_FEWEST_STEPS_FROM_SCRATCH = 100
_MOST_STEPS_OF_REPEATED_ADAPTING = 2000
_TINY_WIDTH = 128
_USUAL_BATCH_TOKENS = 32 * 128
# These rates suit BERT-Tiny at the usual batch.
_FAST_RATE = 3e-3
_TRIAL_RATES = (2.5e-5, 7.5e-5, 2.2e-4, 6.7e-4, 2e-3)
_UNTRIED_ADAPT_RATE = 7.5e-5


def default_learning_rate(recipe: str, width: int, batch_tokens: int) -> float:
    """Returns the recipe's peak learning rate. That of `adapt` serves only where no trials can be made."""
    if recipe == "original":
        return _ORIGINAL_RATE
    return _scaled(_FAST_RATE if recipe == "fast" else _UNTRIED_ADAPT_RATE, width, batch_tokens)


def trial_rates(width: int, batch_tokens: int) -> list[float]:
    """Returns the learning rates that `adapt` tries, lowest first."""
    return [_scaled(rate, width, batch_tokens) for rate in _TRIAL_RATES]


def _scaled(rate: float, width: int, batch_tokens: int) -> float:
    """Returns the rate for another model and batch. A wider model or a noisier gradient needs a lower one."""
    batch_factor = math.sqrt(min(batch_tokens / _USUAL_BATCH_TOKENS, 1))
    return float(f"{rate * _TINY_WIDTH / width * batch_factor:.2g}")


def default_steps(recipe: str, steps_per_pass: float) -> int:
    """Returns the steps of up to ten passes over the text, and of one however long that takes."""
    if recipe == "original":
        return _ORIGINAL_STEPS
    if recipe == "adapt":
        steps = min(_PASSES * steps_per_pass, _MOST_STEPS_OF_REPEATED_ADAPTING)
    else:
        steps = max(min(_PASSES * steps_per_pass, _ORIGINAL_STEPS), _FEWEST_STEPS_FROM_SCRATCH)
    return math.ceil(max(steps, steps_per_pass))


def default_warmup_steps(recipe: str, schedule: str, steps: int) -> int:
    """Returns the recipe's steps of warm-up for a run of `steps`."""
    if recipe == "original":
        return _ORIGINAL_WARMUP_STEPS if steps > _ORIGINAL_WARMUP_STEPS else steps // 10
    if schedule == "wsd":  # A run can be made longer only if its beginning does not depend on its length.
        return min(_EXTENSIBLE_WARMUP_STEPS, steps // 2)
    # Adam's first updates are as large for noise as for signal, so a short run needs more than its 5%.
    return max(steps // 20, min(steps // 3, _SHORT_WARMUP_STEPS))
