"""Installed outside the checkout, from a wheel and from a git URL, with this environment's dependencies."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.peers.environments import ROOT
from tests.pretraining import support


def run(*words, **settings):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_both_steps_run(source, tmp_path):
    copy, site, pip = tmp_path / "copy", tmp_path / "site", (sys.executable, "-m", "pip")
    shutil.copytree(
        ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "demo", "tutorial", "*.egg-info")
    )
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", copy, cwd=tmp_path)
        (package,) = tmp_path.glob("*.whl")
    else:
        for words in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m copy"):
            run("git", *words.split(), cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(*pip, "install", "--no-deps", f"--target={site}", package)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bertsmith", "bin"}

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    outside["env"].pop("TF_CPP_MIN_LOG_LEVEL")
    assert str(site) in run(sys.executable, "-c", "import bertsmith; print(bertsmith)", **outside).stdout
    text = f"--input_file={support.CORPUS}", f"--vocab_file={support.VOCAB}"
    run(
        site / "bin/bertsmith",
        "create-data",
        *text,
        "--output_file=records",
        "--max_seq_length=32",
        **outside,
    )
    flags = ["--do_train", "--do_eval", "--input_file=records", "--output_dir=run", "--num_train_steps=3"]
    config = f"--bert_config_file={support.write_config(tmp_path)}"
    log = run(site / "bin/bertsmith", "pretrain", *flags, config, **outside).stderr
    assert support.read_results(tmp_path / "run")["global_step"] == 3
    assert not any(noise in log.lower() for noise in ("tensorflow", "absl", "cuda", "xla")), log
