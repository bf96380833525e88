"""How an Estimator uses its machines and its folder, whatever the model."""

import dataclasses

from bertsmith.estimator.bfloat16 import Precision
from bertsmith.options import Options, PathName, option

MAX_BATCH_SIZE = 2**18


@dataclasses.dataclass(frozen=True, kw_only=True)
class DeviceOptions(Options):
    """The flags that hold for one start of a run. A run does not keep them for its next start."""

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

    def run_config(self) -> "RunConfig":
        """Returns a config with these options, and with the defaults for all else."""
        shared = {field.name: getattr(self, field.name) for field in dataclasses.fields(DeviceOptions)}
        return RunConfig(**shared)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunConfig(DeviceOptions):
    """The configuration of an Estimator. Its fields mean what the flags of the same names mean.

    `jit_compile=False` is for a `model_fn` that XLA cannot compile, or whose shapes keep changing.
    `longest_row` is the most tokens in a row, for batches whose length varies. With `splits_to_fit`, a batch
    that does not fit a GPU's memory gets more `gradient_accumulation_steps`.
    """

    model_dir: PathName | None = option(None, "The folder for checkpoints, if the Estimator is given none.")
    random_seed: int = option(12345, "Decides the initial weights, the data order and dropout.")
    precision: Precision = option("float32", "The type of matrix products and activations in training.")
    gradient_accumulation_steps: int = option(1, "The parts of each replica's batch.", minimum=1)
    recompute_activations: bool = option(False, "Runs each layer again in the backward pass.")
    save_checkpoints_steps: int = option(1000, "Steps between checkpoints.", minimum=1)
    keep_checkpoint_max: int = option(5, "How many checkpoints to keep; 0 keeps all.", minimum=0)
    save_summary_steps: int = option(100, "Steps between lines of the history.", minimum=1)
    jit_compile: bool = True
    longest_row: int = 0
    splits_to_fit: bool = False
