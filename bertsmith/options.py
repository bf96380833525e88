"""Options are frozen dataclasses. Each field is declared once, and the command line makes a flag of it."""

import dataclasses
from typing import Any

from bertsmith.errors import BertsmithError

REQUIRED: Any = dataclasses.MISSING


def option(
    default: Any,
    help: str,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    positional: bool = False,
) -> Any:
    """Declares a field of type bool, int, float, str or Literal[...], each optionally `| None`.

    A positional option may also be given on the command line without its flag's name.
    """
    metadata = {"help": help, "minimum": minimum, "maximum": maximum, "positional": positional}
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each field's range. Subclasses add checks across fields, after calling this one."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            minimum, maximum = field.metadata.get("minimum"), field.metadata.get("maximum")
            if value is None:
                continue
            # Written with `not`, so that NaN is refused too.
            if minimum is not None and not value >= minimum:
                raise BertsmithError(f"--{field.name} is {value}, but must be at least {minimum}.")
            if maximum is not None and not value <= maximum:
                raise BertsmithError(f"--{field.name} is {value}, but must be at most {maximum}.")
