"""Tests what a change of the images does to their labels, with heads fitted on frozen features."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from normvit.tasks.evidence import views
from normvit.tasks.evidence.comparison import Drop, compare, questions_about
from normvit.tasks.evidence.features import Features, features_of
from normvit.tasks.evidence.head import Head
from normvit_runtime.console import some_of

# A class faces one way if a flip changes this share of its pairs of images alike. It is 0.5 by chance, up to 0.7 for
# repeated photos of a few parts, and 0.9 or more for a 2 or a 7.
_AGREEING = 0.8
# A class is tested if it has this many images, and cutouts count only if they come from this many photos.
_LEAST_IMAGES, _LEAST_PHOTOS = 10, 5


class Finding(NamedTuple):
    """The answer of a test, with its evidence in words."""

    holds: bool
    evidence: str

    def __bool__(self) -> bool:
        return self.holds


TOO_FEW = Finding(False, "too few examples to tell")


class Probe:
    """Labelled images, and the tests on them.

    Args:
        images: The images.
        truth: A boolean matrix of images by classes.
        names: The classes' names.
        exclusive: Whether each image has exactly one class.
        size: The side of the square in which the model sees an image.
        sources: For cutouts, the number of the photo that each was cut from.
    """

    def __init__(
        self,
        images: Sequence[Image.Image],
        truth: np.ndarray,
        names: Sequence[str],
        exclusive: bool,
        size: int,
        sources: Sequence[int] | None = None,
    ) -> None:
        self.images, self.truth, self.names, self.size = images, truth, names, size
        self._sources = np.arange(len(images)) if sources is None else np.array(sources)
        self.questions = questions_about(truth, names, exclusive)
        self._features: dict[views.View, Features] = {}
        self._heads: dict[views.View, Head] = {}

    def features(self, view: views.View = views.whole) -> Features:
        if view not in self._features:
            random = np.random.RandomState(0)
            self._features[view] = features_of((view(image, self.size, random) for image in self.images), self.size)
        return self._features[view]

    def head(self, view: views.View = views.whole) -> Head:
        if view not in self._heads:
            self._heads[view] = Head(self.features(view), self.truth)
        return self._heads[view]

    def aurocs(self, view: views.View) -> np.ndarray:
        """Return the AUROC of each question."""
        return np.array([question.auroc(self.head(view).scores) for question in self.questions])

    def flip_harms(self, flip: views.View) -> Finding:
        """Test whether a flip turns one class into another, or shows classes facing a way that they never do."""
        if not self.questions:
            return TOO_FEW
        plain, flipped = self.features(), self.features(flip)
        # Scoring flipped images with the plain head would be simpler, but that also fails wherever the head has
        # merely recognized another photo of the same thing.
        blind = Head({name: plain[name] + flipped[name] for name in plain}, self.truth)
        drop = self._drop(blind, one=0.2, share=0.25)
        if not drop and len(facing := self._facing_one_way(plain["mean"] - flipped["mean"])) > 1:
            return Finding(True, f"the classes {some_of(facing, 3)} face the same way in nearly all their images")
        return Finding(bool(drop), drop.told("without flips", "with them"))

    def colour_harms(self) -> Finding:
        """Test whether the labels are mostly a matter of shade or hue. Flowers lose a fifth of their lead."""
        return self._harms(views.recoloured, "in changed colours", share=0.35)

    def crop_harms(self, crop: views.View) -> Finding:
        """Test whether random crops lose what gives an image its label."""
        return self._harms(crop, "in random crops", share=0.25)

    def trim_harms(self) -> Finding:
        """Test whether what gives an image its label lies at its very border."""
        return self._harms(views.trimmed, "without their borders", share=0.25)

    def _harms(self, view: views.View, words: str, share: float) -> Finding:
        if not self.questions:
            return TOO_FEW
        drop = self._drop(self.head(view), one=0.4, share=share)
        return Finding(bool(drop), drop.told("in the images as they are", words))

    def _drop(self, head: Head, one: float, share: float) -> Drop:
        return compare(self.questions, self.head().scores, head.scores, one=one, share=share)

    def _facing_one_way(self, changes: np.ndarray) -> list[str]:
        """Return the classes whose images' features a flip nearly always moves in one direction."""
        changes = changes / (np.sqrt(np.square(changes).mean(0)) + 1e-3)
        agree, found = changes @ changes.T > 0, []
        # A row of parked cars faces one way, which says nothing of the cars in other photos.
        of_two_photos = self._sources[:, None] < self._sources
        for name, members in zip(self.names, self.truth.T, strict=True):
            pairs = agree[np.outer(members, members) & of_two_photos]
            is_testable = members.sum() >= _LEAST_IMAGES and len(set(self._sources[members])) >= _LEAST_PHOTOS
            if is_testable and pairs.mean() >= _AGREEING:
                found.append(name)
        return found
