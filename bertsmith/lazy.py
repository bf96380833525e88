"""TensorFlow takes seconds to import, so a package loads the module behind a public name on first use."""

import importlib
from collections.abc import Callable
from typing import Any


def public_names(package: str, homes: dict[str, str]) -> tuple[list[str], Callable, Callable]:
    """Returns a package's `__all__`, `__getattr__` and `__dir__`, given the names in each module."""
    home_of = {name: f"bertsmith.{module}" for module, names in homes.items() for name in names.split()}

    def load(name: str) -> Any:
        if name not in home_of:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(home_of[name]), name)

    return sorted(home_of), load, lambda: sorted(home_of)
