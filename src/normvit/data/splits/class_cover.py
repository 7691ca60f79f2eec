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
        fraction: The share that is held out. It may take this share of a class's images, or half if that is more.
    """

    def __init__(self, split: Split, fraction: float) -> None:
        self.group_of = np.arange(len(split)) if split.groups is None else split.groups
        self.sizes = np.bincount(self.group_of)
        images, labels = np.unique(occurrences(split), axis=1)
        # These three have an entry for each class of each group. `images` counts the group's images of that class.
        (self.groups, self.labels), self.images = np.unique([self.group_of[images], labels], return_counts=True, axis=1)
        self.counts = np.bincount(labels)
        self.most_held = np.minimum(self.counts * max(fraction, 0.5) // 1, (self.counts - 1).clip(0))

    def adjusted(self, held: np.ndarray, barred: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Return the mask `held`, changed so that each class is trained on and, where it can be, scored.

        Args:
            held: A mask of the images to hold out, in whole groups.
            barred: A mask of the images that must not be added to it.
            order: The images' indices in a random order, which settles ties.
        """
        is_held, is_barred = (np.bincount(self.group_of, mask) > 0 for mask in (held, barred))
        shuffled = np.array(list(dict.fromkeys(self.group_of[order].tolist())))
        allowed, first = shuffled[(is_held | ~is_barred)[shuffled]], shuffled[is_held[shuffled]][0]
        self._give_back(is_held)
        self._refill(is_held, allowed, held.sum())
        unscored = np.flatnonzero(self._held_counts(is_held) == 0)
        for label in unscored[np.argsort(self.counts[unscored], kind="stable")]:
            self._exchange(is_held, label, allowed)
        # Training needs some validation image, whatever it holds.
        is_held[first] |= not is_held.any()
        return is_held[self.group_of]

    def _give_back(self, is_held: np.ndarray) -> None:
        """Return groups to training until each class has enough images there."""
        for label in np.flatnonzero(self._held_counts(is_held) > self.most_held):
            own, images = self.groups[self.labels == label], self.images[self.labels == label]
            for group in own[is_held[own]]:
                is_held[group] = images[is_held[own]].sum() <= self.most_held[label]

    def _refill(self, is_held: np.ndarray, allowed: np.ndarray, size: int) -> None:
        """Hold out more `allowed` groups, while that brings the number of images nearer to `size`."""
        while (missing := size - self.sizes[is_held].sum()) > 0:
            choices = allowed[(self._can_take(is_held) & (self.sizes < 2 * missing))[allowed]]
            if not len(choices):
                return
            is_held[choices[0]] = True

    def _exchange(self, is_held: np.ndarray, label: int, allowed: np.ndarray) -> None:
        """Hold out an `allowed` group that has this class, in place of one that no class needs for its score."""
        choices = allowed[np.isin(allowed, self.groups[self.labels == label]) & self._can_take(is_held)[allowed]]
        if self._held_counts(is_held)[label] or not len(choices):
            return
        added = choices[self.sizes[choices].argmin()]
        counts = self._held_counts(is_held | (np.arange(len(is_held)) == added))
        is_spare, is_empty = is_held & ~self._exceeds(counts - 1), ~self._exceeds(np.zeros_like(counts))
        # Images with no object show false alarms, so they may keep half of the hold-out.
        if 2 * self.sizes[is_held & is_empty].sum() <= self.sizes[is_held].sum():
            is_spare &= ~is_empty
        spare = allowed[is_spare[allowed]][::-1]
        changes = abs(self.sizes[spare] - self.sizes[added])
        if len(spare) and changes.min() <= max(_LARGEST_CHANGE * self.sizes[is_held].sum(), 1):
            is_held[added], is_held[spare[changes.argmin()]] = True, False

    def _can_take(self, is_held: np.ndarray) -> np.ndarray:
        """Return a mask of the training groups that every class can do without."""
        return ~is_held & ~self._exceeds(self.most_held - self._held_counts(is_held))

    def _held_counts(self, is_held: np.ndarray) -> np.ndarray:
        """Return each class's number of images in the groups of this mask."""
        return np.bincount(self.labels, self.images * is_held[self.groups], len(self.counts))

    def _exceeds(self, limits: np.ndarray) -> np.ndarray:
        """Return a mask of the groups that have more images of some class than its limit."""
        return np.bincount(self.groups[self.images > limits[self.labels]], minlength=len(self.sizes)) > 0
