"""The precision that a CPU gets, and the kernels that compute in it, in processes like a user's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf

from bertsmith.estimator import bfloat16
from bertsmith.runs.stored import read_settings
from tests.finetuning import samples
from tests.formats.models import save_run
from tests.pretraining import support

ROOT = Path(__file__).parents[2]
AVX2, AVX512 = "avx2", "avx2 avx512f avx512_vnni"
AMD, AMX = f"{AVX512} avx512_bf16", f"{AVX512} avx512_bf16 avx512_fp16 amx_bf16"
INSTRUCTIONS = set(bfloat16.CPU_INFO.read_text().split()) if bfloat16.CPU_INFO.exists() else set()
COMMAND_THAT_PRINTS_XLA_FLAGS = """
import atexit, os
from bertsmith.cli import main
atexit.register(lambda: print("XLA_FLAGS:", os.environ.get("XLA_FLAGS")))
main.main()
"""

needs_bfloat16 = pytest.mark.skipif(
    not INSTRUCTIONS & {"avx512_bf16", "amx_bf16"}, reason="The processor has no bfloat16 instructions."
)
needs_x86 = pytest.mark.skipif("avx2" not in INSTRUCTIONS, reason="The limits are those of x86 on Linux.")


def as_a_user(command, flags, *, status=0, **variables):
    """Runs a command in a new process, without the variables that the tests set for themselves."""
    set_for_tests = ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_ENABLE_ONEDNN_OPTS", "BERTSMITH_CPU_BFLOAT16")
    environment = {name: value for name, value in os.environ.items() if name not in set_for_tests}
    environment |= {"CUDA_VISIBLE_DEVICES": "", **variables}
    words = [f"--{name}={value}" for name, value in flags.items()]
    done = subprocess.run(
        [sys.executable, "-c", COMMAND_THAT_PRINTS_XLA_FLAGS, command, *words],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == status, done.stderr
    return done


def last_training_loss(folder):
    entries = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [entry["loss"] for entry in entries if entry.get("mode") == "train"][-1]


@pytest.fixture
def pretraining(tmp_path):
    """The model is wide enough for XLA to hand its products to oneDNN."""
    return {
        "input_file": support.RECORDS,
        "vocab_file": support.VOCAB,
        "bert_config_file": support.write_config(
            tmp_path, hidden_size=128, intermediate_size=128, initializer_range=0.02
        ),
        "output_dir": tmp_path / "run",
        "recipe": "fast",
        "train_batch_size": 16,
        "num_train_steps": 8,
        "num_warmup_steps": 1,
        "save_summary_steps": 2,
        "learning_rate": 0.003,
    }


@pytest.fixture
def finetuning(tmp_path):
    (tmp_path / "train").write_text(samples.table(60, seed=1))
    return {
        "task": "classify",
        "init_checkpoint": save_run(samples.small_model(), tmp_path / "start"),
        "train_file": tmp_path / "train",
        "eval_file": tmp_path / "train",
        "output_dir": tmp_path / "run",
        "train_batch_size": 16,
        "learning_rate": 0.02,
    }


@pytest.mark.parametrize(
    ("instructions", "saved", "given", "environment", "kernels"),
    [
        (AVX2, None, None, {}, "usual"),
        (AVX512, None, None, {}, "usual"),
        (AMD, None, None, {}, "oneDNN in XLA too"),
        (AMX, None, None, {}, "oneDNN in XLA too"),
        (AMX, None, None, {"BERTSMITH_CPU_BFLOAT16": "0"}, "usual"),
        (AVX2, None, "bfloat16", {}, "oneDNN in XLA too"),
        (AVX2, "bfloat16", None, {}, "oneDNN in XLA too"),
        (AMX, "float32", None, {}, "usual"),
        (AMX, None, "bfloat16", {"XLA_FLAGS": ""}, "usual"),
        (AMX, None, "bfloat16", {"TF_XLA_FLAGS": ""}, "usual"),
        (AMD, None, None, {"ONEDNN_MAX_CPU_ISA": "AVX2"}, "usual"),
        (AMD, None, None, {"DNNL_MAX_CPU_ISA": "avx512_core"}, "usual"),
        (AMX, None, None, {"ONEDNN_MAX_CPU_ISA": "AVX2_VNNI_2"}, "usual"),
        (AMX, None, None, {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_BF16"}, "oneDNN in XLA too"),
        (AMX, None, None, {"ONEDNN_MAX_CPU_ISA": "DEFAULT", "DNNL_MAX_CPU_ISA": "AVX2"}, "oneDNN in XLA too"),
        (AMD, None, "bfloat16", {"ONEDNN_MAX_CPU_ISA": "AVX2"}, "no oneDNN"),
        (AMD, "bfloat16", None, {"ONEDNN_MAX_CPU_ISA": "", "DNNL_MAX_CPU_ISA": "avx2"}, "no oneDNN"),
        (AMD, None, "bfloat16", {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE"}, "oneDNN in XLA too"),
        (AMX, None, "float16", {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_BF16"}, "no oneDNN"),
        (AMX, None, "float16", {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_AMX"}, "usual"),
    ],
)
def test_the_kernels_suit_the_processor_the_precision_and_the_variables(
    cli, monkeypatch, tmp_path, instructions, saved, given, environment, kernels
):
    (tmp_path / "cpuinfo").write_text(f"flags : {instructions}\n")
    monkeypatch.setattr(bfloat16, "CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr("bertsmith.machine.runtime.start_tensorflow", lambda **_: None)
    monkeypatch.setattr("bertsmith.cli.main.has_nvidia_gpu", lambda: False)
    monkeypatch.setattr("bertsmith.pretrain", lambda *_, **__: {})
    monkeypatch.setattr(os, "environ", dict(environment))
    if saved:
        stored = {"format_version": 1, "settings": {"precision": saved}}
        (tmp_path / "run.json").write_text(json.dumps(stored))
    flags = {"precision": given} if given else {}
    cli("pretrain", do_train=True, input_file="x", output_dir=tmp_path, **flags)
    assert ("onednn" in os.environ.get("XLA_FLAGS", "")) == (kernels == "oneDNN in XLA too")
    assert (os.environ.get("TF_ENABLE_ONEDNN_OPTS") == "0") == (kernels == "no oneDNN")


@needs_bfloat16
def test_pretraining_is_in_bfloat16_by_default_and_follows_float32(cli, pretraining, tmp_path):
    with support.without_xla():
        cli("pretrain", **pretraining | {"output_dir": tmp_path / "float32"})
    expected = last_training_loss(tmp_path / "float32")
    # The second process has the instructions of an AMD processor, which lacks AMX.
    for name, variables in {"all": {}, "limited": {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_BF16"}}.items():
        done = as_a_user("pretrain", pretraining | {"output_dir": tmp_path / name}, **variables)
        assert read_settings(str(tmp_path / name))["precision"] == "bfloat16"
        assert ("onednn" in done.stdout) == tf.__version__.startswith("2.22.")
        assert last_training_loss(tmp_path / name) == pytest.approx(expected, abs=0.02)
        assert last_training_loss(tmp_path / name) != expected


@pytest.mark.slow
@needs_bfloat16
def test_fine_tuning_is_in_bfloat16_by_default_and_goes_on_in_float32_under_a_limit(finetuning, tmp_path):
    done = as_a_user("finetune", finetuning | {"num_train_epochs": 20})
    assert "in bfloat16" in done.stderr
    assert samples.read_results(tmp_path / "run")["eval_accuracy"] == 1
    done = as_a_user("finetune", finetuning | {"num_train_epochs": 21}, ONEDNN_MAX_CPU_ISA="AVX2")
    assert "in float32" in done.stderr
    assert samples.read_results(tmp_path / "run")["global_step"] == 84


@pytest.mark.slow
@needs_x86
def test_bfloat16_that_was_asked_for_trains_and_resumes_under_a_limit(finetuning, tmp_path):
    first = finetuning | {"precision": "bfloat16", "num_train_epochs": 1}
    as_a_user("finetune", first, ONEDNN_MAX_CPU_ISA="AVX2")
    done = as_a_user("finetune", finetuning | {"num_train_epochs": 20}, DNNL_MAX_CPU_ISA="avx2")
    assert "in bfloat16" in done.stderr
    assert samples.read_results(tmp_path / "run")["eval_accuracy"] == 1


@pytest.mark.slow
@needs_x86
@pytest.mark.parametrize("limit", ["AVX2", "AVX512_CORE"])
def test_a_compiled_step_in_bfloat16_runs_under_a_limit(pretraining, tmp_path, limit):
    as_a_user("pretrain", pretraining | {"precision": "bfloat16"}, ONEDNN_MAX_CPU_ISA=limit)
    assert support.weights(tmp_path / "run")["global_step"] == 8


@needs_x86
def test_tensorflow_that_was_told_to_use_onednn_stops_with_a_message(finetuning):
    variables = {"DNNL_MAX_CPU_ISA": "AVX512_CORE_BF16", "TF_ENABLE_ONEDNN_OPTS": "1"}
    done = as_a_user("finetune", finetuning | {"precision": "float16"}, status=1, **variables)
    message = " ".join(done.stderr.split())
    assert "With DNNL_MAX_CPU_ISA=AVX512_CORE_BF16, oneDNN cannot compute in float16" in message
    assert "set TF_ENABLE_ONEDNN_OPTS=0. Or train with --precision=float32." in message


def test_an_estimator_whose_xla_was_told_to_use_onednn_stops_with_a_message(monkeypatch, tmp_path):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_experimental_onednn_custom_call=true")
    estimator = support.estimator(tmp_path, precision="bfloat16", jit_compile=True)
    with pytest.raises(ValueError, match="take --xla_cpu_experimental_onednn_custom_call out of XLA_FLAGS"):
        estimator.train(support.feed().for_training, max_steps=1)
