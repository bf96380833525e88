"""Makes absl flags of an options dataclass, and an options object of a command line."""

import contextlib
import dataclasses
import difflib
import itertools
import re
import textwrap
import typing
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TypeVar

from absl import flags

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.options import REQUIRED, Options, PathList, value_type

OptionsT = TypeVar("OptionsT", bound=Options)

_DEFINE: dict[Any, Any] = {bool: flags.DEFINE_bool, int: flags.DEFINE_integer, float: flags.DEFINE_float}
# Every absl program takes these, so old command lines may carry them.
_LOGGING_FLAGS = {
    **dict.fromkeys(("logtostderr", "alsologtostderr", "showprefixforinfo"), bool),
    **dict.fromkeys(("log_dir", "v", "verbosity", "stderrthreshold"), str),
}
_TPU_FLAGS = {"use_tpu", "tpu_name", "tpu_zone", "gcp_project", "master", "num_tpu_cores"}


class UsageError(BertsmithError):
    """The command line itself is wrong."""


def suggestion(word: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {close}?" for close in difflib.get_close_matches(word, known, n=1))


def parse(options_class: type[OptionsT], arguments: Sequence[str]) -> OptionsT:
    # The registry is our own, so that scripts that import us can define flags of the same names.
    registry = flags.FlagValues()
    fields = dataclasses.fields(options_class)
    for field in fields:
        kind = value_type(field)
        if typing.get_origin(kind) is Literal:
            flags.DEFINE_enum(field.name, None, typing.get_args(kind), "-", flag_values=registry)
        else:
            _DEFINE.get(kind, flags.DEFINE_string)(field.name, None, "-", flag_values=registry)
    try:
        joined = _join_values(_with_flag_files_read(registry, arguments), fields)
        _, *words = registry(["bertsmith", f"--undefok={','.join(_LOGGING_FLAGS)}", *joined])
    except flags.UnrecognizedFlagError as error:
        flag = f"--{error.flagname}"
        known = [f"--{field.name}" for field in fields]
        raise UsageError(f"There is no flag {flag}.{suggestion(flag, known)}") from None
    except (flags.Error, ValueError) as error:
        raise UsageError(f"{error}.") from None

    given = {field.name: registry[field.name].value for field in fields if registry[field.name].present}
    for field in fields:
        if words and field.metadata["positional"] and field.name not in given:
            if field.type == PathList:
                given[field.name] = words
                words = []
            else:
                given[field.name] = words.pop(0)
    if words:
        raise UsageError(
            f"Unexpected argument {files.as_path(words[0])}. Write flags as --name=value, and quote globs."
        )
    missing = [f"--{field.name}" for field in fields if field.default is REQUIRED and field.name not in given]
    if missing:
        raise UsageError(f"Give {' and '.join(missing)}.")
    return options_class(**given)


def _with_flag_files_read(registry: flags.FlagValues, arguments: Sequence[str]) -> list[str]:
    """Returns the arguments with each --flagfile's lines in its place. absl reads only local files."""
    local_arguments = []
    with contextlib.ExitStack() as stack:
        for previous, word in itertools.pairwise(["", *arguments]):
            flag = re.match(r"--?flagfile=", word)
            start = flag[0] if flag else ""
            path = word.removeprefix(start)
            if files.is_remote(path) and (flag or previous in ("--flagfile", "-flagfile")):
                word = start + stack.enter_context(files.local_copy(files.as_path(path)))
            local_arguments.append(word)
        return registry.read_flags_from_files(local_arguments)


def _join_values(arguments: Sequence[str], fields: Sequence[dataclasses.Field]) -> Iterator[str]:
    """Makes `--name=value` of `--name value`. To absl, `--flag false` is a true flag and a stray word."""
    kinds = _LOGGING_FLAGS | {field.name: value_type(field) for field in fields}
    # A folder may well be named 1, so where a word may stand alone, only true and false are values.
    has_positional = any(field.metadata["positional"] for field in fields)
    booleans = ("true", "false") if has_positional else ("true", "false", "t", "f", "1", "0")
    words = list(arguments)
    while words and words[0] != "--":
        word = words.pop(0)
        if (flag := re.fullmatch(r"--?(\w+)(?:\s+(.*))?", word)) and flag[1] in kinds:
            if flag[2]:  # This is a line of a flag file.
                word = f"--{flag[1]}={flag[2]}"
            elif words and (kinds[flag[1]] is not bool or words[0].lower() in booleans):
                word += f"={words.pop(0)}"
        yield word
    yield from words


def reference(options_class: type[Options]) -> Iterator[tuple[str, str, str, str]]:
    """Yields each flag's name, values, default and help. Required flags come first, and shared ones last."""
    own_names = options_class.__annotations__
    fields = sorted(
        dataclasses.fields(options_class),
        key=lambda field: (field.default is not REQUIRED, field.name not in own_names),
    )
    for field in fields:
        yield field.name, _shown_values(field), _shown_default(field), field.metadata["help"]


def _shown_values(field: dataclasses.Field) -> str:
    kind = value_type(field)
    if kind is bool:
        return "true|false"
    words = [word for word in typing.get_args(kind) if isinstance(word, str)]  # These are choices, or PATH.
    return "|".join(words) or kind.__name__.upper()


def _shown_default(field: dataclasses.Field) -> str:
    if field.default is REQUIRED:
        return "required"
    default = field.metadata["usual"] if field.default is None else field.default
    if default is None:
        return ""
    return str(default).lower() if isinstance(default, bool) else str(default)


def describe(options_class: type[Options], main_flags: Sequence[str]) -> str:
    """Returns the flags for --help. The required ones and the `main_flags` come first."""
    sections: dict[str, list[str]] = {"main flags": [], "other flags": [], "flags for a TPU": []}
    for name, values, default, help in reference(options_class):
        if default == "required" or name in main_flags:
            lines = sections["main flags"]
        else:
            lines = sections["flags for a TPU" if name in _TPU_FLAGS else "other flags"]
        note = {"required": "  (required)", "": ""}.get(default, f"  (default: {default})")
        lines.append(f"  --{name}={values}{note}")
        lines += textwrap.wrap(help, 100, initial_indent=" " * 6, subsequent_indent=" " * 6)
    sections["other flags"] += ["  --flagfile=PATH", "      Reads more flags from a file, one on each line."]
    return "\n\n".join("\n".join([f"{title}:", *lines]) for title, lines in sections.items() if lines)
