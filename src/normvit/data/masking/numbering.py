"""Tells masks that number their objects from masks of classes."""

from normvit.data.masking.survey import Survey

# Fewer masks than this may count from 1 by chance.
_LEAST_MASKS = 4


def numbering(survey: Survey) -> int:
    """The greatest number, if every mask counts from 1 without a gap, and not all to the same number. Otherwise 0."""
    if survey.lossy or survey.channel() != "value":
        return 0
    counts = []
    for facts in survey.facts.values():
        values = [value for value in facts.stored.codes.tolist() if value]
        values = values[:-1] if values[-1:] == [255] and len(values) < 255 else values
        if values != list(range(1, len(values) + 1)):
            return 0
        counts += [len(values)] if values else []
    return max(counts) if len(counts) >= _LEAST_MASKS and min(counts) < max(counts) else 0
