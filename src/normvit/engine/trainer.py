"""The loop over steps. Its whole position is `Record`, so a run can stop after any step and go on to the same bits."""

import signal
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from normvit import atomic
from normvit.console import say, warn
from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import TrainingBatch, TrainingBatches, loading
from normvit.data.batches.sampler import Plan
from normvit.engine import tensorboard
from normvit.engine.learner import Learner, Outcome
from normvit.engine.optimizer import learning_rate
from normvit.engine.progress import Meter
from normvit.engine.scoring import Unreadable, score
from normvit.engine.signals import StopRequest
from normvit.errors import Diverged, Interrupted, NormvitError
from normvit.inference import optimize
from normvit.runs import saved_model
from normvit.runs.folder import RunFolder
from normvit.runs.model_card import model_card
from normvit.runs.version import FORMAT_VERSION
from normvit.tasks import Task

_MOST_BAD_STEPS = 20


@dataclass
class Record:
    step: int = 0
    # Over the applied steps of this epoch.
    loss_sum: float = 0.0
    loss_count: int = 0
    skipped_steps: int = 0
    bad_streak: int = 0
    unreadable: list[str] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, Any] | None = None


@dataclass
class Trainer:
    """`plain` is the model of the task's card. Weights are scored in it, so what is scored is what is saved."""

    task: Task
    learner: Learner
    plain: nn.Module
    plan: Plan
    batches: TrainingBatches
    validation: Reader
    run: RunFolder

    def __post_init__(self) -> None:
        self.settings, self.world = self.learner.settings, self.learner.world
        self.record, self.stop = Record(), StopRequest()
        self.unreadable = Unreadable(self.settings.strict)
        self.total_steps = self.settings.steps or self.settings.epochs * self.plan.steps_per_epoch
        self.epochs = -(-self.total_steps // self.plan.steps_per_epoch)
        self._saved_at = time.monotonic()

    def fit(self) -> Record:
        with self.stop:
            self._resume_or_begin()
            if len(self.record.history) == self.epochs:
                return self.record
            budget = (self.settings.cache_mb or 0) << 20
            self.validation.fill(max(budget - self.batches.read.fill(budget), 0))
            orders = self.plan.orders(self.record.step, self.total_steps)
            pin = self.world.device.type == "cuda"
            with (
                loading(self.batches, orders, self.settings.workers or 0, pin) as batches,
                Meter(self.record.step, self.total_steps, self.plan.step_size, self.world.is_main) as meter,
            ):
                while (epoch := len(self.record.history) + 1) <= self.epochs:
                    while self.record.step < min(epoch * self.plan.steps_per_epoch, self.total_steps):
                        self._step(self._checked(batches), epoch, meter)
                    self._end_epoch(epoch, meter)
        return self.record

    def _resume_or_begin(self) -> None:
        state = self.world.on_main(lambda: self.run.checkpoints.load(set_damaged_aside=True))
        if state is None:
            self._save()
            return
        self.learner.load_state_dict(state)
        self.record = Record(**state["record"])
        self.unreadable.seen = set(self.record.unreadable)
        self.world.on_main(lambda: self.run.write_metrics(self.record.history))
        finished = len(self.record.history) == self.epochs
        say(
            "this run is already finished"
            if finished
            else f"resuming at step {self.record.step:,} of {self.total_steps:,}"
        )

    def _checked(self, batches: Iterator[TrainingBatch]) -> Iterator[TrainingBatch]:
        for _ in range(self.plan.accumulation):
            batch = next(batches)
            self.unreadable.note(batch.unreadable)
            if batch.content is None:
                raise NormvitError(f"Hardly any training image can be read. The last: {batch.unreadable[-1]}.")
            yield batch

    def _step(self, batches: Iterator[TrainingBatch], epoch: int, meter: Meter) -> None:
        started, step = time.monotonic(), self.record.step
        self.learner.objective.advance(step / self.total_steps)
        outcome = self.learner.step(step, self._rate(step), batches, self.plan.accumulation)
        self._count(outcome)
        meter.advance(f"epoch {epoch}/{self.epochs}", outcome.loss, time.monotonic() - started)
        due = time.monotonic() - self._saved_at >= 60 * self.settings.checkpoint_minutes
        wishes = torch.tensor([self.stop.signal_number, due], device=self.world.device)
        stopping, saving = self.world.sum(wishes).tolist()
        if stopping:
            self._save_and_stop()
        if saving:
            self._save()

    def _rate(self, step: int) -> float:
        return learning_rate(self.settings, step, self.plan.steps_per_epoch)

    def _count(self, outcome: Outcome) -> None:
        record = self.record
        record.step += 1
        if outcome.applied:
            record.loss_sum, record.loss_count = record.loss_sum + outcome.loss, record.loss_count + 1
            record.bad_streak = 0
            return
        record.skipped_steps += 1
        if outcome.overflowed:
            return
        record.bad_streak += 1
        if record.bad_streak == 1:
            warn(f"step {record.step:,} was skipped: its loss or gradients are not finite")
        if record.bad_streak >= min(_MOST_BAD_STEPS, max(2, self.total_steps // 4)):
            raise Diverged(
                f"The loss or its gradients were NaN or infinite for {record.bad_streak} steps in a row, so training "
                f"stopped at step {record.step:,}. The last good checkpoint is kept in {self.run.path}. "
                "Start a new run with a lower --lr, a longer --warmup-epochs, or --precision fp32."
            )

    def _end_epoch(self, epoch: int, meter: Meter) -> None:
        record, metric = self.record, self.task.metric
        loss = record.loss_sum / record.loss_count if record.loss_count else None
        row: dict[str, Any] = {"epoch": epoch, "step": record.step, "loss": loss, "lr": self._rate(record.step - 1)}
        candidates = self.learner.candidates()
        summaries = {name: self._score(weights) for name, weights in candidates.items()}
        for name, summary in summaries.items():
            figures = {key: value for key, value in summary.items() if key not in ("per_class", "skipped")}
            row |= figures if name == "live" else {f"{name}_{key}": value for key, value in figures.items()}
        winner = max(summaries, key=lambda name: summaries[name][metric])
        # Of equal scores the later wins, having trained longer.
        improved = not record.bad_streak and (record.best is None or summaries[winner][metric] >= record.best[metric])
        if improved:
            record.best = best = {"epoch": epoch, "weights": winner} | summaries[winner]
            self.world.on_main(lambda: self._save_best(candidates[winner], best))
        self._merge_unreadable()
        row |= {"skipped_steps": record.skipped_steps, "skipped_images": len(record.unreadable)}
        row |= {"images_per_second": round(meter.images_per_second, 1), "time": round(time.time(), 1)}
        record.history.append(row)
        record.loss_sum, record.loss_count = 0.0, 0
        self.world.on_main(lambda: self._log(row))
        self._save(even_after_bad_steps=epoch == self.epochs and record.best is not None)
        scores = "  ".join(f"{key} {row[key]:.4f}" for key in (metric, f"ema_{metric}") if key in row)
        meter.end_epoch(f"epoch {epoch}/{self.epochs}  loss {loss or 0:.3f}  {scores}{' *' if improved else '  '}")

    def _score(self, weights: dict[str, Tensor]) -> dict[str, Any]:
        self.plain.load_state_dict(weights)
        model = optimize(self.plain.to(self.world.device))
        size, workers = min(self.plan.micro_batch_size, self.task.inference_batch), self.settings.workers or 0
        scored = score(
            model,
            self.task,
            self.validation,
            self.world,
            size,
            workers,
            self.unreadable,
            lambda: self.stop.signal_number,
        )
        if scored is None:
            self._save_and_stop()
        return scored.summary

    def _save_best(self, weights: dict[str, Tensor], scores: dict[str, Any]) -> None:
        saved_model.save(self.run.best, self.task.card, weights, scores)
        text = model_card(self.run.read_config(), scores, len(self.batches.read.split))
        atomic.write_bytes(self.run.best / "README.md", text.encode())

    def _log(self, row: dict[str, Any]) -> None:
        self.run.write_metrics(self.record.history)
        if self.settings.tensorboard:
            tensorboard.log_epoch(self.run.path / "tensorboard", row)

    def _merge_unreadable(self) -> None:
        self.unreadable.seen = set().union(*self.world.gather(self.unreadable.seen))
        self.record.unreadable = sorted(self.unreadable.seen)

    def _save(self, even_after_bad_steps: bool = False) -> None:
        """Weights whose last step failed may be the cause, so they do not push the good checkpoints out."""
        if self.record.bad_streak and not even_after_bad_steps:
            return
        self._merge_unreadable()
        state = {"format_version": FORMAT_VERSION, "step": self.record.step, "record": asdict(self.record)}
        self.world.on_main(lambda: self.run.checkpoints.save(self.record.step, state | self.learner.state_dict()))
        self._saved_at = time.monotonic()

    def _save_and_stop(self) -> NoReturn:
        self._save(even_after_bad_steps=True)
        raise Interrupted(
            f"Stopped and saved at step {self.record.step:,} of {self.total_steps:,}. Run the same command to resume.",
            self.stop.signal_number or signal.SIGTERM,
        )
