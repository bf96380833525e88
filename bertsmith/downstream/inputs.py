"""What these commands share: text to a model's inputs, a check of its head, and choices of layers."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import Model, ModelOptions
from bertsmith.options import REQUIRED, option
from bertsmith.text.framing import Framed
from bertsmith.text.vocabulary import MASK


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextOptions(ModelOptions):
    text: str = option(REQUIRED, "One text. It may also stand without the flag's name.", positional=True)
    text_pair: str | None = option(None, "A second text, read as segment B.")


def require_masked_lm(model: Model) -> None:
    if not model.has("masked-LM head"):
        raise BertsmithError(f"{model.name} has no masked-LM head. Use a model as pretraining left it.")


def running(model: Model, function: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    from bertsmith.estimator.inference import local_function  # --help does without TensorFlow.

    return local_function(function, model.variables)


def hand_to_tensorflow(model: Model) -> None:
    """For a model that is only run: its variables then share the weights' memory."""
    import tensorflow as tf

    from bertsmith.estimator.devices import in_one_process

    in_one_process()  # GPUs must be set up before the first tensor.
    for name, value in model.weights.items():
        # NumPy's own transposed copy would stay in memory.
        model.weights[name] = tf.constant(value) if value.flags.c_contiguous else tf.transpose(value.T)


def encode_with_masks(model: Model, text: str, text_pair: str | None) -> Framed:
    """One or two texts, in which `[MASK]` and the model's own name for it are the special token."""
    segments = []
    for segment in (text,) if text_pair is None else (text, text_pair):
        # A mask stands for a word with the space before it.
        parts = re.split(
            rf"\s*(?:{re.escape(MASK)}|{re.escape(model.vocabulary.specials['mask_token'])})", segment
        )
        masked = ([model.vocabulary.mask_id, *model.tokenizer.encode(part)] for part in parts)
        segments.append([token_id for part in masked for token_id in part][1:])
    if not any(segments):
        raise BertsmithError("The text has no tokens. Give a sentence.")
    inputs, limit = model.tokenizer.frame(segments), model.config.max_position_embeddings
    if (length := len(inputs.input_ids)) > limit:
        raise BertsmithError(
            f"The text has {length:,} tokens, and the model reads up to {limit}. Shorten it."
        )
    return inputs


def choose(choice: str | Sequence[int], count: int, *, flag: str) -> list[int]:
    """Indices from 0 for "all", a comma list or a list. Negative ones count from the end."""
    if choice == "all":
        return list(range(count))
    try:
        indices = [range(count)[int(i)] for i in (choice.split(",") if isinstance(choice, str) else choice)]
    except (ValueError, IndexError):
        indices = []
    if not indices:
        raise BertsmithError(
            f"{flag} is {choice}, but the model has {count}. Give all, or a comma list of numbers "
            f"from 0 to {count - 1}; -1 is the last."
        )
    return indices
