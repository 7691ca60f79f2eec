"""The sources of a run's starting weights. A new one is a module here and an entry in STARTS."""

from normvit.recipes.settings import Settings
from normvit.runs.config import RunConfig
from normvit.runs.saved_model import SavedModel
from normvit.weights.starts.binorm import WithBiNorm
from normvit.weights.starts.bundle import FromBundle
from normvit.weights.starts.convformer import FromConvFormer
from normvit.weights.starts.detector import FromBundledDetector
from normvit.weights.starts.file import FromFile
from normvit.weights.starts.hub import FromHub
from normvit.weights.starts.run import FromRun
from normvit.weights.starts.scratch import FromScratch
from normvit.weights.starts.start import Start
from normvit.weights.starts.vit import FromViT

# A run takes the first whose `is_asked_for` holds, as the last one's always does.
STARTS: list[type[Start]] = [
    WithBiNorm,
    FromRun,
    FromBundledDetector,
    FromBundle,
    FromConvFormer,
    FromViT,
    FromFile,
    FromHub,
    FromScratch,
]


def start_for(settings: Settings, earlier: SavedModel | None = None) -> Start:
    """Return the source of starting weights that a new run's settings ask for. `earlier` is the --init model."""
    return next(start for start in STARTS if start.is_asked_for(settings))(settings, earlier)


def start_taken(config: RunConfig, settings: Settings) -> Start:
    """Return the source of starting weights that a resumed run first used. Its files may be gone."""
    return {start.name(): start for start in STARTS}[config.start](settings)


__all__ = ["STARTS", "Start", "start_for", "start_taken"]
