"""The memory guard under the limits of a container and of a process."""

import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from fsframe import LimitError, require_memory
from fsframe.runtime import limits

GB = 10**9


def mock_v2(directory, limit, usage=GB):
    return {f"{directory}memory.max": limit, f"{directory}memory.current": usage}


def mock_v1(directory, limit, usage=GB):
    prefix = f"memory/{directory}memory"
    return {f"{prefix}.limit_in_bytes": limit, f"{prefix}.usage_in_bytes": usage}


CACHE_2 = f"anon 5\nfile {3 * GB}\nactive_file {GB}\ninactive_file {GB}\nshmem {GB}"
CACHE_1 = f"inactive_file 7\ntotal_active_file {GB}\ntotal_inactive_file {GB}"
HYBRID = "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/"

CONTAINERS = {  # /proc/self/cgroup, the files, the expected free gigabytes
    "v2": ("0::/", mock_v2("", 4 * GB), 3),
    "v2, cache": ("0::/", mock_v2("", 4 * GB, 4 * GB) | {"memory.stat": CACHE_2}, 2),
    "v2, parent": ("0::/pod/app", mock_v2("pod/app/", "max") | mock_v2("pod/", 3 * GB), 2),
    "v2, child": ("0::/pod/app", mock_v2("pod/app/", 2 * GB) | mock_v2("pod/", 9 * GB), 1),
    "v2, colon": ("0::/a:b", mock_v2("a:b/", 2 * GB), 1),
    "v1": (HYBRID, mock_v1("docker/abc/", 5 * GB) | mock_v1("other/", 2 * GB), 4),
    "v1, at the root": (HYBRID, mock_v1("", 5 * GB), 4),
    "v1, cache": (HYBRID, mock_v1("", 4 * GB, 3 * GB) | {"memory/memory.stat": CACHE_1}, 3),
}
HOSTS = {
    "v2, no limit": ("0::/", mock_v2("", "max")),
    "v1, no limit": (HYBRID, mock_v1("", 2**63 - 4096)),
    "limit above the host's": ("0::/", mock_v2("", 100 * GB)),
    "not mounted": ("0::/", {}),
    "unreadable": ("nonsense", mock_v2("", 2 * GB)),
    "no cgroups": (None, {}),
}


@pytest.fixture
def mock_machine(tmp_path, monkeypatch):
    """A host with 50 GB free, and these cgroups."""

    def mock_cgroups(membership, files):
        for name, text in (files | {"cgroup": membership} if membership else files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(limits, "_PROCESS_CGROUPS", tmp_path / "cgroup")
        monkeypatch.setattr(limits, "_CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(limits, "_iter_rlimit_free_bytes", list)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=50 * GB))

    return mock_cgroups


@pytest.mark.parametrize("case", CONTAINERS)
def test_allocation_over_the_cgroup_limit_raises(mock_machine, case):
    membership, files, free = CONTAINERS[case]
    mock_machine(membership, files)
    require_memory(free * GB, "Work", "do less")
    with pytest.raises(LimitError, match=f" {free}.0 GB are free under the container's limit; do"):
        require_memory(free * GB + 1, "Work", "do less")


@pytest.mark.parametrize("case", HOSTS)
def test_host_memory_applies_without_a_lower_cgroup_limit(mock_machine, case):
    mock_machine(*HOSTS[case])
    require_memory(50 * GB, "Work", "do less")
    with pytest.raises(LimitError, match=r"and 50\.0 GB are free; do less"):
        require_memory(51 * GB, "Work", "do less")


CHILD = """
import resource, psutil
from fsframe.runtime.limits import require_memory
usage = psutil.Process().memory_info()
resource.setrlimit(resource.RLIMIT_{kind}, (usage.{field} + 300_000_000,) * 2)
require_memory(2e8, "Small work", "")
allocation = bytearray(200_000_000)
try:
    bytearray(200_000_000)
except MemoryError:
    require_memory(2e8, "More work", "")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("kind", "field"), [("AS", "vms"), ("DATA", "data")])
def test_allocation_over_the_rlimit_raises(kind, field):
    command = [sys.executable, "-c", CHILD.format(kind=kind, field=field)]
    errors = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "More work would take about 0.2 GB, and 0.1 GB are free under the process's" in errors
