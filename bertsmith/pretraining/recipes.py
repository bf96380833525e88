"""The sets of defaults. A flag that is given wins over its recipe's value."""

import math
from typing import Any

_ORIGINAL: dict[str, Any] = {
    "optimizer": "bert_adam",
    "beta_2": 0.999,
    "dropout_prob": None,  # The config's.
    "pack_sequences": False,
    "dynamic_masking": False,
    "masked_lm_prob": None,  # The records'.
}
_FAST = _ORIGINAL | {
    "optimizer": "adamw",
    "beta_2": 0.98,
    "dropout_prob": 0.0,
    "pack_sequences": True,
    "dynamic_masking": True,
}
RECIPES = {"original": _ORIGINAL, "fast": _FAST, "adapt": _FAST | {"masked_lm_prob": 0.3}}

_ORIGINAL_RATE, _ORIGINAL_STEPS, _ORIGINAL_WARMUP_STEPS = 5e-5, 100_000, 10_000
_EXTENSIBLE_WARMUP_STEPS, _SHORT_WARMUP_STEPS = 100, 30
_PASSES, _FEWEST_STEPS = 10, 100
_TINY_WIDTH, _USUAL_BATCH_TOKENS = 128, 32 * 128
_NEW_TEXT = 0.1  # The novelty, in nats, from which text counts as wholly new to a model.


def usual_rate(recipe: str, width: int, batch_tokens: int, share: float) -> float:
    """Both were tuned on BERT-Tiny. `share` is from `share_of_adapting`."""
    if recipe == "original":
        return _ORIGINAL_RATE
    narrowness = _TINY_WIDTH / width
    for_new_text, for_familiar_text = 2e-3 * narrowness**1.5, 1e-4 * narrowness
    rate = 3e-3 * narrowness if recipe == "fast" else max(share * for_new_text, for_familiar_text)
    return float(f"{rate * math.sqrt(min(batch_tokens / _USUAL_BATCH_TOKENS, 1)):.2g}")


def usual_steps(recipe: str, steps_a_pass: float, share: float) -> int:
    """Up to ten passes over the text, and one however long that takes."""
    if recipe == "original":
        return _ORIGINAL_STEPS
    steps = min(_PASSES * share * steps_a_pass, _ORIGINAL_STEPS)
    return math.ceil(max(steps, steps_a_pass, _FEWEST_STEPS))


def usual_warmup_steps(recipe: str, schedule: str, steps: int) -> int:
    if recipe == "original":
        return _ORIGINAL_WARMUP_STEPS if steps > _ORIGINAL_WARMUP_STEPS else steps // 10
    if schedule == "wsd":  # A run can be made longer only if its beginning does not depend on its length.
        return min(_EXTENSIBLE_WARMUP_STEPS, steps // 2)
    # Adam's first updates are as large for noise as for signal, so a short run needs more than its 5%.
    return max(steps // 20, min(steps // 3, _SHORT_WARMUP_STEPS))


def share_of_adapting(novelty: float) -> float:
    """Of the rate and the length that suit wholly new text."""
    return min(novelty / _NEW_TEXT, 1) ** 2
