"""A run that resumes takes the options that are not given from its folder."""

import dataclasses
import logging
import shlex
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bertsmith import files
from bertsmith.formats import hub
from bertsmith.formats.provenance import read_starts
from bertsmith.options import Options, PathList, PathName, value_type

logger = logging.getLogger(__name__)


class ResumableOptions(Options):
    """Remembers which options were given, since a default that was typed must win over the folder's value."""

    # The options that last from one start to the next, besides those that a subclass adds.
    LASTING: ClassVar[tuple[str, ...]] = (
        "train_batch_size",
        "random_seed",
        "precision",
        "gradient_accumulation_steps",
        "recompute_activations",
        "save_checkpoints_steps",
        "keep_checkpoint_max",
        "save_summary_steps",
        "eval_batch_size",
        "freeze",
    )
    _given: tuple[str, ...]
    _kept: tuple[str, ...] = ()

    def __new__(cls, **values: Any) -> Self:
        options = super().__new__(cls)
        object.__setattr__(options, "_given", tuple(name for name in values if values[name] is not None))
        return options

    def given(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._given}

    def is_asked(self, name: str) -> bool:
        """Whether the user gave it, at this start or an earlier one."""
        return name in (*self._given, *self._kept)

    def continuing(self, folder: str, settings: Mapping[str, Any]) -> Self:
        """With the last start's flags, and else the run's `settings`, wherever nothing is given."""
        lasting = set(self.LASTING).difference(self._given)
        flags = {name: x for start in read_starts(folder)[-1:] for name, x in start["flags"].items()}
        if kept := {name: value for name, value in flags.items() if name in lasting}:
            logger.info(f"Keeping the run's {_spelled(kept)}.")
        options = type(self)(**{name: settings[name] for name in lasting & {*settings}} | kept | self.given())
        vars(options).update(_given=self._given, _kept=tuple(kept))
        return options

    def origin(self, command: str) -> dict[str, Any]:
        """For `add_start`: the command as given, and all flags in force, with paths that hold anywhere."""
        fields = (field for field in dataclasses.fields(self) if self.is_asked(field.name))
        flags = {field.name: _absolute(field, getattr(self, field.name)) for field in fields}
        return {"command": f"bertsmith {command} {_spelled(self.given())}", "flags": flags}


def _spelled(flags: Mapping[str, Any]) -> str:
    words = {name: str(value).lower() if type(value) is bool else str(value) for name, value in flags.items()}
    return " ".join(f"--{name}={shlex.quote(word)}" for name, word in words.items())


def _absolute(field: dataclasses.Field, value: Any) -> Any:
    if value_type(field) == PathList:
        return ",".join(map(files.absolute, files.split_list(value)))
    return (
        files.absolute(value) if value_type(field) == PathName and value and not hub.is_name(value) else value
    )
