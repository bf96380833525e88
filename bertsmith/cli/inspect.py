"""`bertsmith inspect`."""

import dataclasses
import json
import os

from rich.filesize import decimal
from rich.text import Text

from bertsmith import files
from bertsmith.cli import runtime, terminal
from bertsmith.data import inspection
from bertsmith.data.manifest import Shard
from bertsmith.data.record_set import RecordSet, open_records
from bertsmith.errors import BertsmithError

OPTIONS = inspection.InspectOptions


def run(options: inspection.InspectOptions) -> None:
    path = os.path.expanduser(options.input_file)
    if files.is_remote(path):
        runtime.start_tensorflow()
    if any(files.exists(os.path.join(path, name)) for name in ("metrics.jsonl", "checkpoint")):
        from bertsmith.cli import inspect_run

        inspect_run.run(path, plot=options.plot, as_json=options.json)
        return
    if options.plot:
        raise BertsmithError(f"--plot draws a training run, and {path} holds none. Give its --output_dir.")

    records = open_records(options.input_file)
    vocabulary = records.vocabulary
    if options.vocab_file:
        from bertsmith.formats.sources import find_vocabulary

        vocabulary, _ = find_vocabulary(options.vocab_file)
    if options.verify:
        with terminal.progress() as progress:
            inspection.verify(records, progress)
    statistics = inspection.measure(records, vocabulary, options.max_records)
    examples = inspection.read_examples(records.shards[0].path, options.num_examples, vocabulary)

    if options.json:
        report = {
            "format_version": 1,
            "records": records.count,
            "max_seq_length": records.max_seq_length,
            "max_predictions_per_seq": records.max_predictions_per_seq,
            "next_sentence_prediction": records.has_next_sentence,
            "vocab_size": len(vocabulary) if vocabulary else None,
            "casing": vars(records.casing) if records.casing else None,
            "verified": options.verify,
            **dataclasses.asdict(statistics),
            "shards": list(map(vars, records.shards)),
            "examples": list(map(vars, examples)),
        }
        print(json.dumps(report, indent=2))
        return
    print_examples(examples, has_pairs=records.has_next_sentence)
    terminal.print_facts(_facts(records, statistics) | ({"verified": "all intact"} if options.verify else {}))


def print_examples(examples: list[inspection.Example], *, has_pairs: bool) -> None:
    """A token to predict is written `shown→label`, so that it stands out in a log file too."""
    for number, example in enumerate(examples, 1):
        label = " (random next)" if example.is_random_next else " (actual next)"
        terminal.stdout.print(Text(f"record {number}{label if has_pairs else ''}", "bold"))
        words = [
            terminal.plain(token, "magenta") + terminal.plain(f"→{example.labels[position]}", "green")
            if position in example.labels
            else terminal.plain(token, "cyan" if token in ("[CLS]", "[SEP]") else "")
            for position, token in enumerate(example.tokens)
        ]
        terminal.stdout.print(Text(" ").join(words), end="\n\n")


def describe_files(shards: tuple[Shard, ...]) -> str:
    return f"{len(shards):,} file{'s' * (len(shards) > 1)}, {decimal(sum(shard.size for shard in shards))}"


def _facts(records: RecordSet, found: inspection.Statistics) -> dict[str, str]:
    facts = {"records": f"{records.count:,} in {describe_files(records.shards)}"}
    if found.sampled_records < records.count:
        facts["sample"] = f"{found.sampled_records:,} records; --max_records=0 reads all"
    if records.vocabulary and records.casing:
        case = "lower-cased" if records.casing.do_lower_case else "cased"
        accents = "stripped" if records.casing.strip_accents else "kept"
        facts["vocabulary"] = f"{len(records.vocabulary):,} tokens, {case}, accents {accents}"
    facts["length"] = (
        f"mean {found.mean_length:.1f} of {records.max_seq_length}; shortest {found.min_length}, "
        f"median {found.median_length}, longest {found.max_length}"
    )
    facts["padding"] = f"{found.padding_share:.1%}"
    facts["predictions"] = (
        f"mean {found.mean_predictions:.1f} of {records.max_predictions_per_seq}; "
        f"{found.masked_share:.1%} of tokens"
    )
    facts["shown as"] = f"{found.unchanged_share:.1%} unchanged"
    if found.unknown_share is None:
        facts["[UNK]"] = "not known; give --vocab_file for this, the [MASK] share and readable examples"
    else:
        facts["shown as"] += f", {found.mask_token_share:.1%} [MASK], {found.random_token_share:.1%} random"
        facts["[UNK]"] = f"{found.unknown_share:.2%} of tokens"
    facts["random next"] = f"{found.random_next_share:.1%}" if records.has_next_sentence else "no pairs"
    return facts
