"""How far a run has come: its steps, its losses, and the scores of its epochs."""

from dataclasses import dataclass, field
from typing import Any

from normvit.engine.learner import StepResult
from normvit_runtime.console import warn


@dataclass
class Progress:
    """The state of the training loop, which each checkpoint stores."""

    step: int = 0
    # Over the applied steps of this epoch.
    loss_sum: float = 0.0
    loss_count: int = 0
    skipped_steps: int = 0
    # Steps since the last applied one whose loss or gradients were not finite, apart from fp16's overflows.
    bad_streak: int = 0
    unreadable: list[str] = field(default_factory=list)
    history: list[dict[str, Any]] = field(default_factory=list)
    best: dict[str, Any] | None = None
    # The card's `details` as tuned for the live weights at the last epoch's end.
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def epoch(self) -> int:
        """The number of the last finished epoch."""
        return self.history[-1]["epoch"] if self.history else 0

    def may_skip_step(self, epoch_steps: range) -> bool:
        """Return whether more than half of this epoch's steps can still be applied if the next one is skipped."""
        skipped = self.step - epoch_steps.start - self.loss_count
        return 2 * (skipped + 1) < len(epoch_steps)

    def count(self, result: StepResult) -> None:
        """Record a step's result, and warn at the first of a run of non-finite steps."""
        self.step += 1
        if result.applied:
            self.loss_sum, self.loss_count, self.bad_streak = self.loss_sum + result.loss, self.loss_count + 1, 0
            return
        self.skipped_steps += 1
        if not result.overflowed:
            self.bad_streak += 1
            if self.bad_streak == 1:
                warn(f"step {self.step:,} was skipped: its loss or gradients are not finite")
