"""How many CPUs and how much memory this process may use.

The standard library sees neither a container's limits nor Windows's memory, so they are read here.
"""

import contextlib
import ctypes
import functools
import math
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
_MEMORY_STATUS = struct.Struct("<II7Q")  # MEMORYSTATUSEX: its size, the load, the total, and more


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's control group and its parents, in cgroup v2 and v1."""
    lines = ["0::/", f"0:{controller}:/"]  # a container may mount its own group as the root
    with contextlib.suppress(OSError, ValueError):
        lines += _MEMBERSHIPS.read_text().splitlines()
    for line in lines:
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS
            own = Path(path.lstrip("/"))
            yield from (root / group for group in (own, *own.parents))


def _limits(*files: Path) -> list[int]:
    """Read the numbers in a group's files, or none if they say max or -1, for no limit."""
    try:
        numbers = [int(word) for file in files for word in file.read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if min(numbers, default=0) > 0 else []


@functools.cache
def _cpu_quota() -> float:
    quota = math.inf
    for group in _cgroups("cpu"):
        version_1 = group / "cpu.cfs_quota_us", group / "cpu.cfs_period_us"
        if len(times := _limits(group / "cpu.max") or _limits(*version_1)) == 2:
            quota = min(quota, times[0] / times[1])
    return quota


def cpu_count() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cpus, _cpu_quota()))


def _physical_memory() -> float:
    if sys.platform == "win32":
        status = ctypes.create_string_buffer(_MEMORY_STATUS.size)
        struct.pack_into("<I", status, 0, _MEMORY_STATUS.size)
        if ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
            return _MEMORY_STATUS.unpack(status.raw)[2]
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return math.inf


@functools.cache
def memory_size() -> float:
    """Find how many bytes of memory this process may have, or infinity if that is unknown."""
    sizes = [_physical_memory()]
    for group in _cgroups("memory"):
        sizes += _limits(group / "memory.max") + _limits(group / "memory.limit_in_bytes")
    with contextlib.suppress(ImportError):
        import resource

        if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) > 0:
            sizes.append(cap)
    return min(sizes)
