"""Other people's tokenizers and sentence models, and our exports of them, beside their own libraries."""

import json

import numpy as np
import pytest

import bertsmith
from bertsmith.downstream.embed import embed
from bertsmith.formats.loading import load_model
from tests.formats import foreign
from tests.formats.foreign import LINES, NORMALIZE, TOKENIZERS, dense, layer_norm
from tests.formats.models import random_model, save_run
from tests.peers.environments import ROOT, run_peer

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["The Cat sat.", " dogs ", "a b c d e f g h i j k l m n o p", ""]
MODES = ["lasttoken", "weightedmean", "mean_sqrt_len_tokens", "mean", "max", "cls"]
SWITCHES = (
    "lasttoken",
    "weightedmean_tokens",
    "mean_sqrt_len_tokens",
    "mean_tokens",
    "max_tokens",
    "cls_token",
)
PROMPTS = {"prompts": {"query": "the q. ", "passage": "dog on"}, "default_prompt_name": "query"}
ACTIVATIONS = (
    "activation.ReLU",
    "activation.GELU",
    "linear.Identity",
    "activation.Sigmoid",
    "activation.SiLU",
)
MODULES = {
    "dense": ([{"pooling_mode": "cls"}, dense(16, 8), NORMALIZE], {}),
    "activations": ([{}, *(dense(16, 16, name, bias=False) for name in ACTIVATIONS)], {}),
    "named": ([{"pooling_mode": MODES}], {}),
    "switches": ([{f"pooling_mode_{switch}": True for switch in SWITCHES}], {}),
    "one switch": ([{"pooling_mode_max_tokens": True}], {}),
    "order": ([{}, NORMALIZE, dense(16, 8), layer_norm(8), NORMALIZE], {"truncate_dim": 5}),
    "prompt": ([{}], PROMPTS),
    "prompt left out": ([{"pooling_mode": MODES, "include_prompt": False}], PROMPTS),
    "bpe": ([{"include_prompt": False}], PROMPTS | {"encoder": {"do_lower_case": True}}),
    "cased": ([{}], {"encoder": {"do_lower_case": True}}),
}


def exported(source, folder):
    bertsmith.export(bertsmith.ExportOptions(checkpoint=source, export_dir=folder, format="huggingface"))
    return folder


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    root, jobs = tmp_path_factory.mktemp("foreign"), {}
    for name, make in TOKENIZERS.items():
        source = make(root / f"tokenizer {name}")
        for folder in (source, exported(source, root / f"tokenizer {name} exported")):
            jobs[folder.name] = {"tokenizer": str(folder), "lines": LINES}
    ours = exported(save_run(random_model(), root / "run"), root / "ours")
    jobs["tokenizer ours"] = {"tokenizer": str(ours), "lines": LINES}
    jobs["tokenizer published"] = {"tokenizer": "google/bert_uncased_L-2_H-128_A-2", "lines": LINES[1:]}
    for name, (modules, settings) in MODULES.items():
        if name == "bpe":
            source = foreign.with_byte_level_bpe(root / name)
        else:
            source = foreign.published(root / name, do_lower_case=name != "cased")
        foreign.add_modules(source, *modules, **settings)
        jobs[name] = {"model": str(source), "texts": TEXTS, "save": str(root / f"{name} saved")}
        jobs[f"{name} exported"] = {"model": str(exported(source, root / f"{name} exported")), "texts": TEXTS}
    jobs["named prompt"] = jobs["prompt left out exported"] | {"prompt": "passage"}
    jobs["hub"] = {"model": MINI_LM, "texts": TEXTS}
    (root / "jobs.json").write_text(json.dumps(jobs))
    script = ROOT / "tests/peers/in_sentence_transformers.py"
    results = json.loads(run_peer("transformers", script, root / "jobs.json"))
    return {name: job | {"result": results[name]} for name, job in jobs.items()}


@pytest.mark.parametrize("name", [*TOKENIZERS, "ours", "published"])
def test_a_tokenizer_gives_their_ids_and_so_does_its_export(name, jobs):
    job = jobs[f"tokenizer {name}"]
    for each in (job, jobs.get(f"tokenizer {name} exported", job)):
        tokenizer = load_model(each["tokenizer"]).tokenizer
        ids = [tokenizer.frame([tokenizer.encode(line)]).input_ids.tolist() for line in job["lines"]]
        assert ids == each["result"] == job["result"]


@pytest.mark.parametrize("name", [*MODULES, "named prompt", "hub"])
def test_a_sentence_model_gives_their_vectors(name, jobs):
    job = jobs[name]
    np.testing.assert_allclose(embed(job["model"], TEXTS, prompt=job.get("prompt")), job["result"], atol=1e-4)


@pytest.mark.parametrize("name", MODULES)
def test_what_they_save_gives_the_vectors_of_the_model_that_was_saved(name, jobs):
    """They save lower-casing in tokenizer.json, whose normalizer transformers 5 drops on loading it again."""
    np.testing.assert_allclose(embed(jobs[name]["save"], TEXTS), jobs[name]["result"], atol=1e-4)


@pytest.mark.parametrize("name", MODULES)
def test_an_export_gives_them_too(name, jobs):
    np.testing.assert_allclose(jobs[f"{name} exported"]["result"], jobs[name]["result"], atol=1e-5)
