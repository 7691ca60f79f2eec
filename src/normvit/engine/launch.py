"""Runs a workflow as several ranks on this machine, and ends them all when one fails."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import torch

from normvit.engine.signals import StopRequest
from normvit.errors import Interrupted, LostRank
from normvit_runtime.console import logger
from normvit_runtime.errors import NormvitError

_GRACE_SECONDS = 10


def launch(ranks: int, workflow: Callable[..., Any], **arguments: Any) -> Any:
    """Run `workflow(**arguments)` in this many processes, and return the first rank's result."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": ranks, "LOCAL_WORLD_SIZE": ranks}
    shared["OMP_NUM_THREADS"] = max(1, torch.get_num_threads() // ranks)
    if sys.platform == "linux":
        shared["GLOO_SOCKET_IFNAME"] = "lo"
    elif sys.platform == "win32":
        shared["USE_LIBUV"] = 0  # torch is built without it there.
    with tempfile.TemporaryDirectory() as folder, StopRequest() as stop:
        Path(folder, "job").write_bytes(pickle.dumps((workflow, arguments, logger.level)))
        processes = []
        for rank in range(ranks):
            env = os.environ | {key: str(value) for key, value in (shared | {"RANK": rank, "LOCAL_RANK": rank}).items()}
            processes.append(subprocess.Popen([sys.executable, "-m", __name__, folder, str(os.getpid())], env=env))
        try:
            _wait(processes, stop)
        finally:
            for process in processes:
                process.kill()
                process.wait()
        files = [Path(folder, str(rank)) for rank in range(ranks)]
        outcomes = [pickle.loads(file.read_bytes()) for file in files if file.exists()]
    errors = sorted((o for o in outcomes if isinstance(o, Exception)), key=lambda error: isinstance(error, LostRank))
    if errors:
        raise errors[0]
    if len(outcomes) < ranks:
        if stop.signal_number:
            raise Interrupted("Stopped.", stop.signal_number)
        raise LostRank("A rank died, so this job ends. Run the same command again to resume.")
    return outcomes[0]


def _wait(processes: list[subprocess.Popen[bytes]], stop: StopRequest) -> None:
    """Wait for the ranks to exit, passing on a stop signal. Once one has failed, wait only briefly."""
    deadline, forwarded = float("inf"), False
    while any(process.poll() is None for process in processes) and time.monotonic() < deadline:
        # On Windows, Ctrl-C has reached the whole console already, and any signal that is sent kills.
        if stop.signal_number and not forwarded and sys.platform != "win32":
            forwarded = True
            for process in processes:
                process.send_signal(stop.signal_number)
        if any(process.poll() for process in processes):
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(0.05)


def _die_with(parent: int) -> None:
    """Exit when the parent process does. An orphan would train on, and keep the run folder locked."""
    # Not os.getppid, which on Windows never changes, and in a virtual environment there names a wrapper.
    with contextlib.suppress(psutil.NoSuchProcess):
        launcher = psutil.Process(parent)
        while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)


def _run_rank(folder: str, parent: str) -> int:
    """Run the workflow that is pickled in `folder`, write its result there, and return an exit status."""
    threading.Thread(target=_die_with, args=(int(parent),), daemon=True).start()
    workflow, arguments, level = pickle.loads(Path(folder, "job").read_bytes())
    logger.setLevel(level)
    try:
        outcome = workflow(**arguments)
    except (NormvitError, Interrupted) as error:
        outcome = error
    except KeyboardInterrupt:
        outcome = Interrupted("Stopped.", signal.SIGINT)
    Path(folder, os.environ["RANK"]).write_bytes(pickle.dumps(outcome))
    return int(isinstance(outcome, Exception))


if __name__ == "__main__":
    sys.exit(_run_rank(*sys.argv[1:]))
