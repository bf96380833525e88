"""A whole model in memory, checked against its config: what export and the looking commands work on."""

import dataclasses
import logging
import re
from typing import Any

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.formats import names
from bertsmith.formats.assets import Assets, Task, guess_casing
from bertsmith.formats.sources import Weights, open_model
from bertsmith.model.config import BertConfig
from bertsmith.options import REQUIRED, Options, option
from bertsmith.text.vocabulary import Casing, Vocabulary

__all__ = ["Model", "load_model"]

logger = logging.getLogger(__name__)

_MAX_PADDING_ROWS = 128  # vocab_size is often rounded up, to suit accelerators.


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """`weights` holds the encoder, and each other part of `names.parts` that the source has in full."""

    name: str
    config: BertConfig
    vocabulary: Vocabulary
    casing: Casing
    task: Task | None
    facts: dict[str, Any]
    weights: Weights = dataclasses.field(repr=False)

    @property
    def assets(self) -> Assets:
        return Assets(self.config, self.vocabulary, self.casing, self.task, self.facts)

    @property
    def max_seq_length(self) -> int:
        """Where an export cuts a text: where fine-tuning did, or else at the last position."""
        settings = self.task.settings if self.task else {}
        return settings.get("max_seq_length") or self.config.max_position_embeddings

    @property
    def truncation(self) -> str:
        """Which part of a longer text it keeps: head, tail or head_tail."""
        return (self.task.settings if self.task else {}).get("truncation") or "head"

    @property
    def missing_parts(self) -> list[names.Part]:
        parts = names.parts(self.config, self.task)
        return [part for part, shapes in parts.items() if not shapes.keys() <= self.weights.keys()]

    def has(self, part: names.Part) -> bool:
        return part in names.parts(self.config, self.task) and part not in self.missing_parts


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    checkpoint: str = option(
        REQUIRED, "A run's output_dir, a checkpoint, an export, a Hugging Face folder or a hub name."
    )
    bert_config_file: str | None = option(None, "The model's config, if none lies beside the checkpoint.")
    vocab_file: str | None = option(None, "Its vocab.txt, if none lies beside the checkpoint.")
    do_lower_case: bool | None = option(None, "Whether it reads lower-cased text, if it does not say.")
    strip_accents: bool | None = option(None, "Whether it reads text without accents. Follows do_lower_case.")

    def load_model(self) -> Model:
        return load_model(
            self.checkpoint,
            bert_config_file=self.bert_config_file,
            vocab_file=self.vocab_file,
            do_lower_case=self.do_lower_case,
            strip_accents=self.strip_accents,
        )


def load_model(name: str, **overrides: Any) -> Model:
    """Reads a checkpoint, a run's folder, an export, a transformers folder or a model on the hub.

    `bert_config_file`, `vocab_file`, `do_lower_case` and `strip_accents` override its own files.
    """
    source = open_model(name, **overrides)
    config, vocabulary, casing = source.assets.config, source.assets.vocabulary, source.assets.casing
    if config is None or vocabulary is None:
        absent = {"--bert_config_file": config, "--vocab_file": vocabulary}
        flags = " and ".join(flag for flag, value in absent.items() if value is None)
        raise BertsmithError(
            f"{source.name} has weights, but not every file that describes them. Give {flags}."
        )
    if len(vocabulary) > config.vocab_size:
        raise BertsmithError(
            f"The vocabulary has {len(vocabulary):,} tokens, but {source.name} has vocab_size "
            f"{config.vocab_size:,}. Give the --vocab_file that it was trained with."
        )
    if len(vocabulary) < config.vocab_size - _MAX_PADDING_ROWS:
        logger.warning(
            f"The vocabulary has only {len(vocabulary):,} tokens, and {source.name} has vocab_size "
            f"{config.vocab_size:,}. Check that it is the --vocab_file that the model was trained with."
        )
    if casing is None:
        casing = guess_casing(vocabulary)
        logger.warning(
            f"{source.name} does not say whether it reads lower-cased text. Going by its vocabulary, "
            f"--do_lower_case={casing.do_lower_case}; give that flag to settle it."
        )
    config = dataclasses.replace(config, hidden_act=(config.hidden_act or "linear").lower())
    stored = source.read_weights()
    task = source.assets.task or _task_of_the_original(source.name, stored)
    weights = _checked_weights(source.name, stored, config, task)
    return Model(source.name, config, vocabulary, casing, task, source.assets.facts, weights)


def as_model(model: Model | str) -> Model:
    return model if isinstance(model, Model) else load_model(model)


def _task_of_the_original(name: str, stored: Weights) -> Task | None:
    """Recognises what the original's run_squad.py and run_classifier.py save, by their heads."""
    if "cls/squad/output_bias" in stored:
        return Task("qa")
    if "output_bias" not in stored:
        return None
    labels = tuple(f"LABEL_{index}" for index in range(len(stored["output_bias"])))
    logger.warning(
        f"{name} has a head but no label names. Taking it for a classifier of {len(labels)} labels."
    )
    return Task("classify", labels)


def _checked_weights(name: str, stored: Weights, config: BertConfig, task: Task | None) -> Weights:
    fix = "Give the --bert_config_file that it was trained with."
    layers = {found[1] for weight in stored if (found := re.match(r"bert/encoder/layer_(\d+)/", weight))}
    if not layers:
        raise BertsmithError(
            f"{name} has no weight named bert/encoder/..., only {names.listing(list(stored), 3)}. "
            "Give a BERT as bertsmith, google-research/bert or transformers saves it."
        )
    if len(layers) != config.num_hidden_layers:
        raise BertsmithError(f"{name} has {len(layers)} layers, the config {config.num_hidden_layers}. {fix}")
    needed = {"encoder", "task head", "pooler" if task and task.name == "classify" else None}
    weights = {}
    for part, shapes in names.parts(config, task).items():
        if missing := [weight for weight in shapes if weight not in stored]:
            if part in needed:
                raise BertsmithError(f"{name} lacks {names.listing(missing, 3)}. Give a whole model.")
            continue
        for weight, shape in shapes.items():
            if stored[weight].shape != shape:
                raise BertsmithError(
                    f"{weight} has shape {list(stored[weight].shape)} in {name}, "
                    f"and {list(shape)} by the config. {fix}"
                )
            if not np.isfinite(stored[weight]).all():
                raise BertsmithError(f"{weight} in {name} holds NaN or infinity. Use an earlier checkpoint.")
            weights[weight] = stored[weight].astype(np.float32, copy=False)
    return weights
