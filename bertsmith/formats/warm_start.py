"""Starting from a checkpoint, with a model that may have fewer layers, other tokens or more positions."""

import dataclasses
import logging
import re
from collections.abc import Callable, Collection, Mapping

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError, listing
from bertsmith.formats import roberta_positions, token_matching, unsupported_tokenizers
from bertsmith.formats.sources import Source, Weights, find_model
from bertsmith.model.architecture import (
    MASKED_LM_BIAS,
    POSITION_EMBEDDINGS,
    WORD_EMBEDDINGS,
    Architecture,
    Shapes,
    count_layers,
)
from bertsmith.model.config_files import WHAT_WORKS, read_config
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_TOKEN_TABLES = (WORD_EMBEDDINGS, MASKED_LM_BIAS)  # These have a row for each token.
_SHARED_LAYER = re.compile(r"/encoder/(layer_shared|transformer/group_0|albert_layer_groups)/")


def choose_config(
    config_file: str | None, inherited: Architecture | None, vocabulary: Vocabulary | None
) -> Architecture | None:
    """Returns the file's config, or else the checkpoint's with room for the whole vocabulary."""
    if not config_file:
        if inherited is None:
            return None
        tokens = 0 if vocabulary is None else len(vocabulary)
        return dataclasses.replace(inherited, vocab_size=max(inherited.vocab_size, tokens))
    if inherited is None:
        return read_config(config_file)

    config = read_config(config_file, stored=vars(inherited))
    if type(inherited) is not type(config):
        raise BertsmithError(
            f"{config_file} is a {config.MODEL_TYPE}'s, and the checkpoint is a {inherited.MODEL_TYPE}. "
            "Use its config."
        )
    # Another width is refused later, by the weights' shapes. No shape would show these two differences.
    if inherited.hidden_size == config.hidden_size:
        if inherited.num_attention_heads != config.num_attention_heads:
            raise BertsmithError(
                f"{config_file} has {config.num_attention_heads} attention heads, but the "
                f"checkpoint was trained with {inherited.num_attention_heads}. Use its config."
            )
        if inherited.hidden_act == "gelu_erf" and config.hidden_act == "gelu":
            config.hidden_act = "gelu_erf"  # The original's files have one name for both forms.
    roberta_positions.inherit_counting(config, inherited)
    return config


def values_from(start: str | Callable[[Shapes], Mapping[str, np.ndarray]] | None, shapes: Shapes) -> Weights:
    """Returns the first values that an `EstimatorSpec.init_checkpoint` gives to weights of these shapes."""
    if callable(start):
        return dict(start(shapes))
    if not start:
        return {}
    return fit_weights(find_model(files.as_path(start)), shapes)


def fit_weights(
    source: Source,
    shapes: Shapes,
    *,
    vocabulary: Vocabulary | None = None,
    fresh: Collection[str] = (),
) -> Weights:
    """Returns the source's weights for a model with these variables and this vocabulary.

    The caller initialises what is left out: the names in `fresh` and, with a warning, those it lacks.
    """
    new_tokens = token_matching.pieces_of_added_tokens(source, vocabulary)
    stored = source.take_weights()
    refuse_shared_layers(source.name, stored.keys() - shapes.keys())

    wanted = {name: tuple(shape) for name, shape in shapes.items() if name not in fresh}
    weights = {
        name: _fit_weight(source, name, stored[name], shape, new_tokens)
        for name, shape in wanted.items()
        if name in stored
    }
    if not weights:
        raise BertsmithError(
            f"No weight in {source.name} has a name that this model uses. It holds "
            f"{listing(list(stored), 3)}; the model needs {listing(list(wanted), 3)}. "
            "Start from a BERT checkpoint."
        )

    if new_tokens and WORD_EMBEDDINGS in weights:
        logger.info(
            f"Kept the embeddings of {source.name}, and started each of {len(new_tokens):,} new tokens "
            "from the mean of its old pieces."
        )
    missing = [name for name in wanted if name not in weights]
    if missing:
        logger.warning(f"{source.name} lacks these weights, so they start anew: {listing(missing, 12)}.")
    unused = [name for name in stored if name.startswith("bert/encoder/") and name not in shapes]
    if unused:
        what = "layers" if count_layers(stored) > count_layers(shapes) else "weights"
        logger.warning(f"{source.name} has more {what} than this model. Left out: {listing(unused, 2)}.")
    return {name: value.astype(np.float32, copy=False) for name, value in weights.items()}


def refuse_shared_layers(name: str, weights: Collection[str]) -> None:
    shared = sorted(weight for weight in weights if _SHARED_LAYER.search(weight))
    if shared:
        raise BertsmithError(
            f"{name} has shared layers, as ALBERT does, and is not a plain BERT: it holds {shared[0]}. "
            f"{WHAT_WORKS}"
        )


def with_vocabulary(source: Source, new: Vocabulary, rows: int) -> Source:
    """Returns the same model for other tokens, in tables of this many rows.

    Each token gets its own old row, or else the mean of those of its old pieces.
    """
    old = source.assets.vocabulary
    if old is None:
        unsupported_tokenizers.refuse_sentencepiece(source.sentencepiece_file, source.name)
        raise BertsmithError(
            f"--transfer_vocabulary needs the tokens of {source.name}. Put its vocab.txt beside it."
        )
    same_tokens = token_matching.same_tokens(old, new)
    old_ids_of_each_token = []
    for new_id, spelling in enumerate(new.spellings):
        if new_id in same_tokens:
            old_ids_of_each_token.append([same_tokens[new_id]])
        else:
            old_ids_of_each_token.append(source.assets.tokenizer.ids_for_piece(spelling))

    weights = source.take_weights()
    for name in _TOKEN_TABLES:
        if name in weights:
            table = np.stack([weights[name][old_ids].mean(axis=0) for old_ids in old_ids_of_each_token])
            weights[name] = _pad_token_table(table, rows)
    kept = len(same_tokens)
    logger.info(
        f"{kept:,} tokens keep their embeddings from {source.name}, and {len(new) - kept:,} start from the "
        "mean of their old pieces."
    )

    config = source.assets.config
    if config is not None:
        config = config_for_vocabulary(config, old, new)
    assets = dataclasses.replace(source.assets, config=config, vocabulary=new)
    return Source(source.name, assets, lambda: weights)


def config_for_vocabulary(config: Architecture, old: Vocabulary | None, new: Vocabulary) -> Architecture:
    """Returns the config of the model that `with_vocabulary` makes."""
    return dataclasses.replace(roberta_positions.with_plain_positions(config, old), vocab_size=len(new))


def _fit_weight(
    source: Source, name: str, value: np.ndarray, shape: tuple[int, ...], new_tokens: dict[int, list[int]]
) -> np.ndarray:
    """Returns one stored weight in the wanted shape. Only the tables of tokens and of positions can grow."""
    has_room = value.shape[1:] == shape[1:] and value.shape[:1] <= shape[:1]
    if name in _TOKEN_TABLES and new_tokens and has_room and max(new_tokens) < shape[0]:
        grown = _pad_token_table(value, shape[0])
        for new_id, old_ids in new_tokens.items():
            grown[new_id] = value[old_ids].mean(axis=0)
        return grown
    if value.shape == shape:
        return value
    if name == POSITION_EMBEDDINGS and has_room:
        logger.info(f"Extended {len(value):,} positions to {shape[0]:,} by repeating the learned ones.")
        return _repeat_positions(value, shape[0], source.assets.config)
    raise _wrong_shape(source, name, value.shape, shape)


def _pad_token_table(table: np.ndarray, rows: int) -> np.ndarray:
    """Returns a copy with this many rows. The added ones get the mean embedding, or the lowest bias."""
    filler = table.mean(axis=0) if table.ndim == 2 else table.min()
    padding = np.broadcast_to(filler, (rows - len(table), *table.shape[1:]))
    return np.concatenate([table, padding])


def _repeat_positions(table: np.ndarray, rows: int, config: Architecture | None) -> np.ndarray:
    """Repeats the learned positions, which keeps what the model knows of neighbours, except at the seams."""
    # A RoBERTa's table begins with rows that are not positions.
    first_position = 0 if config is None else len(table) - config.max_position_embeddings
    repeated = np.resize(table[first_position:], (rows - first_position, table.shape[1]))
    return np.concatenate([table[:first_position], repeated])


def _wrong_shape(source: Source, name: str, stored: tuple, wanted: tuple) -> BertsmithError:
    fix = "Use the checkpoint's own bert_config.json."
    if name in _TOKEN_TABLES and stored[1:] == wanted[1:] and stored < wanted:
        fix += (
            " To add tokens, keep its vocab.txt beside it, and train with a vocabulary that extends that one "
            "(bertsmith vocab --extend)."
        )
    return BertsmithError(
        f"{name} has shape {list(stored)} in {source.name} and {list(wanted)} in this model. {fix}"
    )
