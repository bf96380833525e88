"""Stores what a release writes and what it accepts, for test_release.py to check in every later one.

In a checkout of the release: python -m tests.release.pin tests/fixtures/releases/COMMIT
Then delete `exports/saved_model`, which takes a megabyte, if an earlier release has it in the same format.
Add the commit to RELEASES in changes.py, and raise `bertsmith.__version__`.

The tests run these commands on every release's files. So add a command for a new kind of file, and leave the
others as they are.
"""

import dataclasses
import functools
import importlib
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
TASKS, FORMATS = ("classify", "tag", "qa"), ("checkpoint", "huggingface", "saved_model")

# These run in the release's folder.
RECORDS = "create-data --input_file=corpus.txt --vocab_file=vocab.txt --max_seq_length=32 --short_seq_prob=.6"
CREATE = {
    "train": f"{RECORDS} --max_predictions_per_seq=5 --num_shards=3 --compression=gzip --max_ngram_size=2",
    "held": f"{RECORDS} --max_predictions_per_seq=5 --dupe_factor=2 --random_seed=1",
    "bpe": "create-data --input_file=corpus.txt --vocab_file=bpe/tokenizer.json --max_seq_length=32 "
    "--next_sentence_prediction=false --dupe_factor=2 --compression=gzip",
}
SHORT_PRETRAINING = (
    "pretrain --do_train --do_eval --input_file=records/bpe --eval_file=records/bpe --train_batch_size=8 "
    "--num_train_steps=12 --learning_rate=1e-3 --keep_checkpoint_max=1 --save_summary_steps=2"
)
SHORT_FINETUNING = (
    "finetune --init_checkpoint=start --train_batch_size=16 --num_train_epochs=3 --learning_rate=1e-3 "
    "--keep_checkpoint_max=1 --save_summary_steps=2"
)
TRAIN = {
    "pretrain": "pretrain --do_train --do_eval --input_file=records/train --eval_file=records/held "
    "--bert_config_file=config.json --train_batch_size=8 --num_train_steps=12 --num_warmup_steps=2 "
    "--learning_rate=1e-3 --save_checkpoints_steps=6 --keep_checkpoint_max=1 --save_summary_steps=2 "
    "--pack_sequences --dynamic_masking",
    "finetune": "finetune --task=tag --init_checkpoint=~/start --train_file=tag.train --eval_file=tag.eval "
    "--train_batch_size=16 --num_train_epochs=3 --learning_rate=1e-3 --save_summary_steps=2",
    "mixed": "pretrain --do_train --do_eval --input_file=records/train,records/held --input_weights=1,2 "
    "--eval_file=records/held --init_checkpoint=ended/pretrain --recipe=adapt --schedule=wsd "
    "--num_train_epochs=2 --warmup_proportion=0.2 --train_batch_size=8 --dropout_prob=0.05 "
    "--freeze=embeddings --random_seed=3 --keep_checkpoint_max=1 --save_summary_steps=2",
    "roberta": f"{SHORT_PRETRAINING} --bert_config_file=roberta.json --recipe=original",
    "modernbert": f"{SHORT_PRETRAINING} --bert_config_file=modernbert.json",
    "student": f"{SHORT_FINETUNING} --task=classify --teacher=finetuned/classify "
    "--unlabeled_file=classify.train --eval_file=classify.eval",
    "search": f"{SHORT_FINETUNING} --task=embed --train_file=search.train --eval_file=search.eval",
}
COMPARISON = (
    "compare --task=classify --train_file=classify.train --eval_file=classify.eval "
    "--train_batch_size=16 --num_train_epochs=3 --num_seeds=2 --save_summary_steps=2"
)
COMPARE = {
    "compare": f"{COMPARISON} --checkpoints=start --learning_rates=0.02",
    "compare_encoders": f"{COMPARISON} --checkpoints=exports/roberta,exports/modernbert "
    "--learning_rates=0.005 --head_start=random",
}
# These are the exports of runs other than ended/pretrain: each one's run and format.
OTHER_EXPORTS = {
    "roberta": ("ended/roberta", "huggingface"),
    "modernbert": ("ended/modernbert", "huggingface"),
    "search": ("ended/search", "huggingface"),
    "onnx": ("ended/student", "onnx"),
}
FINETUNE = (
    "finetune --task={0} --init_checkpoint=~/start --train_file={0}.train --eval_file={0}.eval "
    "--train_batch_size=16 --learning_rate=0.02 --max_seq_length=16 --output_dir=finetuned/{0}"
)
PREDICT = "predict --checkpoint=finetuned/{0} --input_file={0}.eval --output_file={0}.jsonl"
EMBED = "embed --checkpoint=exports/{0} --input_file=corpus.txt --output_file=vectors.npy"
EMBED_OTHER = "embed --checkpoint=exports/{0} --input_file=corpus.txt --output_file={0}.npy"
PREDICT_ONNX = "predict --checkpoint=exports/onnx --input_file=classify.eval --output_file=onnx.jsonl"

# This program stops a run at step 6. In a comparison, it stops the last trial.
STOPPING_HALFWAY = """
import signal, sys
import bertsmith
from bertsmith.cli import main
is_last_run = sys.argv[1] != "compare"
def stop(stage, done, total, *detail):
    global is_last_run
    if stage == "runs":
        is_last_run = done == total - 1
    if stage == "training" and done >= 6 and is_last_run:
        signal.raise_signal(signal.SIGTERM)
def stopping(options, progress):
    return bertsmith.__getattr__(sys.argv[1])(options, progress=stop)
setattr(bertsmith, sys.argv[1], stopping)
main.main(sys.argv[1:])
"""


def run(command, *, status=0, program=("-m", "bertsmith")):
    with tempfile.TemporaryDirectory() as caches:
        environment = os.environ | {"PYTHONPATH": str(ROOT), "HOME": "."}
        environment |= dict.fromkeys(("KERAS_HOME", "MPLCONFIGDIR", "XDG_CACHE_HOME"), caches)
        # Runs in bfloat16 could not be repeated on another processor. Releases hide it in different ways.
        environment |= {"BERTSMITH_CPU_BFLOAT16": "0", "ONEDNN_MAX_CPU_ISA": "AVX2"}
        done = subprocess.run([sys.executable, *program, *command.split()], env=environment)
    assert done.returncode == status, command


def write_inputs():
    from tests.finetuning import samples
    from tests.formats.models import save_run

    for name in ("corpus.txt", "vocab.txt"):
        shutil.copy(ROOT / "tests/fixtures/data" / name, name)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = {"vocab_size": 86, "max_position_embeddings": 40, "type_vocab_size": 2, "initializer_range": 0.2}
    Path("config.json").write_text(json.dumps(config | sizes, indent=2) + "\n")
    save_run(samples.small_model(hidden_size=8, intermediate_size=16), "start")
    for task, make in zip(TASKS, (samples.table, samples.columns, samples.questions), strict=True):
        Path(f"{task}.train").write_text(make(60, seed=1))
        Path(f"{task}.eval").write_text(make(13, seed=2))
    for suffix in ("train", "eval"):
        _, *rows = Path(f"classify.{suffix}").read_text().splitlines()
        pairs = [row.rpartition("\t")[0] for row in rows]
        Path(f"search.{suffix}").write_text("\n".join(["query\tpassage", *pairs, ""]))
    write_other_encoders(sizes)


def write_other_encoders(sizes):
    """Writes a byte-level tokenizer, and transformers' configs for a RoBERTa and a ModernBERT that use it."""
    import tokenizers

    tokenizer = tokenizers.ByteLevelBPETokenizer()
    special_tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    tokenizer.train(["corpus.txt"], vocab_size=290, special_tokens=special_tokens, show_progress=False)
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    Path("bpe").mkdir()
    tokenizer.save("bpe/tokenizer.json", pretty=False)

    shared = sizes | {"vocab_size": tokenizer.get_vocab_size(), "pad_token_id": 1, "initializer_range": 0.2}
    configs = {
        "roberta": {"num_hidden_layers": 1, "max_position_embeddings": 42, "type_vocab_size": 1},
        "modernbert": {"max_position_embeddings": 40, "global_attn_every_n_layers": 2, "local_attention": 8},
    }
    for name, config in configs.items():
        Path(f"{name}.json").write_text(json.dumps({"model_type": name} | shared | config, indent=2) + "\n")


def write_ended_and_stopped(commands):
    for name, command in commands.items():
        run(f"{command} --output_dir=ended/{name}")
        run(f"{command} --output_dir=stopped/{name}", status=75, program=("-c", STOPPING_HALFWAY))


def write_stored_files():
    for name, command in CREATE.items():
        run(f"{command} --output_file=records/{name}")
    for task in TASKS:
        run(FINETUNE.format(task))
        run(PREDICT.format(task))
    write_ended_and_stopped(TRAIN)
    for name in FORMATS:
        run(f"export --checkpoint=ended/pretrain --export_dir=exports/{name} --format={name}")
    run(EMBED.format("checkpoint"))
    for name, (source, export_format) in OTHER_EXPORTS.items():
        run(f"export --checkpoint={source} --export_dir=exports/{name} --format={export_format}")
        run(PREDICT_ONNX if name == "onnx" else EMBED_OTHER.format(name))
    write_ended_and_stopped(COMPARE)


def forget_this_machine():
    for path in Path().rglob("*.json"):
        text = path.read_text().replace(os.getcwd(), ".")
        path.write_text(re.sub(r'"host": ".*"', '"host": "node1"', text))


@functools.cache
def flags_of(command):
    """Each flag's values and default, as --help gives them."""
    shown = subprocess.check_output([sys.executable, "-m", "bertsmith", command, "--help"], text=True)
    found = re.findall(r"^  --(\w+)=(\S+)(?:  \((.*)\))?$", shown, re.MULTILINE)
    return {name: f"{values} {default}".strip() for name, values, default in found}


def shown_default(field):
    """Returns the default of a dataclass field that is None in the signature.

    Such an option gets its value later. `usual` has the value that it gets unless a run, a recipe or a model
    decides. Releases up to 40138df kept that value under `default`.
    """
    usual = field.metadata.get("usual")
    return field.metadata.get("default") if usual is None else usual


def parameters_of(function):
    """As in a signature: "*" stands before those that need their keyword, and "=" before a default."""
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    defaults = {field.name: shown_default(field) for field in fields}
    found = []
    for each in inspect.signature(function).parameters.values():
        if each.name in defaults and each.default is None:
            each = each.replace(default=defaults[each.name])
        found += ["*"] * (each.kind == each.KEYWORD_ONLY and "*" not in found)
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        is_plain = isinstance(each.default, str | int | float | tuple | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if is_plain else "=..."
        found.append(stars + each.name + default)
    return found


def documented_names():
    """The parameters of each name on the API page, and of the methods that the docs mention."""
    docs = "".join(path.read_text() for path in ROOT.glob("docs/*.md"))
    rows = re.findall(
        r"^\| `(bertsmith[\w.]*)` \| (.*?) \|", (ROOT / "docs/api.md").read_text(), re.MULTILINE
    )
    found = {}
    for module_name, listed in rows:
        module = importlib.import_module(module_name)
        for name in sorted({*re.findall(r"`(\w+)`", listed), *getattr(module, "__all__", ())}):
            value, path = getattr(module, name), f"{module_name}:{name}"
            is_bare = inspect.isclass(value) and not inspect.isfunction(value.__init__)
            found[path] = None if is_bare and not hasattr(value, "_fields") else parameters_of(value)
            is_options = dataclasses.is_dataclass(value) and name.endswith("Options")
            for member in dir(value) if inspect.isclass(value) and not is_options else ():
                is_originals = member.startswith(("get_", "from_", "to_", "convert_", "apply_"))
                if not member.startswith("_") and (is_originals or re.search(rf"[.`]{member}\b", docs)):
                    method = getattr(value, member)
                    found[f"{path}.{member}"] = parameters_of(method) if callable(method) else None
    return found


if __name__ == "__main__":
    from bertsmith.cli.commands import COMMANDS

    Path(sys.argv[1]).mkdir(parents=True)
    interface = {"commands": {name: flags_of(name) for name in COMMANDS}, "names": documented_names()}
    sys.path.insert(0, str(ROOT))
    os.chdir(sys.argv[1])
    Path("interface.json").write_text(json.dumps(interface, indent=1, ensure_ascii=False) + "\n")
    write_inputs()
    write_stored_files()
    forget_this_machine()
