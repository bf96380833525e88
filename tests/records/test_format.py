"""Our TFRecord bytes against TensorFlow's own reader and writer."""

import gzip

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from bertsmith.errors import BertsmithError
from bertsmith.records import tfrecord
from bertsmith.records.schema import FEATURES
from bertsmith.records.serializing import encode_records
from tests.data.support import FIXTURES, read

ORIGINAL = FIXTURES / "original.tfrecord"


def read_with_tensorflow(path, compression=""):
    records = tf.compat.v1.io.tf_record_iterator(str(path), compression)
    return [tf.train.Example.FromString(record).features.feature for record in records]


def layout(example):
    kinds = {name: feature.WhichOneof("kind") for name, feature in example.items()}
    return {name: (kind, len(getattr(example[name], kind).value)) for name, kind in kinds.items()}


@given(
    count=st.integers(1, 9),
    shapes=st.lists(
        st.tuples(st.sampled_from([1, 2, 40, 110, 6000]), st.integers(-1, 31)), min_size=1, max_size=4
    ),
)
def test_tensorflow_reads_whatever_is_encoded(tmp_path_factory, count, shapes):
    rng, features = np.random.default_rng(count), {}
    for index, (width, bits) in enumerate(shapes):
        # Rows of small values beside rows of large ones, so that their headers differ in length.
        limits = 1 << rng.integers(0, max(bits, 0) + 1, (count, 1))
        values = (
            rng.random((count, width), np.float32) if bits < 0 else rng.integers(limits, size=(count, width))
        )
        features[f"feature_{index}"] = values
    path = tmp_path_factory.getbasetemp() / "encoded"
    path.write_bytes(encode_records(features))
    examples = read_with_tensorflow(path)
    for name, values in features.items():
        found = [list(each[name].int64_list.value or each[name].float_list.value) for each in examples]
        assert found == values.tolist()


def test_the_originals_records_decode_as_in_tensorflow_and_encode_to_their_size():
    features, examples = read(ORIGINAL), read_with_tensorflow(ORIGINAL)
    for name in FEATURES:
        expected = [list(each[name].int64_list.value or each[name].float_list.value) for each in examples]
        assert features[name].tolist() == expected
    assert len(encode_records(features)) == ORIGINAL.stat().st_size


def test_records_have_the_originals_features(create, tmp_path):
    create(max_seq_length=32, max_predictions_per_seq=5)
    expected = layout(read_with_tensorflow(ORIGINAL)[0])
    assert all(layout(example) == expected for example in read_with_tensorflow(tmp_path / "out" / "train"))


def test_a_gzip_shard_of_many_members_holds_the_plain_one(corpus, small_tasks, tmp_path):
    corpus.create(tmp_path / "plain")
    summary = corpus.create(tmp_path / "packed", compression="gzip")
    assert gzip.decompress((tmp_path / "packed").read_bytes()) == (tmp_path / "plain").read_bytes()
    records = tf.data.TFRecordDataset(str(tmp_path / "packed"), "GZIP")
    assert sum(map(len, records.batch(1000))) == summary.records


def test_a_plain_file_that_begins_like_gzip(tmp_path):
    with tf.io.TFRecordWriter(path := str(tmp_path / "records")) as writer:
        writer.write(record := bytes(0x8B1F))
    assert list(tfrecord.read_records(path, check_crc=True)) == [record]


@given(place=st.integers(0, ORIGINAL.stat().st_size - 1), bit=st.integers(0, 7))
def test_any_flipped_bit_is_noticed(tmp_path_factory, place, bit):
    data, path = bytearray(ORIGINAL.read_bytes()), tmp_path_factory.getbasetemp() / "flipped"
    data[place] ^= 1 << bit
    path.write_bytes(data)
    with pytest.raises(BertsmithError, match="flipped is"):
        list(tfrecord.read_records(str(path), check_crc=True))
