"""Brings what an earlier release stored up to date, as it is read. No other code knows of older formats."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bertsmith import files
from bertsmith.files import outputs
from bertsmith.formats import provenance
from bertsmith.formats.assets import DROPOUTS, NOTES_FILE, Assets
from bertsmith.formats.model_folder import find_file, read_object

_DIGESTS = {"input_file": "train_data", "training_data": "train_data", "eval_file": "eval_data"}
_VERSION_1_OPTIMIZERS = {
    "AdamWeightDecayOptimizer": "bert_adam",
    "AdamW": "adamw",
    "Lamb": "lamb",
    "Muon": "muon",
}
_GONE = ("mask_block_rows", "even_pace", "decay_start", "epsilon", "replicas", "input_weights", *DROPOUTS)
_LEFT_OUT_IF_UNSET = ("freeze", "num_train_epochs", "train_hours", "warmup_proportion")
_KEPT_ONLY_AS_FLAGS = (
    *("init_checkpoint", "input_file", "input_weights", "eval_file", "input_encoding", "column_names"),
    *("repair_answers", "do_whole_word_mask", "max_predictions_per_seq", "early_stopping_patience"),
    *("eval_every_steps", "eval_batch_size", "recompute_activations"),
    *("save_checkpoints_steps", "keep_checkpoint_max", "save_summary_steps"),
)
_BERT_FIELDS_OF_FOLDER_NAMES = (
    *("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"),
    *("hidden_act", "hidden_dropout_prob", "attention_probs_dropout_prob", "max_position_embeddings"),
    *("type_vocab_size", "initializer_range", "layer_norm_eps"),
)
_CARD = re.compile(
    r"---\n(.*\n){3}---\n\n# A BERT exported by bertsmith\n\n```python\n(.*\n){4}```\n\n(\|.*\|\n)+"
)


def edited_without_receipts(export_dir: str) -> list[str]:
    """Returns the files that a user has edited in an export that noted no digests.

    That can be told only of the card, which always had one form, and is the likeliest to be edited.
    """
    if outputs.receipts(export_dir, NOTES_FILE):
        return []
    card = find_file(export_dir, "README.md")
    if card is None or _CARD.fullmatch(files.read_text(card)):
        return []
    return ["README.md"]


def counts_every_position(export_dir: str) -> bool:
    """Returns whether this is an export whose RoBERTa was trained without regard to its `pad_token_id`.

    Those are our exports from before they had a `transformers_version`.
    """
    is_ours = find_file(export_dir, NOTES_FILE) is not None
    return is_ours and "transformers_version" not in read_object(export_dir, "config.json")


def ignores_variant_keys(model_dir: str) -> bool:
    """Returns whether the model is a plain BERT, even if its config has the keys of a variant.

    Earlier releases trained a plain BERT whatever other keys its config had, and stored those keys.
    """
    return find_file(model_dir, NOTES_FILE) is not None


def task_settings(old: dict[str, Any]) -> dict[str, Any]:
    """Returns a copy of a task's settings. Before `label_numbers` were stored, the names counted from 0."""
    if not old.get("label_names"):
        return dict(old)
    count = len(old["label_names"].split(","))
    return {"label_numbers": ",".join(str(number) for number in range(count))} | old


def comparison_settings(old: dict[str, Any], *, is_on_whole_texts: bool) -> dict[str, Any]:
    """Upgrades a comparison's settings. It had no corpus to search, and heads used to start at random."""
    earlier = {"corpus_file": None, "query_file": None}
    return earlier | ({"head_start": "random"} if is_on_whole_texts else {}) | old


def comparison_folder_digest(
    model: Assets, training_data: str, first_weights: Mapping[str, np.ndarray]
) -> str:
    """Returns the digest in the name of a model's folder, for a comparison of plans without digests.

    `training_data` is the sentence that such a run has among its facts. All those models were BERTs.
    """
    assert model.casing
    fields = ", ".join(
        f"{name}={getattr(model.config, name, None)!r}" for name in _BERT_FIELDS_OF_FOLDER_NAMES
    )
    casing = f"Casing(do_lower_case={model.casing.do_lower_case}, strip_accents={model.casing.strip_accents})"
    digest = hashlib.sha256(f"BertConfig({fields}) {casing} {training_data}".encode())
    for name in sorted(first_weights):
        digest.update(first_weights[name].tobytes())
    return digest.hexdigest()[:8]


def plan(old: dict[str, Any]) -> dict[str, Any]:
    """Returns the values of a plan, with those added that keep a run of an earlier release as it began."""
    # It goes on reading all its held-out records, so that its losses stay comparable.
    evaluated_all = old.get("eval_data") and "eval_sample" not in old
    upgraded = old | {"max_eval_steps": 0} if evaluated_all else old
    # Fine-tuning trained on the copies of held-out examples. Without them it would have other data.
    return {"holds_out_copies": False} | upgraded


def plan_from_version_1(old: dict[str, Any], folder: str) -> dict[str, Any]:
    """Returns the values of today's `run.json`.

    Version 1 described the data in sentences. It left the paths to `starts.json`, which has the flags as they
    were given, and the starting model and the length of a row to the facts in `bertsmith.json`.
    """
    starts = provenance.read_starts(folder)
    flags = starts[-1]["flags"] if starts else {}
    facts = Assets.load_notes(folder).facts
    plan = {name: flags[name] for name in _KEPT_ONLY_AS_FLAGS if name in flags}
    plan |= {name: facts[name] for name in ("init_checkpoint", "max_seq_length") if name in facts}
    plan |= {"schedule": "linear", **dict.fromkeys(_LEFT_OUT_IF_UNSET)}
    plan |= {name: value for name, value in old.items() if name not in (*_DIGESTS, *_GONE)}
    for name, field in _DIGESTS.items():
        if name in old:
            digest = re.search(r"\((\w+)\)$", old[name])
            plan[field] = digest and digest[1]
    if "optimizer" in old:
        plan["optimizer"] = _VERSION_1_OPTIMIZERS.get(old["optimizer"])
    if isinstance(old.get("masked_lm_prob"), str):  # It said "as in the records".
        plan["masked_lm_prob"] = None
    # The folder's config has the model's own rates, so any others came from --dropout_prob.
    if old.keys() >= set(DROPOUTS) and (config := Assets.load(folder).config):
        is_own = all(getattr(config, name) == old[name] for name in DROPOUTS)
        plan["dropout_prob"] = None if is_own else old[DROPOUTS[0]]
    return plan


def manifest(old: dict[str, Any]) -> dict[str, Any]:
    """Returns a manifest of records with all of today's keys. Early ones had no corpus or held-out part."""
    return {"corpus": [], "held_out": None} | old
