"""Modules that add names to TensorFlow's without changing them."""

from types import ModuleType
from typing import Any, NoReturn

from bertsmith.errors import BertsmithError


class Overlay(ModuleType):
    """Has `names`, and otherwise whatever `base` has."""

    def __init__(self, path: str, base: Any = None, /, **names: Any) -> None:
        super().__init__(path)
        vars(self).update(names, _base=base)

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [each for each in dir(self) if not each.startswith("_")]
        if self._base is None or not hasattr(self._base, name):
            return self._lacking(name)
        return getattr(self._base, name)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *dir(self._base)})

    def _lacking(self, name: str) -> Any:
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


class StandIn(Overlay):
    """For a module that TensorFlow has dropped, and of which we have only a part."""

    def _lacking(self, name: str) -> Any:
        return super()._lacking(name) if name.startswith("__") else Missing(f"{self.__name__}.{name}")


class Missing:
    """A name that we lack. Only its use fails: an idle import is harmless, and the whole name is known."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> "Missing":
        if name.startswith("_"):
            raise AttributeError(name)
        return Missing(f"{self._path}.{name}")

    def __repr__(self) -> str:
        return f"<{self._path}, which bertsmith does not have>"

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise BertsmithError(
            f"{self._path.replace('tensorflow', 'tf', 1)} is gone from TensorFlow, and bertsmith has no "
            "stand-in for it. Rewrite this line with what tf.compat.v1 has."
        )

    __call__ = __mro_entries__ = __bool__ = __eq__ = __getitem__ = __int__ = __float__ = _refuse
    __hash__ = object.__hash__
