"""Opens the images that --unlabelled names, without those that would make a run's scores too high."""

import dataclasses

import numpy as np

from normvit.data.labels.dataset import DataSet, Split
from normvit.data.opening.unlabelled import open_unlabelled
from normvit.data.sources import LooseFiles, Mounted
from normvit.data.sources.names import Names
from normvit.data.splits.copies import thumbnails_of
from normvit.data.splits.hashes import file_hashes
from normvit.data.splits.overlap import shared_photos
from normvit.planning.splits import TrainingData, training_split_name
from normvit_runtime.console import say, warn
from normvit_runtime.errors import NormvitError, UnreadableImage
from normvit_runtime.prepared import SkippedImages


def open_beside(places: list[str], dataset: DataSet, data: TrainingData, most: int, strict: bool) -> Split:
    """Return up to `most` readable images that are neither training images nor copies of val or test images."""
    try:
        images = dataclasses.replace(open_unlabelled(places), decoding=data.train.decoding)
    except NormvitError as error:
        raise NormvitError(f"{error} Give --unlabelled a folder, archive or glob of images.") from error
    if len(images) > most:
        say(f"data     taking {most:,} of the {len(images):,} unlabelled images; --teacher-images raises the limit")
        images = images.subset(np.sort(np.random.RandomState(0).permutation(len(images))[:most]))
    thumbnails = thumbnails_of(images)
    errors = _read_errors(images, thumbnails)
    if len(errors) == len(images):
        raise NormvitError(f"None of the {len(images):,} --unlabelled images can be read. The first: {errors[0]}.")
    SkippedImages(strict).note(errors.values())
    own_splits = (split for name, split in dataset.splits.items() if name != training_split_name(dataset))
    hashes, trained = (
        list(file_hashes(images.source, images.files)),
        {*file_hashes(data.train.source, data.train.files)},
    )
    is_copy = _copies_of([*[data.val] * bool(data.holdout), *own_splits], images, hashes, thumbnails)
    is_labelled = np.array([digest in trained for digest in hashes]) & ~is_copy
    for mask, what in ((is_copy, "copies of validation or test images"), (is_labelled, "among the training images")):
        if mask.any():
            say(f"data     {mask.sum():,} unlabelled images are left out, as they are {what}")
    if not len(kept := np.setdiff1d(np.flatnonzero(~is_copy & ~is_labelled), list(errors))):
        raise NormvitError(f"The --unlabelled images are all in {dataset.name} already. Give others, or leave it out.")
    return images.subset(kept)


def _read_errors(images: Split, thumbnails: np.ndarray) -> dict[int, str]:
    """Return the error of each unreadable image, by its index. Such an image has a black thumbnail."""
    errors = {}
    for index in np.flatnonzero(~thumbnails.any((1, 2, 3))).tolist():
        try:
            images.image(index)
        except UnreadableImage as error:
            errors[index] = str(error)
    return errors


def _copies_of(scored: list[Split], images: Split, hashes: list[str], thumbnails: np.ndarray) -> np.ndarray:
    """Return a mask of the images that one of the `scored` splits holds too, as they are or as copies."""
    sides = [[images], scored]
    # The search wants one source, so each split's becomes a folder of that.
    source = Mounted(
        LooseFiles("/"), {f"{i}-{j}": x.source for i, side in enumerate(sides) for j, x in enumerate(side)}
    )
    names = [Names(f"{i}-{j}/{file}" for j, x in enumerate(side) for file in x.files) for i, side in enumerate(sides)]
    keys = hashes + [digest for split in scored for digest in file_hashes(split.source, split.files)]
    pictures = np.concatenate([thumbnails, *map(thumbnails_of, scored)])
    photos, notes = shared_photos([Split(source, files, np.zeros(len(files), int)) for files in names], keys, pictures)
    for note in notes:
        warn(note)
    return photos[: len(images)] >= 0
