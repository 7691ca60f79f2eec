"""A logistic regression for each label, on frozen features.

All are fitted at once, as one product serves them all. scikit-learn would go through the features once for each.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from normvit.tasks.linear_fit import LinearFit

# As scikit-learn's C, for features whose mean square is 1. From the strongest penalty to the weakest.
_STRENGTHS = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_FOLDS, _ENOUGH_HELD_OUT = 5, 500


def fit_labels(features: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> LinearFit:
    """The penalty is chosen by cross-validation. `weights` are those of each label's own images."""
    mean, scale = features.mean(0), max(float(features.std(0).mean()), 1e-6)
    inputs = np.column_stack([(features - mean) / scale, np.ones(len(features))]).astype(np.float32)
    folds, losses, tried = np.arange(len(inputs)) % _FOLDS, np.zeros(len(_STRENGTHS)), 0
    for held in (folds == fold for fold in range(_FOLDS)):
        if tried < _ENOUGH_HELD_OUT:
            path = _path(inputs[~held], truth[~held], weights, _STRENGTHS)
            losses += [_loss(inputs[held] @ layer, truth[held], weights) for layer in path]
            tried += int(held.sum())
    best = int(losses.argmin())
    layer = _path(inputs, truth, weights, _STRENGTHS[best : best + 1])[0]
    weight = layer[:-1].T / scale
    return LinearFit(weight, layer[-1] - weight @ mean, float(losses[best] / tried))


def _loss(logits: np.ndarray, truth: np.ndarray, weights: np.ndarray) -> float:
    return float(np.where(truth, weights * np.logaddexp(0, -logits), np.logaddexp(0, logits)).sum())


def _path(inputs: np.ndarray, truth: np.ndarray, weights: np.ndarray, strengths: tuple[float, ...]) -> list[np.ndarray]:
    """For each strength a layer of (inputs, labels), whose last row is the bias. Each starts from the one before."""
    costs, layers = np.where(truth, weights, 1), []
    layer = np.zeros((inputs.shape[1], truth.shape[1]), np.float32)
    layer[-1] = np.log((weights * truth.sum(0) + 0.5) / ((~truth).sum(0) + 0.5))
    start, shape = layer.copy(), layer.shape

    def objective(flat: np.ndarray, strength: float) -> tuple[float, np.ndarray]:
        logits, moved = inputs @ flat.reshape(shape).astype(np.float32), flat.reshape(shape) - start
        # The bias is held only lightly, which keeps it finite for a label that no image has.
        pull = moved * np.append(np.full(shape[0] - 1, 1 / strength), 0.1)[:, None]
        gradient = inputs.T @ (costs * (expit(logits) - truth)).astype(np.float32) + pull
        return _loss(logits, truth, weights) + float((pull * moved).sum()) / 2, gradient.ravel()

    for strength in strengths:
        found = minimize(
            objective, layer.ravel(), (strength,), "L-BFGS-B", jac=True, tol=1e-6, options={"maxiter": 100}
        )
        layers.append(layer := found.x.reshape(shape).astype(np.float32))
    return layers
