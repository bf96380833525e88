"""What the variables that `srun` sets say about this task and the others."""

import logging
import os
import re
import shutil
import subprocess

from tensorflow.python.distribute.cluster_resolver import slurm_cluster_resolver

from bertsmith.errors import BertsmithError

logger = logging.getLogger(__name__)


def describes_the_cluster() -> bool:
    return not os.environ.get("TF_CONFIG") and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def _tasks_per_node() -> dict[str, int]:
    nodes = slurm_cluster_resolver.expand_hostlist(os.environ["SLURM_STEP_NODELIST"])
    counts = slurm_cluster_resolver.expand_tasks_per_node(os.environ["SLURM_STEP_TASKS_PER_NODE"])
    return dict(zip(nodes, counts, strict=True))


def addresses_and_index() -> tuple[list[str], int]:
    """Returns every task's address, and this task's place among them.

    Tasks are numbered node by node, because Slurm's own numbers would depend on --distribution.
    """
    nodes = [node for node, count in _tasks_per_node().items() for _ in range(count)]
    hosts = _node_addresses()
    index = nodes.index(os.environ["SLURMD_NODENAME"]) + int(os.environ["SLURM_LOCALID"])
    first_port = 20000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 700 * 16  # Jobs may share a node.
    return [f"{hosts.get(node, node)}:{first_port + task}" for task, node in enumerate(nodes)], index


def _node_addresses() -> dict[str, str]:
    """Returns each node's address.

    Without `scontrol`, as in a container, its name must be its host's name.
    """
    if not shutil.which("scontrol"):
        return {}
    command = ["scontrol", "--oneliner", "show", "node", os.environ["SLURM_STEP_NODELIST"]]
    listed = subprocess.run(command, capture_output=True, text=True).stdout
    return dict(re.findall(r"NodeName=(\S+) .*?NodeAddr=(\S+)", listed))


def _binding() -> str:
    """Returns how Slurm has bound GPUs to tasks. From 23.11 on, the variables for any resource say that."""
    found = re.search(r"gpu:([^+]+)", os.environ.get("SLURM_TRES_BIND", ""))
    if found:
        return found[1]
    is_per_task = "SLURM_GPUS_PER_TASK" in os.environ or "gpu" in os.environ.get("SLURM_TRES_PER_TASK", "")
    return os.environ.get("SLURM_GPU_BIND", "per_task" if is_per_task else "none")


def own_gpus(visible: list) -> list:
    """Returns this task's share of the GPUs.

    Unless told to bind them, Slurm shows it all those of its node.
    """
    tasks = _tasks_per_node()[os.environ["SLURMD_NODENAME"]]
    gpus_on_node = int(os.environ.get("SLURM_GPUS_ON_NODE", 0))
    binding = _binding()
    if "closest" in binding and tasks * len(visible) > max(gpus_on_node, len(visible)):
        raise BertsmithError(
            f"With --gpu-bind=closest, the {tasks} tasks of this node may be shown the same GPUs. "
            "Use --ntasks-per-node=1, or --gpu-bind=none."
        )
    if tasks > 1 and 0 < len(visible) < gpus_on_node:
        logger.warning(
            "Slurm hides this node's other GPUs from this task, and NCCL often fails between tasks that "
            "cannot see each other's. If it does, use --ntasks-per-node=1, or --gpu-bind=none."
        )
    if not binding.endswith("none") or len(visible) < max(gpus_on_node, 2):
        return visible
    each, spare = divmod(len(visible), tasks)
    if spare:
        raise BertsmithError(
            f"{tasks} tasks cannot share this node's {len(visible)} GPUs equally. Use --ntasks-per-node=1, "
            "and that task uses them all."
        )
    first = int(os.environ["SLURM_LOCALID"]) * each
    return visible[first : first + each]
