"""The options of `prepare`, and what to say of those that had no effect."""

import dataclasses
import logging
from typing import Any

from bertsmith.errors import BertsmithError
from bertsmith.jobs.workers import WorkerOptions
from bertsmith.options import REQUIRED, PathList, PathName, option
from bertsmith.readers.documents import DocumentOptions

logger = logging.getLogger(__name__)

DEFAULT_HELDOUT_FRACTION = 0.01

_TABLES = {"jsonl", "csv", "tsv", "parquet"}
_ALL_FORMATS = _TABLES | {"text", "html", "xml", "conll", "wikiextractor", "wikitext"}
# Each of these flags has an effect only on input in some formats.
_FORMATS_OF_FLAG = {
    "column_names": {"csv", "tsv"},
    "skip_bad_lines": _TABLES,
    "hard_wrapped": _TABLES | {"text"},
    "language": _ALL_FORMATS - {"conll"},
    "input_encoding": _ALL_FORMATS - {"parquet"},
    "on_bad_bytes": _ALL_FORMATS - {"parquet"},
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class PrepareOptions(WorkerOptions, DocumentOptions):
    """Turn raw text into a corpus with one sentence a line.

    bertsmith prepare --input_file=my_text --output_file=corpus.txt --heldout_file=heldout.txt
    """

    output_file: PathName = option(
        REQUIRED, "The corpus to write. It is compressed if it ends in .gz, .bz2, .xz or .zst."
    )
    num_shards: int | None = option(
        None,
        "Make --output_file a folder of up to this many files. Other commands take it by the same name.",
        minimum=1,
        maximum=99999,
    )
    language: str = option(
        "en", "The code of the language whose abbreviations to know. en suits Chinese too."
    )
    deduplicate: bool = option(
        False,
        "Drop the long sentences that repeat an earlier one, but for case and spacing, and the documents "
        "that are mostly repeats.",
    )
    exclude_file: PathList | None = option(
        None, "A task's files, such as its test set. The corpus loses the text that they contain."
    )
    sample_fraction: float | None = option(
        None,
        "Keep only this share of the documents, for a pilot run. A larger sample contains a smaller one.",
    )
    heldout_file: PathName | None = option(None, "Where to set whole documents aside for evaluation.")
    heldout_fraction: float | None = option(
        None, f"The share of documents to set aside; {DEFAULT_HELDOUT_FRACTION} if not given."
    )
    random_seed: int = option(
        12345, "Decides, along with their text, which documents are sampled and which are set aside."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample_fraction is not None and not 0 < self.sample_fraction <= 1:
            raise BertsmithError(
                f"--sample_fraction is {self.sample_fraction}, but must be between 0 and 1, like 0.05."
            )
        if self.heldout_fraction is not None:
            if not 0 < self.heldout_fraction < 1:
                raise BertsmithError(
                    f"--heldout_fraction is {self.heldout_fraction}, but must be between 0 and 1, like 0.05."
                )
            if not self.heldout_file:
                raise BertsmithError("--heldout_fraction needs --heldout_file, to put those documents in.")

    @property
    def looks_for_repeats(self) -> bool:
        return self.deduplicate or bool(self.heldout_file)

    def recipe(self) -> dict[str, Any]:
        """Returns the options on which the corpus depends."""
        about_workers = {field.name for field in dataclasses.fields(WorkerOptions)}
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in about_workers}


def check_unused_flags(options: PrepareOptions, formats: set[str]) -> None:
    """Warns of each flag that was given, and had no effect on input in these formats."""
    defaults = PrepareOptions(input_file=options.input_file, output_file=options.output_file)
    on_format = (
        f"on input in the format {' or '.join(sorted(formats))}. If that is wrong, give --input_format"
    )
    if options.chosen_column != defaults.chosen_column and not formats & (_TABLES | {"conll", "xml"}):
        problem = f"--text_column has no effect {on_format}."
        if options.input_format == "auto":  # The other columns would be in the corpus.
            raise BertsmithError(f"{problem} If it is right, leave the flag out.")
        logger.warning(problem)
    reasons = {flag: on_format for flag, own in _FORMATS_OF_FLAG.items() if not own & formats}
    if options.document_boundary == "line":
        reasons["hard_wrapped"] = "with --document_boundary=line"
    if not options.heldout_file and not options.sample_fraction:
        reasons["random_seed"] = "without --heldout_file or --sample_fraction"
    for flag, reason in reasons.items():
        if getattr(options, flag) != getattr(defaults, flag):
            logger.warning(f"--{flag} has no effect {reason}.")
