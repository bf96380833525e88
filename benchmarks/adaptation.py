"""Pretrains small models for a task's domain, and compares them with Google's BERT-Tiny on that task.

python -m benchmarks.adaptation FOLDER DATA STUDY RUN... [--rates=LIST] [--seeds=N] [--dev]

A RUN is WAY,STEPS and then any flags, as in new,1000,masked_lm_prob=0.15. The ways are adapted, extended,
new and scratch, and google stands for BERT-Tiny as it is. A flag goes to `vocab`, `create-data` or the config
if it is one of theirs below, and else to `pretrain`. --dev leaves the test file alone, for tuning, and
--seeds=0 stops after pretraining. What is finished stays in FOLDER, and is not made again.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

from benchmarks.measuring import BERTSMITH, measure
from bertsmith.runs.summary import summarize_run

TINY = "google/bert_uncased_L-2_H-128_A-2"
VOCAB_FLAGS = {"vocab_size": 8000, "do_lower_case": "false"}
RECORD_FLAGS = {"next_sentence_prediction": "false"}
CONFIG_KEYS = ("num_hidden_layers", "num_attention_heads")
WAYS = {
    "adapted": {"recipe": "adapt", "init_checkpoint": TINY},
    "extended": {"recipe": "adapt", "init_checkpoint": TINY},
    "new": {"recipe": "adapt", "init_checkpoint": TINY, "transfer_vocabulary": True},
    "scratch": {"recipe": "fast"},
}


class Study(NamedTuple):
    domain: dict  # The flags of `prepare` for the domain's text.
    task_text: dict  # And those that take the text from the task's files.
    task: str
    files: dict


STUDIES = {
    "ncbi": Study(
        {"input_file": "raw/medquad.jsonl.xz", "deduplicate": True},
        {"input_format": "conll"},
        "tag",
        {
            f"{flag}_file": f"tasks/ncbi_disease/{name}.tsv"
            for flag, name in {"train": "train", "eval": "devel", "test": "test"}.items()
        },
    ),
}


def once(path, command, **flags):
    if not path.exists():
        measure(*BERTSMITH, command, **flags)
    return path


def prepare_texts(folder, data, study):
    """The domain's text, and that of the task's training and dev files. The last is only evaluated."""
    sources = {
        "domain": study.domain | {"input_file": data / study.domain["input_file"]},
        "task": study.task_text | {"input_file": data / study.files["train_file"]},
        "dev": study.task_text | {"input_file": data / study.files["eval_file"]},
    }
    paths = {name: folder / f"{name}.txt" for name in sources}
    return {name: once(paths[name], "prepare", output_file=paths[name], **sources[name]) for name in sources}


def make_vocabulary(folder, texts, way, flags):
    if way == "adapted":
        return TINY
    flags = {"extend": TINY, "vocab_size": 32522} if way == "extended" else flags | {"model_size": "tiny"}
    path = folder / "_".join(["vocab", *(str(value).replace("/", "_") for value in flags.values())])
    weighted = ",".join(map(str, [texts["domain"], *[texts["task"]] * 3]))
    return once(path, "vocab", input_file=weighted, output_dir=path, **flags)


def make_records(folder, texts, vocabulary, flags):
    place = folder / "_".join(["records", Path(vocabulary).name, *flags.values()])
    passes = {"domain": 1, "task": 10, "dev": 2}
    for name, text in texts.items():
        paths = {"input_file": text, "output_file": place / name, "vocab_file": vocabulary}
        once(place / name, "create-data", dupe_factor=passes[name], **paths, **flags)
    return place


def pretrain(folder, texts, run):
    """Returns the model's folder, and prints what it cost."""
    way, steps, *pairs = run.split(",")
    flags = dict(pair.split("=") for pair in pairs)
    vocab_flags, record_flags = (
        {n: flags.pop(n, x) for n, x in each.items()} for each in (VOCAB_FLAGS, RECORD_FLAGS)
    )
    model = folder / "models" / run.replace(",", "_")
    if not (cost_file := model / "cpu_seconds").exists():
        vocabulary = make_vocabulary(folder, texts, way, vocab_flags)
        records = make_records(folder, texts, vocabulary, record_flags)
        if way == "scratch":
            config = json.loads((vocabulary / "bert_config.json").read_text())
            config |= {key: int(flags.pop(key)) for key in CONFIG_KEYS if key in flags}
            flags["bert_config_file"] = folder / f"{model.name}.json"
            flags["bert_config_file"].write_text(json.dumps(config))
        share = float(flags.pop("task_share", 0.5))
        common = {
            "input_file": f"{records / 'domain'},{records / 'task'}",
            "input_weights": f"{1 - share:g},{share:g}",
            "eval_file": records / "dev",
            "eval_batch_size": 32,
            "keep_checkpoint_max": 1,
            "num_train_steps": steps,
        }
        cost = measure(*BERTSMITH, "pretrain", "--do_train", output_dir=model, **common | WAYS[way] | flags)
        cost_file.write_text(f"{cost.cpu_seconds:.0f}")
    loss = summarize_run(str(model))["evaluation"]["masked_lm_loss"]
    print(f"{run:60}{int(cost_file.read_text()) / 60:5.1f} CPU minutes, loss {loss:.3f} on the dev text")
    return str(model)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--rates", default="5e-4,1e-3")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--dev", action="store_true")
    parser.add_argument("--comparison", default="comparison", help="the name of compare's folder")
    arguments = parser.parse_args()

    study, folder = STUDIES[arguments.study], arguments.folder / arguments.study
    texts = prepare_texts(folder, arguments.data, study)
    models = [TINY if run == "google" else pretrain(folder, texts, run) for run in arguments.runs]
    if arguments.seeds:
        files = {
            n: arguments.data / x for n, x in study.files.items() if n != "test_file" or not arguments.dev
        }
        flags = {"task": study.task, "learning_rates": arguments.rates, "num_seeds": arguments.seeds, **files}
        place = folder / f"{arguments.comparison}{'-dev' * arguments.dev}"
        output = measure(
            *BERTSMITH, "compare", checkpoints=",".join(models), output_dir=place, **flags
        ).output
        print(output[output.rindex("\nmodel ") :])


if __name__ == "__main__":
    main()
