"""Counts the CPU cores that this process may use."""

import contextlib
import os

# Linux's flag for a process that was forked and has not run another program since.
_PF_FORKNOEXEC = 0x40


def _started_as_a_fork() -> bool:
    with contextlib.suppress(OSError), open("/proc/self/stat", "rb") as status:
        return bool(int(status.read().rpartition(b")")[2].split()[6]) & _PF_FORKNOEXEC)
    return False


_UNFORKED_PROCESS = None if _started_as_a_fork() else os.getpid()


def is_forked() -> bool:
    """Return whether this is a forked child, in which OpenMP would wait for ever for its parent's threads.

    The parent may have started them through PyTorch, without ever importing this package.
    """
    return os.getpid() != _UNFORKED_PROCESS


def usable_cores() -> int:
    """Return the number of cores in this process's affinity mask."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_threads() -> int:
    """Return OMP_NUM_THREADS if it is set, as PyTorch does, or else the number of usable cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return (int(asked) if asked.isdecimal() else 0) or usable_cores()
