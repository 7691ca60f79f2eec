"""Builds a segmentation data set from photos and their masks."""

import numpy as np

from normvit.data.discovery.class_lists import ClassList, find_class_list
from normvit.data.discovery.scan import AmbiguousLabels, Scan
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.labels.dataset import DataSet, Split, objects_array
from normvit.data.labels.masks import UNKNOWN, MaskSplit, describe_code, positions
from normvit.data.labels.objects import ObjectSplit
from normvit.data.labels.split_names import splits_of
from normvit.data.masking.meanings import MeaningFinder
from normvit.data.masking.pairs import MaskSet
from normvit.data.masking.published import ADE_LIST, VOC_CLASSES, is_voc, published_meaning
from normvit.data.masking.survey import Survey
from normvit.data.masking.trained import meaning_for_model
from normvit.data.sources.names import Names, parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.read_options import MaskMeaning

# Of a public data set, whose classes are known, only this many masks are read before training.
_MAX_SURVEYED = 3000


def read(scan: Scan, chosen: MaskSet, others: list[MaskSet]) -> DataSet:
    """Read the `chosen` masks as a data set, and add a note for each group of masks in `others` that is not read."""
    source, options, notes, faults = scan.source, scan.read_options, [*chosen.notes], [*chosen.faults]
    published = published_meaning(scan, chosen)
    survey = Survey(source, chosen.masks, _MAX_SURVEYED if published else None)
    if not survey.stats:
        raise NormvitError(f"No mask under {source.root} can be read. {' '.join(survey.faults[:1])}".strip())
    values = {*survey.totals("value").pixels} - {255}
    listed = find_class_list(scan, chosen.folders, notes, values)
    if not listed and not options.masks and is_voc(chosen) and values <= {*range(21)}:
        listed = ClassList("", VOC_CLASSES)
    if not (listed or published or options.masks or scan.labels or options.format):
        if (most := survey.instance_count()) > 2:
            numbered = f"the same masks, each of which numbers its shapes from 1, up to {most}"
            raise AmbiguousLabels(source.root, [(chosen.evidence, MaskSplit), (numbered, ObjectSplit)])
        if most == 2:
            notes.append(
                "each mask numbers its shapes from 1. They are read as classes; if they are objects, give --task"
            )
    for other in () if published else others:
        photo, (mask, *_) = next(iter(other.masks.items()))
        if photo in chosen.masks and other.rank == chosen.rank:
            faults.append(f"{source.path(photo)} has two masks, {chosen.masks[photo][0]} and {mask}. Keep one set.")
        notes.append(f"{other.evidence}, are another set of masks and are not read")
    finder = MeaningFinder(survey, listed, options.ignore_index)
    meaning = published[1] if published else meaning_for_model(finder, options)
    notes += survey.notes + finder.notes
    dataset = DataSet(
        f"{published[0]} masks" if published else "image and mask folders",
        source.root,
        list(meaning.names),
        _splits(scan, chosen, survey, meaning, notes),
        notes,
        faults + survey.faults + _unknown_values(survey, meaning),
        list(range(len(meaning.values)) if meaning.channel == "colour" else meaning.values),
        meaning.ignored[0] if meaning.ignored and meaning.channel != "colour" else None,
        label_files=Names([ADE_LIST, listed.file] if listed else [ADE_LIST]),
        read_options=options.updated(masks=meaning),
    )
    return with_listed_splits(dataset, scan, "segmentation")


def _unknown_values(survey: Survey, meaning: MaskMeaning) -> list[str]:
    """Return an error message for each value in the masks that is neither a class nor ignored."""
    examples = survey.totals(meaning.channel).examples
    codes = np.array(sorted(examples))
    remedy = (
        "Add it to the list."
        if meaning.channel == "colour"
        else "If it marks pixels to leave out, add --ignore-index {}."
    )
    return [
        f"{examples[code]} has the {describe_code(code, meaning)}, out of range for the {len(meaning.values)} classes. "
        + remedy.format(code)
        for code in codes[positions(codes, meaning) == UNKNOWN].tolist()
    ]


def _splits(scan: Scan, chosen: MaskSet, survey: Survey, meaning: MaskMeaning, notes: list[str]) -> dict[str, Split]:
    """Divide the photos into splits by their folders, and count each photo's pixels of each class."""
    by_folder, members, splits = splits_of(map(parent_of, chosen.masks)), dict[str, list[str]](), dict[str, Split]()
    for photo in chosen.masks:
        if split := by_folder[parent_of(photo)]:
            members.setdefault(split, []).append(photo)
    further = {photo: masks[1:] for photo, masks in chosen.masks.items() if len(masks) > 1}
    for split, photos in members.items():
        pixels = np.zeros((len(photos), len(meaning.values)), np.int32)
        for row, photo in zip(pixels, photos, strict=True):
            if photo in survey.stats:
                codes, counts, _ = survey.stats[photo].histogram(meaning.channel)
                found = positions(codes, meaning)
                np.add.at(row, found[found >= 0], counts[found >= 0])
        # Cityscapes publishes its test masks with every pixel ignored.
        if split == "test" and len(members) > 1 and not pixels.any():
            notes.append(f"the test masks label no pixel and are left out: {some_of(photos, 3)}")
            continue
        masks, table = objects_array([chosen.masks[photo][0] for photo in photos]), np.arange(len(meaning.values))
        splits[split] = MaskSplit(scan.source, Names(photos), masks, meaning, table, pixels, further)
    return splits
