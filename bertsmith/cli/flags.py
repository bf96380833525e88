"""Makes absl flags of an options dataclass, and an options object of a command line."""

import dataclasses
import difflib
import textwrap
import types
import typing
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from absl import flags

from bertsmith.errors import BertsmithError
from bertsmith.options import REQUIRED, Options

OptionsT = TypeVar("OptionsT", bound=Options)

_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}
# Every absl program takes these, so old command lines may carry them.
_LOGGING_FLAGS = "logtostderr,alsologtostderr,log_dir,v,verbosity,stderrthreshold,showprefixforinfo"


class UsageError(BertsmithError):
    """The command line itself is wrong."""


def _value_types(options_class: type[Options]) -> dict[str, Any]:
    """Each field's type, without its `| None`."""
    return {
        name: typing.get_args(hint)[0] if typing.get_origin(hint) in (typing.Union, types.UnionType) else hint
        for name, hint in typing.get_type_hints(options_class).items()
    }


def parse(options_class: type[OptionsT], arguments: Sequence[str]) -> OptionsT:
    # A registry of our own, so that scripts that import us can define flags of the same names.
    registry = flags.FlagValues()
    fields, value_types = dataclasses.fields(options_class), _value_types(options_class)
    for field in fields:
        kind = value_types[field.name]
        if typing.get_origin(kind) is Literal:
            flags.DEFINE_enum(field.name, None, typing.get_args(kind), "-", flag_values=registry)
        else:
            _DEFINE[kind](field.name, None, "-", flag_values=registry)
    try:
        _, *words = registry(["bertsmith", f"--undefok={_LOGGING_FLAGS}", *arguments])
    except flags.UnrecognizedFlagError as error:
        close = difflib.get_close_matches(error.flagname, list(value_types), n=1)
        hint = f" Did you mean --{close[0]}?" if close else ""
        raise UsageError(f"There is no flag --{error.flagname}.{hint}") from None
    except flags.Error as error:
        raise UsageError(f"{error}.") from None

    given = {name: registry[name].value for name in value_types if registry[name].present}
    for field in fields:
        if words and field.metadata["positional"] and field.name not in given:
            given[field.name] = words.pop(0)
    if words:
        raise UsageError(f"Unexpected argument {words[0]}. Write flags as --name=value, and quote globs.")
    if missing := [f"--{f.name}" for f in fields if f.default is REQUIRED and f.name not in given]:
        raise UsageError(f"Give {' and '.join(missing)}.")
    return options_class(**given)


def describe(options_class: type[Options]) -> str:
    """The list of flags for --help, required ones first."""
    lines, value_types = [], _value_types(options_class)
    for field in sorted(dataclasses.fields(options_class), key=lambda field: field.default is not REQUIRED):
        kind = value_types[field.name]
        values = "true|false" if kind is bool else "|".join(typing.get_args(kind)) or kind.__name__.upper()
        default = str(field.default).lower() if kind is bool else field.default
        note = {REQUIRED: "  (required)", None: ""}.get(field.default, f"  (default: {default})")
        lines.append(f"  --{field.name}={values}{note}")
        lines += textwrap.wrap(field.metadata["help"], 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    return "\n".join(lines)
