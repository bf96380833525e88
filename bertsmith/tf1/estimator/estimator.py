"""`tf.estimator.Estimator`. Each call builds a graph of its own, and runs it in a monitored session."""

import contextlib
import copy
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.spec import ModeKeys
from bertsmith.files.outputs import one_trainer
from bertsmith.tf1.estimator import evaluations, serving
from bertsmith.tf1.estimator.config import RunConfig
from bertsmith.tf1.estimator.hooks import Initializing, watching, with_saving
from bertsmith.tf1.estimator.spec import EstimatorSpec, WarmStartSettings, call, checked

v1 = tf.compat.v1
Hooks = Sequence[tf.compat.v1.train.SessionRunHook] | None


class Estimator:
    def __init__(
        self,
        model_fn: Callable[..., Any],
        model_dir: str | None = None,
        config: RunConfig | None = None,
        params: Any = None,
        warm_start_from: str | WarmStartSettings | None = None,
    ) -> None:
        config = config or RunConfig()
        folders = {os.fsdecode(folder) for folder in (model_dir, config.model_dir) if folder}
        if len(folders) > 1:
            raise BertsmithError(f"model_dir is {model_dir}, but {config.model_dir} in RunConfig. Give one.")
        if not folders:
            folders.add(tempfile.mkdtemp())
            v1.logging.warning("There is no model_dir, so checkpoints go to %s.", *folders)
        # Scripts reach for these private names of TensorFlow's.
        self._model_dir = folders.pop()
        self._config = config.replace(
            model_dir=self._model_dir, session_config=config.session_config or _default_session_config()
        )
        self._params: Any = copy.deepcopy({} if params is None else params)
        self._model_fn = model_fn
        self._warm_start = _as_settings(warm_start_from)

    @property
    def model_dir(self) -> str:
        return self._model_dir

    @property
    def config(self) -> RunConfig:
        return self._config

    @property
    def params(self) -> Any:
        return copy.deepcopy(self._params)

    def model_fn(
        self, features: Any, labels: Any, mode: str, config: RunConfig | None = None
    ) -> EstimatorSpec:
        return self._spec(
            features=features, labels=labels, mode=mode, params=self._params_for(mode), config=config
        )

    def _spec(self, **arguments: Any) -> EstimatorSpec:
        return checked(call(self._model_fn, **arguments), arguments["mode"])

    def latest_checkpoint(self) -> str | None:
        return tf.train.latest_checkpoint(self.model_dir)

    def eval_dir(self, name: str | None = None) -> str:
        return os.path.join(self.model_dir, f"eval_{name}" if name else "eval")

    def get_variable_names(self) -> list[str]:
        return [name for name, _ in tf.train.list_variables(self._required_checkpoint())]

    def get_variable_value(self, name: str) -> Any:
        return tf.train.load_variable(self._required_checkpoint(), name)

    def train(
        self,
        input_fn: Callable[..., Any],
        hooks: Hooks = None,
        steps: int | None = None,
        max_steps: int | None = None,
        saving_listeners: Sequence[Any] | None = None,
    ) -> "Estimator":
        """Goes on from the latest checkpoint: `steps` more, up to `max_steps`, or until the input ends."""
        _check_counts(steps=steps, max_steps=max_steps)
        checkpoint = self.latest_checkpoint()
        if max_steps and checkpoint and self.get_variable_value("global_step") >= max_steps:
            v1.logging.info("%s has reached max_steps, so nothing is left to train.", checkpoint)
            return self
        with one_trainer(self.model_dir), self._new_graph():
            spec, input_hooks = self._build(input_fn, ModeKeys.TRAIN, checkpoint)
            hooks = _joined(spec.training_chief_hooks, input_hooks, hooks, spec.training_hooks)
            hooks += watching(self.config, spec.loss)
            if steps or max_steps:
                hooks.append(v1.train.StopAtStepHook(steps, max_steps))
            scaffold = spec.scaffold or v1.train.Scaffold()
            loss = None
            with v1.train.MonitoredTrainingSession(
                self.config.master,
                checkpoint_dir=self.model_dir,
                scaffold=scaffold,
                hooks=with_saving(hooks, self.config, scaffold, saving_listeners),
                save_checkpoint_secs=0,
                save_summaries_steps=self.config.save_summary_steps,
                config=self.config.session_config,
                log_step_count_steps=0,
            ) as session:
                while not session.should_stop():
                    _, loss = session.run([spec.train_op, spec.loss])
        if loss is None:
            v1.logging.warning("Training took no step. Does input_fn give at least one whole batch?")
        v1.logging.info("Loss for final step: %s.", loss)
        return self

    def evaluate(
        self,
        input_fn: Callable[..., Any],
        steps: int | None = None,
        hooks: Hooks = None,
        checkpoint_path: str | None = None,
        name: str | None = None,
    ) -> dict[str, Any]:
        """Returns the metrics, `global_step`, and `loss`, which is the mean over batches."""
        _check_counts(steps=steps)
        checkpoint = checkpoint_path or self.latest_checkpoint()
        with self._new_graph():
            spec, input_hooks = self._build(input_fn, ModeKeys.EVAL, checkpoint)
            self._check_loaded(spec, checkpoint, _joined(hooks, spec.evaluation_hooks))
            metrics = {"loss": v1.metrics.mean(spec.loss), **(spec.eval_metric_ops or {})}
            values, updates = evaluations.values_and_updates(metrics)
            at_end = v1.train.FinalOpsHook(values | {"global_step": v1.train.get_global_step()})
            hooks = _joined(input_hooks, hooks, spec.evaluation_hooks, [at_end])
            if spec.scaffold and spec.scaffold.local_init_op is not None:  # It lacks the metrics' variables.
                both = tf.group(spec.scaffold.local_init_op, v1.train.Scaffold.default_local_init_op())
                spec = spec._replace(
                    scaffold=v1.train.Scaffold(local_init_op=both, copy_from_scaffold=spec.scaffold)
                )
            with self._session(spec, checkpoint, hooks) as session:
                done = 0
                while done < (steps or math.inf) and not session.should_stop():
                    session.run(updates)
                    done += 1
            evaluations.write(self.eval_dir(name), at_end.final_ops_values)
        return at_end.final_ops_values

    def predict(
        self,
        input_fn: Callable[..., Any],
        predict_keys: Sequence[str] | str | None = None,
        hooks: Hooks = None,
        checkpoint_path: str | None = None,
        yield_single_examples: bool = True,
    ) -> Iterator[Any]:
        checkpoint = checkpoint_path or self.latest_checkpoint()
        with self._new_graph():
            spec, input_hooks = self._build(input_fn, ModeKeys.PREDICT, checkpoint)
            self._check_loaded(spec, checkpoint, _joined(hooks, spec.prediction_hooks))
            predictions = _chosen(spec.predictions, predict_keys)
            session = self._session(spec, checkpoint, _joined(input_hooks, hooks, spec.prediction_hooks))
        with session:  # Outside the graph's block, which would stay open in the caller at each yield.
            while not session.should_stop():
                batch = session.run(predictions)
                yield from _examples(batch) if yield_single_examples else [batch]

    def export_saved_model(
        self,
        export_dir_base: str,
        serving_input_receiver_fn: Callable[[], Any],
        assets_extra: Mapping[str, str] | None = None,
        as_text: bool = False,
        checkpoint_path: str | None = None,
        experimental_mode: str = ModeKeys.PREDICT,
    ) -> bytes:
        """Writes a SavedModel into a new folder that is named for the time, and returns that folder."""
        if experimental_mode != ModeKeys.PREDICT:
            raise BertsmithError(
                "Only the graph for predicting can be exported. Leave out experimental_mode."
            )
        checkpoint = checkpoint_path or self.latest_checkpoint()
        checkpoint = checkpoint or (self._warm_start[0] if self._warm_start else self._required_checkpoint())
        if tf.io.gfile.isdir(checkpoint):
            checkpoint = tf.train.latest_checkpoint(checkpoint) or checkpoint
        with self._new_graph(), v1.Session(config=self.config.session_config) as session:
            receiver = serving_input_receiver_fn()
            arguments = {"labels": None, "params": self._params_for(None), "config": self.config}
            spec = self._spec(features=receiver.features, mode=ModeKeys.PREDICT, **arguments)
            return serving.save(session, checkpoint, receiver, spec, export_dir_base, assets_extra, as_text)

    def export_savedmodel(self, *arguments: Any, strip_default_attrs: bool = False, **named: Any) -> bytes:
        """Calls `export_saved_model`, which had this name up to TensorFlow 1.12."""
        return self.export_saved_model(*arguments[:5], **named)

    def _params_for(self, mode: str | None) -> Any:
        """Returns the `params` for a mode. The mode is None in an export."""
        return self.params

    def _required_checkpoint(self) -> str:
        if checkpoint := self.latest_checkpoint():
            return checkpoint
        raise BertsmithError(f"{self.model_dir} has no checkpoint. Train first, or choose another model_dir.")

    @contextlib.contextmanager
    def _new_graph(self) -> Iterator[None]:
        with tf.Graph().as_default() as graph, graph.device(self.config.device_fn):
            v1.set_random_seed(self.config.tf_random_seed)
            v1.train.create_global_step()
            yield

    def _build(
        self, input_fn: Callable[..., Any], mode: str, checkpoint: str | None
    ) -> tuple[EstimatorSpec, list]:
        """Returns the model on its input, and the hooks that the input needs."""
        with tf.device("/cpu:0"):
            batch = call(input_fn, mode=mode, params=self._params_for(mode), config=self.config)
            hooks = []
            if isinstance(batch, tf.data.Dataset):
                iterator = v1.data.make_initializable_iterator(batch)
                batch = iterator.get_next()
                hooks = [Initializing(iterator)]
        features, labels = batch if isinstance(batch, list | tuple) and len(batch) == 2 else (batch, None)
        spec = self.model_fn(features, None if mode == ModeKeys.PREDICT else labels, mode, self.config)
        if not checkpoint:
            v1.logging.info("%s has no checkpoint, so the variables are initialized.", self.model_dir)
            if self._warm_start:
                v1.train.warm_start(*self._warm_start)
        return spec, hooks

    def _check_loaded(self, spec: EstimatorSpec, checkpoint: str | None, hooks: list) -> None:
        """Refuses to run on random weights.

        A scaffold or a hook may load weights in a way that the graph does not show.
        """
        is_restored = any(op.type == "RestoreV2" for op in v1.get_default_graph().get_operations())
        may_load = hooks or (spec.scaffold and spec.scaffold.init_fn)
        if v1.trainable_variables() and not (checkpoint or is_restored or may_load):
            raise BertsmithError(
                f"{self.model_dir} has no checkpoint and model_fn loads none, so the weights would be "
                "random. Train first, or name a checkpoint."
            )

    def _session(
        self, spec: EstimatorSpec, checkpoint: str | None, hooks: list
    ) -> tf.compat.v1.train.MonitoredSession:
        creator = v1.train.ChiefSessionCreator(
            spec.scaffold,
            self.config.evaluation_master,
            self.config.session_config,
            checkpoint_filename_with_path=checkpoint,
        )
        return v1.train.MonitoredSession(creator, hooks)


def _joined(*groups: Hooks) -> list:
    return [hook for group in groups for hook in group or ()]


def _default_session_config() -> tf.compat.v1.ConfigProto:
    config = v1.ConfigProto(allow_soft_placement=True)
    config.graph_options.rewrite_options.meta_optimizer_iterations = 1  # As in 1.15. It starts sooner.
    return config


def _as_settings(source: str | WarmStartSettings | None) -> WarmStartSettings | None:
    if source is None or isinstance(source, WarmStartSettings):
        return source
    in_saved_model = os.path.join(os.fsdecode(source), "variables", "variables")
    is_saved_model = tf.io.gfile.exists(f"{in_saved_model}.index")
    return WarmStartSettings(in_saved_model if is_saved_model else os.fsdecode(source))


def _check_counts(**counts: int | None) -> None:
    given = {name: count for name, count in counts.items() if count is not None}
    if len(given) > 1:
        raise BertsmithError("Give steps or max_steps, not both.")
    for name, count in given.items():
        if count <= 0:
            raise BertsmithError(
                f"{name} is {count}, and must be above 0. Is there less data than one batch?"
            )


def _chosen(predictions: Any, keys: Sequence[str] | str | None) -> Any:
    if not keys:
        return predictions
    keys = [keys] if isinstance(keys, str) else keys
    present = list(predictions) if isinstance(predictions, Mapping) else []
    if chosen := {key: predictions[key] for key in present if key in keys}:
        return chosen
    raise BertsmithError(f"predict_keys is {keys}, but the predictions have the keys {present}.")


def _examples(batch: Any) -> Iterator[Any]:
    if not isinstance(batch, Mapping):
        return iter(batch)
    sizes = {key: value.shape[:1] for key, value in batch.items()}
    if len(set(sizes.values())) > 1 or () in sizes.values():
        raise BertsmithError(
            f"The predictions begin with the dimensions {sizes}, so they cannot be split into examples. "
            "Pass yield_single_examples=False."
        )
    return (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))
