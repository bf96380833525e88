"""Sentences to vectors, as a stream."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, BinaryIO, Literal, NamedTuple, get_args

import numpy as np

from bertsmith import files
from bertsmith.data import corpus_files
from bertsmith.downstream.inputs import choose, hand_to_tensorflow, running
from bertsmith.errors import BertsmithError
from bertsmith.files import outputs
from bertsmith.formats.loading import Model, SentenceOptions, as_model
from bertsmith.options import REQUIRED, CommaList, PathName, option
from bertsmith.progress import Progress, no_progress, quietly
from bertsmith.readers.delimited import name_key
from bertsmith.readers.json_objects import json_line
from bertsmith.readers.rows import Rows
from bertsmith.readers.texts import TextsOptions
from bertsmith.text.batches import Batching, Row
from bertsmith.text.framing import truncate
from bertsmith.text.tokenizer import room_for

__all__ = ["Embedding", "embed", "embed_stream"]

logger = logging.getLogger(__name__)

Pooling = Literal["mean", "cls", "max", "tokens"]

_PAIR_SEPARATOR = " ||| "
_MOST_TOKENS = 32 * 512  # In a batch.
_NARROWEST_ARRAY = 128  # Of tokens, so that files of short texts give arrays of one shape.


@dataclasses.dataclass(frozen=True, kw_only=True)
class EmbedOptions(SentenceOptions, TextsOptions):
    """Turn sentences into vectors.

    bertsmith embed --checkpoint=run --input_file=heldout.txt --output_file=vectors.npy
    """

    output_file: PathName = option(
        REQUIRED, "A .npy or .jsonl file, with a row for each text. Only .jsonl has the ids."
    )
    layers: CommaList = option(
        "-1", "Layers whose outputs are joined end to end: all, or a list such as -1,-2."
    )
    pooling: Pooling | None = option(
        None,
        "The mean or maximum over a line's tokens, its [CLS] vector, or every token's. "
        "By default that of a sentence-transformers model, and else mean.",
    )
    normalize: bool | None = option(
        None, "Scale each vector to length 1. By default, only if a sentence-transformers model does."
    )
    max_seq_length: int | None = option(
        None,
        "Longer texts are cut to this many tokens. "
        "By default as a sentence-transformers model does, or else to all that the model reads.",
        minimum=3,
    )
    prompt: str | None = option(
        None, "The name of a sentence-transformers model's prompt, such as query. By default its default one."
    )
    batch_size: int = option(32, "Lines computed at once, or fewer if they are very long.", minimum=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.output_file.endswith((".npy", ".jsonl")):
            raise BertsmithError(f"--output_file is {self.output_file}. End it with .npy or .jsonl.")


class Embedding(NamedTuple):
    tokens: list[str]
    values: np.ndarray  # [width], or [tokens, width] without pooling.


def embed(model: Model | str, texts: Iterable[str], **settings: Any) -> np.ndarray:
    """Returns [texts, width], or [texts, longest, width] padded with zeros.

    The settings are those of `embed_stream`.
    """
    rows = [embedding.values for embedding in embed_stream(model, texts, **settings)]
    length = max(map(len, rows), default=0)
    return np.array([_pad_tokens(row, length) for row in rows], np.float32)


def embed_stream(
    model: Model | str,
    texts: Iterable[str | tuple[str, ...]],
    *,
    layers: str | Sequence[int] = (-1,),
    pooling: Pooling | None = None,
    normalize: bool | None = None,
    max_seq_length: int | None = None,
    prompt: str | None = None,
    batch_size: int = 32,
) -> Iterator[Embedding]:
    """Yields each text's embedding in order, and holds only a few batches. A pair is a tuple, or `A ||| B`.

    A sentence-transformers model has its own defaults for all but `layers` and `batch_size`.
    """
    import tensorflow as tf

    from bertsmith.model.networks import network_for

    if isinstance(texts, str) or pooling not in (None, *get_args(Pooling)):
        raise BertsmithError(f"Give a list of texts, and one pooling of {', '.join(get_args(Pooling))}.")
    model = as_model(model)
    chosen = choose(layers, model.config.num_hidden_layers, flag="--layers")
    max_seq_length = _length(model, max_seq_length)
    modules = model.modules
    tokenizer = model.tokenizer
    cut = 0
    blank = 0
    head = modules.head.overridden(pooling, normalize)
    prefix = modules.prompt(prompt)
    if not head.fits(model.config.hidden_size * len(chosen)):
        raise BertsmithError(
            f"With this --pooling and --layers, the vectors do not fit the modules of {model.name}. "
            "Leave those flags out, or give --sentence_modules=false."
        )
    unpooled = min(model.unpooled_tokens(prompt), max_seq_length - 1)

    def rows_of(text: str | tuple[str, ...]) -> tuple[list[str], list[Row]]:
        nonlocal cut, blank
        parts = text.rsplit(_PAIR_SEPARATOR, 1) if isinstance(text, str) else text
        whole = list(map(tokenizer.encode, (prefix + parts[0], *parts[1:])))
        kept = truncate(whole, room_for(tokenizer, max_seq_length, len(whole)))
        if kept != whole:
            cut += 1
        if not any(kept):
            blank += 1
        inputs = tokenizer.frame(kept)
        tokens = [tokenizer.vocabulary.tokens[token_id] for token_id in inputs.input_ids.tolist()]
        return tokens, [Row(inputs)]

    def compute(features: dict[str, tf.Tensor]) -> tf.Tensor:
        outputs = network_for(model.config).encode(features).layers
        hidden = tf.concat([outputs[index] for index in chosen], -1)  # [batch, length, width]
        mask = features["input_mask"]
        return head(hidden, tf.where(tf.range(tf.shape(mask)[1]) < unpooled, tf.zeros_like(mask), mask))

    for tokens, (values,) in Batching(batch_size, tokens=_MOST_TOKENS).run(
        running(model, compute), map(rows_of, texts)
    ):
        yield Embedding(tokens, values[: len(tokens)] if pooling == "tokens" else values)
    if blank:
        logger.warning(f"Blank texts: {blank:,}. Each keeps its row, with the vector of [CLS] [SEP] alone.")
    if cut:
        limit = model.config.max_position_embeddings
        fix = f"--max_seq_length can be up to {limit}" if max_seq_length < limit else "That is the most"
        logger.warning(f"Texts cut to {max_seq_length} tokens: {cut:,}. {fix} for this model.")


def _length(model: Model, asked: int | None) -> int:
    most = model.config.max_position_embeddings
    modules = model.sentence_modules
    return min(asked or (modules and modules.max_seq_length) or most, most)


def _longest(model: Model, options: EmbedOptions, paths: list[str]) -> int:
    tokenizer = model.tokenizer
    with quietly("readers"):
        encoded = (list(map(tokenizer.encode, row.texts)) for row in options.texts(paths, _PAIR_SEPARATOR))
        return max(len(tokenizer.frame(ids).input_ids) for ids in encoded)


def _pad_tokens(values: np.ndarray, length: int) -> np.ndarray:
    return values if values.ndim == 1 else np.pad(values, ((0, length - len(values)), (0, 0)))


def embed_file(options: EmbedOptions, *, progress: Progress = no_progress) -> int:
    """Writes a row for each text, blank ones included, and returns how many. This is `bertsmith embed`."""
    paths = corpus_files.find_files(options.input_file)
    output_file = options.output_file
    outputs.check_files([("--output_file", options.output_file)], inputs=[*paths, *options.input_paths()])
    total = options.count_texts(paths)
    is_npy = output_file.endswith(".npy")
    model = options.load_model()
    count = 0
    hand_to_tensorflow(model)
    length = _length(model, options.max_seq_length)
    is_padded = is_npy and options.pooling == "tokens"
    if is_padded and total and not (options.max_seq_length or model.sentence_modules):
        length = min(length, max(_longest(model, options, paths), _NARROWEST_ARRAY))
    check_columns = functools.partial(_refuse_guessed_pair, model, options)
    sources, copies = itertools.tee(options.texts(paths, _PAIR_SEPARATOR, check_columns))
    embeddings = embed_stream(
        model,
        (source.texts for source in copies),
        layers=options.layers,
        pooling=options.pooling,
        normalize=options.normalize,
        max_seq_length=length,
        prompt=options.prompt,
        batch_size=options.batch_size,
    )
    with files.atomic_write(output_file) as file:
        for count, (embedding, source) in enumerate(zip(embeddings, sources, strict=True), 1):
            if is_npy:
                row = _pad_tokens(embedding.values, length)
                if count == 1:
                    _write_npy_header(file, (total or 0, *row.shape))
                file.write(row.astype("<f4", copy=False).tobytes())
            else:
                file.write(json_line(source.naming() | _fields(embedding)))
            progress("lines", count, total)
        if not count:
            raise BertsmithError(f"{options.input_file} is empty. Give a file with one sentence a line.")
        if is_npy and count != total:  # NumPy pads the header so that the first dimension can grow in place.
            file.seek(0)
            _write_npy_header(file, (count, *row.shape))
    return count


def _refuse_guessed_pair(model: Model, options: EmbedOptions, found: Rows) -> None:
    """Refuses to make one vector of two texts that are most likely meant to get one each."""
    if len(found.texts) < 2 or options.text_pair_column:
        return
    first, second = found.texts
    if model.sentence_modules or name_key(first) == "query":
        raise found.table.error(
            f"{first} and {second} would be joined into one vector, which is neither's. Give "
            f"--text_column={first} or --text_column={second}. To join them, give the first as --text_column "
            "and the second as --text_pair_column."
        )


def _write_npy_header(file: BinaryIO, shape: tuple[int, ...]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})


def _fields(embedding: Embedding) -> dict[str, Any]:
    values = embedding.values.astype(np.float64).round(6).tolist()
    if embedding.values.ndim == 1:
        return {"embedding": values}
    return {"tokens": embedding.tokens, "embeddings": values}
