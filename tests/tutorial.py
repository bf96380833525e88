"""Runs the commands of docs/tutorial.md as a reader would type them."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/tutorial.md").read_text().replace("\\\n", "")


def local_commands():
    """Returns the commands after a `$`. One may fail if the tutorial shows its error."""
    commands = re.findall(r"^\$ (.*)(\n…\nerror:)?", PAGE, re.MULTILINE)
    return [f"{command} || true" if error else command for command, error in commands]


def cluster_commands():
    """Returns the commands of the last part, without Slurm."""
    return re.findall(r"^(?:srun )?(bertsmith .*)", PAGE, re.MULTILINE)


def run_in_one_shell(commands, folder):
    """Returns what the commands print. `folder` stands in for the clone."""
    (folder / "scripts").symlink_to(ROOT / "scripts")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-c", "\n".join(commands)],
        cwd=folder,
        env=os.environ | {"PATH": path},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:]
    return done.stdout
