"""One optimisation step: accumulation, mixed precision, clipping, the moving average, and skipping a bad batch."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from normvit.adapt.batch_statistics import buffer_restorer
from normvit.data.batches.loader import TrainingBatch, seed_generators
from normvit.data.batches.sampler import derive_seed
from normvit.engine import batch_stats
from normvit.engine.average import MovingAverage
from normvit.engine.freezing import freeze_stages
from normvit.engine.machine import autocast
from normvit.engine.narrow_maps import keep_narrow_maps_in_float32
from normvit.engine.optimizer import create_optimizer
from normvit.engine.world import World
from normvit.recipes.settings import Settings
from normvit.tasks.task import Objective
from normvit.weights import bodies
from normvit.weights.starts import Start
from normvit_runtime.errors import NormvitError

# Gradients that overflow fp16 even at this loss scale have diverged.
_LOWEST_SCALE = 2**-8


class StepResult(NamedTuple):
    """A step's loss over all ranks, and whether it updated the weights."""

    loss: float
    applied: bool
    # Whether only fp16's loss scale was too high. That is how the scale finds its level, and is no sign of trouble.
    overflowed: bool


class Learner:
    """Holds a model with its optimizer, loss scaler and moving average, and takes training steps."""

    def __init__(self, objective: Objective, start: Start, settings: Settings, world: World) -> None:
        self.objective, self.start, self.settings, self.world = objective, start, settings, world
        objective.to(world.device).train()
        for parameter in objective.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        if world.device.type == "cpu" and settings.precision != "fp32":
            keep_narrow_maps_in_float32(objective)
        if settings.batch_stats == "frozen":
            batch_stats.freeze(objective)
        elif settings.batch_stats == "sync" and world.size > 1:
            batch_stats.synchronise(objective)
        if settings.freeze_stages:
            freeze_stages(bodies.find(objective.model)[1], settings.freeze_stages)
        if settings.grad_checkpointing:
            try:
                bodies.find(objective.model)[1].set_grad_checkpointing(True)
            except (AttributeError, AssertionError):
                raise NormvitError(f"{settings.model} has no gradient checkpointing. Leave the flag out.") from None
        self.optimizer = create_optimizer(objective, settings)
        self.scaler = torch.amp.GradScaler(world.device.type, enabled=settings.precision == "fp16")
        self.ema = None if settings.ema_decay is None else MovingAverage(objective, settings.ema_decay)
        self._parameters = [p for p in objective.parameters() if p.requires_grad]
        # Found once, since a walk over all modules costs a small model a few percent of its step.
        self._buffer_owners = [module for module in objective.modules() if module._buffers]
        self._run: Any = objective
        if world.size > 1:
            # Looking for unused parameters also stops DDP from re-bucketing after its first step, which would change
            # the order of its sums in a resumed run. DDP warns if it finds none, so it is given an empty one.
            holder = torch.nn.Sequential(objective)
            holder.register_parameter("unused", torch.nn.Parameter(torch.empty(0, device=world.device)))
            with warnings.catch_warnings():
                # Older versions of torch lack the argument that replaces it.
                warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
                self._run = DistributedDataParallel(holder, broadcast_buffers=False, find_unused_parameters=True)
        if settings.compile:
            objective.compile_model()

    def step(self, step: int, rate: float, batches: Iterator[TrainingBatch], count: int) -> StepResult:
        """Train on the next `count` micro-batches. If the loss or a gradient is not finite, no rank's model changes."""
        copies = [(buffer, buffer.clone()) for _, buffer in self._buffers()]
        loss = torch.zeros((), device=self.world.device)
        for turn, batch in zip(range(count), batches, strict=False):
            seed = derive_seed(self.settings.seed, "model", step, turn, self.world.rank)
            with self._run.no_sync() if self.world.size > 1 and turn < count - 1 else nullcontext():
                loss += self.backward(batch, seed)
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.get_total_norm([p.grad for p in self._parameters if p.grad is not None])
        # A statistic can overflow while the loss does not. Times zero, infinity turns the loss to NaN.
        statistics = [buffer for name, buffer in self._buffers() if name.endswith("running_var")]
        if statistics:
            loss += 0 * torch.cat(statistics).max()
        total, size = self.world.sum(torch.stack([loss, norm.to(loss)])).tolist()
        applied = math.isfinite(total) and math.isfinite(size)
        if applied:
            self._apply(rate, norm)
        else:
            for buffer, copy in copies:
                buffer.copy_(copy)
        overflowed = not applied and self._lower_scale(total)
        self.optimizer.zero_grad()
        return StepResult(total, applied, overflowed)

    def _buffers(self) -> list[tuple[str, Tensor]]:
        return [(name, x) for module in self._buffer_owners for name, x in module._buffers.items() if x is not None]

    def _lower_scale(self, loss: float) -> bool:
        """Update fp16's loss scale after a failed step, and return whether it went down."""
        scale = self.scaler.get_scale()
        # A lower scale cannot mend a loss that is not finite, and would round later gradients to zero.
        self.scaler.update(None if math.isfinite(loss) and scale > _LOWEST_SCALE else scale)
        return self.scaler.get_scale() < scale

    def _loss(self, run: Any, batch: TrainingBatch, seed: int) -> Tensor:
        device = self.world.device
        content = tree_map_only(Tensor, lambda x: x.to(device, non_blocking=device.type == "cuda"), batch.content)
        seed_generators(seed)
        if device.type != "cpu":
            getattr(torch, device.type).manual_seed(seed)
        with autocast(device, self.settings.precision):
            return run(content) * batch.share

    @torch.no_grad()
    def trial_loss(self, batches: Sequence[TrainingBatch]) -> float:
        """Return the training loss on these batches, summed over the ranks, without changing the model."""
        restore_buffers = buffer_restorer(self.objective)
        loss = torch.stack([self._loss(self.objective, batch, seed) for seed, batch in enumerate(batches)]).sum()
        restore_buffers()
        return float(self.world.sum(loss))

    def backward(self, batch: TrainingBatch, seed: int) -> Tensor:
        """Add one micro-batch's gradients, and return its share of the loss."""
        loss = self._loss(self._run, batch, seed)
        # Checkpointing runs BatchNorm forward a second time.
        restore_buffers = buffer_restorer(self.objective) if self.settings.grad_checkpointing else lambda: None
        # DDP averages over ranks, and the shares already add up to one.
        self.scaler.scale(loss * self.world.size).backward()
        restore_buffers()
        return loss.detach()

    def _apply(self, rate: float, norm: Tensor) -> None:
        if self.settings.clip_grad is not None:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, self.settings.clip_grad, norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["lr_scale"]
        self.scaler.step(self.optimizer)
        self.scaler.update()
        if self.ema is not None:
            self.ema.update()

    def restart_average(self) -> None:
        """Set the moving average to the current weights."""
        if self.ema is not None:
            self.ema.module.load_state_dict(self.objective.state_dict())

    def candidates(self) -> dict[str, dict[str, Tensor]]:
        """Return the weights to score, the same on every rank: "live", and "ema" if there is a moving average."""
        objectives: dict[str, Any] = {"live": self.objective} | ({"ema": self.ema.module} if self.ema else {})
        for objective in objectives.values():
            self.world.broadcast(objective.buffers())
        return {name: self.start.saved_weights(objective.model) for name, objective in objectives.items()}

    def state_dict(self) -> dict[str, Any]:
        return {
            # torch.save stores shared tensors once, so `weights` costs nothing beside `objective`.
            "weights": self.start.saved_weights(self.objective.model),
            "objective": self.objective.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict(),
            "ema": None if self.ema is None else self.ema.module.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.objective.load_state_dict(state["objective"])
        self.optimizer.load_state_dict(state["optimizer"])
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
        if self.ema is not None:
            self.ema.module.load_state_dict(state["ema"])
