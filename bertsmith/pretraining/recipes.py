"""The sets of training settings. A flag that is given wins over its recipe's value."""

import dataclasses
import math

from bertsmith.model.config import BertConfig
from bertsmith.pretraining.options import PretrainOptions

_ORIGINAL_RATE, _ORIGINAL_STEPS, _ORIGINAL_WARMUP_STEPS = 5e-5, 100_000, 10_000
_EXTENSIBLE_WARMUP_STEPS, _SHORT_WARMUP_STEPS = 100, 30
_PASSES, _FEWEST_STEPS = 10, 100
_TINY_WIDTH, _USUAL_BATCH_TOKENS = 128, 32 * 128
_NEW_TEXT = 0.1  # The novelty, in nats, from which text counts as wholly new to a model.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The defaults are the original's. None leaves a rate to the data, the config or the records."""

    recipe: str = "original"
    learning_rate: float | None = None
    schedule: str = "linear"
    optimizer: str = "bert_adam"
    weight_decay_rate: float = 0.01
    beta_1: float = 0.9
    beta_2: float = 0.999
    dropout_prob: float | None = None
    pack_sequences: bool = False
    dynamic_masking: bool = False
    masked_lm_prob: float | None = None

    def usual_rate(self, config: BertConfig, batch_tokens: int, share: float) -> float:
        """Both were tuned on BERT-Tiny. `share` is from `share_of_adapting`."""
        if self.recipe == "original":
            return _ORIGINAL_RATE
        narrowness = _TINY_WIDTH / config.hidden_size
        for_new_text, for_familiar_text = 2e-3 * narrowness**1.5, 1e-4 * narrowness
        rate = 3e-3 * narrowness if self.recipe == "fast" else max(share * for_new_text, for_familiar_text)
        return float(f"{rate * math.sqrt(min(batch_tokens / _USUAL_BATCH_TOKENS, 1)):.2g}")

    def usual_steps(self, steps_a_pass: float, share: float) -> int:
        """Up to ten passes over the text, and one however long that takes."""
        if self.recipe == "original":
            return _ORIGINAL_STEPS
        steps = min(_PASSES * share * steps_a_pass, _ORIGINAL_STEPS)
        return math.ceil(max(steps, steps_a_pass, _FEWEST_STEPS))

    def warmup_steps(self, steps: int) -> int:
        if self.recipe == "original":
            return _ORIGINAL_WARMUP_STEPS if steps > _ORIGINAL_WARMUP_STEPS else steps // 10
        # A run can be made longer only if its beginning does not depend on its length.
        if self.schedule == "wsd":
            return min(_EXTENSIBLE_WARMUP_STEPS, steps // 2)
        # Adam's first updates are as large for noise as for signal, so a short run needs more than its 5%.
        return max(steps // 20, min(steps // 3, _SHORT_WARMUP_STEPS))


def share_of_adapting(novelty: float) -> float:
    """Of the rate and the length that suit wholly new text."""
    return min(novelty / _NEW_TEXT, 1) ** 2


def choose_recipe(options: PretrainOptions, name: str, *, can_mask: bool) -> Recipe:
    """Without a vocabulary no masks can be drawn, and the records' own are used."""
    recipe = Recipe()
    if name != "original":
        recipe = Recipe(
            name,
            optimizer="adamw",
            beta_2=0.98,
            dropout_prob=0.0,
            pack_sequences=True,
            dynamic_masking=can_mask,
            masked_lm_prob=0.3 if name == "adapt" else None,
        )
    given = {name: value for name in vars(recipe) if (value := getattr(options, name)) is not None}
    return dataclasses.replace(recipe, **given)
