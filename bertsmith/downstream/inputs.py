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
    """Returns a function that runs `function` on a batch, with the model's weights."""
    from bertsmith.estimator.inference import local_function  # --help does without TensorFlow.

    return local_function(function, model.variables)


def hand_to_tensorflow(model: Model) -> None:
    """Turns the weights of a model that is only run into tensors, whose memory its variables then share."""
    import tensorflow as tf

    from bertsmith.estimator.devices import in_one_process

    in_one_process()  # GPUs must be set up before the first tensor.
    for name, value in model.weights.items():
        if value.flags.c_contiguous:
            model.weights[name] = tf.constant(value)
        else:  # It is a transposed view, and NumPy's own copy of it would stay in memory.
            model.weights[name] = tf.transpose(value.T)


def encode_with_masks(model: Model, text: str, text_pair: str | None) -> Framed:
    """Frames one or two texts, in which `[MASK]` and the model's own name for it are the special token."""
    own_mask = model.vocabulary.specials["mask_token"]
    # A mask stands for a word with the space before it.
    mask_pattern = rf"\s*(?:{re.escape(MASK)}|{re.escape(own_mask)})"
    texts = [text] if text_pair is None else [text, text_pair]
    segments = []
    for each in texts:
        before_masks, *after_each_mask = re.split(mask_pattern, each)
        ids = list(model.tokenizer.encode(before_masks))
        for part in after_each_mask:
            ids += [model.vocabulary.mask_id, *model.tokenizer.encode(part)]
        segments.append(ids)
    if not any(segments):
        raise BertsmithError("The text has no tokens. Give a sentence.")
    framed = model.tokenizer.frame(segments)
    length = len(framed.input_ids)
    limit = model.config.max_position_embeddings
    if length > limit:
        raise BertsmithError(
            f"The text has {length:,} tokens, and the model reads up to {limit}. Shorten it."
        )
    return framed


def choose(choice: str | Sequence[int], count: int, *, flag: str) -> list[int]:
    """Returns indices from 0, given "all", a comma list or a list. Negative ones count from the end."""
    if choice == "all":
        return list(range(count))
    entries = choice.split(",") if isinstance(choice, str) else choice
    try:
        numbers = [int(entry) for entry in entries]
    except ValueError:
        numbers = []
    if not numbers or not all(-count <= number < count for number in numbers):
        raise BertsmithError(
            f"{flag} is {choice}, but the model has {count}. Give all, or a comma list of numbers "
            f"from 0 to {count - 1}; -1 is the last."
        )
    return [number % count for number in numbers]
