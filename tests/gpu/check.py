"""`make test-gpu`: trains each architecture on all visible GPUs and on the CPU, and prints a report to paste.

python -m tests.gpu.check [--logical_cpus=2]

With --logical_cpus, that many CPU devices stand in for the GPUs, and take the code paths that GPUs would.
"""

import argparse
import dataclasses
import json
import logging
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import bertsmith
from bertsmith.errors import TrainingStopped
from bertsmith.formats.history import read_history
from bertsmith.machine import runtime

FIXTURES = Path(__file__).parents[1] / "fixtures/data"
ARCHITECTURES = ("bert", "roberta", "distilbert", "modernbert")
STEPS = 12
# A GPU multiplies float32 in TF32, and sums in an order that changes from run to run.
TOLERANCE = 0.02


@dataclasses.dataclass(frozen=True)
class Size:
    width: int
    layers: int
    length: int
    rows_per_device: int


ON_GPUS = Size(width=128, layers=2, length=320, rows_per_device=4)  # These rows count as long ones.
ON_LOGICAL_CPUS = Size(width=16, layers=1, length=32, rows_per_device=2)


def write_inputs(folder, size):
    from bertsmith.model import ARCHITECTURES as CONFIG_CLASSES

    sentences = [line for line in (FIXTURES / "corpus.txt").read_text().splitlines() if line]
    rows = [f"{' '.join([sentences[row % 7]] * (1 + row % 9))}\t{row % 7 % 2}" for row in range(64)]
    (folder / "labelled.tsv").write_text("\n".join(["text\tlabel", *rows]))
    paths = {"input_file": FIXTURES / "corpus.txt", "vocab_file": FIXTURES / "vocab.txt"}
    options = bertsmith.CreateDataOptions(
        **paths, output_file=folder / "records", max_seq_length=size.length, next_sentence_prediction=False
    )
    bertsmith.create_data(options)
    for name in ARCHITECTURES:
        config = CONFIG_CLASSES[name].of_size("tiny", vocab_size=len(paths["vocab_file"].read_text().split()))
        shape = {
            "hidden_size": size.width,
            "intermediate_size": 2 * size.width,
            "num_hidden_layers": size.layers,
        }
        (folder / f"{name}.json").write_text(dataclasses.replace(config, **shape).to_json_string())


def stop_half_way(stage, done, total, detail=""):
    if stage == "training" and done == STEPS // 2:
        signal.raise_signal(signal.SIGUSR1)


def pretrain(folder, place, name, batch, **changes):
    flags = {
        "input_file": folder / "records",
        "bert_config_file": folder / f"{name}.json",
        "output_dir": folder / place / name,
        "recipe": "original",
        "precision": "float32",
        "dropout_prob": 0,  # Its masks depend on the number of devices.
        "learning_rate": 1e-3,
        "train_batch_size": batch,
        "num_train_steps": STEPS,
        "save_summary_steps": 1,
    }
    progress = changes.pop("progress", lambda *_: None)
    bertsmith.pretrain(bertsmith.PretrainOptions(**flags | changes), progress=progress)


def finetune(folder, place, batch):
    """Both sides start from the same weights, which have no dropout."""
    config = json.loads((folder / "bert.json").read_text())
    config |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    (folder / place / "config.json").write_text(json.dumps(config))
    options = bertsmith.FinetuneOptions(
        task="classify",
        init_checkpoint=folder / "cpu/bert",
        bert_config_file=folder / place / "config.json",
        train_file=folder / "labelled.tsv",
        output_dir=folder / place / "finetune",
        head_start="random",
        precision="float32",
        train_batch_size=batch,
        num_train_epochs=1,
        save_summary_steps=1,
    )
    bertsmith.finetune(options)


def on_cpu(folder, batch):
    for name in ARCHITECTURES:
        pretrain(folder, "cpu", name, batch)
    finetune(folder, "cpu", batch)


def on_devices(folder, batch, is_real):
    """Each run is stopped half way, resumed and exported. To save time, stand-ins stop only one."""
    for name in ARCHITECTURES:
        if is_real or name == "bert":
            try:
                pretrain(folder, "devices", name, batch, progress=stop_half_way)
                raise AssertionError(f"{name} did not stop at the signal.")
            except TrainingStopped:
                pass
        pretrain(folder, "devices", name, batch, export_dir=folder / "exports" / name, export_format="onnx")
    if is_real:
        pretrain(
            folder, "devices", "bert", batch, precision="bfloat16", output_dir=folder / "devices/bfloat16"
        )


def take_devices(logical_cpus):
    import tensorflow as tf

    from bertsmith.estimator import RunConfig, devices

    if logical_cpus:
        settings = [tf.config.LogicalDeviceConfiguration()] * logical_cpus
        tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], settings)
        devices.Devices.is_gpu = devices.Devices.is_accelerator = True
    elif not tf.config.list_physical_devices("GPU"):
        sys.exit("TensorFlow sees no GPU. Install CUDA's libraries with: .venv/bin/pip install '.[gpu]'")
    return devices.connect(RunConfig())


def print_versions(devices):
    import tensorflow as tf

    from bertsmith.estimator import hardware

    print(
        f"bertsmith {bertsmith.__version__}, TensorFlow {tf.__version__}, Python {platform.python_version()}"
    )
    print(*(value for name, value in hardware.describe(devices).items() if name != "host"), sep=", ")
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv"]
        print(subprocess.run(query, capture_output=True, text=True).stdout.strip())
    packages = subprocess.run([sys.executable, "-m", "pip", "freeze"], capture_output=True, text=True).stdout
    print(*(line for line in packages.split() if line.startswith("nvidia-")), flush=True)


def print_comparison(folder, name, reference):
    """Prints a row of the report, and returns whether every step's loss agrees with the CPU's."""
    ours, cpu = read_history(str(folder / "devices" / name)), read_history(str(folder / "cpu" / reference))
    pairs = [(first["loss"], second["loss"]) for first, second in zip(ours, cpu, strict=True)]
    difference = max(abs(first - second) / second for first, second in pairs)
    speed = max(entry["tokens_per_second"] for entry in ours)
    agrees = difference <= TOLERANCE
    last, last_on_cpu = pairs[-1]
    verdict = "ok" if agrees else "DIFFERS"
    print(f"{name:12}{last:8.4f}{last_on_cpu:12.4f}{difference:12.1e}{speed:12,.0f}  {verdict}")
    return agrees


def main(folder, logical_cpus):
    runtime.start_tensorflow(on_accelerator=not logical_cpus)
    devices = take_devices(logical_cpus)
    logging.getLogger("bertsmith").setLevel(logging.ERROR)  # Only the warnings about the devices matter.
    print_versions(devices)
    size = ON_LOGICAL_CPUS if logical_cpus else ON_GPUS
    batch = size.rows_per_device * devices.replicas
    write_inputs(folder, size)

    command = [sys.executable, "-m", "tests.gpu.check", f"--on_cpu={folder}", f"--batch={batch}"]
    with subprocess.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": "-1"}) as reference:
        on_devices(folder, batch, is_real=not logical_cpus)
    if reference.returncode:
        sys.exit("The runs on the CPU failed.")
    finetune(folder, "devices", batch)

    print(f"\n{'':12}{'loss':>8}{'on the CPU':>12}{'difference':>12}{'tokens/s':>12}")
    references = {name: name for name in (*ARCHITECTURES, "finetune")}
    if not logical_cpus:
        references["bfloat16"] = "bert"
    agreements = [print_comparison(folder, name, reference) for name, reference in references.items()]
    if not all(agreements):
        sys.exit("Some losses differ. Please report this, with all of the above.")
    print(f"\nAll runs on {devices} agree with the CPU, and were resumed and exported.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--logical_cpus", type=int, default=0)
    parser.add_argument("--on_cpu", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--batch", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.on_cpu:
        logging.getLogger("bertsmith").setLevel(logging.ERROR)
        runtime.start_tensorflow()
        on_cpu(arguments.on_cpu, arguments.batch)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), arguments.logical_cpus)
