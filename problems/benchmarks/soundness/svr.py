"""The two SVR models. Both are always well posed."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

import metricopt as mo
from problems.benchmarks.soundness.base import ROUNDING, Case, Score, log_uniform, nudge, pick
from problems.benchmarks.soundness.tables import draw_table

SHAPES = {
    "rbf": lambda D: np.exp(-D),
    "laplace": lambda D: np.exp(-np.sqrt(D)),
    "matern": lambda D: (1 + np.sqrt(3 * D)) * np.exp(-np.sqrt(3 * D)),
    "matern52": lambda D: (1 + np.sqrt(5 * D) + 5 * D / 3) * np.exp(-np.sqrt(5 * D)),
}


def squared_gaps(E, F):
    return ((E[:, None] - F) ** 2).sum(axis=2)


def draw_kernel(rng, table):
    name = pick(rng, ["rbf", "rbf", "raw rbf", "linear", "raw linear"])
    E = table.X if name.startswith("raw") else table.Z * log_uniform(rng, 0.1, 2)
    return name, E @ E.T if name.endswith("linear") else SHAPES["rbf"](squared_gaps(E, E))


@dataclass(kw_only=True, repr=False)
class SVRCase(Case):
    y: np.ndarray
    C: float
    epsilon: float
    sample_weight: np.ndarray | None

    @property
    def costs(self):
        return self.C * (np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight)

    def beta_unit(self, largest_diagonal):
        return self.y.std() / (largest_diagonal + 1 / self.costs.max())

    def perturbations(self, answer, rng):
        beta = answer["beta"]
        i, j = np.eye(len(beta))[rng.choice(len(beta), 2, replace=False)]
        step = nudge(rng) * (np.abs(beta).max() or self.C * self.y.std())
        return [
            ("scaled", {"beta": beta * (1 + nudge(rng))}),
            ("an entry zeroed", {"beta": beta * (1 - i)}),
            ("an entry changed", {"beta": beta + step * i}),
            ("two entries traded", {"beta": beta + step * (i - j)}),
        ]


@dataclass(kw_only=True, repr=False)
class DualCase(SVRCase):
    model: str = "L2SVRDual"
    K: np.ndarray

    def build(self):
        return mo.L2SVRDual(self.K, self.y, self.C, self.epsilon, sample_weight=self.sample_weight)

    def score(self, answer):
        beta, y = answer["beta"], self.y
        sizes, H = np.abs(beta), self.K + np.diag(1 / self.costs)
        value = beta @ H @ beta / 2 - y @ beta + self.epsilon * sizes.sum()
        error = ROUNDING * (sizes @ np.abs(H) @ sizes + (np.abs(y) + self.epsilon) @ sizes)
        error += abs(y.mean() * beta.sum())  # Off the equality, centring y changes the value.
        return Score(value, error, abs(value) + y.std() * self.beta_unit(self.K.diagonal().max()))

    def violations(self, answer):
        beta, unit = answer["beta"], self.beta_unit(self.K.diagonal().max())
        return [(abs(beta.sum()) / (np.abs(beta).sum() + unit), "the sum")]

    def feasible(self):
        return {"beta": np.zeros(len(self.y))}

    def repairs(self, answer):
        beta = answer["beta"]
        return [{"beta": beta - beta.sum() * np.abs(beta) / (np.abs(beta).sum() or 1)}]


@dataclass(kw_only=True, repr=False)
class LandmarkCase(SVRCase):
    model: str = "LandmarkSVR"
    X: np.ndarray
    landmarks: np.ndarray
    scales: np.ndarray  # The metric is diag(scales ** 2).
    kernel: str

    def __post_init__(self):
        self.inner, self.inner_error = self._gram(self.landmarks)
        self.outer, self.outer_error = self._gram(self.X)

    def _gram(self, rows):
        """The kernel, and its error when distances come from inner products."""
        E, F = (
            (each - self.landmarks.mean(axis=0)) * self.scales for each in (rows, self.landmarks)
        )
        D, shape = squared_gaps(E, F), SHAPES[self.kernel]
        doubt = ROUNDING * ((E**2).sum(axis=1)[:, None] + (F**2).sum(axis=1))
        return shape(D), shape(np.maximum(D - doubt, 0)) - shape(D + doubt) + ROUNDING

    def build(self):
        data = self.X, self.y, self.landmarks, self.C, self.epsilon
        metric = np.diag(self.scales**2)
        return mo.LandmarkSVR(
            *data, metric=metric, kernel=self.kernel, sample_weight=self.sample_weight
        )

    def _outside(self, r):
        return r - np.clip(r, -self.epsilon, self.epsilon)

    def _best_intercept(self, r):
        def slope(b):
            return self.costs @ self._outside(r - b)

        return optimize.brentq(slope, r.min(), r.max(), xtol=1e-15 * np.ptp(r), disp=False)

    def score(self, answer):
        beta, b = answer["beta"], answer.get("intercept")
        r, sizes = self.y - self.outer @ beta, np.abs(beta)
        outside = np.abs(self._outside(r - (self._best_intercept(r) if b is None else b)))
        value = (beta @ self.inner @ beta + self.costs @ outside**2) / 2
        doubt = self.outer_error @ sizes + ROUNDING * np.abs(self.y)
        error = sizes @ self.inner_error @ sizes + self.costs @ (doubt * (outside + doubt))
        return Score(value, error, value + self.y.std() * self.beta_unit(1.0))

    def feasible(self):
        return {"beta": np.zeros(len(self.landmarks))}

    def repairs(self, answer):
        return [answer]


def _draw_targets(rng, table, largest_diagonal):
    n, unit = len(table.Z), log_uniform(rng, 1e-6, 1e6)
    y = np.sin(table.Z @ rng.normal(size=table.d)) + log_uniform(rng, 0.01, 1) * rng.normal(size=n)
    # Above this range, the rounding of K would outweigh I / C.
    C = log_uniform(rng, 1e-3, 1e6) / largest_diagonal
    return {
        "y": unit * (y + pick(rng, [0, 0, 3, 1000])),
        "C": C,
        "epsilon": unit * pick(rng, [0, 0, 0.01, 0.1, 0.1, 0.5, 5]),
        "sample_weight": log_uniform(rng, 0.1, 10, n) if rng.random() < 0.3 else None,
    }


def _details(kind, data, table):
    weighted = ", weighted" * (data["sample_weight"] is not None)
    numbers = f"C {data['C']:.2g}, epsilon {data['epsilon']:.2g}, std(y) {data['y'].std():.2g}"
    return f"{kind}; {numbers}{weighted}; {table}"


def dual(rng):
    table = draw_table(rng)
    name, K = draw_kernel(rng, table)
    n, data = len(K), _draw_targets(rng, table, K.diagonal().max())
    case = DualCase(details="", K=K, **data)
    H = K + np.diag(1 / case.costs)
    if not case.epsilon:
        solved = np.linalg.solve(H, np.column_stack([case.y - case.y.mean(), np.ones(n)]))
        case.optimum = {"beta": solved @ [1, -solved[:, 0].sum() / solved[:, 1].sum()]}
    elif rng.random() < 0.5:
        support = rng.permutation(n) < rng.integers(2, n)
        beta = rng.normal(size=n) * case.beta_unit(K.diagonal().max())
        beta = (beta - beta[support].mean()) * support
        slopes = np.where(support, np.sign(beta), rng.uniform(-1, 1, n))
        case.y = data["y"] = H @ beta + case.epsilon * slopes + case.y.mean()
        case.optimum, name = {"beta": beta}, f"planted, {name}"
    case.details = _details(name, data, table)
    return case


def landmark(rng):
    table, kernel = draw_table(rng), pick(rng, list(SHAPES))
    X, data, raw = table.X, _draw_targets(rng, table, 1.0), rng.random() < 0.3
    case = LandmarkCase(
        details=_details("raw " * raw + kernel, data, table),
        X=X,
        landmarks=X[rng.permutation(len(X))[: rng.integers(2, len(X) + 1)]],
        scales=np.ones(table.d) if raw else log_uniform(rng, 0.1, 2) / table.units,
        kernel=kernel,
        **data,
    )
    if not case.epsilon:
        values, vectors = np.linalg.eigh(case.inner)
        whiten = vectors[:, values > 1e-13] / np.sqrt(values[values > 1e-13])
        shares = case.costs / case.costs.sum()
        F = case.outer @ whiten
        F -= shares @ F
        H = np.eye(F.shape[1]) + (F.T * case.costs) @ F
        coef = np.linalg.solve(H, F.T @ (case.costs * (case.y - shares @ case.y)))
        case.optimum = {"beta": whiten @ coef}
    return case
