"""A server may have an older ONNX Runtime than the one that checked the export."""

import json

import numpy as np
import pytest

from bertsmith.formats.onnx.encoders import build
from tests.formats.encoders import inputs_for, random_encoder, task_logits
from tests.formats.models import TASKS, VOCABULARY
from tests.peers.environments import run_peer

RUNNER = """
import json, sys
import numpy, onnxruntime
inputs = {name: numpy.array(rows) for name, rows in json.loads(sys.argv[2]).items()}
print(json.dumps(onnxruntime.InferenceSession(sys.argv[1]).run(["logits"], inputs)[0].tolist()))
"""


@pytest.mark.parametrize(("kind", "settings"), [("distilbert", {}), ("modernbert", {"local_attention": 4})])
def test_every_row_of_a_padded_batch_gets_our_logits(kind, settings, tmp_path):
    model = random_encoder(kind, VOCABULARY, TASKS["classify"], **settings)
    build(model).save(str(tmp_path / "model.onnx"))
    inputs = inputs_for(
        model, ["The cat sat on the mat.", "dogs ran", "a cat"], ["A dog ran.", "the cat", "sat"]
    )
    theirs = {"input_ids": inputs["input_ids"].tolist(), "attention_mask": inputs["input_mask"].tolist()}
    printed = run_peer("serving", "-c", RUNNER, tmp_path / "model.onnx", json.dumps(theirs))
    np.testing.assert_allclose(json.loads(printed), task_logits(model, inputs)[:, 0], atol=1e-4)
