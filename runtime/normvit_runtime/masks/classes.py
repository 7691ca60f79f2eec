"""The names by which a mask's background class is known."""

BACKGROUND = "background"
BACKGROUND_NAMES = (BACKGROUND, "_background_")
