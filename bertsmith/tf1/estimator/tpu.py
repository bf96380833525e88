"""`TPUEstimator` and its companions, as they are with `use_tpu=False`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from bertsmith.errors import BertsmithError
from bertsmith.estimator.spec import ModeKeys
from bertsmith.tf1.estimator import config
from bertsmith.tf1.estimator.estimator import Estimator
from bertsmith.tf1.estimator.hooks import RunningEachStep
from bertsmith.tf1.estimator.spec import EstimatorSpec

__all__ = ["InputPipelineConfig", "RunConfig", "TPUConfig", "TPUEstimator", "TPUEstimatorSpec"]

Call = tuple[Callable[..., Any], Any]  # A function, and a list or a dictionary of its arguments.


def refuse(*_: Any, **__: Any) -> NoReturn:
    raise BertsmithError(f"Old scripts do not run on a TPU. Set use_tpu=False, or {config.USE_OURS}.")


class TPUClusterResolver:
    """Some scripts make one whether or not they use a TPU. This one looks for none."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def master(self, *_: Any, **__: Any) -> str:
        return ""

    get_master = master
    cluster_spec = refuse


class InputPipelineConfig:
    PER_SHARD_V1, PER_HOST_V1, PER_HOST_V2, BROADCAST, SLICED = range(1, 6)


class TPUConfig(NamedTuple):
    """Without a TPU, none of these has an effect."""

    iterations_per_loop: int | str = 2
    num_shards: int | None = None
    num_cores_per_replica: int | None = None
    per_host_input_for_training: int = True
    tpu_job_name: str | None = None
    initial_infeed_sleep_secs: int | None = None
    input_partition_dims: Any = None
    eval_training_input_configuration: int = InputPipelineConfig.PER_HOST_V1
    experimental_host_call_every_n_steps: int = 1


class RunConfig(config.RunConfig):
    def __init__(
        self,
        tpu_config: TPUConfig | None = None,
        evaluation_master: str | None = None,
        master: str | None = None,
        cluster: Any = None,
        **others: Any,
    ) -> None:
        super().__init__(**others)
        self.tpu_config = tpu_config or TPUConfig()
        self.cluster = cluster
        self.master = master or ""
        self.evaluation_master = evaluation_master or master or ""


class TPUEstimatorSpec(NamedTuple):
    mode: str
    predictions: Any = None
    loss: Any = None
    train_op: Any = None
    eval_metrics: Call | None = None
    export_outputs: Mapping[str, Any] | None = None
    scaffold_fn: Callable[[], Any] | None = None
    host_call: Call | None = None
    training_hooks: Sequence[Any] | None = None
    evaluation_hooks: Sequence[Any] | None = None
    prediction_hooks: Sequence[Any] | None = None

    def as_estimator_spec(self) -> EstimatorSpec:
        on_host = [RunningEachStep(_called(*self.host_call))] if self.host_call else []
        return EstimatorSpec(
            self.mode,
            self.predictions,
            self.loss,
            self.train_op,
            _called(*self.eval_metrics) if self.eval_metrics else None,
            self.export_outputs,
            scaffold=self.scaffold_fn() if self.scaffold_fn else None,
            training_hooks=[*(self.training_hooks or ()), *on_host],
            evaluation_hooks=[*(self.evaluation_hooks or ()), *on_host],
            prediction_hooks=[*(self.prediction_hooks or ()), *on_host],
        )


def _called(function: Callable[..., Any], arguments: Any) -> Any:
    return function(**arguments) if isinstance(arguments, Mapping) else function(*arguments)


class TPUEstimator(Estimator):
    """An Estimator that puts the batch size of the current mode into `params`."""

    def __init__(
        self,
        model_fn: Callable[..., Any],
        model_dir: str | None = None,
        config: RunConfig | None = None,
        params: Mapping[str, Any] | None = None,
        use_tpu: bool = True,
        train_batch_size: int | None = None,
        eval_batch_size: int | None = None,
        predict_batch_size: int | None = None,
        batch_axis: Any = None,
        eval_on_tpu: bool = True,
        export_to_tpu: bool = True,
        export_to_cpu: bool = True,
        warm_start_from: Any = None,
    ) -> None:
        if use_tpu:
            refuse()
        super().__init__(model_fn, model_dir, config, params, warm_start_from)
        self._batch_sizes = {
            ModeKeys.TRAIN: train_batch_size,
            ModeKeys.EVAL: eval_batch_size,
            ModeKeys.PREDICT: predict_batch_size,
        }

    def _params_for(self, mode: str | None) -> dict[str, Any]:
        size = self._batch_sizes.get(mode or "")
        return {**self.params, "use_tpu": False, **({"batch_size": size} if size else {})}
