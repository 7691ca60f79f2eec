"""Decides how much a fitted teacher counts, from cross-validation on the training images."""

import numpy as np

from normvit.tasks import balance

# A teacher that is trusted less than this does not teach.
_LEAST_TRUST = 0.25
# The teacher's gain may be this far below the student's, as where both are near perfect.
_TOLERANCE = 0.02
# However many unlabelled images there are, the labels keep the rest of the draws.
_MOST_UNLABELLED = 0.8


def trust_in(gain: float, lead: float, good_gain: float) -> float:
    """Return how much a teacher counts, from 0 to 1.

    Args:
        gain: The share of a guess's held-out loss that a head on the teacher's features removes.
        lead: How much more it removes than a head on the student's starting features does.
        good_gain: The gain from which the task trusts a teacher fully.
    """
    trust = min(gain / good_gain, 1.0)
    return trust if trust >= _LEAST_TRUST and lead >= -_TOLERANCE * good_gain else 0.0


def shared_draws(labelled: np.ndarray, probabilities: np.ndarray, trust: float, favours_rare: bool) -> np.ndarray:
    """Return how often an epoch draws each labelled image and then each unlabelled one. Its length stays the same.

    Args:
        labelled: How often it would draw each labelled image, if it drew no others.
        probabilities: The teacher's, for the unlabelled images.
        trust: How much the teacher counts.
        favours_rare: Draw an unlabelled image more often if its classes are rare.
    """
    total, weights = labelled.sum(), np.ones(len(probabilities))
    share = min(len(probabilities) / total, _MOST_UNLABELLED * trust)
    if favours_rare:
        weights = (probabilities * balance.class_weights(probabilities.sum(0))).max(1).astype(float)
    return np.concatenate([labelled * (1 - share), weights * (share * total / weights.sum())])
