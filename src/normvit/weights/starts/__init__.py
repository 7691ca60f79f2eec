"""The ways to get a model's first weights, one a file."""

from normvit.recipes.settings import Settings
from normvit.runs.config import RunConfig
from normvit.runs.saved_model import SavedModel
from normvit.weights.starts.binorm import WithBiNorm
from normvit.weights.starts.bundle import FromBundle
from normvit.weights.starts.convformer import FromConvFormer
from normvit.weights.starts.file import FromFile
from normvit.weights.starts.hub import FromHub
from normvit.weights.starts.run import FromRun
from normvit.weights.starts.scratch import FromScratch
from normvit.weights.starts.start import Start
from normvit.weights.starts.vit import FromViT

# The first that is asked for is taken. The last, from scratch, always is.
STARTS: list[type[Start]] = [WithBiNorm, FromRun, FromBundle, FromConvFormer, FromViT, FromFile, FromHub, FromScratch]


def start_for(settings: Settings, earlier: SavedModel | None = None) -> Start:
    return next(start for start in STARTS if start.is_asked_for(settings))(settings, earlier)


def start_taken(config: RunConfig, settings: Settings) -> Start:
    """Return the start that created a resumed run. The files that it started from may be gone."""
    return {start.name(): start for start in STARTS}[config.start](settings)


__all__ = ["STARTS", "Start", "start_for", "start_taken"]
