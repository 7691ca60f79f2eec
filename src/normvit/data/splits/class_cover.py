"""Adjusts a hold-out of boxes or masks so that each class is on both sides. An image has many, so strata cannot."""

import numpy as np

from normvit.data.labels.dataset import Split
from normvit.data.labels.readable import occurrences

# One exchange of groups may change the hold-out's size by this share of it.
_LARGEST_CHANGE = 0.25


class ClassCover:
    """Which classes a split's groups hold. An image that is in no group counts as one.

    Args:
        split: The images. Its groups, if it has any, are the numbers that `grouped` gives.
        fraction: The share that is held out. Each class trains on the rest of its images, or at least on half.
    """

    def __init__(self, split: Split, fraction: float) -> None:
        self.group_of = np.arange(len(split)) if split.groups is None else split.groups
        images, labels = np.unique(occurrences(split), axis=1)
        # These three have an entry for each class of each group. `images` counts the group's images of that class.
        (self.groups, self.labels), self.images = np.unique([self.group_of[images], labels], return_counts=True, axis=1)
        self.counts = np.bincount(labels)
        self.most_held = self.counts - np.maximum(self.counts * min(1 - fraction, 0.5) // 1, self.counts > 0)

    def adjusted(self, held: np.ndarray, barred: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Return the mask `held`, changed so that each class is trained on and, where it can be, scored.

        Args:
            held: A mask of the images to hold out, in whole groups.
            barred: A mask of the images that must not be added to it.
            order: The images' indices in a random order, which settles ties.
        """
        sizes = np.bincount(self.group_of)
        is_held, is_barred = (np.bincount(self.group_of, mask) > 0 for mask in (held, barred))
        self._spare(is_held)
        shuffled = np.array(list(dict.fromkeys(self.group_of[order].tolist())))
        unscored = np.flatnonzero(self._held_counts(is_held) == 0)
        for label in unscored[np.argsort(self.counts[unscored], kind="stable")]:
            self._exchange(is_held, label, shuffled[~is_barred[shuffled] | is_held[shuffled]], sizes)
        return is_held[self.group_of]

    def _spare(self, is_held: np.ndarray) -> None:
        """Give groups back until each class has enough to train on. The last group stays, whatever it holds."""
        for label in np.flatnonzero(self._held_counts(is_held) > self.most_held):
            own, images = self.groups[self.labels == label], self.images[self.labels == label]
            for group in own[is_held[own]]:
                if images[is_held[own]].sum() > self.most_held[label] and is_held.sum() > 1:
                    is_held[group] = False

    def _exchange(self, is_held: np.ndarray, label: int, allowed: np.ndarray, sizes: np.ndarray) -> None:
        """Hold out an `allowed` group that has this class, in place of one that no class needs for its score."""
        counts = self._held_counts(is_held)
        if counts[label]:
            return
        choices = allowed[np.isin(allowed, self.groups[self.labels == label])]
        choices = choices[~self._exceeds((self.most_held - counts).clip(0))[choices]]
        if not len(choices):
            return
        added = choices[sizes[choices].argmin()]
        counts += self._held_counts(np.arange(len(sizes)) == added)
        spare = allowed[is_held[allowed] & ~self._exceeds(counts - 1)[allowed]][::-1]
        changes = abs(sizes[spare] - sizes[added])
        if len(spare) and changes.min() <= max(_LARGEST_CHANGE * sizes[is_held].sum(), 1):
            is_held[added], is_held[spare[changes.argmin()]] = True, False

    def _held_counts(self, is_held: np.ndarray) -> np.ndarray:
        """Return each class's number of images in the groups of this mask."""
        return np.bincount(self.labels, self.images * is_held[self.groups], len(self.counts))

    def _exceeds(self, limits: np.ndarray) -> np.ndarray:
        """Return a mask of the groups that have more images of some class than its limit."""
        return np.bincount(self.groups[self.images > limits[self.labels]], minlength=self.group_of.max() + 1) > 0
