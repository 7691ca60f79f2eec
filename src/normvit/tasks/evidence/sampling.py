"""Picks the training images to measure."""

import numpy as np

from normvit.data.batches.sampler import derive_seed, rank_within_class

# Measuring takes longer than training on fewer pixels than this, at the run's image size.
_LEAST_PIXELS = 2**17


def is_worth_measuring(images: int, size: int) -> bool:
    """Return whether a run on this many images of this size is more than a toy."""
    return images * size**2 >= _LEAST_PIXELS


def balanced_order(strata: np.ndarray, seed: int, most_strata: int) -> np.ndarray:
    """Return shuffled indices that take each stratum in turn. Only the `most_strata` largest strata are in it."""
    shuffled = np.random.RandomState(derive_seed(seed, "evidence")).permutation(len(strata))
    largest = np.argsort(-np.bincount(strata), kind="stable")[:most_strata]
    shuffled = shuffled[np.isin(strata[shuffled], largest)]
    return shuffled[np.argsort(rank_within_class(strata[shuffled]), kind="stable")]
