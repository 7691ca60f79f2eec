"""The processes of a job and their devices."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from normvit.engine.alarm import Alarm
from normvit.errors import Interrupted, LostRank
from normvit_runtime.errors import NormvitError

T = TypeVar("T")

# Long enough for the first rank to index a large data set or write a checkpoint while the others wait.
_DEFAULT_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class World:
    """This process's device and rank, and the collective operations among all ranks."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, x: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(x)
        return x

    def gather(self, value: T) -> list[T]:
        """Return the list of every rank's value, on every rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the tensors with the first rank's."""
        for tensor in tensors if self.size > 1 else ():
            dense = tensor.contiguous()
            dist.broadcast(dense, 0)
            tensor.copy_(dense)

    def on_main(self, work: Callable[[], T]) -> T:
        """Run `work` on the first rank alone. Every rank gets its result, or its `NormvitError`."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome[0] = work()
            except NormvitError as error:
                outcome[0] = error
        dist.broadcast_object_list(outcome, 0)
        if isinstance(outcome[0], NormvitError):
            raise outcome[0]
        return outcome[0]


def was_launched() -> bool:
    """Return whether torchrun, or our own launcher, started this process as one of several ranks."""
    return "RANK" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1


def pick_device(name: str) -> torch.device:
    """Return the device that --device names, or raise if it is not available."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError:
        raise NormvitError(f"There is no device {name!r}. Use auto, cpu, cuda, cuda:N or mps.") from None
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", "0")) if device.index is None else device.index
        if index >= torch.cuda.device_count():
            raise NormvitError(
                f"GPU {index} is needed, but torch sees {torch.cuda.device_count()}. Use --device cpu or fewer devices."
            )
        return torch.device("cuda", index)
    if device.type != "cpu" and not (device.type == "mps" and torch.backends.mps.is_available()):
        raise NormvitError(f"The device {name!r} is not available here. Use --device cpu.")
    return device


@contextmanager
def joined(device_name: str) -> Iterator[World]:
    """Join the job's process group, if it has one, and yield this process's `World`."""
    device = pick_device(device_name)
    ours = was_launched() and not dist.is_initialized()
    if not (ours or (dist.is_available() and dist.is_initialized())):
        yield World(_made_current(device))
        return
    try:
        if ours:
            timeout = timedelta(seconds=float(os.environ.get("NORMVIT_TIMEOUT", _DEFAULT_TIMEOUT_SECONDS)))
            # Windows has no NCCL.
            nccl = device.type == "cuda" and dist.is_nccl_available()
            dist.init_process_group("nccl" if nccl else "gloo", timeout=timeout)
            if device.type == "cuda" and ":" in device_name:
                device = pick_device(f"cuda:{device.index + _offset_from_first_rank(device_name)}")
        _made_current(device)
        with ending_together() if ours and nccl else nullcontext():
            yield World(device, dist.get_rank(), dist.get_world_size())
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or "gloo" in str(error)):
            raise
        raise LostRank(
            "Another rank died or stopped answering, so this job ends. Run the same command again to resume. "
            f"({str(error).splitlines()[0][:200]})"
        ) from error
    finally:
        if ours and dist.is_initialized():
            dist.destroy_process_group()


def _made_current(device: torch.device) -> torch.device:
    if device.type == "cuda":
        torch.cuda.set_device(device)
    return device


def _offset_from_first_rank(device_name: str) -> int:
    """Return this rank's place on its machine if it names the same GPU as the machine's first rank, or else 0.

    So the ranks of `--device cuda:1 --devices 2` take GPUs 1 and 2, and a script may still give each rank its own.
    """
    store, local = dist.distributed_c10d._get_default_store(), int(os.environ.get("LOCAL_RANK", "0"))
    named = f"{device_name} of {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    store.set(f"normvit/device/{dist.get_rank()}", named)
    return local if store.get(f"normvit/device/{dist.get_rank() - local}").decode() == named else 0


@contextmanager
def ending_together() -> Iterator[None]:
    """Make an error on one rank end them all, even those that wait for it in a collective."""
    alarm = Alarm(dist.distributed_c10d._get_default_store())
    try:
        # No rank may fail before all are listening.
        dist.barrier()
        yield
    except Interrupted:
        raise
    except BaseException as error:
        alarm.sound(f"Rank {dist.get_rank()} failed with {type(error).__name__}: {error}")
        if dist.get_backend() == "nccl":
            # destroy_process_group would wait for the collectives that this rank will never join.
            dist.distributed_c10d._abort_process_group()
        raise
    finally:
        alarm.close()
