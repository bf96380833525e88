"""Starting from a checkpoint, with a model that may have fewer layers, other tokens or more positions."""

import dataclasses
import logging
import re
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError, listing
from bertsmith.formats import roberta_positions, unsupported_tokenizers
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
from bertsmith.model.roberta_config import RobertaConfig
from bertsmith.text.characters import is_punctuation
from bertsmith.text.vocabulary import UNK, Vocabulary
from bertsmith.text.wordpiece import split_pieces

logger = logging.getLogger(__name__)

_ROW_FOR_EACH_TOKEN = (WORD_EMBEDDINGS, MASKED_LM_BIAS)
_SHARED_LAYER = re.compile(r"/encoder/(layer_shared|transformer/group_0|albert_layer_groups)/")


def choose_config(
    config_file: str | None, inherited: Architecture | None, vocabulary: Vocabulary | None
) -> Architecture | None:
    """The file's config, or else the checkpoint's with room for the whole vocabulary."""
    if not config_file:
        tokens = len(vocabulary or ())
        return inherited and dataclasses.replace(inherited, vocab_size=max(inherited.vocab_size, tokens))
    config = read_config(config_file, stored=vars(inherited) if inherited else None)
    if inherited and type(inherited) is not type(config):
        raise BertsmithError(
            f"{config_file} is a {config.MODEL_TYPE}'s, and the checkpoint is a {inherited.MODEL_TYPE}. "
            "Use its config."
        )
    if inherited and inherited.hidden_size == config.hidden_size:  # No shape would show either difference.
        if inherited.num_attention_heads != config.num_attention_heads:
            raise BertsmithError(
                f"{config_file} has {config.num_attention_heads} attention heads, but the "
                f"checkpoint was trained with {inherited.num_attention_heads}. Use its config."
            )
        if (inherited.hidden_act, config.hidden_act) == ("gelu_erf", "gelu"):
            config.hidden_act = inherited.hidden_act
    if isinstance(config, RobertaConfig) and isinstance(inherited, RobertaConfig):
        # The weights decide how positions are counted, and the file decides the rows of their table.
        config.max_position_embeddings += config.first_position - inherited.first_position
        config.first_position = inherited.first_position
        config.skips_pad_token_id = inherited.skips_pad_token_id
    return config


def config_for_vocabulary(config: Architecture, old: Vocabulary | None, new: Vocabulary) -> Architecture:
    """Returns the config of the model that `with_vocabulary` makes."""
    return dataclasses.replace(roberta_positions.with_plain_positions(config, old), vocab_size=len(new))


def fit_weights(
    source: Source,
    shapes: Shapes,
    *,
    vocabulary: Vocabulary | None = None,
    fresh: Collection[str] = (),
) -> Weights:
    """The source's weights for a model with these variables and this vocabulary.

    The caller initialises what is left out: the names in `fresh` and, with a warning, those it lacks.
    """
    old_pieces = _old_pieces_of_new_tokens(source, vocabulary)
    stored = source.weights
    del source.weights  # Or this copy would stay in memory for the whole run.
    refuse_shared_layers(source.name, stored.keys() - shapes.keys())
    wanted = {name: tuple(shape) for name, shape in shapes.items() if name not in fresh}
    weights = {name: stored[name] for name in wanted if name in stored}
    if not weights:
        raise BertsmithError(
            f"No weight in {source.name} has a name that this model uses. It holds "
            f"{listing(list(stored), 3)}; the model needs {listing(list(wanted), 3)}. "
            "Start from a BERT checkpoint."
        )
    for name, value in weights.items():
        shape = wanted[name]
        has_room = value.shape[1:] == shape[1:] and value.shape[:1] <= shape[:1]
        if name in _ROW_FOR_EACH_TOKEN and old_pieces and has_room and max(old_pieces) < shape[0]:
            weights[name] = _grow_tokens(value, shape[0], old_pieces)
        elif name == POSITION_EMBEDDINGS and has_room and value.shape != shape:
            # Repeating the table keeps what the model knows of neighbours, except at the seams.
            config = source.assets.config
            skipped = (
                len(value) - config.max_position_embeddings if config else 0
            )  # RoBERTa's first two rows.
            weights[name] = np.concatenate(
                [value[:skipped], np.resize(value[skipped:], (shape[0] - skipped, shape[1]))]
            )
            logger.info(f"Extended {len(value):,} positions to {shape[0]:,} by repeating the learned ones.")
        elif value.shape != shape:
            raise _refuse_shape(source, name, value.shape, shape)
    if old_pieces and WORD_EMBEDDINGS in weights:
        logger.info(
            f"Kept the embeddings of {source.name}, and started each of {len(old_pieces):,} new tokens "
            "from the mean of its old pieces."
        )
    if missing := [name for name in wanted if name not in weights]:
        logger.warning(f"{source.name} lacks these weights, so they start anew: {listing(missing, 12)}.")
    if unused := [name for name in stored if name.startswith("bert/encoder/") and name not in shapes]:
        more = "layers" if count_layers(stored) > count_layers(shapes) else "weights"
        logger.warning(f"{source.name} has more {more} than this model. Left out: {listing(unused, 2)}.")
    return {name: value.astype(np.float32, copy=False) for name, value in weights.items()}


def refuse_shared_layers(name: str, weights: Collection[str]) -> None:
    if shared := sorted(filter(_SHARED_LAYER.search, weights)):
        raise BertsmithError(
            f"{name} has shared layers, as ALBERT does, and is not a plain BERT: it holds {shared[0]}. "
            f"{WHAT_WORKS}"
        )


def with_vocabulary(source: Source, new: Vocabulary, rows: int) -> Source:
    """The same model for other tokens. Each gets its own old row, or else the mean of its old pieces."""
    if not (old := source.assets.vocabulary):
        unsupported_tokenizers.refuse_sentencepiece(source.sentencepiece_file, source.name)
        raise BertsmithError(
            f"--transfer_vocabulary needs the tokens of {source.name}. Put its vocab.txt beside it."
        )
    same, tokenizer = _same_tokens(old, new), source.assets.tokenizer
    pieces = [
        [same[i]] if i in same else tokenizer.ids_for_piece(text) for i, text in enumerate(new.spellings)
    ]
    weights = source.weights
    del source.weights
    for name in weights.keys() & _ROW_FOR_EACH_TOKEN:
        weights[name] = _grow_tokens(np.stack([weights[name][ids].mean(axis=0) for ids in pieces]), rows, {})
    kept = len(same)
    logger.info(
        f"{kept:,} tokens keep their embeddings from {source.name}, and {len(new) - kept:,} start from the "
        "mean of their old pieces."
    )
    config = source.assets.config and config_for_vocabulary(source.assets.config, old, new)
    assets = dataclasses.replace(source.assets, config=config, vocabulary=new)
    return Source(source.name, assets, lambda: weights)


def _same_tokens(old: Vocabulary, new: Vocabulary) -> dict[int, int]:
    """From new ids to old. `Ġcat`, `▁cat` and WordPiece's `cat` are one token, as are `<s>` and `[CLS]`."""
    across_kinds = bool(old.own_casing or new.own_casing)

    def keys(vocabulary: Vocabulary) -> Iterator[str]:
        for token, text in zip(vocabulary.tokens, vocabulary.spellings, strict=True):
            # WordPiece sets punctuation apart whether or not a space came before, and mostly none did.
            is_mark = not vocabulary.own_casing and len(text.strip()) == 1 and is_punctuation(text[-1])
            yield text if across_kinds and not is_mark and "\ufffd" not in text else token

    old_ids = {key: index for index, key in enumerate(keys(old))}
    same = {index: old_ids[key] for index, key in enumerate(keys(new)) if key in old_ids}
    roles = new.specials.keys() & old.specials.keys()
    return same | {new.ids[new.specials[role]]: old.ids[old.specials[role]] for role in roles}


def values_from(start: str | Callable[[Shapes], Mapping[str, np.ndarray]] | None, shapes: Shapes) -> Weights:
    """Carries out an `EstimatorSpec.init_checkpoint`."""
    if callable(start):
        return dict(start(shapes))
    return fit_weights(find_model(files.as_path(start)), shapes) if start else {}


def _refuse_shape(source: Source, name: str, stored: tuple, wanted: tuple) -> BertsmithError:
    fix = "Use the checkpoint's own bert_config.json."
    if name in _ROW_FOR_EACH_TOKEN and stored[1:] == wanted[1:] and stored < wanted:
        fix += (
            " To add tokens, keep its vocab.txt beside it, and train with a vocabulary that extends that one "
            "(bertsmith vocab --extend)."
        )
    return BertsmithError(
        f"{name} has shape {list(stored)} in {source.name} and {list(wanted)} in this model. {fix}"
    )


def _old_pieces_of_new_tokens(source: Source, new: Vocabulary | None) -> dict[int, list[int]]:
    """For the id of each token that is appended, or that takes an `[unusedN]` slot, its ids in the source."""
    old = source.assets.vocabulary
    if old is None or new is None:
        return {}
    fix = (
        "Use the model's own vocabulary as --vocab_file, or one made from it by `bertsmith vocab --extend`. "
        "For any other, give `bertsmith pretrain` --transfer_vocabulary."
    )
    if len(new) < len(old):
        raise BertsmithError(
            f"The vocabulary has {len(new):,} tokens, and that of {source.name} has {len(old):,}. {fix}"
        )
    changed = [index for index, token in enumerate(old.tokens) if token != new.tokens[index]]
    for index in changed:
        if not re.fullmatch(r"\[unused\w*\]", old.tokens[index]):
            raise BertsmithError(
                f"Id {index} is {new.tokens[index]!r} in the vocabulary and {old.tokens[index]!r} in that of "
                f"{source.name}, so the weights would stand for the wrong tokens. {fix}"
            )
    new_ids = [*changed, *range(len(old.tokens), len(new.tokens))]
    if old.own_casing or new.own_casing:
        return {index: source.assets.tokenizer.ids_for_piece(new.spellings[index]) for index in new_ids}
    # Splitting from `##` on gives a continuation piece its continuation pieces.
    pieces = {index: split_pieces(new.tokens[index], old.ids) or [UNK] for index in new_ids}
    return {index: [old.ids[piece] for piece in found] for index, found in pieces.items()}


def _grow_tokens(table: np.ndarray, rows: int, old_pieces: dict[int, list[int]]) -> np.ndarray:
    # Rows beyond the vocabulary only pad the table. They get the mean embedding and the lowest bias.
    padding = table.mean(axis=0) if table.ndim == 2 else table.min()
    grown = np.concatenate([table, np.broadcast_to(padding, (rows - len(table), *table.shape[1:]))])
    for index, pieces in old_pieces.items():
        grown[index] = table[pieces].mean(axis=0)
    return grown
