"""Logistic regression on frozen features, as the weights of a linear layer.

The solvers take a second to import, which predicting should not wait for, so they are imported where they are used.
"""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

# scikit-learn's C, for features whose mean square is 1. From the strongest penalty to the weakest.
_STRENGTHS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_FOLDS = 5
# Folds are tried until this many images have been held out.
_ENOUGH_HELD_OUT = 500
# All labels of a multi-label set share one penalty, which is cross-validated on this many of the commonest.
_LABELS_TRIED = 8
# Rows of a layer by class index, each its weights followed by its bias.
Rows = dict[int, np.ndarray]


class LinearFit(NamedTuple):
    """The weight and bias of a fitted linear layer."""

    weight: np.ndarray
    bias: np.ndarray
    # The cross-validated loss, by which two sets of features can be compared.
    loss: float

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weight.T + self.bias

    def with_rows(self, rows: Rows) -> "LinearFit":
        """Return a copy with these classes' rows replaced."""
        weight, bias = self.weight.copy(), self.bias.copy()
        for index, row in rows.items():
            weight[index], bias[index] = row[:-1], row[-1]
        return LinearFit(weight, bias, self.loss)


def fit_classes(
    features: np.ndarray, labels: np.ndarray, classes: int, balanced: bool = False, kept: Rows | None = None
) -> LinearFit:
    """Fit a softmax layer. `balanced` gives each class the same total weight, and the rows in `kept` stay fixed."""
    inputs, mean, scale = _standardized(features)
    weights = 1 / np.bincount(labels)[labels] if balanced else np.ones(len(labels))
    weights /= weights.mean()
    strength, loss = _cross_validate(inputs, [(labels, weights)], classes)
    if kept:
        rows = {index: np.append(row[:-1] * scale, row[-1] + row[:-1] @ mean) for index, row in kept.items()}
        fit = _fit_new_rows(rows, inputs, labels, weights, classes, strength)
    else:
        (fit,) = _fits(inputs, labels, weights, classes, (strength,))
    return LinearFit(fit.weight / scale, fit.bias - fit.weight @ mean / scale, loss).with_rows(kept or {})


def fit_labels(features: np.ndarray, truth: np.ndarray, positive_weights: np.ndarray) -> LinearFit:
    """Fit a sigmoid layer, as a two-class problem for each column of the boolean matrix `truth`."""
    inputs, mean, scale = _standardized(features)
    problems = [(has.astype(int), np.where(has, w, 1.0)) for has, w in zip(truth.T, positive_weights, strict=True)]
    commonest = np.argsort(-truth.sum(0), kind="stable")[:_LABELS_TRIED]
    strength, loss = _cross_validate(inputs, [problems[index] for index in commonest], 2)
    fits = [_fits(inputs, *problem, 2, (strength,))[0] for problem in problems]
    weight = np.stack([fit.weight[1] - fit.weight[0] for fit in fits]) / scale
    return LinearFit(weight, np.array([fit.bias[1] - fit.bias[0] for fit in fits]) - weight @ mean, loss)


def _standardized(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the features centred and divided by one common scale, then their mean and that scale."""
    mean, scale = features.mean(0), max(float(features.std(0).mean()), 1e-6)
    return (features - mean) / scale, mean, scale


def _cross_validate(
    inputs: np.ndarray, problems: list[tuple[np.ndarray, np.ndarray]], classes: int
) -> tuple[float, float]:
    """Return the inverse L2 penalty C with the lowest held-out loss over (labels, weights) pairs, and that loss."""
    losses, tried = np.zeros(len(_STRENGTHS)), 0.0
    for labels, weights in problems:
        for held in _held_out_parts(labels):
            fits = _fits(inputs[~held], labels[~held], weights[~held], classes, _STRENGTHS)
            chances = (log_softmax(fit.logits(inputs[held]), 1)[np.arange(held.sum()), labels[held]] for fit in fits)
            losses, tried = losses - [chance @ weights[held] for chance in chances], tried + weights[held].sum()
    # With one image a class nothing can be held out, and a middling penalty serves.
    best = int(losses.argmin()) if tried else len(_STRENGTHS) // 2
    return _STRENGTHS[best], float(losses[best] / max(tried, 1e-9))


def _fit_new_rows(
    kept: Rows, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, strength: float
) -> LinearFit:
    """Fit a softmax layer's other rows around the fixed ones in `kept`, which scikit-learn cannot do."""
    from scipy.optimize import minimize

    new, inputs = np.setdiff1d(np.arange(classes), list(kept)), np.column_stack([inputs, np.ones(len(inputs))])
    # A softmax is blind to what all rows share, so the new ones are pulled to the kept ones' mean, and not to zero.
    centre, truth = np.mean(list(kept.values()), 0), labels[:, None] == new
    layer = np.array([kept.get(index, centre) for index in range(classes)], float)
    stiffness = np.ones_like(centre) / strength
    stiffness[-1] = 0

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        layer[new] = centre + (moved := flat.reshape(len(new), -1))
        chances, pull = log_softmax(inputs @ layer.T, 1), stiffness * moved
        loss = (pull * moved).sum() / 2 - weights @ chances[np.arange(len(labels)), labels]
        return loss, (pull + (weights[:, None] * (np.exp(chances[:, new]) - truth)).T @ inputs).ravel()

    objective(minimize(objective, np.zeros(layer[new].size), method="L-BFGS-B", jac=True, options={"maxiter": 200}).x)
    return LinearFit(layer[:, :-1], layer[:, -1], 0.0)


def _held_out_parts(labels: np.ndarray) -> list[np.ndarray]:
    """Return a mask of the held-out images for each stratified fold. A class's only image is never held out."""
    order, folds = np.argsort(labels, kind="stable"), np.empty(len(labels), int)
    folds[order] = np.arange(len(labels)) % _FOLDS
    folds[np.bincount(labels)[labels] == 1] = -1
    parts = [part for fold in range(_FOLDS) if (part := folds == fold).any()]
    return parts[: 1 + _ENOUGH_HELD_OUT * _FOLDS // len(labels)]


def _fits(
    inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray, classes: int, strengths: tuple[float, ...]
) -> list[LinearFit]:
    """Fit a logistic regression at each C in `strengths`. A class without images gets a very low bias."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    present, fits = np.unique(labels), []
    regression = LogisticRegression(max_iter=200, warm_start=True)
    for strength in strengths:
        weight, bias = np.zeros((classes, inputs.shape[1]), np.float32), np.full(classes, -10, np.float32)
        bias[present] = 0
        if len(present) > 1:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)
                warnings.filterwarnings("ignore", "The number of unique classes")
                regression.set_params(C=strength).fit(inputs, labels, weights)
            # For two classes scikit-learn gives one row, the difference of theirs.
            rows = np.array([[-0.5], [0.5]]) if len(present) == 2 else np.eye(len(present))
            weight[present], bias[present] = rows @ regression.coef_, rows @ regression.intercept_
        fits.append(LinearFit(weight, bias, 0.0))
    return fits
