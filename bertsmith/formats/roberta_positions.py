"""Keeps a RoBERTa's positions the same in bertsmith and in transformers.

transformers numbers the positions from `pad_token_id` + 1, and does not count a token that has that id. This
is plain counting only while the id belongs to the padding token. A config and a tokenizer that were made
apart often disagree on it, and so does a model that has been given another vocabulary.
"""

import dataclasses

import numpy as np

from bertsmith.model.architecture import MASKED_LM_BIAS, POSITION_EMBEDDINGS, WORD_EMBEDDINGS, Architecture
from bertsmith.model.roberta_config import RobertaConfig
from bertsmith.text.vocabulary import Vocabulary

Weights = dict[str, np.ndarray]

_IMPOSSIBLE_LOGIT = -1e4


def as_trained_by_transformers(config: Architecture, vocabulary: Vocabulary | None) -> Architecture:
    """Returns the config of a model that transformers saved, with that library's way of counting."""
    if not isinstance(config, RobertaConfig):
        return config
    if vocabulary is None:
        may_occur = config.pad_token_id >= 0
    else:
        may_occur = _occurs_in_inputs(config.pad_token_id, vocabulary)
    return dataclasses.replace(config, skips_pad_token_id=may_occur)


def inherit_counting(config: Architecture, inherited: Architecture) -> None:
    """Makes a config count positions as the weights that it will start from do.

    The config still decides how many rows their table has.
    """
    if isinstance(config, RobertaConfig) and isinstance(inherited, RobertaConfig):
        config.max_position_embeddings += config.first_position - inherited.first_position
        config.first_position = inherited.first_position
        config.skips_pad_token_id = inherited.skips_pad_token_id


def with_plain_positions(config: Architecture, vocabulary: Vocabulary | None) -> Architecture:
    """Returns a config that counts every token, for a model that is about to lose this vocabulary."""
    if not (isinstance(config, RobertaConfig) and config.skips_pad_token_id):
        return config
    plain = dataclasses.replace(config, skips_pad_token_id=False)
    if vocabulary and vocabulary.cls_id == config.pad_token_id:  # Every text began one row earlier.
        plain.first_position -= 1
        plain.max_position_embeddings += 1
    return plain


def for_transformers(
    config: Architecture, weights: Weights, vocabulary: Vocabulary
) -> tuple[Architecture, Weights]:
    """Returns a config and weights with which transformers computes what bertsmith does.

    If need be, the table of positions is moved to begin after an id that no text has.
    """
    if not isinstance(config, RobertaConfig):
        return config, weights
    has_a_row = 0 <= config.pad_token_id < config.vocab_size
    if has_a_row and not _occurs_in_inputs(config.pad_token_id, vocabulary):
        return dataclasses.replace(config, skips_pad_token_id=False), weights
    if config.skips_pad_token_id:  # It counts as transformers does already.
        return config, weights

    padding_id = _padding_id(vocabulary)
    positions = weights[POSITION_EMBEDDINGS][config.first_position :]
    weights = weights | {POSITION_EMBEDDINGS: np.pad(positions, [(padding_id + 1, 0), (0, 0)])}
    config = dataclasses.replace(config, first_position=padding_id + 1)
    if padding_id == config.vocab_size:  # transformers needs a row for that id.
        config.vocab_size += 1
        weights[WORD_EMBEDDINGS] = np.pad(weights[WORD_EMBEDDINGS], [(0, 1), (0, 0)])
        if MASKED_LM_BIAS in weights:
            bias = weights[MASKED_LM_BIAS]
            weights[MASKED_LM_BIAS] = np.pad(bias, (0, 1), constant_values=_IMPOSSIBLE_LOGIT)
    return config, weights


def _occurs_in_inputs(token_id: int, vocabulary: Vocabulary) -> bool:
    return 0 <= token_id < len(vocabulary) and token_id != _padding_id(vocabulary)


def _padding_id(vocabulary: Vocabulary) -> int:
    """Returns the id of a token that only pads or, if there is none, the first id that is free."""
    roles = [
        role for role, token in vocabulary.specials.items() if vocabulary.ids[token] == vocabulary.pad_id
    ]
    return vocabulary.pad_id if roles == ["pad_token"] else len(vocabulary)
