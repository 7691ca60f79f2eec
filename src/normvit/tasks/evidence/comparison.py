"""Compares two heads' scores of the same images, with a paired test."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

# The level of each test, shared among its questions.
SIGNIFICANCE = 0.01
# A class with fewer images takes no part.
LEAST_IMAGES = 4


class Question(NamedTuple):
    """Two groups of images, as indices, that a head should tell apart."""

    name: str
    positives: np.ndarray
    negatives: np.ndarray
    # The weight of each class's score in the answer.
    weights: np.ndarray

    def auroc(self, scores: np.ndarray) -> float:
        """Return the share of pairs in the right order. Held-out scores of noise fall below 0.5, so it stops there."""
        answers = scores @ self.weights
        return max(float(np.sign(answers[self.positives, None] - answers[self.negatives]).mean() + 1) / 2, 0.5)

    def standard_error(self, auroc: float) -> float:
        """Return roughly how much an AUROC of this value varies among samples of this size."""
        # Two images fewer on each side, as the head was also fitted and chosen on them.
        return (auroc * (1 - auroc) / 3 * (1 / (len(self.positives) - 2) + 1 / (len(self.negatives) - 2))) ** 0.5


def questions_about(truth: np.ndarray, names: Sequence[str], exclusive: bool) -> list[Question]:
    """Return a question for each pair of classes or, if an image may have several, for each class against the rest."""
    members, unit = [np.flatnonzero(column) for column in truth.T], np.eye(len(names))
    enough = [index for index, images in enumerate(members) if len(images) >= LEAST_IMAGES]
    if exclusive:
        pairs = itertools.combinations(enough, 2)
        return [Question(f"{names[a]} against {names[b]}", members[a], members[b], unit[a] - unit[b]) for a, b in pairs]
    each = (Question(names[index], members[index], np.flatnonzero(~truth[:, index]), unit[index]) for index in enough)
    return [question for question in each if len(question.negatives) >= LEAST_IMAGES]


class Drop(NamedTuple):
    """How the AUROC falls from one head to another, for one question or on average."""

    name: str
    before: float
    after: float
    # Whether it is both large and significant.
    is_real: bool

    def __bool__(self) -> bool:
        return self.is_real

    def told(self, before: str, after: str) -> str:
        """Put it in words, given what each head saw."""
        doubt = ", a gap too small or uncertain to act on" * (not self.is_real and self.before - self.after > 0.025)
        return f"the AUROC of {self.name} is {self.before:.2f} {before}, and {self.after:.2f} {after}{doubt}"


def compare(questions: Sequence[Question], before: np.ndarray, after: np.ndarray, *, one: float, share: float) -> Drop:
    """Return the largest real drop in AUROC from the scores `before` to the scores `after`, or else the mean drop.

    Args:
        questions: What the heads should tell apart. There must be at least one.
        before: One head's held-out scores, as images by classes.
        after: The other's, of the same images.
        one: The least drop that counts in a single question.
        share: The least drop that counts in the mean over all questions, as a share of its lead over guessing.
    """
    drops, errors, summed, counted = [], [], np.zeros(len(before)), np.zeros(len(before))
    for question in questions:
        # Margins, unlike ranks, can show a clear change in a dozen images.
        change = (before @ question.weights).clip(-1, 1) - (after @ question.weights).clip(-1, 1)
        sides = change[question.positives], -change[question.negatives]
        first, second = question.auroc(before), question.auroc(after)
        errors.append(question.standard_error((first + second) / 2))
        is_real = first - second >= max(one, 2 * errors[-1]) and _p_value(*sides) < SIGNIFICANCE / len(questions)
        drops.append(Drop(question.name, first, second, is_real))
        for images, side in zip((question.positives, question.negatives), sides, strict=True):
            summed[images] += side / len(images)
            counted[images] = 1
    if any(drops):
        return max(filter(None, drops), key=lambda drop: drop.before - drop.after)
    first, second = np.mean([(drop.before, drop.after) for drop in drops], 0).tolist()
    is_large = first - second >= max(share * (first - 0.5), 0.05, 2 * np.mean(errors) / len(errors) ** 0.5)
    name = drops[0].name if len(drops) == 1 else "the classes"
    return Drop(name, first, second, bool(is_large) and _p_value(summed[counted > 0]) < SIGNIFICANCE)


def _p_value(*samples: np.ndarray) -> float:
    """Return the chance of so positive a sum of the samples' means if its true value is 0, by Welch's t-test."""
    # Twice the usual, since two images' held-out scores each depend on the other image.
    variances = 2 * np.array([sample.var(ddof=1) / len(sample) for sample in samples]) + 1e-12
    freedom = variances.sum() ** 2 / (variances**2 / [len(sample) - 1 for sample in samples]).sum()
    return float(stdtr(freedom, -sum(sample.mean() for sample in samples) / variances.sum() ** 0.5))
