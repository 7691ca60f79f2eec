"""What every plot shares."""

import io
import warnings

from matplotlib import rc_context
from matplotlib.figure import Figure

OURS, THEIRS, NEUTRAL = "#1f6fb2", "#c8642b", "#9aa0a6"


def literal(text: str) -> str:
    """A user's text as a label that matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")


def png(figure: Figure, dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), rc_context({"text.usetex": False}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()
