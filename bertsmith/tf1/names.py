"""What an old script sees as `tensorflow`: `tf.compat.v1`, with the modules that have since been dropped."""

import functools
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import tensorflow as tf
from tensorflow.python.saved_model.model_utils import export_output

from bertsmith.estimator.spec import ModeKeys
from bertsmith.tf1.contrib import crf, layers, metrics, predictor, rnn
from bertsmith.tf1.estimator import early_stopping, exporters, serving, tpu, training
from bertsmith.tf1.estimator.config import RunConfig
from bertsmith.tf1.estimator.estimator import Estimator
from bertsmith.tf1.estimator.spec import EstimatorSpec, WarmStartSettings
from bertsmith.tf1.overlay import Overlay, StandIn

v1 = tf.compat.v1


def _from(module: Any, names: str = "") -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split() or module.__all__}


_HOOKS = """CheckpointSaverHook CheckpointSaverListener FeedFnHook FinalOpsHook GlobalStepWaiterHook
    LoggingTensorHook NanLossDuringTrainingError NanTensorHook ProfilerHook SecondOrStepTimer SessionRunArgs
    SessionRunContext SessionRunHook SessionRunValues StepCounterHook StopAtStepHook SummarySaverHook"""
_OUTPUTS = "ClassificationOutput ExportOutput PredictOutput RegressionOutput"
_CORE = {
    "Estimator": Estimator,
    "EstimatorSpec": EstimatorSpec,
    "ModeKeys": ModeKeys,
    "RunConfig": RunConfig,
    "WarmStartSettings": WarmStartSettings,
    **_from(training),
    **_from(exporters),
}
_RESOLVER = {"TPUClusterResolver": tpu.TPUClusterResolver}

# A module's path below `tensorflow`, the module whose names it has too, and the names that we add.
_MODULES: list[tuple[str, Any, dict[str, Any]]] = [
    ("estimator", None, _CORE | _from(v1.train, f"{_HOOKS} VocabInfo")),
    ("estimator.experimental", None, _from(early_stopping)),
    ("estimator.export", None, _from(serving) | _from(export_output, _OUTPUTS)),
    ("estimator.tpu", None, _from(tpu)),
    ("contrib", None, {}),
    ("contrib.cluster_resolver", None, _RESOLVER),
    ("contrib.crf", None, _from(crf)),
    ("contrib.data", v1.data.experimental, {}),
    ("contrib.estimator", None, _from(early_stopping)),
    ("contrib.layers", None, _from(layers)),
    ("contrib.layers.python", None, {}),
    ("contrib.layers.python.layers", None, _from(layers)),
    ("contrib.layers.python.layers.initializers", None, _from(layers)),
    ("contrib.metrics", None, _from(metrics)),
    ("contrib.predictor", None, _from(predictor)),
    ("contrib.rnn", v1.nn.rnn_cell, _from(rnn) | _from(v1.nn, "static_rnn static_bidirectional_rnn")),
    ("contrib.tpu", None, _from(tpu) | _from(v1.tpu, "CrossShardOptimizer")),
    ("contrib.training", None, _from(tf.train, "checkpoints_iterator")),
    ("distribute", v1.distribute, {}),
    ("distribute.cluster_resolver", v1.distribute.cluster_resolver, _RESOLVER),
    # Forks reach into these private modules, for names that have moved since.
    ("python", sys.modules["tensorflow.python"], {}),
    ("python.estimator", None, {}),
    ("python.estimator.estimator", None, _CORE),
    ("python.estimator.model_fn", None, _CORE),
    ("python.estimator.run_config", None, _CORE),
    ("python.ops", sys.modules["tensorflow.python.ops"], {}),
    (
        "python.ops.variable_scope",
        sys.modules["tensorflow.python.ops.variable_scope"],
        {"variable": v1.Variable},
    ),
]


def _find(root: ModuleType, path: Sequence[str]) -> Any:
    return functools.reduce(getattr, path, root)


def _build() -> ModuleType:
    root = Overlay("tensorflow", v1, __version__="1.15.5", VERSION="1.15.5")
    vars(root)["compat"] = Overlay("tensorflow.compat", v1.compat, v1=root)
    for path, base, names in _MODULES:
        *parents, name = path.split(".")
        kind = StandIn if base is None or "contrib" in parents else Overlay
        setattr(_find(root, parents), name, kind(f"tensorflow.{path}", base, **names))
    return root


_TENSORFLOW = _build()


def imported(name: str, fromlist: Sequence[str]) -> Any:
    """Returns what an old script gets from `__import__`, for `tensorflow` or a module in it."""
    try:
        module = _find(_TENSORFLOW, name.split(".")[1:])
    except AttributeError:
        module = None
    if module is None or not all(each == "*" or hasattr(module, each) for each in fromlist):
        module = __import__(name, fromlist=fromlist)  # TensorFlow loads some modules only when asked.
    return module if fromlist else _TENSORFLOW
