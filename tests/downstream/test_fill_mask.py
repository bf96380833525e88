import numpy as np
import pytest

from bertsmith.downstream.fill_mask import fill_mask
from tests.formats.models import TASKS, VOCABULARY, random_model, reference, save_run, softmax


def test_each_mask_gets_the_likeliest_pieces(model):
    logits = reference(model, "[CLS] the [MASK] sat [SEP] on [MASK] . [SEP]").masked_lm_logits
    masks = fill_mask(model, "The [MASK] sat", "on[MASK].", top_k=3)
    for candidates, expected in zip(masks, softmax(logits)[[2, 6]], strict=True):
        best = np.argsort(-expected)[:3]
        assert [candidate.token for candidate in candidates] == [VOCABULARY.tokens[i] for i in best]
        assert [candidate.probability for candidate in candidates] == pytest.approx(expected[best], abs=1e-5)


def test_rows_that_pad_the_vocabulary_are_no_candidates():
    (candidates,) = fill_mask(random_model(vocab_size=128, without=["pooler"]), "[MASK]", top_k=1000)
    assert sorted(candidate.token for candidate in candidates) == sorted(VOCABULARY.tokens)


def test_the_command_prints_a_table_for_each_mask(cli, run):
    lines = cli("fill-mask", "[MASK] cat [MASK]", checkpoint=run, top_k=1).out.splitlines()
    (first,), (second,) = fill_mask(run, "[MASK] cat [MASK]", top_k=1)
    assert [line.split() for line in lines] == [
        ["[MASK]", "1", "probability"],
        [first.token, f"{first.probability:.4f}"],
        [],
        ["[MASK]", "2", "probability"],
        [second.token, f"{second.probability:.4f}"],
    ]


@pytest.mark.parametrize(
    ("settings", "text", "message"),
    [
        ({}, "the [mask]", "Write [MASK], in capitals"),
        ({}, "cat " * 22 + "[MASK]", "has 25 tokens"),
        ({"task": TASKS["tag"]}, "[MASK]", "has no masked-LM head"),
    ],
)
def test_refusals(settings, text, message, cli, tmp_path):
    run = save_run(random_model(**settings), tmp_path)
    assert message in cli("fill-mask", text, checkpoint=run, status=1).err
