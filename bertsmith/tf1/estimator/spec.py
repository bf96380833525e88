"""What a script's `model_fn` returns, and how its functions are called."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from bertsmith.errors import BertsmithError
from bertsmith.estimator.spec import ModeKeys, call_with_accepted

_REQUIRED = {
    ModeKeys.TRAIN: ("loss", "train_op"),
    ModeKeys.EVAL: ("loss",),
    ModeKeys.PREDICT: ("predictions",),
}


class EstimatorSpec(NamedTuple):
    mode: str
    predictions: Any = None
    loss: Any = None
    train_op: Any = None
    eval_metric_ops: Mapping[str, Any] | None = None
    export_outputs: Mapping[str, Any] | None = None
    training_chief_hooks: Sequence[Any] | None = ()
    training_hooks: Sequence[Any] | None = ()
    scaffold: Any = None
    evaluation_hooks: Sequence[Any] | None = ()
    prediction_hooks: Sequence[Any] | None = ()


class WarmStartSettings(NamedTuple):
    """The arguments of `tf.compat.v1.train.warm_start`."""

    ckpt_to_initialize_from: str
    vars_to_warm_start: Any = ".*"
    var_name_to_vocab_info: Mapping[str, Any] | None = None
    var_name_to_prev_var_name: Mapping[str, str] | None = None


def checked(spec: Any, mode: str) -> EstimatorSpec:
    if hasattr(spec, "as_estimator_spec"):
        spec = spec.as_estimator_spec()
    if not isinstance(spec, EstimatorSpec):
        raise BertsmithError(f"In mode {mode!r}, model_fn returned {spec!r}. Return an EstimatorSpec.")
    if lacking := [name for name in _REQUIRED[mode] if getattr(spec, name) is None]:
        raise BertsmithError(f"In mode {mode!r}, the EstimatorSpec needs {' and '.join(lacking)}.")
    return spec


def call(function: Callable[..., Any], **arguments: Any) -> Any:
    """Passes the arguments that `function` names, except those that `functools.partial` has already given."""
    given = function.keywords if isinstance(function, functools.partial) else {}
    return call_with_accepted(function, **(arguments | given))
