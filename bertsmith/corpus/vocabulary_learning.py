"""Learns a WordPiece vocabulary from a corpus, or extends one with a domain's pieces."""

import collections
import dataclasses
import logging
from collections.abc import Container
from typing import Literal

from bertsmith.corpus.merges import merged_pieces
from bertsmith.corpus.word_counts import CountingOptions, stripped_if_harmless
from bertsmith.errors import BertsmithError
from bertsmith.options import option
from bertsmith.progress import Progress
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import CONTINUATION, MAX_WORD_CHARACTERS, SPECIAL_TOKENS, Vocabulary
from bertsmith.text.wordpiece import split_pieces

logger = logging.getLogger(__name__)

_WORRYING_UNKNOWN_RATE = 0.01
_WORRYING_PIECES_PER_WORD = 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearningOptions(CountingOptions):
    vocab_size: int = option(
        30_000,
        "The most tokens to have, counting the special ones and those being extended.",
        minimum=len(SPECIAL_TOKENS) + 1,
        maximum=1_000_000,
    )
    method: Literal["frequency", "likelihood", "character"] = option(
        "frequency",
        "frequency merges the commonest pair of pieces, and likelihood the pair with the highest "
        "count(AB) / (count(A) × count(B)). character merges nothing.",
    )
    min_count: int = option(2, "How often a pair must occur to be merged.", minimum=1)
    character_coverage: float = option(
        0.9999,
        "The share of the text's characters to cover before merging. The rarest get any room that is left.",
        minimum=0.5,
        maximum=1,
    )


@dataclasses.dataclass(frozen=True)
class Fit:
    """How a vocabulary cuts the corpus."""

    words: int
    pieces: int
    unknown_words: int

    @property
    def pieces_per_word(self) -> float:
        return self.pieces / self.words

    @property
    def unknown_rate(self) -> float:
        return self.unknown_words / self.pieces


@dataclasses.dataclass(frozen=True)
class Learned:
    vocabulary: Vocabulary
    casing: Casing
    fit: Fit
    fit_of_base: Fit | None  # That of the vocabulary that was extended.
    new_tokens: int


def learn_vocabulary(
    options: LearningOptions,
    counts: dict[str, int],
    casing: Casing,
    base: Vocabulary | None,
    progress: Progress,
    *,
    may_strip: bool,
) -> Learned:
    """Returns a vocabulary for the words with these counts, and how well it fits.

    With a `base`, merging goes on from the pieces that it cuts words into, and new ids follow its own.
    `may_strip` strips the accents that `casing` keeps, unless that would merge words.
    """
    if not counts:
        raise BertsmithError(f"--input_file: there is no text in {options.input_file}. Check the path.")
    if may_strip:
        stripped = stripped_if_harmless(counts)
        if stripped:
            counts = stripped
            casing = Casing(casing.do_lower_case, strip_accents=True)
        else:
            logger.info("Words of this corpus differ by their accents or marks, so those are kept.")

    words = {word: count for word, count in counts.items() if len(word) <= MAX_WORD_CHARACTERS}
    tokens = _grow_tokens(list(base.tokens if base else SPECIAL_TOKENS), words, options, bool(base), progress)
    vocabulary = Vocabulary(tokens)
    fit = _measure(counts, vocabulary)
    _warn_of_poor_fit(options, fit)
    if base:
        return Learned(vocabulary, casing, fit, _measure(counts, base), new_tokens=len(tokens) - len(base))
    return Learned(vocabulary, casing, fit, fit_of_base=None, new_tokens=len(tokens))


def _grow_tokens(
    tokens: list[str], words: dict[str, int], options: LearningOptions, is_extension: bool, progress: Progress
) -> list[str]:
    """Adds common characters to `tokens`, then merged pieces, then rare characters, while there is room."""
    coverage = 1 if options.method == "character" else options.character_coverage
    common, rare = _missing_characters(words, set(tokens), coverage)
    needed_size = len(tokens) + len(common)
    if needed_size > options.vocab_size:
        logger.warning(
            f"The corpus's characters alone need --vocab_size={needed_size}, "
            f"so the rarest {needed_size - options.vocab_size:,} are left out."
        )
    tokens += common[: options.vocab_size - len(tokens)]
    room = options.vocab_size - len(tokens)
    if room == 0:
        return tokens
    if options.method == "character":
        logger.info(f"The corpus's characters fill {len(tokens):,} of --vocab_size={options.vocab_size}.")
        return tokens

    # An extension has few new ids, so it makes more pieces than fit and keeps the useful ones.
    candidates = _merge(tokens, words, 2 * room if is_extension else room, options, progress)
    tokens += _most_used(candidates, tokens, words, room)
    tokens += rare[: options.vocab_size - len(tokens)]
    if len(tokens) < options.vocab_size:
        logger.warning(
            f"The corpus is too small for --vocab_size={options.vocab_size}: at {len(tokens):,} tokens, "
            f"no pair of pieces is left that occurs --min_count={options.min_count} times."
        )
    return tokens


def _warn_of_poor_fit(options: LearningOptions, fit: Fit) -> None:
    if fit.unknown_rate > _WORRYING_UNKNOWN_RATE:
        logger.warning(
            f"{fit.unknown_rate:.1%} of the corpus's tokens are [UNK]. Raise --vocab_size or "
            f"--character_coverage, and look for words of over {MAX_WORD_CHARACTERS} characters."
        )
    if options.method == "likelihood" and fit.pieces_per_word > _WORRYING_PIECES_PER_WORD:
        logger.warning(
            f"A word takes {fit.pieces_per_word:.1f} pieces, because likelihood prefers rare pairs. "
            f"Raise --min_count from {options.min_count}, or use --method=frequency."
        )


def _missing_characters(
    words: dict[str, int], known: Container[str], coverage: float
) -> tuple[list[str], list[str]]:
    """Returns the one-character pieces that unknown words need: those within the coverage, and the rest.

    Both lists have the commonest first.
    """
    missing: collections.Counter[str] = collections.Counter()
    for word, count in words.items():
        if not split_pieces(word, known):
            missing[word[0]] += count
            for character in word[1:]:
                missing[CONTINUATION + character] += count
    # New text is sure to have ASCII's letters and digits at both the start and the middle of words.
    for character in {piece[-1] for piece in missing if piece.isascii() and piece[-1].isalnum()}:
        missing.update({character: 0, CONTINUATION + character: 0})
    ranked = sorted((piece for piece in missing if piece not in known), key=lambda p: (-missing[p], p))

    # The rarest are left out until they make up the share of the text that need not be covered.
    spare = (1 - coverage) * sum(len(word) * count for word, count in words.items())
    kept = []
    rare = []
    for piece in reversed(ranked):
        if piece.isascii() or missing[piece] > spare:
            kept.append(piece)
        else:
            spare -= missing[piece]
            rare.append(piece)
    return kept[::-1], rare[::-1]


def _merge(
    tokens: list[str], words: dict[str, int], wanted: int, options: LearningOptions, progress: Progress
) -> list[str]:
    """Returns up to `wanted` new pieces, in the order in which they are made."""
    known = set(tokens)
    new = []
    cut_words = ((split_pieces(word, known), count) for word, count in words.items())
    for piece in merged_pieces(
        cut_words, likelihood=options.method == "likelihood", min_count=options.min_count
    ):
        if piece not in known:
            known.add(piece)
            new.append(piece)
            if len(new) == wanted:
                break
            progress("Merging pieces", len(new), wanted)
    progress("Merging pieces", len(new), len(new))
    return new


def _most_used(candidates: list[str], tokens: list[str], words: dict[str, int], room: int) -> list[str]:
    """Drops stepping stones, such as "travolt" on the way to "travolta", which waste the few new ids."""
    while len(candidates) > room:
        excess = len(candidates) - room
        known = {*tokens, *candidates}
        uses: collections.Counter[str] = collections.Counter()
        for word, count in words.items():
            for piece in split_pieces(word, known):
                uses[piece] += count
        # Half of the excess goes at a time, because dropping a piece sends its words to others.
        count = max(excess // 2, min(excess, room // 20), 1)
        dropped = set(sorted(candidates, key=uses.__getitem__)[:count])
        candidates = [piece for piece in candidates if piece not in dropped]
    return candidates


def _measure(counts: dict[str, int], vocabulary: Vocabulary) -> Fit:
    pieces = 0
    unknown_words = 0
    for word, count in counts.items():
        length = len(split_pieces(word, vocabulary.ids))
        pieces += count * (length or 1)
        if not length:
            unknown_words += count
    return Fit(sum(counts.values()), pieces, unknown_words)
