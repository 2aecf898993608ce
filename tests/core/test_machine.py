"""CPUs and memory, with the platform's files and calls faked."""

import ctypes
import os
import struct
import sys
from types import SimpleNamespace

import pytest

from fastcrf._core import machine
from fastcrf._core.threads import thread_count


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for cached in machine._cpu_quota, machine.memory_size:
        cached.cache_clear()
    yield tmp_path
    for cached in machine._cpu_quota, machine.memory_size:
        cached.cache_clear()


@pytest.mark.parametrize(
    ("files", "threads"),
    [
        ({"cpu.max": "250000 100000", "memory.max": "5000"}, 3),
        ({"cpu.max": "max 100000", "memory.max": "5000"}, 64),
        (
            {
                "own": "0::/a/b",
                "a/b/memory.max": "max",
                "a/memory.max": "5000",
                "a/b/cpu.max": "1 2",
            },
            1,
        ),
        (
            {
                "own": "3:cpu,cpuacct:/job\n2:memory:/docker/unmounted",
                "cpu/cpu.cfs_quota_us": "-1",
                "cpu/cpu.cfs_period_us": "100",
                "cpu/job/cpu.cfs_quota_us": "400",
                "cpu/job/cpu.cfs_period_us": "100",
                "memory/memory.limit_in_bytes": "5000",
            },
            4,
        ),
    ],
)
def test_the_limits_of_a_container(files, threads, root):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    assert (thread_count(None), thread_count(-1), machine.memory_size()) == (threads, threads, 5000)


def test_the_memory_of_windows(root, monkeypatch):
    def fill(status):
        struct.pack_into("<Q", status, 8, 12345)
        return struct.unpack_from("<I", status) == (64,)

    kernel = SimpleNamespace(GlobalMemoryStatusEx=fill)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel), raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert machine.memory_size() == 12345
