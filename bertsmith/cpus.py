"""How many CPUs this process may really use, which on a shared machine is fewer than it can see."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    """The least of the affinity mask, the cgroup quotas and Slurm's allocation."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [visible, *_cgroup_quotas()]
    with contextlib.suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    return min(limit for limit in limits if limit > 0)


def _cgroup_quotas() -> Iterator[int]:
    """A quota on any ancestor of our group binds us too. Version 1 writes "none" as -1, version 2 as max."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controllers, group = line.split(":", 2)
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        own = Path(group.lstrip("/"))
        for ancestor in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):
                folder = _CGROUP_ROOT / controllers / ancestor
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                yield math.ceil(int(quota) / int(period))
