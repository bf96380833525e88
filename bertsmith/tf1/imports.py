"""Decides what an old script gets when it imports TensorFlow, or a module of the original that it lacks."""

import builtins
import functools
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from bertsmith.errors import BertsmithError, import_extra

_OUR_MODULES = {
    "modeling": "bertsmith.modeling",
    "optimization": "bertsmith.tf1.optimization",
    "tokenization": "bertsmith.tokenization",
}
_STANDARD_LIBRARY = Path(os.__file__).resolve().parent

# These are old code even where pip has installed them.
_old_packages = {"__main__", "bert"}


def enable(*packages: str) -> None:
    """From now on, your own code gets TensorFlow 1 when it imports `tensorflow`, and so do `packages`.

    This changes the whole process for good. Call it before anything has imported TensorFlow.
    """
    if not is_enabled():
        if not importlib.util.find_spec("tf_keras"):  # Importing it would start TensorFlow too early.
            import_extra("tf_keras", extra="tf1", purpose="Running old scripts")
        if "tensorflow" in sys.modules and os.environ.get("TF_USE_LEGACY_KERAS") not in ("1", "true", "True"):
            raise BertsmithError(
                "TensorFlow has already been imported, with a Keras that has no tf.layers. "
                "Restart Python or the notebook's kernel, and call bertsmith.tf1.enable() first."
            )
        os.environ["TF_USE_LEGACY_KERAS"] = "1"
        sys.meta_path.append(_OurModules())
        builtins.__import__ = functools.partial(_import, builtins.__import__)
    _old_packages.update(packages)


def is_enabled() -> bool:
    return any(isinstance(finder, _OurModules) for finder in sys.meta_path)


def is_old(module_globals: Mapping[str, Any]) -> bool:
    """Is this the user's own module, as opposed to an installed library or bertsmith?"""
    package = module_globals.get("__name__", "").partition(".")[0]
    file = module_globals.get("__file__")
    if package in _old_packages:
        return True
    return bool(file and package not in ("bertsmith", "tensorflow") and not _is_installed(Path(file).parent))


@functools.cache
def _is_installed(folder: Path) -> bool:
    """Asks it of the nearest entry of `sys.path`, since a script's folder may hold a virtual environment."""
    entries = {Path(entry).resolve() for entry in sys.path}
    folder = folder.resolve()
    entry = next((each for each in (folder, *folder.parents) if each in entries), None)
    return entry is not None and (entry == _STANDARD_LIBRARY or any(entry.glob("*.dist-info")))


def _import(
    real_import: Any,
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> Any:
    """Replaces `__import__`.

    `sys.modules` has one TensorFlow for everybody. Only the import statement knows who is asking.
    """
    if level or name.partition(".")[0] != "tensorflow" or not is_old(globals or sys._getframe(1).f_globals):
        return real_import(name, globals, locals, fromlist, level)
    return _start_tensorflow_1().imported(name, fromlist or ())


@functools.cache
def _start_tensorflow_1() -> ModuleType:
    """Switches to TensorFlow 1.

    This comes as late as possible, because scripts set TensorFlow's environment variables before they import
    it.
    """
    import tensorflow as tf
    from tensorflow.python.util import deprecation

    with deprecation.silence():  # The script did not make this call, and should not be told off for it.
        tf.compat.v1.disable_v2_behavior()
    return importlib.import_module("bertsmith.tf1.names")


class _NotOurs(BertsmithError, ImportError):
    pass


class _OurModules:
    """The last of Python's finders, and so asked only for a module that is nowhere else."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == "bert" or name.removeprefix("bert.") in _OUR_MODULES:
            return ModuleSpec(name, self, is_package=name == "bert")  # type: ignore[arg-type]
        if name.startswith("bert.") and sys.modules["bert"].__loader__ is self:
            raise _NotOurs(
                f"There is no module {name}: bertsmith stands in only for {', '.join(_OUR_MODULES)}. "
                "Put the folder bert beside the script, or run: pip install bert-tensorflow==1.0.1"
            )
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        package, _, name = module.__name__.rpartition(".")
        if name in _OUR_MODULES:
            # `from bert import modeling` means a modeling.py beside the script, unless that file is asking.
            is_asking = getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False)
            source = name if package and not is_asking else _OUR_MODULES[name]
            sys.modules[module.__name__] = importlib.import_module(source)
