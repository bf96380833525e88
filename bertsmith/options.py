"""Options are frozen dataclasses. Each field is declared once, and the command line makes a flag of it."""

import copy
import dataclasses
import numbers
import os
import types
import typing
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from bertsmith import files
from bertsmith.errors import BertsmithError

REQUIRED: Any = dataclasses.MISSING
_OUTPUT_FLAGS = ("output_file", "heldout_file", "output_dir", "export_dir", "scratch_dir", "plot")

# Both may be given as `os.PathLike`, and may begin with ~. A PathList is a comma list, or a list.
PathName = Annotated[str, "PATH"]
PathList = Annotated[str, "PATHS"]
CommaList = Annotated[str, "LIST"]  # It may be given as a list too.


def option(
    default: Any,
    help: str,
    *,
    usual: Any = None,
    minimum: float | None = None,
    maximum: float | None = None,
    positional: bool = False,
) -> Any:
    """Declares a field of type bool, int, float, str, Literal or one of those above, optionally `| None`.

    A positional option may also be given on the command line without its flag's name.
    """
    metadata = {"default": default, "usual": usual, "help": help, "minimum": minimum, "maximum": maximum}
    # `Options` fills the default in, so that it can tell one that was typed from one that was left out.
    unset = REQUIRED if default is REQUIRED else None
    return dataclasses.field(default=unset, metadata=metadata | {"positional": positional})


def value_type(field: dataclasses.Field) -> Any:
    """A field's type, without its `| None`."""
    is_optional = typing.get_origin(field.type) in (typing.Union, types.UnionType)
    return typing.get_args(field.type)[0] if is_optional else field.type


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each value, and gives it the type that its flag has. None stands for the default.

    Subclasses add checks across fields, after calling this `__post_init__`.
    """

    def __post_init__(self) -> None:
        defaults, given = {}, {}
        for field in filter(lambda field: field.metadata, dataclasses.fields(self)):
            if (value := getattr(self, field.name)) is not None:
                given[field.name] = _checked(field, value)
            elif field.default is REQUIRED:
                raise BertsmithError(f"Give --{field.name}.")
            else:
                defaults[field.name] = field.metadata["default"]
        vars(self).update(defaults, **given, _given=given)

    @property
    def given(self) -> dict[str, Any]:
        """The options that were not left out. Each wins over what a recipe, a model or a run would choose."""
        return vars(self)["_given"]

    def input_paths(self) -> list[str]:
        """Returns every path that these options name for reading."""
        paths = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value and value_type(field) in (PathName, PathList) and field.name not in _OUTPUT_FLAGS:
                paths += files.split_list(value)
        return paths

    def defaulting_to(self, values: Mapping[str, Any]) -> Self:
        """A copy that takes from `values` whichever of its options were not given."""
        changed = copy.copy(self)
        vars(changed).update({name: values[name] for name in values.keys() & vars(self) - self.given.keys()})
        return changed


def _checked(field: dataclasses.Field, value: Any) -> Any:
    kind, minimum, maximum = value_type(field), field.metadata["minimum"], field.metadata["maximum"]

    def require(condition: Any, expected: str) -> None:
        if not condition:
            raise BertsmithError(f"--{field.name} is {value!r}, but must be {expected}.")

    if kind in (PathName, PathList):
        entries = value if kind == PathList and isinstance(value, list | tuple) else [value]
        require(all(isinstance(entry, str | os.PathLike) for entry in entries), "a path")
        return files.as_path(value) if kind == PathName else files.as_path_list(value)
    if typing.get_origin(kind) is Literal:
        choices = typing.get_args(kind)
        require(value in choices, f"one of {', '.join(choices)}")
        return choices[choices.index(value)]
    if kind == CommaList:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    if kind is str:
        require(isinstance(value, str | int), "a string")
    elif kind is bool:
        require(value in (True, False), "True or False")
    else:
        require(isinstance(value, numbers.Real), "a number")
        require(kind is float or value % 1 == 0, "a whole number")
        require(minimum is None or value >= minimum, f"at least {minimum}")  # NaN fails this too.
        require(maximum is None or value <= maximum, f"at most {maximum}")
    return kind(value)
