"""The options of `create_data`."""

import dataclasses
from typing import Literal

from bertsmith.data.corpus_files import CorpusOptions
from bertsmith.errors import BertsmithError
from bertsmith.jobs.workers import WorkerOptions
from bertsmith.options import REQUIRED, PathList, PathName, option
from bertsmith.records.masking import MaskingOptions
from bertsmith.text.casing import CasingOptions

DEFAULT_MAX_SEQ_LENGTH = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class CreateDataOptions(WorkerOptions, MaskingOptions, CasingOptions, CorpusOptions):
    """Turn a corpus into masked TFRecords (create_pretraining_data.py).

    bertsmith create-data --input_file=corpus.txt --vocab_file=vocab --output_file=records/train
    """

    output_file: PathList = option(REQUIRED, "Where the records go. A comma list shares them out evenly.")
    vocab_file: PathName = option(REQUIRED, "A vocab.txt, a model's folder or a hub name.")

    max_seq_length: int | None = option(
        None,
        "Tokens in a record, with [CLS] and [SEP]. The default is at most the model's positions.",
        usual=DEFAULT_MAX_SEQ_LENGTH,
        minimum=5,
        maximum=32768,
    )
    dupe_factor: int | None = option(
        None,
        "Passes over the corpus, each with new pairs and masks. By default ten for up to 25 million tokens, "
        "and fewer for more, down to one.",
        minimum=1,
        maximum=100_000,
    )
    short_seq_prob: float = option(0.1, "The chance of aiming for a shorter record.", minimum=0, maximum=1)
    next_sentence_prediction: bool | None = option(
        None,
        "Pair two segments. If false, a record is one run of sentences, and training drops that loss. "
        "By default true, unless the documents are mostly single sentences.",
    )
    hold_out: bool = option(
        True, "Set a small part of the text aside as NAME.heldout, on which `pretrain` measures the model."
    )
    max_unknown_share: float = option(
        0.1, "Stop if more than this share of the tokens are [UNK].", minimum=0, maximum=1
    )
    random_seed: int = option(12345, "The same text, options and seed give the same bytes.")

    chinese_words: Literal["auto", "jieba", "spaces", "characters"] = option(
        "auto",
        "What a whole word is in Chinese: what rjieba finds, what spaces separate in a segmented corpus, "
        "or each character. `auto` chooses from the first lines of the files.",
    )

    num_shards: int | None = option(
        None, "Write each output as this many NAME-00000-of-0000N files.", minimum=1, maximum=99999
    )
    compression: Literal["none", "gzip"] = option("none", "Compress the shards.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.outputs:
            raise BertsmithError("--output_file is empty. Name the file that the records should go to.")

    @property
    def outputs(self) -> list[str]:
        """Returns the names in `output_file`."""
        return [name for name in self.output_file.split(",") if name]


@dataclasses.dataclass(frozen=True, kw_only=True)
class OriginalCreateDataOptions(CreateDataOptions):
    """The options of create_pretraining_data.py, which puts all the text in its outputs as the original does.

    python create_pretraining_data.py --input_file=corpus.txt --vocab_file=vocab.txt --output_file=train
    """

    dupe_factor: int | None = option(
        10, "Passes over the corpus, each with new pairs and masks.", minimum=1, maximum=100_000
    )
    hold_out: bool = option(False, "Set a small part of the text aside as NAME.heldout.")
