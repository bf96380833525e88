"""Each benchmark runs once on tiny inputs, and prints its figures."""

import ast
import re
import shlex
import subprocess
import sys

import pytest

from benchmarks import adaptation
from benchmarks.peers import ROOT, run_peer
from tests.benchmarks.running import run_benchmark
from tests.benchmarks.tiny_inputs import write_inputs

# Each benchmark has its arguments, and then the lines that it must print. In a line, # stands for a finite
# number, a space for any spaces, and ... for any text. `{out}` is an empty folder.
BENCHMARKS = {
    "adaptation": (
        "{out} {data} general google scratch,2,vocab_size=100,num_hidden_layers=1,hidden_size=16 "
        "--model={bert} --tasks=sst2 --rates=1e-3 --seeds=1",
        "goemotions: dropped # of # lines",
        "scratch,2,... # CPU minutes, loss # on the dev text",
        "model ...",
        "/... 0.001 #",  # A long path goes on in the lines below.
        "/... 0.001 # #",
    ),
    "blimp": ("{tasks}/blimp/sample.jsonl {bert}", "accuracy #% on 24 pairs"),
    "buckets feed": (
        "{text} {vocab} --rows=64 --batch=16 --shards=2 --milliseconds=0",
        "2 shards local disk # rows/s # MB",
        "2 shards bucket # rows/s # MB",
    ),
    "buckets step": (
        "{heldout} {vocab} --size=1x64 --steps=3 --rounds=1 --milliseconds=0",
        "bucket # s a step, # s a checkpoint: #%",
    ),
    "corpus_sizes": ("{out} {bert} {text} {heldout} 2", "2 kB rate # # steps # s # before, # after..."),
    "create_data memory": (
        "{text} {vocab} --megabytes=1 '--layouts=one document'",
        "one document 1 MB of text # MB at the peak",
    ),
    "create_data speed": (
        "{heldout} {vocab} --rounds=1",
        "the original # # # # #x #x",
        "Hugging Face # # # # #x #x",
        "ours, ten times the text # # # # #x #x",
        "random_next_share # # #%",
    ),
    "encoders local": ("--lengths=256", "length 256: # s, # MB more than at 256"),
    "encoders step": (
        "{heldout} {data}/distilbert --batch=2 --steps=3",
        "...distilbert: # seq/s in # MB",
        "transformers: # seq/s in # MB; #x",
    ),
    "feed resume": (
        "{text} {vocab} --shards=2 --steps=3 --rounds=1",
        "# records, 2 shards: new # s, resumed #x",
    ),
    "feed speed": (
        "{text} {vocab} --rows=64 --batch=16",
        "plain one of 1 hosts # rows/s longest stall # s # CPU µs per row",
        "packed, dynamic masks one of 8 hosts # rows/s longest stall # s # CPU µs per row",
    ),
    "few_labels scores": (
        "{tasks} 1 --model={bert} --teacher={bert}",
        *(f"{name} seed 1: # in # s" for name in ("tiny", "teacher", "student", "search")),
    ),
    "few_labels search": (
        "{tasks} --model={bert}",
        "pairs a second: # and #, #x",
        "whole process: # and # s, #x",
    ),
    "few_labels teacher": ("{tasks} --model={bert}", "ours: # in # s", "theirs: # in # s"),
    "finetune": (
        "{tasks} xquad --model={bert} --seeds=1",
        "xquad bertsmith eval_f1 # (#) CPU seconds # (#)",
        "xquad transformers eval_f1 # (#) CPU seconds # (#)",
    ),
    "finetune_rates": (
        "{tasks} goemotions --model={bert} --epochs=1 --rates=default",
        "goemotions default # eval_micro_f1 #",
    ),
    "inference": (
        "{text} 40 {bert} --rounds=1",
        *(
            f"{command} # s and # MB, transformers # s and # MB, #x, gap #"
            for command in ("embed", "predict", "score")
        ),
    ),
    "large_corpus datatrove": ("{text} --megabytes=0.05", "bertsmith # MB/s #x", "datatrove # MB/s 1.0x"),
    "large_corpus pipeline": (
        "{text} --megabytes=0.05 --steps=2 --vocab_size=100 --kill_after_seconds=600",
        "create-data # s # MB, a worker so far # MB, # killed",
        "pretrain # s # MB",
    ),
    "large_corpus speed": ("{text} --megabytes=0.05", "0.05 MB, 2 workers # s # MB/s # MB at the peak"),
    "old_scripts": (
        "{heldout} {vocab} 1x16 --rounds=1",
        *(
            f"1x16 {script} {runner} # seq/s #x whole process: # s # CPU s # MB"
            for script in ("run_pretraining", "run_classifier")
            for runner in ("TensorFlow 1.15", "bertsmith run")
        ),
    ),
    "rates": (
        "{out} --factors=3 --input_file={data}/records --bert_config_file={bert}/config.json "
        "--num_train_steps=2 --train_batch_size=2",
        "rate # 2 steps loss # to #",
    ),
    "recipes": (
        "{out} {text} {heldout} original,2,train_batch_size=2 fast,2,train_batch_size=2 --vocab_size=100 "
        "--plot={out}/recipes.png",
        "original,2,... loss # # s 1.00 of the time",
        "fast,2,... loss # # s # of the time",
    ),
    "serving export": (
        "{onnx} {heldout}",
        "float32 batch 1: # ms batch 32: # ms # MB r=#",
        "int8 batch 1: # ms batch 32: # ms # MB r=#",
    ),
    "serving published": (
        "{heldout} --model={bert} --onnx={onnx}",
        "ours, int8 batch 1: # ms batch 32: # ms # MB r=#",
        "published, int8 batch 1: # ms batch 32: # ms # MB r=#",
        "PyTorch batch 1: # ms batch 32: # ms",
    ),
    "ranking memory": (
        "{heldout} --model={bert} --passages=50 --queries=5",
        "50 passages # s # MB at the peak",
    ),
    "ranking speed": ("--passages=50 --queries=5", "50 passages # s, the product # s, #x"),
    "start": ("{heldout} {vocab} 1x16 --rounds=1", "1x16 bertsmith # s", "1x16 the original # s"),
    "text many-words": ("{text} 0.002", "# s # MB at the peak"),
    "text prepare": (
        "{data}/raw/wiki_00 2",
        *(f"{name} # MB/s of text # MB at the peak" for name in ("a.txt", "wiki_00", "a.parquet", "a.conll")),
    ),
    "text tokenize": (
        "{vocab} {heldout}",
        *(
            f"{name} # MB/s #x"
            for name in ("the original", "Hugging Face", "Encoder.encode", "GraphTokenizer")
        ),
    ),
    "text vocab": (
        "{text} {heldout} 100",
        "Hugging Face # s # held-out tokens",
        "likelihood, 100 # s # held-out tokens #x # MB at the peak",
    ),
    "training lengths": (
        "{text} {vocab} --size=1x16 --tokens=64 --lengths=32",
        "length 32 # tokens/s # MB #x",
    ),
    "training long": (
        "{text} {vocab} 1x16 --dropouts=0.1",
        "1x16 attention dropout 0.1 # and # seq/s #x # and # MB",
    ),
    "training masking": (
        "{text} {vocab} --size=1x16 --steps=3 --rounds=1",
        "fixed masks # seq/s, dynamic masks # seq/s: #%",
    ),
    "training memory": (
        "{text} {vocab} --size=1x16 --length=32",
        "{} # MB # seq/s",
        "...recompute_activations... # MB # seq/s",
        "...gradient_accumulation_steps... # MB # seq/s",
    ),
    "training packing": ("{text} {vocab} --size=1x16 --steps=3 --rounds=1", "#% full # tokens/s #x"),
    "training fastest": (
        "{heldout} {vocab} --cases=1x64/32/2,modernbert-2x64/32/2 --steps=3",
        "1x64/32/2 # seq/s in float32, #x transformers uncompiled, #% of # GFLOP/s",
        "modernbert-2x64/32/2 # seq/s in float32, #x transformers uncompiled",
    ),
    "training peers": (
        "{text} {vocab} 1x16",
        *(f"1x16 {name} # seq/s #x # MB" for name in ("bertsmith", "the original")),
    ),
    "training precision": (
        "{text} {vocab} --sizes=1x16 --rounds=1",
        "1x16 float32 # seq/s, bfloat16 # seq/s: #x",
    ),
}
# The first of these has a test of its own, which also runs the second.
# The last two need a gigabyte of CUDA, so their test is in tests/long.
WITH_THEIR_OWN_TEST = {"accelerator_step", "accelerator_step_run", "h100", "h100_compile"}
# The benchmark on the right starts the program on the left.
STARTED_BY = {
    "encoders one-length": "encoders local",
    "finetune_transformers": "finetune",
    "inference_transformers": "inference",
    "search_transformers": "few_labels search",
    "training_transformers": "training fastest",
}
# These modules only serve the others.
LIBRARIES = {"measuring", "peers", "s3_server", "task_files"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_inputs(folder)
    text = folder / "corpus/wikipedia_train.txt"
    bertsmith(
        "create-data",
        input_file=text,
        vocab_file=folder / "bert",
        output_file=folder / "records",
        dupe_factor=1,
    )
    return folder


@pytest.fixture(scope="module")
def onnx_export(data):
    bertsmith("export", checkpoint=data / "bert", export_dir=data / "onnx", quantize="int8")
    return data / "onnx"


def bertsmith(command, **flags):
    words = [f"--{name}={value}" for name, value in flags.items()]
    subprocess.run([sys.executable, "-m", "bertsmith", command, *words], check=True)


def assert_prints(printed, line):
    pattern = re.escape(line)
    pattern = pattern.replace(re.escape("..."), ".*")
    pattern = pattern.replace(re.escape("#"), r"[-+]?\d[\d,]*(\.\d+)?(e[-+]\d+)?")
    pattern = pattern.replace(re.escape(" "), " *")
    assert re.search(f"^ *{pattern} *$", printed, re.MULTILINE), f"No line is like {line!r} in:\n{printed}"


def programs_in(path):
    """Returns a module's name, or its name with each sub-command that it gives to `run_named`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "run_named":
            _, *functions = node.args
            return [f"{path.stem} {ast.unparse(function).replace('_', '-')}" for function in functions]
    return [path.stem]


def test_every_benchmark_has_an_entry():
    programs = {name for path in ROOT.glob("benchmarks/*.py") for name in programs_in(path)}
    assert programs == {*BENCHMARKS, *WITH_THEIR_OWN_TEST, *STARTED_BY, *LIBRARIES}
    assert set(STARTED_BY.values()) <= set(BENCHMARKS)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_prints_its_figures(name, data, tmp_path, request):
    arguments, *lines = BENCHMARKS[name]
    paths = {
        "data": data,
        "tasks": data / "tasks",
        "text": data / "corpus/wikipedia_train.txt",
        "heldout": data / "corpus/wikipedia_heldout.txt",
        "vocab": data / "vocab.txt",
        "bert": data / "bert",
        "out": tmp_path / "out",
    }
    paths["out"].mkdir()
    if "{onnx}" in arguments:
        paths["onnx"] = request.getfixturevalue("onnx_export")
    module, *sub_command = name.split()
    words = [word.format(**paths) for word in shlex.split(arguments)]
    printed = run_benchmark(module, [*sub_command, *words], tmp_path)
    assert lines
    for line in lines:
        assert_prints(printed, line)


def test_the_accelerator_step_is_written_and_then_timed_under_jax(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    sizes = ["--model_size=1x16", "--tokens=32", "--lengths=16", "--precisions=float32"]
    run_benchmark("accelerator_step", [str(tmp_path / "steps"), *sizes], tmp_path)
    printed = run_peer("jax", ROOT / "benchmarks/accelerator_step_run.py", tmp_path / "steps", seconds=0)
    figures = "16-float32 batch 2: # seq/s, #% of the matrix rate, #x transformers."
    assert_prints(printed, f"{figures} The loss is within # of TensorFlow's.")


def test_adaptation_gives_the_mean_of_several_tasks(capsys):
    """Its entry above has one task and one seed, since these figures would take eight runs."""
    scores = [[[0.70, 0.72], [0.74, 0.76]], [[0.80, 0.82], [0.84, 0.86]]]
    adaptation.print_means(["google", "scratch,2"], scores)
    printed = capsys.readouterr().out
    assert_prints(printed, "mean of the tasks 76.0 google")
    assert_prints(printed, "mean of the tasks 80.0 +4.0 ± # scratch,2")
