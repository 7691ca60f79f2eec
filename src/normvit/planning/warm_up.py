"""Scales the default learning-rate warm-up to the length of the run."""

from normvit.recipes import papers
from normvit.recipes.request import Request
from normvit.recipes.settings import Settings

_MAX_SHARE = 0.1


def fitted(settings: Settings, request: Request, steps_per_epoch: int) -> Settings:
    """Return the settings with the warm-up shortened in proportion to the run, unless the user set it."""
    if request.sets_warm_up:
        return settings
    total = settings.steps or settings.epochs * steps_per_epoch
    if settings.warmup_steps is None:
        share = min(1.0, total / (settings.epochs * steps_per_epoch))
        return settings.model_copy(update={"warmup_epochs": settings.warmup_epochs * share})
    share = min(1.0, total / (papers.named(request.recipe).get("epochs", settings.epochs) * steps_per_epoch))
    # A recipe's step count suits the paper's data. On a small data set it could outlast the whole run.
    steps = min(settings.warmup_steps * share, _MAX_SHARE * total)
    return settings.model_copy(update={"warmup_steps": round(steps)})
