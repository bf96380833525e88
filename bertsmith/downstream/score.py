"""How likely a model finds each line: the sum of its tokens' log-probabilities, each masked in turn."""

import dataclasses
import itertools
import json
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bertsmith import files, outputs
from bertsmith.downstream.inputs import require_masked_lm
from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import Model, ModelOptions
from bertsmith.gpus import check_gpus
from bertsmith.options import REQUIRED, PathName, option
from bertsmith.progress import Progress, no_progress
from bertsmith.readers import corpus
from bertsmith.text.framing import Framed, frame, pad
from bertsmith.text.tokenizer import Encoder

logger = logging.getLogger(__name__)

_LINES_SORTED_TOGETHER = 512
_MOST_ROWS = 128  # Each has logits for the whole vocabulary.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ScoreOptions(ModelOptions, corpus.CorpusOptions):
    """Say how likely a model finds each line, with no labels.

    bertsmith score --checkpoint=run --input_file=heldout.txt --output_file=scores.jsonl
    """

    output_file: PathName = option(REQUIRED, "The JSON Lines file to write, with a line for each input line.")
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
    """`bertsmith score`: writes each line's likelihood, and returns that of them all."""
    paths = corpus.find_files(options.input_file)
    outputs.check_files([("--output_file", options.output_file)], inputs=paths)
    count = options.count_lines(paths)
    model, total = options.load_model(), Likelihood(0.0, 0)
    require_masked_lm(model)
    with files.atomic_write(options.output_file) as file:
        for line, found in enumerate(_likelihoods(model, options.all_lines(paths), options), 1):
            fields = {"line": line, **found._asdict(), "pseudo_perplexity": found.pseudo_perplexity}
            file.write(json.dumps(fields).encode() + b"\n")
            total = Likelihood(
                total.pseudo_log_likelihood + found.pseudo_log_likelihood, total.tokens + found.tokens
            )
            progress("lines", line, count)
        if not total.tokens:
            raise BertsmithError(f"{options.input_file} has no text. Give a file with one sentence a line.")
    return total


def _likelihoods(model: Model, lines: Iterator[str], options: ScoreOptions) -> Iterator[Likelihood]:
    vocabulary, most = model.vocabulary, model.config.max_position_embeddings
    encoder, compute = Encoder(vocabulary, model.casing), _log_probabilities(model)
    room, split = min(options.max_seq_length or most, most) - 2, 0
    while window := [
        np.array(encoder.encode(line)) for line in itertools.islice(lines, _LINES_SORTED_TOGETHER)
    ]:
        split += sum(len(ids) > room for ids in window)
        parts = [
            (index, frame(vocabulary, [part.tolist()]))
            for index, ids in enumerate(window)
            if len(ids)
            for part in np.array_split(ids, math.ceil(len(ids) / room))
        ]
        sums = np.zeros(len(window) + 1)  # The last is for the rows that fill a batch.
        for batch in _batches(parts, options.batch_tokens):
            owners, rows, positions = zip(*batch, strict=True)
            np.add.at(sums, list(owners), compute(pad(rows), np.array(positions, np.int32)))
        yield from map(Likelihood, sums[:-1].round(6).tolist(), map(len, window))
    if split:
        logger.warning(f"Lines of over {room} tokens: {split:,}. Each is scored in separate parts.")


def _batches(parts: Iterable[tuple[int, Framed]], tokens: int) -> Iterator[list[tuple[int, Framed, int]]]:
    """Each part with each position between [CLS] and [SEP]. Longest first, so that little goes to padding."""
    ordered = sorted(parts, key=lambda part: -len(part[1].input_ids))
    rows = ((owner, row, at) for owner, row in ordered for at in range(1, len(row.input_ids) - 1))
    for first in rows:
        # oneDNN keeps megabytes for each shape that it meets, so batches have few sizes, and are filled up.
        size = 2 ** int(math.log2(np.clip(tokens // len(first[1].input_ids), 1, _MOST_ROWS)))
        yield [first, *itertools.islice(itertools.chain(rows, itertools.repeat((-1, *first[1:]))), size - 1)]


def _log_probabilities(model: Model) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """From inputs [3, batch, length] and positions [batch], that of the token there when it is masked."""
    import tensorflow as tf

    from bertsmith.formats.forward import ForwardPass
    from bertsmith.model.heads import cross_entropy

    check_gpus()
    forward = ForwardPass(model)
    signature = [tf.TensorSpec([3, None, None], tf.int32), tf.TensorSpec([None], tf.int32)]

    @tf.function(input_signature=signature, autograph=False)
    def compute(inputs: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        ids, input_mask, segment_ids = tf.unstack(inputs)
        masked = tf.where(tf.range(tf.shape(ids)[1]) == positions[:, None], model.vocabulary.mask_id, ids)
        bert = forward.encode(masked, input_mask, segment_ids, output_positions=positions[:, None])
        logits = forward.masked_lm_logits(bert.get_sequence_output()[:, 0])  # [batch, vocabulary]
        return -cross_entropy(logits, tf.gather(ids, positions, batch_dims=1))

    return lambda inputs, positions: compute(inputs, positions).numpy()
