"""The options of `create_data`."""

import dataclasses
import os
from typing import Any, Literal

from bertsmith.errors import BertsmithError
from bertsmith.options import REQUIRED, option
from bertsmith.text.corpus import CorpusOptions
from bertsmith.text.vocabulary import Casing

ChineseWords = Literal["auto", "jieba", "spaces", "characters"]

# These say where things are and who does the work. They never change a record.
_PLACES = {"input_file", "output_file", "vocab_file", "num_workers", "dask_scheduler", "scratch_dir"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CreateDataOptions(CorpusOptions):
    output_file: str = option(REQUIRED, "Where the records go. A comma list shares them out evenly.")
    vocab_file: str = option(REQUIRED, "A vocab.txt, a model's folder, or a name on the Hugging Face hub.")
    do_lower_case: bool | None = option(
        None, "Lower-case the text. By default, what came with the vocabulary, or else true."
    )
    strip_accents: bool | None = option(None, "Remove accents. By default, whenever text is lower-cased.")

    max_seq_length: int = option(
        128, "Tokens in a record, [CLS] and [SEP] included.", minimum=5, maximum=32768
    )
    dupe_factor: int = option(10, "Passes over the corpus, each with new pairs and masks.", minimum=1)
    short_seq_prob: float = option(0.1, "The chance of aiming for a shorter record.", minimum=0, maximum=1)
    next_sentence_prediction: bool = option(
        True, "Pair two segments. If false, a record is one run of sentences, and training drops that loss."
    )
    random_seed: int = option(12345, "The same text, options and seed give the same bytes.")

    masked_lm_prob: float = option(0.15, "The share of tokens to predict.", minimum=0, maximum=1)
    max_predictions_per_seq: int = option(
        20, "The most tokens to predict a record.", minimum=1, maximum=32768
    )
    mask_token_prob: float = option(0.8, "The share of those shown as [MASK].", minimum=0, maximum=1)
    random_token_prob: float = option(
        0.1, "The share shown as a random token. The rest are left as they are.", minimum=0, maximum=1
    )
    do_whole_word_mask: bool = option(False, "Mask all the pieces of a word together.")
    max_ngram_size: int = option(1, "Mask spans of up to this many whole words.", minimum=1, maximum=32)
    chinese_words: ChineseWords = option(
        "auto",
        "What a whole word is in Chinese: what rjieba finds, what spaces separate in a segmented corpus, "
        "or each character. `auto` chooses from the first lines of the files.",
    )

    num_shards: int | None = option(
        None, "Write each output as this many NAME-00000-of-0000N files.", minimum=1, maximum=99999
    )
    compression: Literal["none", "gzip"] = option("none", "Compress the shards.")
    num_workers: int | None = option(
        None, "The most processes to use. By default, the CPUs that this job is allowed.", minimum=1
    )
    dask_scheduler: str | None = option(
        None, "Run on a Dask cluster with a shared file system: its scheduler's address or scheduler file."
    )
    scratch_dir: str | None = option(None, "A folder for work in progress. By default, the output's folder.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mask_token_prob + self.random_token_prob > 1 + 1e-9:
            raise BertsmithError(
                f"--mask_token_prob={self.mask_token_prob} and --random_token_prob={self.random_token_prob} "
                "add up to more than 1. Lower one of them."
            )
        if not self.outputs:
            raise BertsmithError("--output_file is empty. Name the file that the records should go to.")

    @property
    def outputs(self) -> list[str]:
        return [os.path.expanduser(name) for name in map(str.strip, self.output_file.split(",")) if name]

    @property
    def masks_words(self) -> bool:
        return self.do_whole_word_mask or self.max_ngram_size > 1

    def choose_casing(self, known: Casing | None) -> Casing:
        """Options that are given win over the casing that came with the vocabulary."""
        casing = known or Casing()
        if self.do_lower_case not in (None, casing.do_lower_case):
            casing = Casing(not casing.do_lower_case)
        return casing if self.strip_accents is None else Casing(casing.do_lower_case, self.strip_accents)

    def recipe(self) -> dict[str, Any]:
        """The options on which the records depend."""
        return {name: value for name, value in dataclasses.asdict(self).items() if name not in _PLACES}
