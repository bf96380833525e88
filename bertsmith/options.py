"""Options are frozen dataclasses. Each field is declared once, and the command line makes a flag of it.

An options object holds nothing but its fields, so two that are equal act alike. Where a resumed run, a recipe
or the model may supply a value, the field stays None unless it was given, and the command resolves it.
"""

import dataclasses
import numbers
import os
import types
import typing
from typing import Annotated, Any, Literal, TypeVar

from bertsmith import files
from bertsmith.errors import BertsmithError

T = TypeVar("T")

REQUIRED: Any = dataclasses.MISSING
_NOT_INPUTS = (
    *("output_file", "heldout_file", "output_dir", "export_dir", "plot"),
    *("scratch_dir", "dask_scheduler"),
)

# A path may be given as an `os.PathLike`, and may begin with ~.
PathName = Annotated[str, "PATH"]
# These two are comma lists, and may also be given as Python lists.
PathList = Annotated[str, "PATHS"]
CommaList = Annotated[str, "LIST"]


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

    `usual` is what --help shows as the default of a field that stays None until it is resolved.
    A positional option may also be given on the command line without its flag's name.
    """
    metadata = {
        "help": help,
        "usual": usual,
        "minimum": minimum,
        "maximum": maximum,
        "positional": positional,
    }
    return dataclasses.field(default=default, metadata=metadata)


def given_or(value: T | None, fallback: T) -> T:
    """Returns an option's value if it was given. Unlike `or`, this keeps a 0, a False or an empty string."""
    return fallback if value is None else value


def value_type(field: dataclasses.Field) -> Any:
    """Returns a field's type without its `| None`."""
    is_optional = typing.get_origin(field.type) in (typing.Union, types.UnionType)
    return typing.get_args(field.type)[0] if is_optional else field.type


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The base of all options. It checks each value, and converts it to the type that its flag has.

    Subclasses add checks across fields, after calling this `__post_init__`.
    """

    def __post_init__(self) -> None:
        for field in self._flag_fields():
            value = getattr(self, field.name)
            if value is not None:
                value = _checked(field, value)
            elif field.default is REQUIRED:
                raise BertsmithError(f"Give --{field.name}.")
            else:
                value = field.default
            object.__setattr__(self, field.name, value)

    def as_flags(self) -> dict[str, Any]:
        """Returns the flags of a command line that gives these options: those without their defaults."""
        flags = {}
        for field in self._flag_fields():
            value = getattr(self, field.name)
            if value != field.default:
                flags[field.name] = value
        return flags

    def input_paths(self) -> list[str]:
        """Returns every path that these options name for reading."""
        paths = []
        for field in self._flag_fields():
            value = getattr(self, field.name)
            if value and value_type(field) in (PathName, PathList) and field.name not in _NOT_INPUTS:
                paths += files.split_list(value)
        return paths

    def _flag_fields(self) -> list[dataclasses.Field]:
        return [field for field in dataclasses.fields(self) if field.metadata]


def _checked(field: dataclasses.Field, value: Any) -> Any:
    """Returns the value in the field's type, or raises an error that says what the flag takes."""
    kind = value_type(field)

    def require(condition: Any, expected: str) -> None:
        if not condition:
            raise BertsmithError(f"--{field.name} is {value!r}, but must be {expected}.")

    is_list = isinstance(value, list | tuple)
    if kind == PathName:
        require(isinstance(value, str | os.PathLike), "a path")
        return files.as_path(value)
    if kind == PathList:
        entries = value if is_list else [value]
        require(all(isinstance(entry, str | os.PathLike) for entry in entries), "a path")
        return files.as_path_list(value)
    if kind == CommaList:
        return ",".join(map(str, value)) if is_list else str(value)
    if typing.get_origin(kind) is Literal:
        choices = typing.get_args(kind)
        require(value in choices, f"one of {', '.join(choices)}")
        return choices[choices.index(value)]
    if kind is str:
        require(isinstance(value, str | int), "a string")
    elif kind is bool:
        require(value in (True, False), "True or False")
    else:
        minimum = field.metadata["minimum"]
        maximum = field.metadata["maximum"]
        require(isinstance(value, numbers.Real), "a number")
        require(kind is float or value % 1 == 0, "a whole number")
        require(minimum is None or value >= minimum, f"at least {minimum}")  # NaN fails this too.
        require(maximum is None or value <= maximum, f"at most {maximum}")
    return kind(value)
