"""Asks every format, and reads the data in the one that explains it."""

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

# From the labels that a set has, to others that follow from them.
_CONVERSIONS = {(Split, TagSplit): as_tags, (ObjectSplit, MaskSplit): painted}


class Candidate(NamedTuple):
    format: str
    match: Match


def candidates(scan: Scan) -> tuple[list[Candidate], list[NearMiss]]:
    names, wanted = [format.name for format in FORMATS], scan.read_options.format
    if wanted and wanted not in names:
        raise NormvitError(f"--format {wanted} is unknown.{suggestion(wanted, names)} The formats: {', '.join(names)}.")
    found, misses = [], []
    for format in FORMATS:
        if wanted in (None, "", format.name):
            try:
                found += [Candidate(format.name, match) for match in format.matches(scan)]
            except NearMiss as miss:
                # The names of folders are the last resort, so why they fail is of interest only if all else does.
                misses += [miss] if format.name != "folders" or not found else []
    return found, misses


def read_best(scan: Scan, found: list[Candidate], misses: list[NearMiss]) -> DataSet:
    root, wanted = scan.source.root, scan.labels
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
    if match.strength == Strength.NAMES and name == "folders" and misses and _names_columns(scan):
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
    read_options = scan.read_options.updated(masks=dataset.read_options.masks)
    return dataclasses.replace(dataset, format=name, evidence=match.evidence, read_options=read_options)


def _strongest(found: list[Candidate]) -> list[Candidate]:
    return [
        candidate for candidate in found if candidate.match.strength == max(other.match.strength for other in found)
    ]


def _names_columns(scan: Scan) -> bool:
    return bool(scan.read_options.path_column or scan.read_options.label_column or scan.read_options.group_column)
