"""A run's config.json: what was asked for, and what that was resolved to."""

from typing import Any

from pydantic import BaseModel

from normvit import __version__
from normvit.recipes.settings import Settings
from normvit_runtime.card import Card
from normvit_runtime.migration import FORMAT_VERSION


class RunConfig(BaseModel):
    format_version: int = FORMAT_VERSION
    normvit_version: str = __version__
    # Where the data was when the run began.
    data: str
    recipe: str | None = None
    requested: dict[str, Any]
    # A setting that the run's release lacked takes its default, so a default must mean what that release did.
    settings: Settings
    card: Card
    # The `Start.name` of where the first weights came from.
    start: str | None = None
    # Of the teacher and of the first weights, by which a resumed run sees that one was replaced.
    digests: dict[str, str] = {}
    finished: bool = False
