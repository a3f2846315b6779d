"""The kernel weight LP, whose optimum is its cheapest vertex."""

from dataclasses import dataclass

import numpy as np

import metricopt as mo
from problems.benchmarks.soundness.base import ROUNDING, Case, Score, log_uniform, nudge, pick
from problems.benchmarks.soundness.svr import draw_kernel
from problems.benchmarks.soundness.tables import Supervision, differences, draw_table


@dataclass(kw_only=True, repr=False)
class SimplexCase(Case):
    model: str = "KernelWeightLP"
    K: np.ndarray
    pairs: Supervision
    total: float
    n_components: int | None

    def __post_init__(self):
        # Equal eigenvalues leave the eigenvectors a matter of choice, so they are taken as data.
        V = self.build().eigenvectors
        near, far = (differences(V, pairs) ** 2 for pairs in (self.pairs.near, self.pairs.far))
        self.costs = near.sum(axis=0) - far.sum(axis=0)
        self.optimum = {"kernel_weights": self.total * np.eye(V.shape[1])[self.costs.argmin()]}

    def build(self):
        pairs = self.pairs.stated
        return mo.KernelWeightLP(self.K, pairs, self.total, n_components=self.n_components)

    def score(self, answer):
        weights = answer["kernel_weights"]
        error = ROUNDING * len(self.pairs.stated) * np.abs(weights).sum()
        return Score(self.costs @ weights, error, self.total * np.abs(self.costs).max())

    def violations(self, answer):
        shares = answer["kernel_weights"] / self.total
        return [(abs(shares.sum() - 1), "the sum"), (-shares.min(), "a sign")]

    def feasible(self):
        return self.optimum

    def repairs(self, answer):
        weights = np.maximum(answer["kernel_weights"], 0)
        return [{"kernel_weights": weights * self.total / weights.sum()}] if weights.any() else []

    def perturbations(self, answer, rng):
        weights, share = answer["kernel_weights"], abs(nudge(rng))
        towards = self.total * pick(rng, np.eye(len(weights))) - weights
        return [
            ("scaled", {"kernel_weights": weights * (1 + nudge(rng))}),
            ("towards a vertex", {"kernel_weights": weights + share * towards}),
            ("away from a vertex", {"kernel_weights": weights - share * towards}),
        ]


def simplex(rng):
    table = draw_table(rng)
    (name, K), total = draw_kernel(rng, table), log_uniform(rng, 1e-6, 1e6)
    count = pick(rng, [None, None, 2, 5])
    details = f"{name}; total {total:.2g}, n_components {count}; {table}"
    return SimplexCase(details=details, K=K, pairs=table.pairs, total=total, n_components=count)
