"""Chooses how often to pass over a corpus, and works out the disk that its records will take."""

import logging
import math

from rich.filesize import decimal

from bertsmith.data.settings import Settings
from bertsmith.errors import counted

logger = logging.getLogger(__name__)

MAX_PASSES = 10
# Training draws new masks, so a further pass adds only other pairs. That is worth about 2 GB of records.
_TOKENS_IN_ALL_PASSES = 250_000_000
# These are the shares of a record's length that it takes from the corpus. A random segment takes none.
_SHARE_TAKEN_WITH_PAIRS = 0.75
_SHARE_TAKEN_WITHOUT_PAIRS = 0.85
_BYTES_OF_NAMES_AND_FRAMING = 190


def default_passes(tokens: int) -> int:
    """Returns ten passes for up to 25 million tokens, and one for over 125 million."""
    return min(max(_TOKENS_IN_ALL_PASSES // tokens, 1), MAX_PASSES)


def estimate_bytes(settings: Settings, *, tokens: int, documents: int) -> tuple[int, int]:
    """Returns about how large the uncompressed records will be, and the most that scratch files add."""
    length = settings.max_seq_length
    if settings.next_sentence_prediction:
        # A document's end gives about one record more, which a random segment fills.
        records_per_pass = tokens / (_SHARE_TAKEN_WITH_PAIRS * length) + documents
        filled: float = length
    else:
        # A short document has a record to itself, and a longer one leaves its last record half empty.
        records_per_pass = max(documents, tokens / (_SHARE_TAKEN_WITHOUT_PAIRS * length) + documents / 2)
        filled = tokens / records_per_pass
    records = settings.passes * records_per_pass
    # A place has a byte in each of three features, and an id needs a second. A prediction takes seven.
    record_bytes = 3 * length + filled + 7 * settings.max_predictions_per_seq + _BYTES_OF_NAMES_AND_FRAMING
    output = records * record_bytes
    # Scratch holds the tokens, the unmasked rows, and the parts of the shard that is being joined.
    shards = len(settings.outputs) * (settings.num_shards or 1)
    scratch = 4 * tokens + 2 * length * records + output / shards
    return math.ceil(output), math.ceil(scratch)


def log_plan(settings: Settings, *, was_chosen: bool, tokens: int, documents: int) -> None:
    output, scratch = estimate_bytes(settings, tokens=tokens, documents=documents)
    passes = "1 pass" if settings.passes == 1 else f"{settings.passes:,} passes"
    reason = ", chosen by the corpus's size (--dupe_factor)" if was_chosen else ""
    compression = " before compression" if settings.shard_compression else ""
    logger.info(
        f"Making {passes} over {counted(tokens, 'token')}{reason}. The records will take about "
        f"{decimal(output)}{compression}, and the job needs about {decimal(scratch)} more while it runs."
    )
