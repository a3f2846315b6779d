"""Tuples with their weights, which follow them from one kind of tuple to another."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.supervision import sampling
from metricopt.supervision.comparisons import Comparisons, Quadruplets, Triplets
from metricopt.supervision.pairs import Pairs

Tuples = Pairs | Triplets | Quadruplets


@dataclass(frozen=True, eq=False)
class Weighted:
    """``weights`` are positive, with the similar pairs' first; or None if all are alike."""

    tuples: Tuples
    weights: Array | None = None

    @classmethod
    def of(cls, tuples: Tuples, weights: ArrayLike | None) -> "Weighted":
        """Without the tuples of weight zero."""
        if weights is None:
            return cls(tuples)
        weights = checks.weights(weights, "weights", len(tuples))
        kept, n = weights > 0, tuples.n_samples
        if isinstance(tuples, Pairs):
            near, far = np.split(kept, [len(tuples.similar)])
            tuples = Pairs(tuples.similar[near], tuples.dissimilar[far], n_samples=n)
        else:
            kind = Triplets if isinstance(tuples, Triplets) else Quadruplets
            tuples = kind(tuples.indices[kept], n_samples=n)
        return cls(tuples, weights[kept])

    def pairs(self) -> tuple[Pairs, Array | None]:
        """A comparison gives its weight to both of its pairs."""
        if not isinstance(self.tuples, Comparisons):
            return self.tuples, self.weights
        return self.tuples.to_pairs(), None if self.weights is None else np.tile(self.weights, 2)

    def comparisons(self, rng: np.random.Generator) -> tuple[Triplets | Quadruplets, Array | None]:
        """Pairs are combined at random, and their weights multiplied."""
        if not isinstance(pairs := self.tuples, Pairs):
            return pairs, self.weights
        near, far = sampling.combinations(pairs.similar, pairs.dissimilar, len(pairs), rng)
        indices = np.hstack([pairs.similar[near], pairs.dissimilar[far]])
        combined = Quadruplets(indices, n_samples=pairs.n_samples)
        if self.weights is None:
            return combined, None
        return combined, self.weights[near] * self.weights[len(pairs.similar) + far]
