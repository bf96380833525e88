"""What a run's folder records of its options, and the options that a resumed run gets back from that."""

from collections.abc import Mapping
from typing import Any

from bertsmith.estimator.optimizers import OPTIMIZERS
from bertsmith.formats.assets import Assets
from bertsmith.model.config import BertConfig
from bertsmith.pretraining.budget import Budget
from bertsmith.pretraining.inputs import Inputs
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.pretraining.recipes import Recipe
from bertsmith.records.sets import RecordSet
from bertsmith.runs.summary import read_settings

_DROPOUTS = ("hidden_dropout_prob", "attention_probs_dropout_prob")


def run_settings(
    options: PretrainOptions, inputs: Inputs, config: BertConfig, budget: Budget
) -> dict[str, Any]:
    """The Estimator adds its own, leaves out None, and names those that have changed when it resumes."""
    recipe = inputs.recipe
    is_mixed = recipe.dynamic_masking and len(set(inputs.records.sources.values())) > 1
    stored_masking = "as in each source" if is_mixed else "as in the records"
    return {
        "input_file": _identity(inputs.records),
        "input_weights": ",".join(f"{share:.4g}" for share in options.shares()) or None,
        "eval_file": _identity(inputs.held_out) if inputs.held_out else "none",
        "recipe": recipe.recipe,
        "schedule": None if recipe.schedule == "linear" else recipe.schedule,
        **budget.asked,
        "freeze": options.freeze if options.frozen_scopes(config) else None,
        **{name: getattr(config, name) for name in _DROPOUTS},
        "pack_sequences": recipe.pack_sequences,
        "dynamic_masking": recipe.dynamic_masking,
        "masked_lm_prob": (recipe.dynamic_masking and recipe.masked_lm_prob) or stored_masking,
        "mask_block_rows": inputs.mask_block_rows,
        "even_pace": inputs.even_pace or None,
    }


def _identity(records: RecordSet) -> str:
    return f"{records.count} records of length {records.max_seq_length} ({records.fingerprint})"


def card_facts(options: PretrainOptions, inputs: Inputs, budget: Budget) -> dict[str, Any]:
    return {
        **({"init_checkpoint": inputs.init_checkpoint} if inputs.init_checkpoint else {}),
        "recipe": inputs.recipe.recipe,
        "optimizer": inputs.recipe.optimizer,
        "learning_rate": budget.learning_rate,
        "train_batch_size": options.train_batch_size,
        "num_train_steps": budget.steps,
        "records": inputs.records.count,
        "max_seq_length": inputs.records.max_seq_length,
    }


def read_saved(folder: str) -> dict[str, Any]:
    """If `run.json` is lost, the card's facts still have what the run chose for itself."""
    facts = Assets.load_notes(folder).facts
    chosen = {name: facts[name] for name in ("recipe", "learning_rate", "num_train_steps") if name in facts}
    return read_settings(folder) or chosen


def as_options(saved: Mapping[str, Any], options: PretrainOptions) -> dict[str, Any]:
    """The `saved` settings under the names and in the form of options."""
    found = {"schedule": "linear", **saved} if saved else {}
    found["optimizer"] = {kind.__name__: name for name, kind in OPTIMIZERS.items()}.get(
        saved.get("optimizer", "")
    )
    # The folder's config has the model's own rates, so any others came from --dropout_prob.
    config, (rate, *others) = Assets.load(options.output_dir).config, {saved.get(name) for name in _DROPOUTS}
    if (
        config
        and rate is not None
        and not others
        and any(getattr(config, name) != rate for name in _DROPOUTS)
    ):
        found["dropout_prob"] = rate
    unusable = ["input_file", "eval_file", *["masked_lm_prob"] * isinstance(saved.get("masked_lm_prob"), str)]
    if options.given().get("recipe", saved.get("recipe")) != saved.get("recipe"):
        unusable += vars(Recipe())
    return {name: value for name, value in found.items() if name not in unusable and value is not None}
