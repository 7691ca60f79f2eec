"""Asks every format for its evidence, and reads the data in the one that fits best."""

import dataclasses
from typing import NamedTuple

from normvit.data.discovery.scan import AmbiguousLabels, Match, NearMiss, Scan, Strength, WrongLabels
from normvit.data.formats import FORMATS
from normvit.data.labels.dataset import DataSet, Split
from normvit.data.labels.masks import MaskSplit
from normvit.data.labels.objects import ObjectSplit
from normvit.data.labels.painting import painted
from normvit.data.labels.tags import TagSplit, as_tags
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError, suggestion

# The kinds of labels that can be derived from another kind.
_CONVERSIONS = {(Split, TagSplit): as_tags, (ObjectSplit, MaskSplit): painted}


class Candidate(NamedTuple):
    """One possible way to read the data set, with the name of the format that recognized it."""

    format: str
    match: Match


def candidates(scan: Scan) -> tuple[list[Candidate], list[NearMiss]]:
    """Return the matches of every format, or of the one that --format names, and the near misses."""
    names, wanted = [format.name for format in FORMATS], scan.read_options.format
    if wanted and wanted not in names:
        raise NormvitError(f"--format {wanted} is unknown.{suggestion(wanted, names)} The formats: {', '.join(names)}.")
    found, misses = [], []
    for format in FORMATS:
        if wanted in (None, "", format.name):
            try:
                found += [Candidate(format.name, match) for match in format.matches(scan)]
            except NearMiss as miss:
                # Class folders are the last resort, so their miss matters only if no other format fits.
                misses += [miss] if format.name != "folders" or not found else []
    return found, misses


def read_best(scan: Scan, found: list[Candidate], misses: list[NearMiss]) -> DataSet:
    """Read the strongest match that gives the wanted kind of labels. Raise if there is none, or a tie."""
    root, wanted, options = scan.name, scan.labels, scan.read_options
    fitting = [o for o in found if wanted in (None, o.match.labels)]
    fitting = fitting or [o for o in found if (o.match.labels, wanted) in _CONVERSIONS]
    if wanted and not fitting:
        raise WrongLabels(root, _strongest(found)[0].match.labels, wanted)
    best = _strongest(fitting)
    if len({candidate.match.labels for candidate in best}) == len(best) > 1:
        raise AmbiguousLabels(root, [(candidate.match.evidence, candidate.match.labels) for candidate in best])
    if len(best) > 1:
        lines = [f"  --format {candidate.format}: {candidate.match.evidence}" for candidate in best]
        raise NormvitError("\n".join([f"{root} can be read in {len(best)} ways. Choose one:", *lines]))
    name, match = best[0]
    is_table_meant = options.path_column or options.label_column or options.group_column
    if match.strength == Strength.NAMES and name == "folders" and misses and is_table_meant:
        raise misses[0]
    dataset = match.read()
    if wanted and dataset.labels is not wanted:
        if (dataset.labels, wanted) not in _CONVERSIONS or (dataset.labels is ObjectSplit and not dataset.has_masks):
            raise WrongLabels(root, dataset.labels, wanted)
        dataset = _CONVERSIONS[dataset.labels, wanted](dataset)
    if match.strength == Strength.NAMES:
        dataset.notes.extend(f"the folders give the labels. {miss}" for miss in misses)
    if others := [o for o in fitting if o is not best[0] and o.match.strength > Strength.NAMES]:
        dataset.notes.append(f"not read: {some_of([f'{o.match.evidence} (--format {o.format})' for o in others])}")
    read_options = options.updated(masks=dataset.read_options.masks)
    return dataclasses.replace(dataset, format=name, evidence=match.evidence, read_options=read_options)


def _strongest(found: list[Candidate]) -> list[Candidate]:
    strongest = max(candidate.match.strength for candidate in found)
    return [candidate for candidate in found if candidate.match.strength == strongest]
