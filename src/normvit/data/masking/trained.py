"""Holds the masks that a model is scored on against what its training masks meant."""

import dataclasses

from normvit.data.discovery.class_lists import ClassList
from normvit.data.masking.meanings import Meanings
from normvit_runtime.errors import NormvitError
from normvit_runtime.images.pixels import Decoding
from normvit_runtime.read_options import MaskMeaning

_BINARY = ((0, 1), (0, 255))


def as_trained(meanings: Meanings, trained: MaskMeaning, decoding: Decoding | None) -> MaskMeaning:
    """The training set's meaning where these masks fit it. Otherwise their own, whose classes then match by name."""
    survey = meanings.survey
    # Format 1 models learned the stored values, whatever the palettes or the alpha band showed.
    v1 = decoding is not None and decoding.rules == "v1"
    as_values = not any(facts.coloured for facts in survey.facts.values()) if v1 else survey.channel() == "value"
    readable = trained.channel != "value" or as_values
    present = {*survey.totals(trained.channel).pixels}
    fits = readable and present <= {*trained.values, *trained.ignored}
    renamed = _renames(meanings.listed, trained)
    if trained.nearest and survey.channel() == trained.channel and max(present) != 1 and not renamed:
        return trained
    # Masks of 0 and 255 would lose their whole foreground to the ignored value.
    foreground_lost = 255 in present and present <= {0, 255} and 255 in trained.ignored and meanings.ignore_index != 255
    if fits and not foreground_lost and not renamed:
        return trained
    if foreground_lost and (trained.ignored_seen or len(trained.values) != 2):
        raise NormvitError(
            f"The masks under {meanings.root} hold only 0 and 255, and in this model's training masks 255 was ignored. "
            "If it is so here too, add --ignore-index 255. If it is a class, give it that class's value."
        )
    if meanings.ignore_index is None and trained.channel == "value" and trained.ignored[:1] not in ((), (255,)):
        meanings.ignore_index = trained.ignored[0]
    try:
        own = meanings.decide()
    except NormvitError:
        if fits:
            return trained
        raise
    if own.values in _BINARY and len(trained.values) == 2 and trained.values[0] == 0 and not renamed:
        if own.values != trained.values:
            meanings.notes.append(f"{own.values[1]} in these masks is taken for the class {trained.names[1]}")
        return dataclasses.replace(own, names=trained.names)
    return own


def _renames(listed: ClassList | None, trained: MaskMeaning) -> bool:
    """Whether the masks' own list of classes says something else than the training set's did."""
    # A model that was trained without a class list has only placeholder names, which no list contradicts.
    if listed is None or trained.names in (tuple(map(str, trained.values)), ("background", "foreground")):
        return False
    if not (listed.values or listed.colours) and tuple(listed.names) in (trained.names, trained.names[1:]):
        return False
    own = dict(zip(listed.colours or listed.values or range(len(listed.names)), listed.names, strict=True))
    return any(own.get(value) != name for value, name in zip(trained.values, trained.names, strict=True))
