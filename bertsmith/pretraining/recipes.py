"""The two sets of training settings. A flag that is given wins over its recipe's value."""

import dataclasses

from bertsmith.model.config import BertConfig
from bertsmith.pretraining.options import PretrainOptions


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The defaults are the original's. None leaves a rate as the config or the records have it."""

    learning_rate: float = 5e-5
    num_warmup_steps: int = 10_000
    optimizer: str = "bert_adam"
    weight_decay_rate: float = 0.01
    beta_1: float = 0.9
    beta_2: float = 0.999
    dropout_prob: float | None = None
    pack_sequences: bool = False
    dynamic_masking: bool = False
    masked_lm_prob: float | None = None


def choose_recipe(options: PretrainOptions, config: BertConfig) -> Recipe:
    recipe = _fast(config, options.num_train_steps) if options.recipe == "fast" else Recipe()
    given = {name: value for name in vars(recipe) if (value := getattr(options, name)) is not None}
    return dataclasses.replace(recipe, **given)


def _fast(config: BertConfig, num_train_steps: int) -> Recipe:
    return Recipe(
        learning_rate=3e-3 * 128 / config.hidden_size,
        num_warmup_steps=num_train_steps // 20,
        optimizer="adamw",
        beta_2=0.98,
        dropout_prob=0.0,
        pack_sequences=True,
        dynamic_masking=True,
    )
