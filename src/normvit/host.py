"""This machine's cores and memory."""

import contextlib
import os
import platform
from pathlib import Path

import psutil

from normvit_runtime.cores import usable_cores


def local_ranks() -> int:
    """Return the number of training processes on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def cores() -> int:
    """Return the number of CPU cores for each training process."""
    return max(1, usable_cores() // local_ranks())


def memory() -> int:
    """Return the bytes of memory for each training process, within any container's limit."""
    total = psutil.virtual_memory().total
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            total = min(total, int(Path(limit).read_text()))
    return total // local_ranks()


def cpu_name() -> str:
    """Return the processor's model name."""
    with contextlib.suppress(OSError, IndexError):
        return Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0].strip(" \t:")
    return platform.processor() or platform.machine()
