"""Writes the int8 file, with as few matrices left in float as keep its loss within a limit."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from bertsmith.errors import BertsmithError
from bertsmith.formats.loading import Model
from bertsmith.formats.onnx.encoders import build
from bertsmith.formats.onnx.graph import int8_error
from bertsmith.formats.onnx.runtime import Batch, Session, at_tokens, batch_of

_SHARES_IN_FLOAT = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2)
_BATCH_SIZE, _SAMPLE_LENGTH = 16, 128


@dataclasses.dataclass(frozen=True)
class Measure:
    """`score` is at most 1. `sample` has typical inputs."""

    name: str
    score: Callable[[Session], float]
    sample: Batch


def agreement(model: Model, texts: Sequence[Sequence[str]], exact: Session, name: str) -> Measure:
    """The correlation with the exact outputs. Unlike a cosine, it counts only what differs between texts."""
    batches = [
        batch_of(model, texts[at : at + _BATCH_SIZE], _SAMPLE_LENGTH)
        for at in range(0, len(texts), _BATCH_SIZE)
    ]

    def centred(session: Session) -> np.ndarray:
        outputs = np.concatenate([at_tokens(session.result(batch), batch) for batch in batches])
        return (outputs - outputs.mean(0)).ravel()

    expected = centred(exact)
    return Measure(name, lambda session: float(np.corrcoef(centred(session), expected)[0, 1]), batches[0])


def write_int8(
    model: Model, path: str, measure: Measure, in_float32: float, limit: float
) -> tuple[float, str]:
    """Returns its score, and a description. `limit` is in points below the score `in_float32`."""
    ranked: list[str] = []
    for share in _SHARES_IN_FLOAT:
        if share and not ranked:
            ranked = _by_sensitivity(model, path, measure.sample)
        graph = build(model, kept := ranked[: math.ceil(share * len(ranked))])
        graph.save(path)
        if 100 * (in_float32 - (score := measure.score(Session(path)))) <= limit + 1e-9:
            return score, f"{len(graph.products) - len(kept)} of {len(graph.products)} matrices"
    raise BertsmithError(
        f"In int8, the {measure.name} falls from {100 * in_float32:.1f} to {100 * score:.1f}, even with "
        "half of the matrices left in float32. Leave out --quantize, or raise --max_int8_loss."
    )


def _by_sensitivity(model: Model, scratch_path: str, sample: Batch) -> list[str]:
    """The matrices' names, from the one whose product suffers most, usually from a few large inputs."""
    graph = build(model)
    for name, (inputs, _) in graph.products.items():
        graph.output(name, inputs)
    graph.save(scratch_path)
    found = Session(scratch_path).outputs(sample)
    errors = {
        name: int8_error(found[name].reshape(-1, len(kernel)), kernel)
        for name, (_, kernel) in graph.products.items()
    }
    return sorted(errors, key=errors.__getitem__, reverse=True)
