"""A linear head on frozen features that scores each image as if it had been fitted without that image."""

import numpy as np

from normvit.tasks.evidence.features import Features

# Ridge penalties, for features whose squares sum to 1 in the average image.
_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


class Head:
    """Ridge regression, whose leave-one-out errors have a closed form. They also pick its pooling and its penalty.

    Args:
        features: The images' features.
        truth: A boolean matrix of images by classes.

    Attributes:
        scores: Each image's held-out score for each class.
        pooling: The features that did best: a key of `features`, or "all".
    """

    def __init__(self, features: Features, truth: np.ndarray) -> None:
        grams = {name: _gram(pooled) for name, pooled in features.items()}
        grams["all"] = np.mean(list(grams.values()), 0)
        targets = truth - truth.mean(0)
        errors = {name: _held_out_errors(gram, targets) for name, gram in grams.items()}
        self.pooling = min(errors, key=lambda name: np.square(errors[name]).sum())
        # Leaving an image out tips the balance of the classes against its own, which the last term undoes.
        self.scores: np.ndarray = targets - errors[self.pooling] + targets / (len(targets) - 1)


def _gram(features: np.ndarray) -> np.ndarray:
    """Return the mean products of the images' standardized features, plus 1 for the bias."""
    standard = (features - features.mean(0)) / (features.std(0) + 1e-3)
    return standard @ standard.T / standard.shape[1] + 1


def _held_out_errors(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the leave-one-out errors at the best penalty."""
    values, vectors = np.linalg.eigh(gram)
    projected, scaled = vectors.T @ targets, (vectors / (values + penalty) for penalty in _PENALTIES)
    errors = (each @ projected / (each * vectors).sum(1, keepdims=True) for each in scaled)
    return min(errors, key=lambda each: np.square(each).sum())
