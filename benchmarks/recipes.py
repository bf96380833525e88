"""Trains from scratch with both recipes, and compares held-out loss against wall time.

python -m benchmarks.recipes FOLDER TRAINING_TEXT HELDOUT_TEXT RUN... [--plot=FILE]

A RUN is RECIPE,STEPS and then any flags of `pretrain`: original,10000,learning_rate=1e-3 or fast,1600.
Finished runs are kept in FOLDER, and not repeated. Ratios are to the best run of the original recipe.
"""

import argparse
import json
import shutil
import time
from pathlib import Path

from benchmarks.measuring import BERTSMITH, measure, read_history


def make_inputs(folder, arguments):
    if (folder / "heldout").exists():
        return
    size = {"vocab_size": arguments.vocab_size, "model_size": arguments.model_size}
    measure(*BERTSMITH, "vocab", input_file=arguments.training_text, output_dir=folder / "vocab", **size)
    create_data = (*BERTSMITH, "create-data", "--hold_out=false", f"--vocab_file={folder / 'vocab'}")
    measure(*create_data, input_file=arguments.training_text, output_file=folder / "training", num_shards=8)
    measure(*create_data, input_file=arguments.heldout_text, output_file=folder / "heldout", dupe_factor=1)


def train(folder, run, eval_every_steps):
    """Returns (seconds since the process began, held-out masked-LM loss) pairs. The last is at its end."""
    output_dir = folder / run.replace(",", "_")
    if not (result := output_dir / "curve.json").exists():
        recipe, steps, *flags = run.split(",")
        warmup = [f"num_warmup_steps={int(steps) // 10}"] * (recipe == "original")
        shutil.rmtree(output_dir, ignore_errors=True)
        began = time.time()
        cost = measure(
            *BERTSMITH,
            "pretrain",
            *(f"--{flag}" for flag in warmup + flags),
            recipe=recipe,
            do_train=True,
            num_train_steps=steps,
            bert_config_file=folder / "vocab/bert_config.json",
            input_file=folder / "training",
            eval_file=folder / "heldout",
            eval_every_steps=eval_every_steps,
            eval_batch_size=64,
            max_eval_steps=0,
            keep_checkpoint_max=1,
            output_dir=output_dir,
        )
        evaluations = read_history(output_dir, "eval")
        times = [entry["time"] - began for entry in evaluations[:-1]] + [cost.seconds]
        result.write_text(
            json.dumps([[t, e["masked_lm_loss"]] for t, e in zip(times, evaluations, strict=True)])
        )
    return json.loads(result.read_text())


def draw(curves, baseline, path):
    from matplotlib.figure import Figure

    figure = Figure((7, 3.8), dpi=120, layout="constrained")
    panel = figure.add_subplot(xlabel="minutes of wall time", ylabel="held-out masked-LM loss")
    for run, curve in curves.items():
        recipe, steps, *flags = run.split(",")
        label = ", ".join([recipe, f"{int(steps):,} steps", *flags])
        panel.plot([t / 60 for t, _ in curve], [loss for _, loss in curve], marker=".", label=label)
    panel.axhline(baseline, color="grey", linestyle=":")
    panel.set_xlim(left=0)
    panel.grid(alpha=0.3)
    panel.legend(fontsize=8)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("training_text")
    parser.add_argument("heldout_text")
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--model_size", default="tiny")
    parser.add_argument("--vocab_size", default=8000)
    parser.add_argument("--eval_every_steps", default=500)
    parser.add_argument("--plot")
    arguments = parser.parse_args()

    make_inputs(arguments.folder, arguments)
    curves = {run: train(arguments.folder, run, arguments.eval_every_steps) for run in arguments.runs}
    ends = {run: curve[-1] for run, curve in curves.items()}
    originals = [end for run, end in ends.items() if run.startswith("original")]
    baseline_seconds, baseline_loss = min(originals or ends.values(), key=lambda end: end[1])
    for run, (seconds, loss) in ends.items():
        print(f"{run:50}loss {loss:6.3f}{seconds:7.0f} s{seconds / baseline_seconds:7.2f} of the time")
    if arguments.plot:
        draw(curves, baseline_loss, arguments.plot)


if __name__ == "__main__":
    main()
