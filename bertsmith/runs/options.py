"""The flags that every training command has, and how they are resolved."""

import dataclasses
import shlex
from collections.abc import Mapping
from typing import Any

from bertsmith import files
from bertsmith.estimator.bfloat16 import Precision
from bertsmith.estimator.config import DeviceOptions
from bertsmith.formats import hub
from bertsmith.options import REQUIRED, CommaList, PathList, PathName, given_or, option, value_type
from bertsmith.runs.freezing import check_freeze, freeze_setting
from bertsmith.runs.plan import Settings, SettingsT


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunOptions(DeviceOptions):
    """The options of a run. One that is None takes the value of the run that resumes, or else its default."""

    output_dir: PathName = option(REQUIRED, "The folder for checkpoints and results. A run in it resumes.")
    freeze: CommaList | None = option(
        None, "What to leave untrained: embeddings, a number N for the first N layers, embeddings,N or none."
    )
    random_seed: int | None = option(
        None, "Decides the initial weights, the data order and dropout.", usual=Settings.random_seed
    )
    precision: Precision | None = option(
        None,
        "The type of matrix products and activations in training. Weights and evaluation stay float32. "
        "By default bfloat16 where the hardware has it, but float32 in the original recipe.",
    )
    gradient_accumulation_steps: int | None = option(
        None,
        "Splits each replica's batch into this many parts, to save memory. The update is the same. "
        "A GPU gets more parts if it needs them, unless you give this flag.",
        usual=Settings.gradient_accumulation_steps,
        minimum=1,
    )
    recompute_activations: bool | None = option(
        None,
        "Runs each layer again in the backward pass, to save memory on long sequences.",
        usual=Settings.recompute_activations,
    )
    save_checkpoints_steps: int | None = option(
        None, "Steps between checkpoints.", usual=Settings.save_checkpoints_steps, minimum=1
    )
    keep_checkpoint_max: int | None = option(
        None, "How many checkpoints to keep; 0 keeps all.", usual=Settings.keep_checkpoint_max, minimum=0
    )
    save_summary_steps: int | None = option(
        None,
        "Steps between lines in metrics.jsonl and TensorBoard.",
        usual=Settings.save_summary_steps,
        minimum=1,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.freeze is not None:
            check_freeze(self.freeze)

    @property
    def default_precision(self) -> Precision:
        """The precision that a new run gets on hardware that has it."""
        return Settings.precision


def resolve_shared_settings(options: RunOptions, fallback: SettingsT) -> SettingsT:
    """Returns `fallback` with each of the shared flags that was given."""
    return dataclasses.replace(
        fallback,
        freeze=fallback.freeze if options.freeze is None else freeze_setting(options.freeze),
        random_seed=given_or(options.random_seed, fallback.random_seed),
        precision=given_or(options.precision, fallback.precision),
        gradient_accumulation_steps=given_or(
            options.gradient_accumulation_steps, fallback.gradient_accumulation_steps
        ),
        recompute_activations=given_or(options.recompute_activations, fallback.recompute_activations),
        save_checkpoints_steps=given_or(options.save_checkpoints_steps, fallback.save_checkpoints_steps),
        keep_checkpoint_max=given_or(options.keep_checkpoint_max, fallback.keep_checkpoint_max),
        save_summary_steps=given_or(options.save_summary_steps, fallback.save_summary_steps),
    )


def absolute_name(name: str) -> str:
    """Returns a path that holds in any working directory. A model's name on the hub stays as it is."""
    is_on_hub = hub.is_name(name) and not files.exists(name)
    return name if is_on_hub else files.absolute(name)


def absolute_paths(values: RunOptions | Settings) -> dict[str, Any]:
    """Returns the fields that hold paths, made absolute, since the next start may be made elsewhere."""
    paths = {}
    for field in dataclasses.fields(values):
        path = getattr(values, field.name)
        if path and value_type(field) == PathList:
            paths[field.name] = ",".join(map(files.absolute, files.split_list(path)))
        elif path and value_type(field) == PathName:
            paths[field.name] = absolute_name(path)
    return paths


def command_line(flags: Mapping[str, Any]) -> str:
    """Returns the flags as one would type them."""
    words = []
    for name, value in flags.items():
        text = str(value).lower() if isinstance(value, bool) else str(value)
        words.append(f"--{name}={shlex.quote(text)}")
    return " ".join(words)
