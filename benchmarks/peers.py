"""The peers, each run as a black box in its own environment. `make peers` builds them."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
PEERS = Path(os.environ.get("BERTSMITH_PEERS", ROOT / ".peers")).absolute()


def peer_environment():
    # Importing TensorFlow 2 sets TF2_BEHAVIOR, under which 1.15 cannot run the original.
    return {name: os.environ[name] for name in os.environ.keys() - {"TF2_BEHAVIOR", "XLA_FLAGS"}}


def run_peer(peer, *arguments, **flags):
    """Runs the Python of a peer that tests/peers lists, and returns its standard output."""
    words = [*map(str, arguments), *(f"--{name}={value}" for name, value in flags.items())]
    with tempfile.TemporaryDirectory() as elsewhere:
        done = subprocess.run(
            [PEERS / peer / "bin" / "python", *words],
            cwd=elsewhere,
            env=peer_environment(),
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def copy_original(version, folder):
    """Puts the package `bert` of that bert-tensorflow into `folder`, where either Python can import it."""
    if installed := list(PEERS.glob(f"original/lib/*/site-packages/bert_tensorflow-{version}.dist-info")):
        shutil.copytree(installed[0].parent / "bert", folder / "bert")
    else:
        pip = "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"
        run_peer("original", *pip, f"bert-tensorflow=={version}", target=folder)
    return folder
