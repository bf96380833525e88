"""When `train_and_evaluate` writes a SavedModel."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from bertsmith.tf1.estimator import evaluations
from bertsmith.tf1.estimator.estimator import Estimator

__all__ = ["BestExporter", "Exporter", "FinalExporter", "LatestExporter"]

Results = Mapping[str, Any]


class Exporter:
    """A script's own subclass has a `name`, and an `export` like that of `LatestExporter`."""


class LatestExporter(Exporter):
    def __init__(
        self,
        name: str,
        serving_input_receiver_fn: Any,
        assets_extra: Mapping[str, str] | None = None,
        as_text: bool = False,
        exports_to_keep: int | None = 5,
    ) -> None:
        self.name = name
        self._exports_to_keep = exports_to_keep
        self._how = serving_input_receiver_fn, assets_extra, as_text

    def export(
        self,
        estimator: Estimator,
        export_path: str,
        checkpoint_path: str,
        eval_result: Results,
        is_the_final_export: bool,
    ) -> bytes | None:
        if not self._is_wanted(estimator, eval_result, is_the_final_export):
            return None
        folder = estimator.export_saved_model(export_path, *self._how, checkpoint_path)
        if self._exports_to_keep:
            names = (name.rstrip("/") for name in tf.io.gfile.listdir(export_path))
            for name in sorted(filter(str.isdigit, names), key=int)[: -self._exports_to_keep]:
                tf.io.gfile.rmtree(os.path.join(export_path, name))
        return folder

    def _is_wanted(self, estimator: Estimator, results: Results, is_final: bool) -> bool:
        return True


class FinalExporter(LatestExporter):
    def __init__(
        self, name: str, serving_input_receiver_fn: Any, assets_extra: Any = None, as_text: bool = False
    ) -> None:
        super().__init__(name, serving_input_receiver_fn, assets_extra, as_text, exports_to_keep=None)

    def _is_wanted(self, estimator: Estimator, results: Results, is_final: bool) -> bool:
        return is_final


def _has_lower_loss(best_eval_result: Results, current_eval_result: Results) -> bool:
    return current_eval_result["loss"] < best_eval_result["loss"]


class BestExporter(LatestExporter):
    def __init__(
        self,
        name: str = "best_exporter",
        serving_input_receiver_fn: Any = None,
        event_file_pattern: str | None = "eval/*.tfevents.*",
        compare_fn: Callable[..., bool] = _has_lower_loss,
        assets_extra: Mapping[str, str] | None = None,
        as_text: bool = False,
        exports_to_keep: int | None = 5,
    ) -> None:
        super().__init__(name, serving_input_receiver_fn, assets_extra, as_text, exports_to_keep)
        # Subclasses use these private names of TensorFlow's.
        self._event_file_pattern = event_file_pattern
        self._compare_fn = compare_fn
        self._best_eval_result: Results | None = None

    def _is_wanted(self, estimator: Estimator, results: Results, is_final: bool) -> bool:
        if (
            self._best_eval_result is None and self._event_file_pattern
        ):  # A resumed run has to beat what came before.
            for step, earlier in evaluations.read(
                os.path.join(estimator.model_dir, self._event_file_pattern)
            ).items():
                if step < results["global_step"]:
                    self._note(earlier)
        return self._note(results)

    def _note(self, results: Results) -> bool:
        best = self._best_eval_result
        if best is None or self._compare_fn(best_eval_result=best, current_eval_result=results):
            self._best_eval_result = results
        return self._best_eval_result is results
