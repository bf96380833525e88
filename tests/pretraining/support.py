"""A model small enough to train in a moment, and ways to run it."""

import contextlib
import dataclasses
import gc
import multiprocessing
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import tensorflow as tf

import bertsmith
from bertsmith.cli import main
from bertsmith.estimator import Estimator, RunConfig, step
from bertsmith.finetuning import trials
from bertsmith.formats import checkpoint
from bertsmith.modeling import BertConfig
from bertsmith.pretraining import job, model_fn_builder, plan
from bertsmith.pretraining.inputs import gather_inputs
from bertsmith.pretraining.run import pretrain
from bertsmith.records.feed import RecordFeed
from bertsmith.records.sets import open_records
from bertsmith.runs.run import Run
from bertsmith.runs.stored import StoredRun

FIXTURES = Path(__file__).parents[1] / "fixtures"
CORPUS, VOCAB, RECORDS = (FIXTURES / "data" / n for n in ("corpus.txt", "vocab.txt", "original.tfrecord"))
CONFIG = BertConfig(86, 8, 1, 2, 16, max_position_embeddings=40, type_vocab_size=2, initializer_range=0.2)
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}

# Commands turn this off too. It wraps every operation that is traced.
tf.debugging.disable_traceback_filtering()

# Children that are forked from a server with TensorFlow imported start seconds sooner.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([__name__])


def feed(**fields):
    return RecordFeed(open_records(str(RECORDS)), **fields)


def training_feed(**flags):
    """What `pretrain` would train on."""
    options = bertsmith.PretrainOptions(**flags)
    settings = plan.resolve_settings(options, StoredRun())
    inputs = gather_inputs(options, settings, StoredRun())
    records = inputs.records
    settings = plan.fit_to_records(
        settings,
        options,
        has_vocabulary=inputs.model.vocabulary is not None,
        stored_masks=records.max_predictions_per_seq if records.has_masks else None,
    )
    return job.training_feed(settings, inputs, options.output_dir)


def estimator(folder, config=CONFIG, *, dropout=False, learning_rate=3e-3, steps=6, **settings):
    """XLA is off unless asked for, since compiling takes far longer than these runs."""
    config = config if dropout else dataclasses.replace(config, **NO_DROPOUT)
    return Estimator(
        model_fn_builder(config, None, learning_rate, steps, 0),
        config=RunConfig(model_dir=str(folder), **{"jit_compile": False, **settings}),
        train_batch_size=8,
        eval_batch_size=8,
    )


@contextlib.contextmanager
def without_xla(*, rewriting=False):
    """Not even for the update, nor does TensorFlow rewrite the graphs. Both take most of a short run."""

    def uncompiled(self, model_fn, settings, jit_compile=True, *, real=Run.make_estimator):
        return real(self, model_fn, settings, jit_compile=False)

    def traced(function, *, real=step.traced, **settings):
        return real(function, **settings | {"jit_compile": False})

    with (
        mock.patch.object(Run, "make_estimator", uncompiled),
        mock.patch.object(step, "traced", traced),
    ):
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not rewriting})
        try:
            yield
        finally:
            tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def in_this_process():
    """For `compare`, each of whose runs would import TensorFlow and compile anew."""
    return mock.patch.object(
        trials, "run_in_subprocess", lambda function, progress, **rest: function(progress, **rest)
    )


def weights(folder, step=None):
    return checkpoint.read(f"{folder}/model.ckpt-{step or checkpoint.list_steps(str(folder))[-1]}")


def assert_same_weights(found, expected, tolerance=0):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=tolerance, err_msg=name)


def read_results(folder):
    lines = (Path(folder) / "eval_results.txt").read_text().splitlines()
    return {name: float(value) for name, value in (line.split(" = ") for line in lines)}


def write_config(folder, **changes):
    (folder / "changed.json").write_text(dataclasses.replace(CONFIG, **changes).to_json_string())
    return folder / "changed.json"


def raise_signal_at(step, number):
    """Makes this process send itself a signal as soon as it reports that step, or a later one."""

    def signalling(stage, done, total, detail=""):
        if stage == "training" and done >= step:
            signal.raise_signal(number)

    bertsmith.pretrain = lambda options, progress: pretrain(options, progress=signalling)


def start_pretraining(log, flags, *, environment=None, prepare=None, xla=False, command="pretrain"):
    """Runs the command in a process of its own, which first calls `prepare`."""
    process = processes.Process(target=_pretrain, args=(command, log, flags, environment or {}, prepare, xla))
    process.daemon = True
    process.start()
    return process


def exit_status(process, seconds=240):
    process.join(seconds)
    status = process.exitcode
    process.kill()
    return status


def _pretrain(command, log, flags, environment, prepare, xla):
    os.environ.update(environment)
    gc.set_threshold(50_000)
    with open(log, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if prepare:
        prepare()
    # Between hosts, rewriting can change the order of collectives, so it stays as users have it.
    with contextlib.nullcontext() if xla else without_xla(rewriting=bool(environment)):
        sys.exit(main.run([command, *(f"--{name}={value}" for name, value in flags.items())]))
