"""The colours, text escaping and PNG encoding that all plots share."""

import io
import warnings

from matplotlib import rc_context
from matplotlib.figure import Figure

OURS, THEIRS, NEUTRAL = "#1f6fb2", "#c8642b", "#9aa0a6"


def literal(text: str) -> str:
    """Escape a user's text, so that matplotlib does not read it as mathematics."""
    return text.replace("$", r"\$")


def png(figure: Figure, dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(), rc_context({"text.usetex": False}):
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for axes in figure.axes:
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()
