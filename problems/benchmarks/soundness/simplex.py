"""The kernel weight LP, whose optimum is its cheapest vertex; and the blend of predictors."""

from dataclasses import dataclass
from itertools import combinations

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


@dataclass(kw_only=True, repr=False)
class BlendCase(Case):
    model: str = "BlendQP"
    residuals: np.ndarray
    ridge: float

    def __post_init__(self):
        k = self.residuals.shape[1]
        scaled = self.residuals / len(self.residuals) ** 0.5
        self.rows = np.vstack([scaled, self.ridge**0.5 * np.eye(k)])
        faces = (list(face) for size in range(k) for face in combinations(range(k), size + 1))
        answers = (each for face in faces for each in self.repairs({"weights": self._on(face)}))
        self.optimum = min(answers, key=lambda answer: self.score(answer).upper)

    def _on(self, face):
        """The least squares on the plane of a face, around its smallest predictor."""
        base, *others = sorted(face, key=lambda j: np.linalg.norm(self.rows[:, j]))
        moves, weights = self.rows[:, others] - self.rows[:, [base]], np.zeros(self.rows.shape[1])
        sizes = np.linalg.norm(moves, axis=0).clip(1e-300)
        weights[others] = np.linalg.lstsq(moves / sizes, -self.rows[:, base])[0] / sizes
        weights[base] = 1 - weights.sum()
        return weights

    def build(self):
        return mo.BlendQP(self.residuals, self.ridge)

    def score(self, answer):
        errors, parts = self.rows @ answer["weights"], np.abs(self.rows) @ np.abs(answer["weights"])
        value, least = errors @ errors, (self.rows**2).sum(axis=0).min()
        return Score(
            value,
            ROUNDING * 10 * (np.abs(errors) + ROUNDING * parts) @ parts,
            max(value, 1e-3 * least),
        )

    def violations(self, answer):
        return [(abs(answer["weights"].sum() - 1), "the sum"), (-answer["weights"].min(), "a sign")]

    def feasible(self):
        return self.optimum

    def repairs(self, answer):
        weights = np.maximum(answer["weights"], 0)
        return [{"weights": weights / weights.sum()}] if weights.any() else []

    def perturbations(self, answer, rng):
        weights, share = answer["weights"], abs(nudge(rng))
        towards = pick(rng, np.eye(len(weights))) - weights
        return [
            ("scaled", {"weights": weights * (1 + nudge(rng))}),
            ("towards a vertex", {"weights": weights + share * towards}),
            ("away from a vertex", {"weights": weights - share * towards}),
        ]


def blend(rng):
    n, k, shared = pick(rng, [2, 8, 60]), rng.integers(1, 6), pick(rng, [0, 1, 30])
    R = rng.normal(size=(n, k)) + shared * rng.normal(size=(n, 1))
    R[:, -1] = R[:, pick(rng, [0, -1, -1])]
    spread = pick(rng, [1.5, 1e3])
    R *= log_uniform(rng, 1e-6, 1e6) * log_uniform(rng, 1 / spread, spread, k)
    ridge = pick(rng, [0, 1e-2]) * (R**2).mean(axis=0).min()
    details = f"{n} x {k}; shared {shared}, spread {spread:g}, ridge {ridge:.2g}"
    return BlendCase(details=details, residuals=R, ridge=ridge)
