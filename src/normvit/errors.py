"""The exceptions that training raises."""

from normvit_runtime.errors import NormvitError


class BackendError(NormvitError, RuntimeError):
    """A backend that was asked for by name cannot run."""


class NoPretrainedWeights(NormvitError, RuntimeError):
    """Weights were asked for that do not exist or cannot be fetched."""


class Diverged(NormvitError):
    """The loss stayed NaN or infinite."""


class LostRank(NormvitError):
    """Another process of the job died or stopped answering."""


class Interrupted(Exception):
    """Training saved its state and stopped on a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message, signal_number)
        self.signal_number = signal_number

    def __str__(self) -> str:
        return self.args[0]
