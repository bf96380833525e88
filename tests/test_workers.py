import os

import pytest

from bertsmith.machine import workers


@pytest.mark.parametrize(
    "groups, files, slurm, expected",
    [
        (None, {}, None, 16),
        ("0::/job/step", {"job/step/cpu.max": "max 100000"}, "many", 16),
        ("0::/job/step", {"job/step/cpu.max": "max 100000", "job/cpu.max": "250000 100000"}, "8", 3),
        ("0::/", {"cpu.max": "10000 100000"}, None, 1),
        ("3:cpu,x:/a", {"cpu,x/cpu.cfs_quota_us": "400000", "cpu,x/cpu.cfs_period_us": "100000"}, None, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, "6", 6),
        ("0::/", {}, "64", 16),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, groups, files, slurm, expected):
    for name, content in (files | ({"own": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(workers, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(workers, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(os, "environ", {"SLURM_CPUS_PER_TASK": slurm} if slurm else {})
    assert workers.usable_cpus() == expected
