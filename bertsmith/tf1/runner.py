"""`bertsmith run`: does what `python` would do with these arguments, with TensorFlow 1's names."""

import importlib.util
import os
import runpy
import sys
import traceback

from bertsmith.errors import BertsmithError
from bertsmith.tf1 import imports


def run(target: str, arguments: list[str], *, is_module: bool) -> None:
    """Runs a script or a module as `__main__`. What bertsmith refuses in it gets its file and line."""
    imports.enable(target.partition(".")[0] if is_module else "__main__")
    sys.argv[:] = [target, *arguments]
    # Python has put our own command's folder here, where it would have put the script's.
    ours = slice(0 if getattr(sys.flags, "safe_path", False) else 1)
    sys.path[ours] = [os.getcwd() if is_module else os.path.dirname(os.path.realpath(target))]
    try:
        if is_module:
            _require_module(target)
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        else:
            _require_script(target)
            runpy.run_path(target, run_name="__main__")
    except Exception as error:
        # In a function of a dataset, AutoGraph raises an error of its own in place of ours.
        cause = error.__context__ if hasattr(error.__context__, "ag_error_metadata") else error
        if not isinstance(cause, BertsmithError):
            raise
        raise BertsmithError(f"{_place_of(cause)}{cause}") from None


def _require_script(path: str) -> None:
    if not os.path.isfile(path):
        raise BertsmithError(
            f"There is no script {path}. Give the path of a Python file, or -m and a module."
        )
    if path.endswith(".ipynb"):
        raise BertsmithError(
            f"{path} is a notebook. Open it, and call bertsmith.tf1.enable() in its first cell."
        )


def _require_module(name: str) -> None:
    if not _exists(name):
        raise BertsmithError(
            f"There is no module {name}. Install it, or run this in the folder that holds it."
        )


def _exists(module: str, *, as_package: bool = False) -> bool:
    parent, dot, name = module.rpartition(".")  # `find_spec` would import it, package or not.
    spec = name and (not dot or _exists(parent, as_package=True)) and importlib.util.find_spec(module)
    return bool(spec and (spec.submodule_search_locations is not None or not as_package))


def _place_of(error: BaseException) -> str:
    """Returns the last line of the user's own code that ran."""
    if converted := getattr(error, "ag_error_metadata", None):
        places = [
            (frame.filename, frame.lineno) for frame in converted.translated_stack if frame.is_converted
        ]
    else:
        places = [
            (frame.f_code.co_filename, line)
            for frame, line in reversed(list(traceback.walk_tb(error.__traceback__)))
            if imports.is_old(frame.f_globals)
        ]
    return "{}, line {}: ".format(*places[0]) if places else ""
