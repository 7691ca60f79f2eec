"""Decides what masks mean when a trained model is scored on them."""

import dataclasses

from normvit.data.discovery.class_lists import ClassList
from normvit.data.masking.meanings import MeaningFinder
from normvit_runtime.errors import NormvitError
from normvit_runtime.read_options import MaskMeaning, ReadOptions


def meaning_for_model(finder: MeaningFinder, options: ReadOptions) -> MaskMeaning:
    """Return the meaning of the model's training masks if these masks fit it, and else their own meaning."""
    if not (trained := options.masks):
        return finder.find()
    survey, renamed = finder.survey, _contradicts(finder.listed, trained)
    # Format 1 models learned the stored values, whatever the palettes or the alpha band showed.
    v1 = options.decoding is not None and options.decoding.rules == "v1"
    as_values = not any(stats.coloured for stats in survey.stats.values()) if v1 else survey.channel() == "value"
    present = {*survey.totals(trained.channel).pixels}
    fits = (trained.channel != "value" or as_values) and present <= {*trained.values, *trained.ignored}
    if trained.nearest and survey.channel() == trained.channel and max(present) != 1 and not renamed:
        return trained
    # Masks of 0 and 255 would lose their whole foreground to the ignored value.
    foreground_lost = 255 in present and present <= {0, 255} and 255 in trained.ignored and finder.ignore_index != 255
    if fits and not foreground_lost and not renamed:
        return trained
    if foreground_lost and (trained.ignored_seen or len(trained.values) != 2):
        raise NormvitError(
            f"The masks under {finder.root} hold only 0 and 255, and in this model's training masks 255 was ignored. "
            "If it is so here too, add --ignore-index 255. If it is a class, give it that class's value."
        )
    if finder.ignore_index is None and trained.channel == "value" and trained.ignored[:1] not in ((), (255,)):
        finder.ignore_index = trained.ignored[0]
    try:
        own = finder.find()
    except NormvitError:
        if fits:
            return trained
        raise
    if own.values in ((0, 1), (0, 255)) and len(trained.values) == 2 and trained.values[0] == 0 and not renamed:
        if own.values != trained.values:
            finder.notes.append(f"{own.values[1]} in these masks is taken for the class {trained.names[1]}")
        return dataclasses.replace(own, names=trained.names)
    return own


def _contradicts(listed: ClassList | None, trained: MaskMeaning) -> bool:
    """Return whether the masks' own class list gives any value another name than the model has for it."""
    # A model that was trained without a class list has only placeholder names, which no list contradicts.
    if listed is None or trained.names in (tuple(map(str, trained.values)), ("background", "foreground")):
        return False
    if not (listed.values or listed.colours) and tuple(listed.names) in (trained.names, trained.names[1:]):
        return False
    own = dict(zip(listed.colours or listed.by_value(), listed.names, strict=True))
    return any(own.get(value) != name for value, name in zip(trained.values, trained.names, strict=True))
