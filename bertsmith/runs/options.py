"""The flags that every training command has."""

import dataclasses
import re
import shlex
from collections.abc import Mapping
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.estimator.bfloat16 import Precision
from bertsmith.estimator.config import EngineOptions
from bertsmith.formats import hub
from bertsmith.options import REQUIRED, CommaList, PathList, PathName, option, value_type


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(EngineOptions):
    output_dir: PathName = option(REQUIRED, "The folder for checkpoints and results. A run in it resumes.")
    freeze: CommaList | None = option(
        None, "What to leave untrained: embeddings, a number N for the first N layers, embeddings,N or none."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        spelled = (self.freeze or "").replace(" ", "")
        if not re.fullmatch(r"none|embeddings(,\d{1,9})?|\d{1,9}(,embeddings)?|", spelled):
            raise BertsmithError(
                f"--freeze is {self.freeze}, but must be embeddings, a number of layers, or both, as in "
                "embeddings,2."
            )
        object.__setattr__(self, "freeze", None if spelled in ("", "none", "0") else spelled)

    @property
    def usual_precision(self) -> Precision:
        """Of a new run, on hardware that has it."""
        return "bfloat16"

    def with_absolute_paths(self) -> dict[str, Any]:
        """`given`, with absolute paths. A model's name on the hub stays as it is."""
        found = dict(self.given)
        for field in dataclasses.fields(self):
            if (path := found.get(field.name)) and value_type(field) == PathList:
                found[field.name] = ",".join(map(files.absolute, files.split_list(path)))
            elif path and value_type(field) == PathName and (not hub.is_name(path) or files.exists(path)):
                found[field.name] = files.absolute(path)
        return found


def spelled(flags: Mapping[str, Any]) -> str:
    words = {name: str(value).lower() if type(value) is bool else str(value) for name, value in flags.items()}
    return " ".join(f"--{name}={shlex.quote(word)}" for name, word in words.items())
