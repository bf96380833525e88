"""One model's runs in a comparison. A finished run leaves its scores, and the best one its weights."""

import dataclasses
import gc
import hashlib
import os
import re
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError, Diverged
from bertsmith.estimator.history import metrics_of
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.inputs import Inputs
from bertsmith.finetuning.options import CompareOptions, EvaluateOptions, FinetuneOptions
from bertsmith.finetuning.plan import usual_rate
from bertsmith.finetuning.predict import evaluate
from bertsmith.finetuning.run import finetune
from bertsmith.formats import checkpoint
from bertsmith.formats.checkpoint import BEST_FOLDER
from bertsmith.formats.sources import open_model
from bertsmith.progress import Progress
from bertsmith.runs.summary import summarize_run

FORMAT_VERSION = 1
_RESULT_FILE = "result.json"
_RATE_FACTORS = (0.5, 1, 2)


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run's metrics at its best epoch. A run that diverged has none."""

    learning_rate: float
    random_seed: int
    epoch: float | None = None
    eval: dict[str, float] | None = None
    test: dict[str, float] | None = None


class Candidate:
    """Making one checks the model and all three files. Its folder is named after its weights."""

    def __init__(self, options: CompareOptions, name: str) -> None:
        self._options, self.name = options, name
        inputs = Inputs(options, open_model(name, options.bert_config_file))
        if options.test_file:
            Examples(inputs.task, options.test_file, "evaluate")
        digest = hashlib.sha256(f"{inputs.assets.config} {inputs.assets.casing} {inputs.training}".encode())
        for _, weight in sorted(inputs.first_weights(options.random_seed).items()):
            digest.update(weight.tobytes())
        label = re.sub(r"[^\w.-]", "_", os.path.basename(name.rstrip("/")))[:60].lstrip(".")
        self.folder = os.path.join(options.output_dir, f"{label}-{digest.hexdigest()[:8]}")
        self.metric = inputs.task.MAIN_METRIC
        self.rates = options.rates or [
            float(f"{usual_rate(options, inputs) * by:.2g}") for by in _RATE_FACTORS
        ]
        self.trials: list[Trial] = []

    def run(self, rate: float, seed: int, progress: Progress, minutes_left: float | None) -> Trial:
        """Trains, or goes on training, unless the result is there already."""
        path = os.path.join(self._folder(rate, seed), _RESULT_FILE)
        if not files.exists(path):
            trial = self._train(rate, seed, progress, minutes_left)
            files.write_json(path, {"format_version": FORMAT_VERSION, **dataclasses.asdict(trial)})
            gc.collect()  # A run's weights hang in cycles, and the next run needs their memory.
        self.trials.append(trial := _read_trial(path))
        self.keep_best_weights()
        return trial

    def keep_best_weights(self) -> str | None:
        """Removes all finished runs' checkpoints, but for the best one's best. Returns where that is."""
        paths = (os.path.join(self.folder, name, _RESULT_FILE) for name in files.list_dir(self.folder))
        finished = {os.path.dirname(path): _read_trial(path) for path in paths if files.exists(path)}
        scores = {folder: trial.eval[self.metric] for folder, trial in finished.items() if trial.eval}
        kept = [folder for folder in scores if files.exists(os.path.join(folder, BEST_FOLDER))]
        best = max(kept, key=scores.__getitem__, default=None)
        for folder in finished:
            checkpoint.remove_all(folder)
            if folder != best:
                files.remove(os.path.join(folder, BEST_FOLDER))
        return best and os.path.join(best, BEST_FOLDER)

    def _folder(self, rate: float, seed: int) -> str:
        return os.path.join(self.folder, f"rate-{rate:g}-seed-{seed}")

    def _train(self, rate: float, seed: int, progress: Progress, minutes_left: float | None) -> Trial:
        options, folder = self._options, self._folder(rate, seed)
        changes: dict[str, Any] = {
            "learning_rate": rate,
            "random_seed": seed,
            "max_run_minutes": minutes_left,
        }
        changes |= {"init_checkpoint": self.name, "output_dir": folder, "keep_checkpoint_max": 1}
        try:
            finetune(options.shared_with(FinetuneOptions, **changes), progress=progress)
        except Diverged:
            return Trial(rate, seed)

        def scored(path: str) -> dict[str, float]:
            model = os.path.join(folder, BEST_FOLDER)
            return evaluate(options.shared_with(EvaluateOptions, checkpoint=model, eval_file=path)).metrics

        logged = metrics_of(summarize_run(folder)["best"] or {})  # A log may be damaged.
        epoch, test = logged.pop("epoch", None), scored(options.test_file) if options.test_file else None
        return Trial(rate, seed, epoch, logged if self.metric in logged else scored(options.eval_file), test)


def _read_trial(path: str) -> Trial:
    content = files.read_versioned_json(path, newest_version=FORMAT_VERSION)
    try:
        return Trial(*(content[field.name] for field in dataclasses.fields(Trial)))
    except KeyError as missing:
        raise BertsmithError(
            f"{path} lacks {missing}. Delete its folder, and that run is made again."
        ) from None
