"""Images with masks, in a folder of their own or beside them."""

import numpy as np

from normvit.data.discovery.class_lists import ClassList, find_class_list
from normvit.data.discovery.scan import AmbiguousLabels, Match, NearMiss, Scan
from normvit.data.discovery.split_lists import with_listed_splits
from normvit.data.labels.dataset import DataSet, Split, objects_array
from normvit.data.labels.masks import UNKNOWN, MaskSplit, positions, spelled
from normvit.data.labels.objects import ObjectSplit
from normvit.data.labels.split_names import is_container, splits_of
from normvit.data.masking.meanings import Meanings
from normvit.data.masking.numbering import numbering
from normvit.data.masking.pairs import UNNAMED, Layer, find_pairs, holds_masks
from normvit.data.masking.published import ADE_LIST, VOC_CLASSES, is_voc, published_meaning
from normvit.data.masking.survey import Survey
from normvit.data.masking.trained import as_trained
from normvit.data.sources.names import Names, parent_of
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.read_options import MaskMeaning

# Where the meaning is known beforehand, no more masks than this are read before training.
_MOST_SURVEYED = 3000


def matches(scan: Scan) -> list[Match]:
    if not (pairs := find_pairs(scan)):
        if folder := not scan.file and next((f for f in scan.inventory.image_folders() if holds_masks(scan, f)), None):
            raise NearMiss(f"No image has a mask of the same name in {scan.source.path(folder)}.")
        return []
    layers = [layer for layer in pairs.layers if not layer.names_instances]
    if not (layers := layers or (pairs.layers if scan.labels is MaskSplit or scan.read_options.format else [])):
        return []
    photo, mask = next(iter(layers[0].masks.items()))
    evidence = f"{len(layers[0].masks):,} masks, such as {mask} for {photo}"
    if layers[0].words == UNNAMED and not (scan.labels or scan.read_options.format or is_container(parent_of(photo))):
        # One of two classes may be drawings, too.
        raise AmbiguousLabels(scan.source.root, [(evidence, MaskSplit), ("the same two folders", Split)])
    return [Match(evidence, MaskSplit, lambda: _read(scan, layers[0], evidence))]


def layer_faults(scan: Scan, layer: Layer) -> list[str]:
    path = scan.source.path
    return [
        f"{path(mask)} fits several images, or one that has a mask already. Keep one mask an image."
        for mask in layer.doubtful
    ]


def _read(scan: Scan, layer: Layer, evidence: str) -> DataSet:
    notes, source, trained = list[str](), scan.source, scan.read_options.masks
    listed = find_class_list(scan, dict.fromkeys(map(parent_of, layer.masks)), notes)
    published = published_meaning(scan, layer)
    survey = Survey(source, layer.masks, _MOST_SURVEYED if published else None)
    if not survey.facts:
        raise NormvitError(f"No mask under {source.root} can be read. {' '.join(survey.faults[:1])}".strip())
    if not listed and not trained and is_voc(layer) and {*survey.totals("value").pixels} <= {*range(21), 255}:
        listed = ClassList("", VOC_CLASSES)
    if not (listed or published or trained or scan.labels or scan.read_options.format):
        most = numbering(survey)
        if most > 2:
            numbered = f"the same masks, each of which numbers its shapes from 1, up to {most}"
            raise AmbiguousLabels(source.root, [(evidence, MaskSplit), (numbered, ObjectSplit)])
        notes += ["each mask numbers its shapes from 1. They are read as classes; if they are objects, give --task"] * (
            most == 2
        )
    meanings = Meanings(survey, listed, scan.read_options.ignore_index, source.root)
    meaning = (
        published[1]
        if published
        else as_trained(meanings, trained, scan.read_options.decoding)
        if trained
        else meanings.decide()
    )
    notes += survey.notes + meanings.notes
    splits = _splits(scan, layer, survey, meaning, notes)
    dataset = DataSet(
        f"{published[0]} masks" if published else "image and mask folders",
        source.root,
        list(meaning.names),
        splits,
        notes,
        layer_faults(scan, layer) + survey.faults + _unknown_values(survey, meaning),
        list(range(len(meaning.values)) if meaning.channel == "colour" else meaning.values),
        meaning.ignored[0] if meaning.ignored and meaning.channel != "colour" else None,
        label_files=Names([ADE_LIST, listed.file] if listed else [ADE_LIST]),
        read_options=scan.read_options.updated(masks=meaning),
    )
    return with_listed_splits(dataset, scan, "segmentation")


def _unknown_values(survey: Survey, meaning: MaskMeaning) -> list[str]:
    examples = survey.totals(meaning.channel).examples
    codes = np.array(sorted(examples))
    return [
        f"{examples[code]} has the {spelled(code, meaning)}, out of range for the {len(meaning.values)} classes. "
        + (
            "Add it to the list."
            if meaning.channel == "colour"
            else f"If it marks pixels to leave out, add --ignore-index {code}."
        )
        for code in codes[positions(codes, meaning) == UNKNOWN].tolist()
    ]


def _splits(scan: Scan, layer: Layer, survey: Survey, meaning: MaskMeaning, notes: list[str]) -> dict[str, Split]:
    folders = dict.fromkeys(map(parent_of, layer.masks))
    by_folder = splits_of(folders)
    members: dict[str, list[str]] = {}
    for photo in layer.masks:
        if split := by_folder[parent_of(photo)]:
            members.setdefault(split, []).append(photo)
    splits: dict[str, Split] = {}
    for split, photos in members.items():
        pixels = np.zeros((len(photos), len(meaning.values)), np.int32)
        for row, photo in zip(pixels, photos, strict=True):
            if photo in survey.facts:
                codes, counts, _ = survey.facts[photo].histogram(meaning.channel)
                found = positions(codes, meaning)
                np.add.at(row, found[found >= 0], counts[found >= 0])
        # Cityscapes has such masks for its test images.
        if split == "test" and len(members) > 1 and not pixels.any():
            notes.append(f"the test masks label no pixel and are left out: {some_of(photos, 3)}")
            continue
        masks = objects_array([layer.masks[photo] for photo in photos])
        splits[split] = MaskSplit(scan.source, Names(photos), masks, meaning, np.arange(len(meaning.values)), pixels)
    return splits
