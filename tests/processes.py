"""Runs the command line in real processes, forked from a server that has paid for importing torch once."""

import contextlib
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["normvit.workflows.train", "normvit.workflows.evaluate", "normvit.cli"])


def _main(words, env, prelude, folder):
    import torch

    from normvit.cli import main

    os.setsid()
    os.environ.update(env)
    torch.set_num_threads(1)
    for descriptor, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY), descriptor)
    exec(prelude, {})
    sys.exit(main(words))


class Command:
    """`prelude` is Python that runs first, to set a trap or a limit."""

    def __init__(self, *words, env=None, prelude=""):
        self._folder = tempfile.TemporaryDirectory()
        for name in ("out", "err"):
            Path(self._folder.name, name).touch()
        arguments = ([str(word) for word in words], env or {}, prelude, self._folder.name)
        self._process = _context.Process(target=_main, args=arguments)
        self._process.start()

    @property
    def out(self):
        return Path(self._folder.name, "out").read_text()

    @property
    def err(self):
        return Path(self._folder.name, "err").read_text()

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert self._process.is_alive() and time.monotonic() < deadline, self.err
            time.sleep(0.005)
        return self

    def signal(self, number):
        """To the whole process group, as a terminal or a scheduler does."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)
        return self

    def wait(self):
        self._process.join(180)
        status = self._process.exitcode
        self.signal(signal.SIGKILL)
        assert status is not None, f"still running: {self.err}"
        return status

    def succeeds(self):
        assert self.wait() == 0, self.err
        return self


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def ranks(count, *words, preludes=None):
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": str(count)}
    shared["GLOO_SOCKET_IFNAME"] = "lo"
    return [
        Command(*words, env=shared | {"RANK": str(rank)}, prelude=(preludes or {}).get(rank, ""))
        for rank in range(count)
    ]


def at_step(step, action):
    """A prelude that runs `action` just before a step."""
    return f"""
import os, signal, time
from normvit.engine.learner import Learner
real = Learner.step
def step(self, number, *rest):
    if number == {step}:
        {action}
    return real(self, number, *rest)
Learner.step = step
"""
