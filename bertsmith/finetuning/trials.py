"""One model's runs in a comparison. A finished run leaves its scores, and the best one its weights."""

import dataclasses
import hashlib
import os
import re
from typing import Any

from bertsmith import files
from bertsmith.errors import BertsmithError, Diverged
from bertsmith.finetuning.examples import Examples
from bertsmith.finetuning.options import CompareOptions, EvaluateOptions, FinetuneOptions
from bertsmith.finetuning.predict import evaluate
from bertsmith.finetuning.run import Run, finetune
from bertsmith.formats import checkpoint
from bertsmith.progress import Progress
from bertsmith.runs.history import metrics_of
from bertsmith.runs.summary import BEST_FOLDER, summarize_run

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
        run = Run(self._finetuning(os.path.join(options.output_dir, ".unused")))
        if options.test_file:
            Examples(run.task, options.test_file, "evaluate")
        digest = hashlib.sha256(
            f"{run.task.config} {run.task.encoder.casing} {run.plan['training_data']}".encode()
        )
        for _, weight in sorted(run.first_weights().items()):
            digest.update(weight.tobytes())
        label = re.sub(r"[^\w.-]", "_", os.path.basename(name.rstrip("/")))[:60].lstrip(".")
        self.folder = os.path.join(options.output_dir, f"{label}-{digest.hexdigest()[:8]}")
        self.metric = run.task.MAIN_METRIC
        self.rates = options.rates or [float(f"{run.plan['learning_rate'] * by:.2g}") for by in _RATE_FACTORS]
        self.trials: list[Trial] = []

    def run(self, rate: float, seed: int, progress: Progress, minutes_left: float | None) -> Trial:
        """Trains, or goes on training, unless the result is there already."""
        path = os.path.join(self._folder(rate, seed), _RESULT_FILE)
        if not files.exists(path):
            trial = self._train(rate, seed, progress, minutes_left)
            files.write_json(path, {"format_version": FORMAT_VERSION, **dataclasses.asdict(trial)})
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
            for step in checkpoint.list_steps(folder):
                checkpoint.remove(checkpoint.prefix_at(folder, step))
            files.remove(os.path.join(folder, "checkpoint"))
            if folder != best:
                files.remove(os.path.join(folder, BEST_FOLDER))
        return best and os.path.join(best, BEST_FOLDER)

    def _folder(self, rate: float, seed: int) -> str:
        return os.path.join(self.folder, f"rate-{rate:g}-seed-{seed}")

    def _finetuning(self, output_dir: str, **changes: Any) -> FinetuneOptions:
        return self._options.shared_with(
            FinetuneOptions, init_checkpoint=self.name, output_dir=output_dir, **changes
        )

    def _train(self, rate: float, seed: int, progress: Progress, minutes_left: float | None) -> Trial:
        options, folder = self._options, self._folder(rate, seed)
        changes = {"learning_rate": rate, "random_seed": seed, "max_run_minutes": minutes_left}
        try:
            finetune(self._finetuning(folder, keep_checkpoint_max=1, **changes), progress=progress)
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
