"""How a run uses its machines and its folder, whatever the model."""

import dataclasses
from typing import Any

from bertsmith.estimator.bfloat16 import Precision
from bertsmith.options import Options, PathName, option

MAX_BATCH_SIZE = 2**18


@dataclasses.dataclass(frozen=True, kw_only=True)
class EngineOptions(Options):
    """The flags that every training command shares with `RunConfig`."""

    random_seed: int = option(12345, "Decides the initial weights, the data order and dropout.")
    precision: Precision | None = option(
        None,
        "The type of matrix products and activations in training. Weights and evaluation stay float32. "
        "By default bfloat16 where the hardware has it, but float32 in the original recipe.",
    )
    gradient_accumulation_steps: int = option(
        1,
        "Splits each replica's batch into this many parts, to save memory. The update is the same.",
        minimum=1,
    )
    recompute_activations: bool = option(
        False, "Runs each layer again in the backward pass, to save memory on long sequences."
    )
    save_checkpoints_steps: int = option(1000, "Steps between checkpoints.", minimum=1)
    keep_checkpoint_max: int = option(5, "How many checkpoints to keep; 0 keeps all.", minimum=0)
    save_summary_steps: int = option(100, "Steps between lines in metrics.jsonl and TensorBoard.", minimum=1)
    max_run_minutes: float | None = option(
        None, "Saves and stops after this long. The same command continues.", minimum=0
    )
    profile_steps: int = option(0, "Writes a profiler trace of this many steps, for TensorBoard.", minimum=0)
    iterations_per_loop: int = option(
        1000,
        "The most steps that run without returning to Python. Loops are also kept to about a second.",
        minimum=1,
    )
    use_tpu: bool = option(False, "Trains on a TPU.")
    tpu_name: str | None = option(
        None, "The TPU's name or grpc:// address. By default $TPU_NAME, or this VM's own."
    )
    tpu_zone: str | None = option(None, "The TPU's zone, if it cannot be detected.")
    gcp_project: str | None = option(None, "The TPU's project, if it cannot be detected.")
    master: str | None = option(None, "The TPU's address, where --tpu_name is not given.")
    num_tpu_cores: int | None = option(None, "How many TPU cores to use. By default, all.", minimum=1)

    def run_config(self, **changes: Any) -> "RunConfig":
        shared = {field.name: getattr(self, field.name) for field in dataclasses.fields(EngineOptions)}
        return RunConfig(**shared | changes)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(EngineOptions):
    """`jit_compile=False` is for a `model_fn` that XLA cannot compile, or whose shapes keep changing."""

    model_dir: PathName | None = option(None, "The folder for checkpoints, if the Estimator is given none.")
    precision: Precision = option("float32", "The type of matrix products and activations in training.")
    jit_compile: bool = True
