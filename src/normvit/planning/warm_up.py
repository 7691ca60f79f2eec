"""Fits a warm-up that the user did not set to the length of the run."""

from normvit.recipes import papers
from normvit.recipes.request import Request
from normvit.recipes.settings import Settings

_MOST_OF_A_RUN = 0.1


def fitted(settings: Settings, request: Request, steps_per_epoch: int) -> Settings:
    """A shortened run keeps its shape, instead of ending inside its warm-up."""
    if request.sets_warm_up:
        return settings
    total = settings.steps or settings.epochs * steps_per_epoch
    if settings.warmup_steps is None:
        share = min(1.0, total / (settings.epochs * steps_per_epoch))
        return settings.model_copy(update={"warmup_epochs": settings.warmup_epochs * share})
    share = min(1.0, total / (papers.named(request.recipe).get("epochs", settings.epochs) * steps_per_epoch))
    # A count of steps was meant for the paper's data, and on less may outlast the whole recipe.
    steps = min(settings.warmup_steps * share, _MOST_OF_A_RUN * total)
    return settings.model_copy(update={"warmup_steps": round(steps)})
