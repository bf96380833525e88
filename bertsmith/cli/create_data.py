"""`bertsmith create-data`, which is also create_pretraining_data.py."""

import time

from bertsmith import files
from bertsmith.cli import runtime, terminal
from bertsmith.cli.inspect import describe_files, print_examples
from bertsmith.data.inspection import read_examples
from bertsmith.data.job import create_data
from bertsmith.data.options import CreateDataOptions
from bertsmith.formats.sources import find_vocabulary

OPTIONS = CreateDataOptions


def run(options: CreateDataOptions) -> None:
    began = time.monotonic()
    paths = f"{options.input_file},{options.output_file},{options.vocab_file}".split(",")
    if any(files.is_remote(path.strip()) for path in paths):
        runtime.start_tensorflow()
    vocabulary, casing = find_vocabulary(options.vocab_file)
    with terminal.progress() as progress:
        summary = create_data(options, vocabulary=vocabulary, casing=casing, progress=progress)

    first, *others = summary.shards
    print_examples(read_examples(first.path, 2, vocabulary), has_pairs=options.next_sentence_prediction)
    facts = {
        "corpus": f"{summary.documents:,} documents, {summary.sentences:,} sentences, "
        f"{summary.tokens:,} tokens ({summary.unknown_share:.2%} [UNK])",
        "records": f"{summary.records:,} in {describe_files(summary.shards)}",
        "length": f"mean {summary.mean_length:.1f} of {options.max_seq_length}",
        "predictions": f"mean {summary.mean_predictions:.1f} of {options.max_predictions_per_seq}",
        "random next": f"{summary.random_next_share:.1%}" if options.next_sentence_prediction else "no pairs",
        "truncation": f"{summary.truncated_share:.1%} of tokens lost in each pass",
        "wrote": first.path + (f" to {others[-1].path}" if others else ""),
        "time": f"{time.monotonic() - began:.1f} s",
    }
    terminal.print_facts(facts)
