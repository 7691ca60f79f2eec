"""Vertical flips, for images of surfaces, in which no direction is up."""

from normvit.recipes.settings import Settings


def for_surfaces(asked: Settings) -> dict[str, float]:
    """Return the setting that turns vertical flips on, unless the user turned horizontal ones off."""
    return {"vflip": 0.5} if asked.hflip else {}


def announcements(settings: Settings) -> list[str]:
    return ["flips    also from top to bottom (--vflip 0 turns this off)"] if settings.vflip else []
