"""How likely a model finds each line: the sum of its tokens' log-probabilities, each masked in turn."""

import dataclasses
import logging
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bertsmith import files
from bertsmith.data import corpus_files
from bertsmith.downstream.inputs import require_masked_lm, running
from bertsmith.errors import BertsmithError
from bertsmith.files import outputs
from bertsmith.formats.loading import Model, ModelOptions
from bertsmith.options import REQUIRED, PathName, option
from bertsmith.progress import Progress, no_progress
from bertsmith.readers.json_objects import json_line
from bertsmith.readers.rows import Text
from bertsmith.readers.texts import TextsOptions
from bertsmith.text.batches import Batching, Row
from bertsmith.text.tokenizer import room_for

logger = logging.getLogger(__name__)

_MOST_ROWS = 128  # Each has logits for the whole vocabulary.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreOptions(ModelOptions, TextsOptions):
    """Say how likely a model finds each line, with no labels.

    bertsmith score --checkpoint=run --input_file=heldout.txt --output_file=scores.jsonl
    """

    output_file: PathName = option(REQUIRED, "The JSON Lines file to write, with a line for each text.")
    max_seq_length: int | None = option(
        None, "A longer line is scored in parts of this length. By default, the model's longest.", minimum=3
    )
    batch_tokens: int = option(
        4096, "Tokens computed at once. A line of n tokens has n masked copies.", minimum=1
    )


class Likelihood(NamedTuple):
    pseudo_log_likelihood: float  # The natural logarithm, summed over the tokens.
    tokens: int

    @property
    def pseudo_perplexity(self) -> float | None:
        return math.exp(min(-self.pseudo_log_likelihood / self.tokens, 700)) if self.tokens else None


def score(options: ScoreOptions, *, progress: Progress = no_progress) -> Likelihood:
    """Writes each line's likelihood, and returns that of them all. This is `bertsmith score`."""
    paths = corpus_files.find_files(options.input_file)
    outputs.check_files([("--output_file", options.output_file)], inputs=[*paths, *options.input_paths()])
    count = options.count_texts(paths)
    model = options.load_model()
    total = Likelihood(0.0, 0)
    require_masked_lm(model)
    with files.atomic_write(options.output_file) as file:
        for done, (source, found) in enumerate(_likelihoods(model, options.texts(paths), options), 1):
            perplexity = {"pseudo_perplexity": found.pseudo_perplexity}
            file.write(json_line(source.naming() | found._asdict() | perplexity))
            total = Likelihood(
                total.pseudo_log_likelihood + found.pseudo_log_likelihood, total.tokens + found.tokens
            )
            progress("lines", done, count)
        if not total.tokens:
            raise BertsmithError(f"{options.input_file} has no text. Give a file with one sentence a line.")
    return total


def _likelihoods(
    model: Model, texts: Iterator[Text], options: ScoreOptions
) -> Iterator[tuple[Text, Likelihood]]:
    import tensorflow as tf

    from bertsmith.model.heads import cross_entropy
    from bertsmith.model.networks import network_for

    tokenizer = model.tokenizer
    most = model.config.max_position_embeddings
    room = room_for(tokenizer, min(options.max_seq_length or most, most))
    split = 0

    def rows_of(source: Text) -> tuple[Text, list[Row]]:
        """Returns a row for each token, whose label is that token's position."""
        if len(source.texts) > 1:
            raise BertsmithError(
                f"{options.input_file} has pairs, and score takes single texts. Give only --text_column."
            )
        ids = tokenizer.encode(source.texts[0])
        parts = np.array_split(ids, math.ceil(len(ids) / room)) if ids else []
        framed = [tokenizer.frame([part.tolist()]) for part in parts]
        return source, [Row(each, [at]) for each in framed for at in range(1, len(each.input_ids) - 1)]

    def log_probability(features: dict[str, tf.Tensor]) -> tf.Tensor:
        ids = features["input_ids"]  # [batch, length]
        positions = features["labels"]  # [batch, 1]
        masked = tf.where(tf.range(tf.shape(ids)[1]) == positions, model.vocabulary.mask_id, ids)
        encoded = network_for(model.config).encode(
            features | {"input_ids": masked}, output_positions=positions
        )
        logits = network_for(model.config).masked_lm_logits(encoded.layers[-1][:, 0], encoded.embedding_table)
        return -cross_entropy(logits, tf.gather(ids, positions[:, 0], batch_dims=1))

    batching = Batching(_MOST_ROWS, choices=1, tokens=options.batch_tokens)
    for source, found in batching.run(running(model, log_probability), map(rows_of, texts)):
        if len(found) > room:
            split += 1
        yield source, Likelihood(round(float(np.sum(found, dtype=float)), 6), len(found))
    if split:
        logger.warning(f"Lines of over {room} tokens: {split:,}. Each is scored in separate parts.")
