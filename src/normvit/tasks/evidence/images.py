"""What a sample of a classifier's training images says about crops, flips, colours and the image size."""

import contextlib
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from normvit.data.labels.dataset import Split
from normvit.tasks.defaults import clamp
from normvit.tasks.evidence import views
from normvit.tasks.evidence.comparison import Drop, compare
from normvit.tasks.evidence.probe import TOO_FEW, Finding, Probe
from normvit.tasks.evidence.sampling import balanced_order
from normvit_runtime.errors import UnreadableImage
from normvit_runtime.preprocessing import Preprocessing

_IMAGES_A_CLASS, _LEAST_SAMPLED, _MOST_SAMPLED, _MOST_CLASSES = 12, 160, 512, 64
_LARGER_SIZES = (192, 256, 384, 512, 768)
# The bundled weights lose sight of a photo's subject above this size.
_LARGEST_FOR_PHOTOS = 384
# A larger size is tried only on classes with a lower AUROC than this, and on this many pixels of their images.
_HARD, _PIXELS_TRIED = 0.9, 10**7
# Features vary by 0.25 to 0.45 of their size among images of one surface or part, and by 0.8 or more among photos.
_ALIKE = 0.55
_LAST_STAGE = slice(-160, None)


class ImageEvidence:
    """Tests on a class-balanced sample of the images. Each is run when it is first asked for.

    Args:
        train: The training images, with one class each or several.
        names: The classes' names.
        size: The image size that the run would have without evidence.
        largest: The largest size to consider in its place.
        seed: The run's seed.
    """

    def __init__(self, train: Split, names: Sequence[str], size: int, largest: int, seed: int) -> None:
        self.train, self.names, self.largest = train, names, largest
        strata = train.strata()
        count = clamp(_IMAGES_A_CLASS * len(np.unique(strata)), _LEAST_SAMPLED, _MOST_SAMPLED)
        self.indices, self.usual = self._probe(balanced_order(strata, seed, _MOST_CLASSES)[:count], size)

    def finds(self, test: Callable[[Probe], Finding]) -> Finding:
        """Run a test at the usual size and, if a larger one pays, at that one too."""
        finding, larger = test(self.usual), self.larger[0]
        return finding if finding or larger is None else test(larger)

    @cached_property
    def look_alike(self) -> Finding:
        """Whether the images all show much the same, as photos of one kind of part or surface do."""
        if len(self.usual.images) < 2:
            return TOO_FEW
        features = self.usual.features()["mean"][:, _LAST_STAGE]
        spread = float(np.sqrt(features.var(0).sum() / np.square(features).sum(1).mean()))
        return Finding(spread < _ALIKE, f"their features vary by {spread:.0%}, and those of photos by 80% or more")

    @cached_property
    def crop_harms(self) -> Finding:
        """Whether random crops lose the label. Varied photos gain most from crops, so they get the milder test."""
        crop = views.tightly_cropped if self.look_alike else views.cropped
        return self.finds(lambda probe: probe.crop_harms(crop))

    @property
    def is_local(self) -> bool:
        """Whether one small place decides the label: crops lose it, and the features' extremes tell it best."""
        return bool(self.crop_harms) and (self.larger[0] or self.usual).head().pooling == "max"

    @cached_property
    def larger(self) -> tuple[Probe | None, str]:
        """A probe at the smallest size that shows what the usual one hides, if any does, and the evidence."""
        usual, top = self.usual, min(self.largest, _LARGER_SIZES[-1] if self.look_alike else _LARGEST_FOR_PHOTOS)
        if top < 1.5 * usual.size or not usual.questions:
            return None, ""
        aurocs = usual.aurocs(views.grainy)
        if aurocs.min() >= _HARD:
            return None, f"the lowest AUROC is {aurocs.min():.2f} at {usual.size} px already"
        hardest = [usual.questions[index] for index in np.argsort(aurocs, kind="stable")[:2] if aurocs[index] < _HARD]
        members = np.unique(np.concatenate([part for each in hardest for part in (each.positives, each.negatives)]))
        _, large = self._probe(self.indices[members[: clamp(_PIXELS_TRIED / top**2, 32, 96)]], top)
        if not large.questions:
            return None, ""
        probes = [*(self._resized(large, size) for size in _LARGER_SIZES if usual.size < size < top), large]
        small = self._resized(large, usual.size)
        gain = _gain(small, large)
        if not gain and len(probes) > 2 and (halfway := _gain(small, probes[1])):
            gain, probes = halfway, probes[:2]
        evidence = gain.told(f"at {probes[-1].size} px", f"at {usual.size} px")
        if not gain:
            return None, evidence
        best = probes[-1].aurocs(views.grainy)
        return next(probe for probe in probes if (probe.aurocs(views.grainy) >= best - 0.02).all()), evidence

    def _resized(self, probe: Probe, size: int) -> Probe:
        return Probe(probe.images, probe.truth, self.names, self.train.targets.ndim == 1, size)

    def _probe(self, indices: np.ndarray, size: int) -> tuple[np.ndarray, Probe]:
        """Return the readable ones of these images' indices, and a probe of them."""
        images = {}
        for index in indices.tolist():
            with contextlib.suppress(UnreadableImage):  # Training reports it.
                images[index] = _shrunk(self.train.image(index, Preprocessing(size=size).min_side), size)
        read = np.array(list(images), int)
        targets = self.train.targets[read]
        exclusive = targets.ndim == 1
        truth = targets[:, None] == np.arange(len(self.names)) if exclusive else targets > 0
        return read, Probe(list(images.values()), truth, self.names, exclusive, size)


def _gain(small: Probe, large: Probe) -> Drop:
    """Compare two sizes. Only a gain that is large, or that removes most errors, is worth the longer run."""
    # Squashing a long image hides detail that its centre crop shows at the same size.
    view = max((views.grainy, views.grainy_centre), key=lambda view: small.aurocs(view).mean())
    gain = compare(large.questions, large.head(views.grainy).scores, small.head(view).scores, one=0.1, share=0.2)
    return gain._replace(is_real=gain.is_real and gain.before - gain.after >= min(0.3, 2 / 3 * (1 - gain.after)))


def _shrunk(image: Image.Image, size: int) -> Image.Image:
    """Return the image with a short side of at most twice `size`, to bound the sample's memory."""
    scale = 2 * size / min(image.size)
    return image.resize((round(image.width * scale), round(image.height * scale))) if scale < 1 else image
