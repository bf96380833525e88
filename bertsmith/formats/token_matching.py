"""Which tokens of a model's old vocabulary each token of a new one stands for."""

import re

from bertsmith.errors import BertsmithError
from bertsmith.formats.sources import Source
from bertsmith.text.characters import is_punctuation
from bertsmith.text.json_tokenizer import PART_OF_A_CHARACTER
from bertsmith.text.vocabulary import UNK, Vocabulary
from bertsmith.text.wordpiece import split_pieces

_UNUSED_TOKEN = re.compile(r"\[unused\w*\]")


def pieces_of_added_tokens(source: Source, new: Vocabulary | None) -> dict[int, list[int]]:
    """Returns, by its id, the source's pieces of each token that is appended or takes an `[unusedN]` slot.

    Refuses a vocabulary that does not extend the source's in those two ways.
    """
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
    replaced_ids = [index for index, token in enumerate(old.tokens) if token != new.tokens[index]]
    for index in replaced_ids:
        if not _UNUSED_TOKEN.fullmatch(old.tokens[index]):
            raise BertsmithError(
                f"Id {index} is {new.tokens[index]!r} in the vocabulary and {old.tokens[index]!r} in that of "
                f"{source.name}, so the weights would stand for the wrong tokens. {fix}"
            )

    old_ids = {}
    for index in [*replaced_ids, *range(len(old), len(new))]:
        if _are_both_wordpiece(old, new):
            # A token that begins with ## is split as it stands, and so gets continuation pieces.
            pieces = split_pieces(new.tokens[index], old.ids) or [UNK]
            old_ids[index] = [old.ids[piece] for piece in pieces]
        else:
            old_ids[index] = source.assets.tokenizer.ids_for_piece(new.spellings[index])
    return old_ids


def same_tokens(old: Vocabulary, new: Vocabulary) -> dict[int, int]:
    """Returns, by its new id, the old id of each token that both vocabularies have.

    `Ġcat`, `▁cat` and WordPiece's `cat` are one token, as are `<s>` and `[CLS]`.
    """
    if _are_both_wordpiece(old, new):
        old_keys = list(old.tokens)
        new_keys = list(new.tokens)
    else:
        old_keys = _keys_across_tokenizers(old)
        new_keys = _keys_across_tokenizers(new)
    old_ids = {key: index for index, key in enumerate(old_keys)}
    same = {index: old_ids[key] for index, key in enumerate(new_keys) if key in old_ids}
    for role, token in new.specials.items():
        if role in old.specials:
            same[new.ids[token]] = old.ids[old.specials[role]]
    return same


def _are_both_wordpiece(old: Vocabulary, new: Vocabulary) -> bool:
    return old.own_casing is None and new.own_casing is None


def _keys_across_tokenizers(vocabulary: Vocabulary) -> list[str]:
    """Returns a key for each token that is the same in every kind of tokenizer: as a rule, its spelling."""
    is_wordpiece = vocabulary.own_casing is None
    keys = []
    for token, spelling in zip(vocabulary.tokens, vocabulary.spellings, strict=True):
        # WordPiece sets punctuation apart whether or not a space came before, and mostly none did.
        is_lone_mark = is_wordpiece and len(spelling.strip()) == 1 and is_punctuation(spelling[-1])
        # Tokens that hold part of a character's bytes would all be spelt alike.
        is_incomplete = PART_OF_A_CHARACTER in spelling
        keys.append(token if is_lone_mark or is_incomplete else spelling)
    return keys
