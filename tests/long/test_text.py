"""Every code point, and the released vocabularies on real text."""

import huggingface_hub
import pytest

from tests.long.corpus import real_lines
from tests.peers import test_text as parity


@pytest.mark.parametrize("do_lower_case", [True, False])
def test_every_code_point(do_lower_case, tmp_path):
    characters = parity.comparable_characters()
    assert len(characters) > 1_090_000
    parity.check_characters(characters, do_lower_case, tmp_path)


@pytest.mark.parametrize("name", ["uncased", "cased", "chinese", "multilingual-cased"])
def test_released_vocabularies_on_real_text(name, tmp_path):
    lines = real_lines()
    vocab_file = huggingface_hub.hf_hub_download(f"google-bert/bert-base-{name}", "vocab.txt")
    do_lower_case = name in ("uncased", "chinese")
    expected = parity.original_ids(vocab_file, do_lower_case, lines, tmp_path)
    parity.assert_every_path_gives(expected, vocab_file, do_lower_case, lines)
