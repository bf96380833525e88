"""A model asks for weights by name, with `tf.compat.v1.get_variable`. This notes or answers the requests."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError

v1 = tf.compat.v1


@dataclasses.dataclass(frozen=True)
class Weight:
    """What a model asked for under one name."""

    shape: tuple[int, ...]
    dtype: tf.DType
    initializer: Any
    trainable: bool


def _getting_with(getter: Callable[..., Any]) -> contextlib.AbstractContextManager:
    # This is a new root scope, so that a second call is again "bert" and not "bert_1".
    return v1.variable_scope(v1.VariableScope(reuse=False, custom_getter=getter), auxiliary_name_scope=False)


@contextlib.contextmanager
def using_weights(weights: Mapping[str, Any]) -> Iterator[None]:
    """Answers `get_variable` from `weights` (variables or tensors), eagerly or in a `tf.function`."""

    def serve(getter: Any, name: str, *_: Any, **__: Any) -> Any:
        if name not in weights:
            raise BertsmithError(f"The model needs the weight {name}, which this checkpoint does not have.")
        return weights[name]

    with _getting_with(serve):
        yield


def discover(build: Callable[[], object]) -> dict[str, Weight]:
    """Runs `build` in a throw-away graph, and returns the weights that it asks for."""
    found: dict[str, Weight] = {}
    created: dict[str, Any] = {}

    def note(getter: Any, name: str, **request: Any) -> Any:
        if name not in found:
            variable = getter(name, **request)
            created[name] = variable
            initializer = request["initializer"]
            if tf.is_tensor(initializer):
                initializer = tf.get_static_value(initializer)
            found[name] = Weight(tuple(variable.shape), variable.dtype, initializer, variable.trainable)
        return created[name]

    with tf.Graph().as_default() as graph, _getting_with(note):
        graph.seed = 0  # Nothing runs here, but TF_DETERMINISTIC_OPS refuses an initializer without a seed.
        build()
        for variable in v1.global_variables():
            name = variable.op.name
            if name not in found:
                raise BertsmithError(f"Create {name} with tf.compat.v1.get_variable, or it cannot be saved.")
    return found


def initial_values(weights: Mapping[str, Weight], seed: int) -> dict[str, np.ndarray]:
    """Runs the initializers in a graph of their own, so that the program's random state is left alone."""
    with tf.Graph().as_default() as graph:
        graph.seed = seed % 2**31
        values = {}
        for name, weight in weights.items():
            # TensorFlow refuses a shape beside an initializer that is a constant.
            is_constant = weight.initializer is not None and not callable(weight.initializer)
            shape = None if is_constant else weight.shape
            values[name] = v1.get_variable(name, shape, weight.dtype, weight.initializer).initial_value
        config = v1.ConfigProto(device_count={"GPU": 0})
        config.graph_options.rewrite_options.disable_meta_optimizer = True  # It takes longer than the run.
        with v1.Session(config=config) as session:
            return session.run(values) if values else {}
