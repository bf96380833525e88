"""What a run does. It is settled once, and is then what gets printed, stored and compared on a resume."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from bertsmith import files
from bertsmith.errors import BertsmithError
from bertsmith.formats import upgrades
from bertsmith.model.architecture import EMBEDDINGS, Architecture, layer_scope
from bertsmith.options import Options

PLAN_FILE, RANDOM = "run.json", "random"
_FORMAT_VERSION = 2


def incidental(default: Any = dataclasses.MISSING) -> Any:
    """A field that a resumed run keeps, but that may change freely since the result does not depend on it."""
    return dataclasses.field(default=default, compare=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """A field that has a flag's name holds that flag's value. Data and weights are known by digests."""

    FIXED: ClassVar[tuple[str, ...]] = ()  # The fields that no resume may change.

    init_checkpoint: str | None = incidental()  # That of the first start.
    first_weights: str | None = incidental()  # A digest or RANDOM. None if the run began without noting it.
    train_data: str
    train_rows: int = incidental()
    max_seq_length: int
    eval_file: str | None = incidental()
    eval_data: str | None
    eval_sample: int | None = incidental(None)  # The records that an evaluation reads, unless it reads all.

    train_batch_size: int
    random_seed: int
    precision: str
    freeze: str | None
    optimizer: str
    weight_decay_rate: float
    beta_1: float
    beta_2: float
    max_gradient_norm: float

    schedule: str
    learning_rate: float
    num_train_steps: int
    num_warmup_steps: int
    num_train_epochs: float | None = incidental()  # If the steps came from it.
    warmup_proportion: float | None = incidental()  # Likewise.
    rewarm_start: int = incidental(0)  # See `Schedule`.
    rewarm_end: int = incidental(0)
    rewarm_share: float = incidental(1.0)
    early_stopping_patience: int | None = None

    eval_every_steps: int | None = incidental()
    eval_batch_size: int = incidental()
    gradient_accumulation_steps: int = incidental()
    recompute_activations: bool = incidental()
    save_checkpoints_steps: int = incidental()
    keep_checkpoint_max: int = incidental()
    save_summary_steps: int = incidental()

    @classmethod
    def of(cls, options: Options, **settled: Any) -> Self:
        """Takes each field from `settled`, or else from `options`."""
        names = {field.name for field in dataclasses.fields(cls)}
        return cls(**{name: value for name, value in (vars(options) | settled).items() if name in names})

    @classmethod
    def valid_fields(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """The `values` that are fields and have their types. Any other in a stored plan is damage."""
        kinds: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(cls)}
        return {name: value for name, value in values.items() if isinstance(value, kinds.get(name, ()))}

    def decisive(self) -> dict[str, Any]:
        """The fields that the result depends on."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.compare}

    def optimizer_settings(self, config: Architecture) -> dict[str, Any]:
        """The keyword arguments of `create_optimizer`."""
        names = ("optimizer", "weight_decay_rate", "beta_1", "beta_2", "max_gradient_norm")
        return {name: getattr(self, name) for name in names} | {"frozen": frozen_scopes(self.freeze, config)}

    def save(self, folder: str) -> None:
        content = {"format_version": _FORMAT_VERSION, "settings": dataclasses.asdict(self)}
        files.write_json(os.path.join(folder, PLAN_FILE), content)


def read_settings(folder: str) -> dict[str, Any]:
    """The stored plan's fields, as far as they are known. Empty if the file is absent or damaged."""

    def parse(content: dict[str, Any]) -> dict[str, Any]:
        settings = {name: value for name, value in {**content["settings"]}.items() if name.isidentifier()}
        return upgrades.plan_from_version_1(settings, folder) if content["format_version"] == 1 else settings

    path, holds = os.path.join(folder, PLAN_FILE), "the settings that the run had"
    return files.read_dispensable_json(path, parse, newest_version=_FORMAT_VERSION, holds=holds) or {}


def frozen_scopes(freeze: str | None, config: Architecture) -> tuple[str, ...]:
    """How the names of the frozen weights begin."""
    words = (freeze or "").split(",")
    layers = sum(int(word) for word in words if word.isdecimal())
    if layers > config.num_hidden_layers:
        raise BertsmithError(
            f"--freeze names {layers} layers, and the model has {config.num_hidden_layers}. Lower it."
        )
    scopes = [layer_scope(index) for index in range(layers)]
    if "embeddings" in words:
        scopes.append(EMBEDDINGS)
    return tuple(f"{scope}/" for scope in scopes)
