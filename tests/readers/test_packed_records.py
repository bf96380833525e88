import pytest
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.records.schema import decode_records

UNPACKED = {"input_ids": [2, 3, 2, 3], "input_mask": [1] * 4, "segment_ids": [0] * 4}


@pytest.mark.parametrize(
    "features",
    [
        UNPACKED | {"input_mask": [1, 1, 2, 2]},
        UNPACKED | {"next_sentence_labels": [0, 1]},
        {f"packed_{name}": values for name, values in UNPACKED.items()},
    ],
)
def test_packed_records_are_named_as_such(features):
    listed = {name: {"int64_list": {"value": values}} for name, values in features.items()}
    record = tf.train.Example(features={"feature": listed}).SerializeToString()
    with pytest.raises(BertsmithError, match=r"theirs holds packed records.*unpacked ones are needed"):
        decode_records([record], "theirs")
