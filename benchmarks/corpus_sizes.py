"""Adapts a model with default flags on more and more of a text, and scores it on other text of that kind.

python -m benchmarks.corpus_sizes FOLDER MODEL TEXT OTHER_TEXT KILOBYTES...

Each run trains on the first KILOBYTES of TEXT. OTHER_TEXT only gives the reported loss: the learning rate is
chosen on the part that create-data sets aside. Finished runs are kept in FOLDER, and not repeated.
"""

import argparse
from pathlib import Path

from benchmarks.measuring import BERTSMITH, measure
from bertsmith.formats.held_out_loss import loss_changes
from bertsmith.runs.summary import summarize_run


def write_beginning(text, kilobytes, path):
    with open(text, "rb") as file:
        path.write_bytes(b"".join(file.readlines(1000 * kilobytes)))


def adapt(folder, model, text, other_records):
    measure(*BERTSMITH, "create-data", input_file=text, vocab_file=model, output_file=folder / "train")
    run = folder / "run"
    cost = measure(
        *BERTSMITH,
        "pretrain",
        init_checkpoint=model,
        input_file=folder / "train",
        eval_file=other_records,
        output_dir=run,
    )
    settings = summarize_run(str(run))["settings"]
    steps = settings["num_train_steps"]
    change = loss_changes(str(run), steps)[""]
    return f"rate {settings['learning_rate']:8.2g}{steps:6} steps{cost.seconds:6.0f} s   {change}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("model")
    parser.add_argument("text")
    parser.add_argument("other_text")
    parser.add_argument("kilobytes", type=int, nargs="+")
    arguments = parser.parse_args()

    other_records = arguments.folder / "other"
    measure(
        *BERTSMITH,
        "create-data",
        input_file=arguments.other_text,
        vocab_file=arguments.model,
        output_file=other_records,
        hold_out=False,
    )
    for kilobytes in arguments.kilobytes:
        folder = arguments.folder / f"{kilobytes}kB"
        folder.mkdir(exist_ok=True)
        write_beginning(arguments.text, kilobytes, folder / "text.txt")
        result = adapt(folder, arguments.model, folder / "text.txt", other_records)
        print(f"{kilobytes:7,} kB   {result}", flush=True)


if __name__ == "__main__":
    main()
