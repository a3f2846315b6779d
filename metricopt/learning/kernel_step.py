"""How far to move from a base kernel to the one that pairs teach, judged on held-out pairs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.kernels import squared_euclidean
from metricopt.geometry.psd import factor
from metricopt.supervision.pairs import Pairs

STEPS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)
_FOLDS, _ENOUGH_ROWS, _NEIGHBOURS = 5, 400, 5


def moved(A: Array, variances: Array, step: float) -> Array:
    """From the identity, at the same total variance, to A on the leading features."""
    if step == 1:
        return A
    size = np.diag(A) @ variances[: len(A)] / variances.sum() or 1.0
    result = (1 - step) * size * np.eye(len(variances))
    result[: len(A), : len(A)] += step * A
    return result


@dataclass(frozen=True, eq=False)
class StepSearch:
    """Every row of ``features`` is in some pair. ``codes`` are their classes, if they have any."""

    features: Array
    variances: Array
    pairs: Pairs
    codes: Array | None

    def best(self, learn: Callable[[Pairs], Array], rng: np.random.Generator) -> float:
        """The shortest that is within a standard error of the best.

        With too few pairs to hold any out, it is the whole step.
        """
        folds, found, tested = rng.permutation(len(self.features)) % _FOLDS, [], 0
        for fold in range(_FOLDS):
            held = folds == fold
            training, testing = (self._pairs(held, touching) for touching in (False, True))
            if tested < _ENOUGH_ROWS and all(map(_has_both_kinds, (training, testing))):
                A, tested = learn(training), tested + held.sum()
                found.append(
                    [self._scores(moved(A, self.variances, t), held, testing) for t in STEPS]
                )
        if not found:
            return 1.0
        scores = np.hstack(found)
        behind = scores[scores.mean(axis=1).argmax()] - scores
        errors = behind.std(axis=1) / np.sqrt(behind.shape[1])
        return STEPS[int(np.argmax(behind.mean(axis=1) <= errors + 1e-9))]

    def _pairs(self, held: Array, touching: bool) -> Pairs:
        sides = self.pairs.similar, self.pairs.dissimilar
        return Pairs(*(s[held[s].any(axis=1) == touching] for s in sides), n_samples=len(held))

    def _scores(self, A: Array, held: Array, pairs: Pairs) -> Array:
        """Shares of similar pairs among the nearest."""
        E = self.features[:, : len(A)] @ factor(A).T
        if self.codes is None:  # For each similar pair, among those that are as near.
            near, far = (
                ((E[i] - E[j]) ** 2).sum(axis=1) for i, j in (pairs.similar.T, pairs.dissimilar.T)
            )
            right, wrong = (np.searchsorted(np.sort(d), near, "right") for d in (near, far))
            return right / (right + wrong)
        # Classes label every pair, so each held-out row is paired with its own nearest rows.
        queries = np.flatnonzero(held)[:_ENOUGH_ROWS]
        nearest = np.argsort(squared_euclidean(E[queries], E[~held]), axis=1)[:, :_NEIGHBOURS]
        return (self.codes[~held][nearest] == self.codes[queries, None]).mean(axis=1)


def _has_both_kinds(pairs: Pairs) -> bool:
    return bool(len(pairs.similar) and len(pairs.dissimilar))
