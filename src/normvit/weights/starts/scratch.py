"""Starts from random weights."""

from normvit.weights.starts.start import Start


class FromScratch(Start):
    """Random starting weights, for when no trained ones are asked for."""

    advice = (
        "pretrained weights would probably score much higher. Without --model, train starts from the bundled ones, "
        "which need no download and take no longer"
    )
