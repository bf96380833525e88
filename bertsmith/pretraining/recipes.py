"""The sets of training settings. A flag that is given wins over its recipe's value."""

import dataclasses

from bertsmith.model.config import BertConfig
from bertsmith.pretraining.options import PretrainOptions

_ORIGINAL_WARMUP_STEPS, _EXTENSIBLE_WARMUP_STEPS = 10_000, 100


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The defaults are the original's. None leaves a rate as the config or the records have it."""

    recipe: str = "original"
    learning_rate: float = 5e-5
    schedule: str = "linear"
    optimizer: str = "bert_adam"
    weight_decay_rate: float = 0.01
    beta_1: float = 0.9
    beta_2: float = 0.999
    dropout_prob: float | None = None
    pack_sequences: bool = False
    dynamic_masking: bool = False
    masked_lm_prob: float | None = None

    def warmup_steps(self, num_train_steps: int) -> int:
        if self.recipe == "original":
            return _ORIGINAL_WARMUP_STEPS
        # A run can be made longer only if its beginning does not depend on its length.
        return _EXTENSIBLE_WARMUP_STEPS if self.schedule == "wsd" else num_train_steps // 20


def choose_recipe(options: PretrainOptions, config: BertConfig) -> Recipe:
    recipe = {"original": Recipe(), "fast": _fast(config), "adapt": _adapt(config)}[options.recipe]
    given = {name: value for name in vars(recipe) if (value := getattr(options, name)) is not None}
    return dataclasses.replace(recipe, **given)


def _fast(config: BertConfig) -> Recipe:
    return Recipe(
        learning_rate=3e-3 * 128 / config.hidden_size,
        optimizer="adamw",
        beta_2=0.98,
        dropout_prob=0.0,
        pack_sequences=True,
        dynamic_masking=True,
    )


def _adapt(config: BertConfig) -> Recipe:
    """The rate was tuned at width 128. The exponent brings it to the usual 1e-4 or so for BERT-Base."""
    rate = float(f"{2e-3 * (128 / config.hidden_size) ** 1.5:.2g}")
    return dataclasses.replace(_fast(config), learning_rate=rate, masked_lm_prob=0.3)
