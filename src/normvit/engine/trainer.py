"""The training loop. A run can stop at any step and resume to the very same weights."""

import math
import signal
import time
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any, NoReturn

import torch
from torch import Tensor

from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import TrainingBatch, loading
from normvit.engine import patience, tensorboard
from normvit.engine.backend import TorchBackend
from normvit.engine.feeding import LoaderWatch
from normvit.engine.job import Job
from normvit.engine.learner import Learner
from normvit.engine.meter import Meter
from normvit.engine.optimizer import learning_rate
from normvit.engine.progress import Progress
from normvit.engine.scoring import Scored, score
from normvit.engine.signals import StopRequest
from normvit.engine.starting_model import fit_new_layers
from normvit.errors import Diverged, Interrupted
from normvit.runs import model_card, saved_model
from normvit.runs.folder import RunFolder
from normvit.runs.scores import BestScores
from normvit_runtime.card import Card
from normvit_runtime.console import say
from normvit_runtime.errors import NormvitError
from normvit_runtime.migration import FORMAT_VERSION
from normvit_runtime.prepared import SkippedImages

_MOST_BAD_STEPS = 20


class Trainer:
    """Trains a job, validates after each epoch, and writes its checkpoints and its best model."""

    def __init__(self, job: Job, learner: Learner, run: RunFolder) -> None:
        self.job, self.learner, self.run = job, learner, run
        self.task, self.settings, self.world = job.task, job.settings, job.world
        self.sampler, self.batches = job.sampler, job.batches()
        self.validation = Reader(job.val_samples, job.task.pipeline.min_side)
        # Weights are scored in a model that is built from the card alone, so what is scored is what is saved.
        self._scored_model = job.task.build_model()
        self.progress, self.stop = Progress(), StopRequest()
        self.unreadable = SkippedImages(self.settings.strict)
        self.total_steps = job.total_steps
        self.epochs = math.ceil(self.total_steps / self.sampler.steps_per_epoch)
        self.watch = LoaderWatch(self.sampler.step_size, self.settings.workers or 0)
        self._saved_at = time.monotonic()

    def fit(self) -> Progress:
        """Train from the last checkpoint, or from the start, until the run ends."""
        with self.stop:
            self._resume_or_begin()
            if self._is_finished:
                return self.progress
            budget = (self.settings.cache_mb or 0) << 20
            self.validation.fill(max(budget - self.batches.read.fill(budget), 0))
            micro_batches = self.sampler.micro_batches(self.progress.step, self.total_steps)
            pin = self.world.device.type == "cuda"
            with (
                loading(self.batches, micro_batches, self.settings.workers or 0, pin) as batches,
                Meter(self.progress.step, self.total_steps, self.sampler.step_size, self.world.is_main) as meter,
            ):
                if self.settings.fit_head and not self.progress.history:
                    self._end_epoch(0, meter)
                while not self._is_finished:
                    epoch = self.progress.epoch + 1
                    while self.progress.step < self._steps_of(epoch).stop:
                        self._step(self._checked(batches), epoch, meter)
                    self._end_epoch(epoch, meter)
            if self.progress.epoch < self.epochs:
                say(f"stopped early: {self.settings.patience} epoch(s) brought no better {self.task.metric}")
        return self.progress

    @property
    def _is_finished(self) -> bool:
        is_exhausted = patience.is_exhausted(self.settings.patience, self.progress.history, self.task.metric)
        return self.progress.epoch == self.epochs or is_exhausted

    def _resume_or_begin(self) -> None:
        state = self.world.on_main(lambda: self.run.checkpoints.load(set_damaged_aside=True))
        if state is None:
            fit_new_layers(self.job, self.learner)
            return self._save()
        self.learner.load_state_dict(state)
        self.progress = Progress(**state["record"])
        self.unreadable.seen = set(self.progress.unreadable)
        self.world.on_main(lambda: self.run.write_metrics(self.progress.history))
        say(
            "this run is already finished"
            if self._is_finished
            else f"resuming at step {self.progress.step:,} of {self.total_steps:,}"
        )

    def _checked(self, batches: Iterator[TrainingBatch]) -> Iterator[TrainingBatch]:
        """Yield one step's batches, noting unreadable images."""
        for batch in self.watch.timed(batches, self.sampler.accumulation):
            self.unreadable.note(batch.unreadable)
            if batch.content is None:
                raise NormvitError(f"Hardly any training image can be read. The last: {batch.unreadable[-1]}.")
            yield batch

    def _step(self, batches: Iterator[TrainingBatch], epoch: int, meter: Meter) -> None:
        started, step = time.monotonic(), self.progress.step
        self.job.start.before_step(self.learner.objective.model, step / self.total_steps)
        result = self.learner.step(step, self._rate(step), batches, self.sampler.accumulation)
        while result.overflowed and not self.progress.may_skip_step(self._steps_of(epoch)):
            # The loss scale has been lowered, so the same batches may fit now.
            again = map(self.batches.__getitem__, self.sampler.micro_batches(step, step + 1))
            result = self.learner.step(step, self._rate(step), again, self.sampler.accumulation)
        self.progress.count(result)
        self._raise_if_diverged()
        self.watch.end_step(time.monotonic() - started)
        meter.advance(f"epoch {epoch}/{self.epochs}", result.loss, time.monotonic() - started)
        due = time.monotonic() - self._saved_at >= 60 * self.settings.checkpoint_minutes
        votes = torch.tensor([self.stop.signal_number, due], device=self.world.device)
        stopping, saving = self.world.sum(votes).tolist()
        if stopping:
            self._save_and_stop()
        if saving:
            self._save()

    def _steps_of(self, epoch: int) -> range:
        length = self.sampler.steps_per_epoch
        return range((epoch - 1) * length, min(epoch * length, self.total_steps))

    def _rate(self, step: int) -> float:
        return learning_rate(self.settings, step, self.sampler.steps_per_epoch)

    def _raise_if_diverged(self) -> None:
        progress = self.progress
        if progress.bad_streak >= min(_MOST_BAD_STEPS, max(2, self.total_steps // 4)):
            raise Diverged(
                f"The loss or its gradients were NaN or infinite for {progress.bad_streak} steps in a row, so training "
                f"stopped at step {progress.step:,}. The last good checkpoint is kept in {self.run.path}. "
                "Start a new run with a lower --lr, a longer --warmup-epochs, or --precision fp32."
            )

    def _end_epoch(self, epoch: int, meter: Meter) -> None:
        """Validate, keep the model if it is the best so far, log the epoch and save a checkpoint."""
        progress, metric = self.progress, self.task.metric
        loss = progress.loss_sum / progress.loss_count if progress.loss_count else None
        row: dict[str, Any] = {
            "epoch": epoch,
            "step": progress.step,
            "loss": loss,
            "lr": self._rate(max(progress.step - 1, 0)),
        }
        candidates = self.learner.candidates()
        results = {name: self._score(weights) for name, weights in candidates.items()}
        scores, progress.details = {name: x.scores for name, x in results.items()}, results["live"].card.details
        for name, scored in scores.items():
            figures = {"count": scored.count} | scored.figures
            row |= figures if name == "live" else {f"{name}_{key}": value for key, value in figures.items()}
        winner = max(scores, key=lambda name: scores[name].figure(metric))
        # Of equal scores the later wins, having trained longer.
        is_best = progress.best is None or scores[winner].figures[metric] >= progress.best[metric]
        improved = is_best and not progress.bad_streak and (loss is not None or epoch == 0)
        if improved:
            best = BestScores(epoch, winner, scores[winner])
            progress.best = best.as_dict()
            self.world.on_main(lambda: self._save_best(results[winner].card, candidates[winner], best))
        self._merge_unreadable()
        row |= {"skipped_steps": progress.skipped_steps, "skipped_images": len(progress.unreadable)}
        row |= {"images_per_second": round(meter.images_per_second, 1), "time": round(time.time(), 1)}
        progress.history.append(row)
        progress.loss_sum, progress.loss_count = 0.0, 0
        self.world.on_main(lambda: self._log(row))
        self._save(even_after_bad_steps=self._is_finished and progress.best is not None)
        shown = "  ".join(f"{key} {row[key]:.4f}" for key in (metric, f"ema_{metric}") if key in row)
        trained = f"loss {loss:.3f}" if loss is not None else "all steps skipped" if epoch else "the start "
        meter.end_epoch(f"epoch {epoch}/{self.epochs}  {trained}  {shown}{' *' if improved else '  '}")

    def _score(self, weights: dict[str, Tensor]) -> Scored:
        self._scored_model.load_state_dict(weights)
        model = TorchBackend(self.task, self._scored_model.to(self.world.device).eval(), self.world.device)
        size, workers = min(self.sampler.micro_batch_size, self.task.pipeline.batch_size), self.settings.workers or 0
        task, images, stop = self.task, self.validation, self.stop.is_requested
        scored = score(model, task, images, self.world, size, workers, self.unreadable, stop, tune=True)
        if scored is None:
            self._save_and_stop()
        return scored

    def _save_best(self, card: Card, weights: dict[str, Tensor], best: BestScores) -> None:
        saved_model.save(self.run.best, card, weights, best)
        model_card.write(self.run, best, len(self.job.train), self.task.pipeline.describe_resizing())

    def _log(self, row: dict[str, Any]) -> None:
        self.run.write_metrics(self.progress.history)
        if self.settings.tensorboard:
            tensorboard.log_epoch(self.run.path / "tensorboard", row)

    def _merge_unreadable(self) -> None:
        self.unreadable.seen = set().union(*self.world.gather(self.unreadable.seen))
        self.progress.unreadable = sorted(self.unreadable.seen)

    def _save(self, even_after_bad_steps: bool = False) -> None:
        """Save a checkpoint, unless the last step failed: its weights may be the cause, and would replace good ones."""
        if self.progress.bad_streak and not even_after_bad_steps:
            return
        self._merge_unreadable()
        state = {"format_version": FORMAT_VERSION, "step": self.progress.step, "record": asdict(self.progress)}
        self.world.on_main(lambda: self.run.checkpoints.save(self.progress.step, state | self.learner.state_dict()))
        self._saved_at = time.monotonic()

    def _save_and_stop(self) -> NoReturn:
        self._save(even_after_bad_steps=True)
        step = self.progress.step
        raise Interrupted(
            f"Stopped and saved at step {step:,} of {self.total_steps:,}. Run the same command to resume.",
            self.stop.signal_number or signal.SIGTERM,
        )
