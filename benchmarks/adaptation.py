"""Pretrains small models, and compares them with Google's BERT-Tiny on a study's tasks.

python -m benchmarks.adaptation FOLDER DATA STUDY RUN... [--tasks=LIST] [--rates=LIST] [--seeds=N] [--dev]

A RUN is WAY,STEPS and then any flags, as in new,1000,masked_lm_prob=0.15. Hours, as in 1.5h, can replace the
steps. The ways are adapted, extended, new and scratch, and google stands for BERT-Tiny as it is. A flag goes
to `vocab`, `create-data` or the config if it is one of theirs below, and else to `pretrain`. --dev leaves the
test files alone, for tuning, and --seeds=0 stops after pretraining. Colons divide a run into stages, as in
new,500:800,schedule=wsd,masked_lm_prob=0.3:0.15. What is finished stays in FOLDER, and is not made again.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.measuring import BERTSMITH, TINY, describe, measure
from benchmarks.task_files import TASKS, clean_texts, once, prepared
from bertsmith.finetuning.intervals import Difference

VOCAB_FLAGS = {"vocab_size": 8000, "do_lower_case": "false"}
RECORD_FLAGS = {"next_sentence_prediction": "false"}
CONFIG_KEYS = ("num_hidden_layers", "num_attention_heads", "hidden_size", "intermediate_size")
WAYS = {
    "adapted": {"recipe": "adapt"},
    "extended": {"recipe": "adapt"},
    "new": {"recipe": "adapt", "transfer_vocabulary": True},
    "scratch": {"recipe": "fast"},
}
CORPORA = {  # The flags of `prepare`.
    "medquad": {"input_file": "raw/medquad.jsonl.xz", "deduplicate": True},
    "novels": {"input_file": "raw/novels.jsonl.xz"},
    "wikipedia": {"input_file": "corpus/wikipedia_train.txt"},
    "reviews": {"input_file": "corpus/reviews_train.txt"},
    "nli": {"input_file": "tasks/nli/train.tsv", "text_column": "sentence1,sentence2"},
    "goemotions": {
        "input_file": "tasks/goemotions/train.tsv",
        "column_names": "text,labels,id",
        "document_boundary": "file",
    },
}


class Study(NamedTuple):
    corpora: list[str]
    tasks: list[str]  # Their training text is pretrained on too, without the labels.
    size_power: float  # A text's share of the rows goes with its size to this power.


STUDIES = {
    "ncbi": Study(["medquad"], ["ncbi"], 0),
    "sst2": Study(["reviews"], ["sst2"], 0),
    "general": Study(list(CORPORA), list(TASKS), 0.5),
}


def prepare_texts(folder, data, study):
    corpora = {n: CORPORA[n] | {"input_file": data / CORPORA[n]["input_file"]} for n in study.corpora}
    return clean_texts(folder, data, corpora | {n: TASKS[n].training_text(data) for n in study.tasks})


def make_vocabulary(folder, texts, way, flags, published_model):
    if way == "adapted":
        return published_model
    flags = (
        {"extend": published_model, "vocab_size": 32522}
        if way == "extended"
        else flags | {"model_size": "tiny"}
    )
    path = folder / "_".join(["vocab", *(str(value).replace("/", "_") for value in flags.values())])
    weighted = ",".join(str(text) for name, text in texts.items() for _ in range(3 if name in TASKS else 1))
    return once(path, "vocab", input_file=weighted, output_dir=path, **flags)


def make_records(folder, texts, vocabulary, flags):
    """A small text is read more often, so it is cut and paired in more ways."""
    place = folder / "_".join(["records", Path(vocabulary).name, *flags.values()])
    for name, text in texts.items():
        paths = {"input_file": text, "output_file": place / name, "vocab_file": vocabulary}
        passes = 1 if name == "dev" else min(max(20_000_000 // text.stat().st_size, 1), 10)
        once(place / name, "create-data", dupe_factor=passes, hold_out=False, **paths, **flags)
    return place


def pretrain(folder, texts, dev_text, size_power, run, published_model):
    """Returns the model's folder, and prints what it cost."""
    way, steps, *pairs = run.split(",")
    flags = dict(pair.split("=") for pair in pairs)
    vocab_flags, record_flags = (
        {n: flags.pop(n, x) for n, x in each.items()} for each in (VOCAB_FLAGS, RECORD_FLAGS)
    )
    model = folder / "models" / run.replace(",", "_")
    if not (cost_file := model / "cpu_seconds").exists():
        vocabulary = make_vocabulary(folder, texts, way, vocab_flags, published_model)
        records = make_records(folder, texts | {"dev": dev_text}, vocabulary, record_flags)
        if way == "scratch":
            config = json.loads((vocabulary / "bert_config.json").read_text())
            config |= {key: int(flags.pop(key)) for key in CONFIG_KEYS if key in flags}
            flags["bert_config_file"] = folder / f"{model.name}.json"
            flags["bert_config_file"].write_text(json.dumps(config))
        else:
            flags.setdefault("init_checkpoint", published_model)
        size_power = float(flags.pop("size_power", size_power))
        common = {
            "input_file": ",".join(str(records / name) for name in texts),
            "input_weights": ",".join(f"{text.stat().st_size ** size_power:.3g}" for text in texts.values()),
            "eval_file": records / "dev",
            "eval_batch_size": 32,
            "max_eval_steps": 0,
            "keep_checkpoint_max": 1,
        } | ({"train_hours": steps[:-1]} if steps.endswith("h") else {"num_train_steps": steps})
        flags, seconds = common | WAYS[way] | flags, 0
        for stage in range(steps.count(":") + 1):
            now = {name: str(x).split(":")[stage if ":" in str(x) else 0] for name, x in flags.items()}
            seconds += measure(*BERTSMITH, "pretrain", output_dir=model, **now).cpu_seconds
        cost_file.write_text(f"{seconds:.0f}")
    loss = describe(model)["evaluation"]["masked_lm_loss"]
    print(f"{run:60}{int(cost_file.read_text()) / 60:5.1f} CPU minutes, loss {loss:.3f} on the dev text")
    return str(model)


def compare(models, name, arguments):
    """Prints compare's table, and returns each model's scores by seed."""
    task = TASKS[name]
    flags = task.flags | task.files(arguments.data, arguments.folder)
    if arguments.dev:
        del flags["test_file"]
    folder = arguments.folder / f"{arguments.comparison}-{name}{'-dev' * arguments.dev}"
    output = measure(
        *BERTSMITH,
        "compare",
        checkpoints=",".join(models),
        learning_rates=arguments.rates or task.rates,
        num_seeds=arguments.seeds,
        output_dir=folder,
        **flags,
    ).output
    print(name, output[output.rindex("\nmodel ") :], flush=True)
    return [model["scores"] for model in json.loads((folder / "comparison.json").read_text())["models"]]


def print_means(runs, scores):
    """`scores` is [tasks, models, seeds]. The margin covers the seeds alone."""
    first, *_ = means = 100 * np.mean(scores, axis=0)
    for run, by_seed in zip(runs, means, strict=True):
        margin = Difference.between((by_seed, first), [np.zeros((1, 2))] * 2).margin()
        gain = f"{by_seed.mean() - first.mean():+.1f} ± {margin:.1f}" if run != runs[0] else ""
        print(f"mean of the tasks {by_seed.mean():.1f} {gain:11} {run}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--tasks", help="by default, all of the study's")
    parser.add_argument("--rates", help="by default, two for each task")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--model", default=TINY, help="a model to take the place of BERT-Tiny")
    parser.add_argument("--dev", action="store_true")
    parser.add_argument("--comparison", default="comparison", help="how the names of compare's folders begin")
    arguments = parser.parse_args()

    study, folder, data = STUDIES[arguments.study], arguments.folder / arguments.study, arguments.data
    texts, first = prepare_texts(folder, data, study), TASKS[study.tasks[0]]
    dev = prepared(folder / "dev.txt", first.text | {"input_file": first.files(data, folder)["eval_file"]})
    models = [
        arguments.model
        if run == "google"
        else pretrain(folder, texts, dev, study.size_power, run, arguments.model)
        for run in arguments.runs
    ]
    if arguments.seeds:
        tasks = arguments.tasks.split(",") if arguments.tasks else study.tasks
        scores = [compare(models, name, arguments) for name in tasks]
        if len(tasks) > 1:
            print_means(arguments.runs, scores)


if __name__ == "__main__":
    main()
