"""The keys that bertsmith accepts in the `config.json` of any architecture.

A key that is not known may change what the model computes, so it is refused. Each architecture adds the keys
that it reads, those that it supports with one value only, and those that have no effect on it.
"""

from collections.abc import Collection, Mapping
from typing import Any

from bertsmith.errors import BertsmithError

# Any other value of these gives a model that bertsmith does not compute.
FIXED_VALUES: dict[str, Any] = {
    "add_cross_attention": False,
    "causal_mask": False,
    "is_causal": False,
    "is_decoder": False,
    "is_encoder_decoder": False,
    "pruned_heads": {},
}

# This maps their names to ours. "gelu" is the exact form there, and the tanh approximation here.
_ACTIVATIONS = {
    "gelu": "gelu_erf",
    "gelu_python": "gelu_erf",
    "gelu_new": "gelu",
    "gelu_pytorch_tanh": "gelu",
    "gelu_python_tanh": "gelu",
    "gelu_fast": "gelu",
    "gelu_accurate": "gelu",
    "relu": "relu",
    "tanh": "tanh",
    "linear": "linear",
}

_DESCRIPTION = """
    architectures finetuning_task id2label label2id language model_name model_type name_or_path num_labels
    problem_type task_specific_params tokenizer_class transformers_version
"""
# The reader compares the output layer with the embeddings, so it does not depend on the keys for tying.
_EXECUTION = """
    attn_implementation chunk_size_feed_forward cross_attention_hidden_size dtype gradient_checkpointing
    output_attentions output_hidden_states output_past return_dict tf_legacy_loss tie_encoder_decoder
    tie_weights_ tie_word_embeddings torch_dtype torchscript use_bfloat16 use_cache xla_device
"""
# Older versions of transformers wrote their defaults for generating text into every config.
_GENERATION = """
    bad_words_ids begin_suppress_tokens diversity_penalty do_sample early_stopping
    encoder_no_repeat_ngram_size encoder_repetition_penalty eos_token_ids exponential_decay_length_penalty
    length_penalty max_length min_length no_repeat_ngram_size num_beam_groups num_beams num_return_sequences
    output_scores prefix remove_invalid_values repetition_penalty return_dict_in_generate suppress_tokens
    temperature top_k top_p typical_p
"""
# Google's multilingual and Chinese releases have these, and no implementation reads them.
_GOOGLE = """
    directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head
    pooler_type
"""
_OTHER_TOOLS = """
    sbert_ce_default_activation_function sentence_transformers settings_file threshold total_flos
    transformers.js_config unsloth_fixed unsloth_version
"""
_WITHOUT_EFFECT = frozenset((_DESCRIPTION + _EXECUTION + _GENERATION + _GOOGLE + _OTHER_TOOLS).split())


def our_activation(name: Any) -> str:
    """Returns our name for an activation of transformers."""
    if not isinstance(name, str) or name not in _ACTIVATIONS:
        raise BertsmithError(f"it has hidden_act={name}. Choose a model with gelu, relu or tanh.")
    return _ACTIVATIONS[name]


def their_activation(name: str) -> str:
    """Returns the first of transformers' names for one of our activations."""
    return next(theirs for theirs, ours in _ACTIVATIONS.items() if ours == name)


def check_fixed_values(config: Mapping[str, Any], fixed_values: Mapping[str, Any]) -> None:
    """Refuses a value other than the supported one. A null stands for the default, as in transformers."""
    for key, expected in fixed_values.items():
        if config.get(key) not in (None, expected):
            raise BertsmithError(f"it has {key}={config[key]}. Choose a model with {key}={expected}.")


def check_known_keys(config: Mapping[str, Any], known_keys: Collection[str]) -> None:
    """Refuses a key that is neither among the architecture's `known_keys` nor known to have no effect."""
    if config.get("auto_map"):
        raise BertsmithError(
            "its auto_map names code of its own, which may compute anything. If transformers runs the model "
            "correctly without trust_remote_code, delete that key in a local copy. Otherwise choose another."
        )
    unknown = [
        f"{key}={value}"
        for key, value in config.items()
        if value is not None and key not in known_keys and not _is_without_effect(key)
    ]
    if unknown:
        raise BertsmithError(
            f"it has {', '.join(unknown)}. bertsmith does not know whether that changes what the model "
            "computes. If it does not, delete it from the config in a local copy of the model. "
            "Otherwise choose another model."
        )


def _is_without_effect(key: str) -> bool:
    # transformers keeps its own bookkeeping under names that begin with an underscore.
    return key in _WITHOUT_EFFECT or key.startswith("_") or key.endswith("_token_id")
