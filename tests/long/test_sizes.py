"""Each architecture at each full `--model_size`, through each format that holds it."""

import shutil

import pytest

from tests.formats.test_sizes import KINDS_AND_FORMATS, SIZES, assert_survives_export, config_of


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("kind", "format"), KINDS_AND_FORMATS)
def test_a_model_of_full_size_survives_its_export(kind, format, size, tmp_path):
    try:
        assert_survives_export(config_of(kind, size), format, tmp_path)
    finally:
        shutil.rmtree(tmp_path)  # A large model leaves over 5 GB.
