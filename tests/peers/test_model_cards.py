"""The program on an export's card gives what `predict` does, in an environment with only what it imports."""

import json

import pytest

import bertsmith
from tests.formats.cards import CASES, assert_predicted, program_in
from tests.formats.models import random_model, save_run
from tests.peers.environments import run_peer

RUNNER = """
import json, sys
found = {}
for name, (program, rows) in json.load(open(sys.argv[1])).items():
    exec(program, scope := {})
    found[name] = [scope["predict"](*row.values()) for row in rows]
print(json.dumps(found))
"""
PEER_OF = {"huggingface": "transformers", "onnx": "serving"}


@pytest.fixture(scope="module", params=PEER_OF)
def ran(request, tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("cards"), {}
    for name, (task, rows, _) in CASES.items():
        run = save_run(random_model(task), root / f"{name}-run")
        bertsmith.export(
            bertsmith.ExportOptions(checkpoint=run, export_dir=root / name, format=request.param)
        )
        jobs[name] = program_in(root / name), rows
    (root / "jobs").write_text(json.dumps(jobs))
    return root, json.loads(run_peer(PEER_OF[request.param], "-c", RUNNER, root / "jobs").splitlines()[-1])


@pytest.mark.parametrize("name", CASES)
def test_the_cards_program_predicts_as_we_do(ran, name, tmp_path):
    root, theirs = ran
    assert_predicted(theirs[name], name, root / name, tmp_path)
