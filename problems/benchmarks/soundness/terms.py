"""Each term in NumPy, from its documented formula, beside the call that states it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import metricopt as mo
from problems.benchmarks.soundness.base import ROUNDING
from problems.benchmarks.soundness.tables import differences


@dataclass(frozen=True)
class Term:
    """``formula(A)`` is the value and its rounding error, and ``state(s)`` the library's term.

    That term is for columns divided by s, which must be ones unless it is ``rescalable``.
    """

    name: str
    formula: Callable
    state: Callable
    weight: float = 1.0
    floor: float = 0.0  # The size below which a relative gap has no meaning.
    rescalable: bool = True
    linear: bool = False
    is_norm: bool = False  # Then the objective cannot vanish, and a margin gives it no floor.

    def __rmul__(self, factor):
        return replace(self, weight=float(factor * self.weight))

    def __str__(self):
        return self.name if self.weight == 1 else f"{self.weight:.2g} {self.name}"

    def evaluate(self, A):
        value, error = self.formula(A)
        return self.weight * value, self.weight * (error + ROUNDING * abs(value))

    def __call__(self, A):
        return self.evaluate(A)[0]

    def stated(self, s):
        return self.state(s) if self.weight == 1 else self.weight * self.state(s)


def magnitudes(A):
    """What rounding in A is relative to: a small entry may be the sum of large ones."""
    roots = np.sqrt(np.abs(A.diagonal()))
    return np.maximum(np.abs(A), roots[:, None] * roots)


def distances(V, A):
    """Squared lengths of the rows of V, and their rounding errors."""
    return (V @ A * V).sum(1), ROUNDING * (np.abs(V) @ magnitudes(A) * np.abs(V)).sum(1)


def balanced_inverse(M):
    squares = np.sqrt(np.outer(M.diagonal(), M.diagonal()))
    inverse = np.linalg.inv(M / squares) / squares
    return (inverse + inverse.T) / 2


def _root(q):
    return np.sqrt(np.maximum(q, 0))


def _burg(r):
    return r - np.log(np.maximum(r, 0)) - 1


_PROFILES = {
    "Hinge": lambda z: np.maximum(z, 0),
    "SquaredHinge": lambda z: np.maximum(z, 0) ** 2,
    "Logistic": lambda z: np.logaddexp(0, z),
}


def _costs(name, on_pairs, apart, margin=1.0, threshold=2.0, upper=None, lower=None):
    """The cost of each pair or tuple. It rises with the near q, and falls with the far q."""
    if name in _PROFILES and on_pairs:
        return lambda near, far: _PROFILES[name](
            margin + np.concatenate([near - threshold, threshold - far])
        )
    return {
        "Pull": lambda near, far: near,
        "Push": lambda near, far: np.maximum(margin - far, 0),
        "Spread": lambda near, far: -_root(far),
        "RootHinge": lambda near, far: np.maximum(_root(near) - _root(far), 0) ** 2,
        "SoftBounds": lambda near, far: _burg(
            np.concatenate(
                [np.maximum(near / upper, 1), np.where(apart, np.minimum(far / lower, 1), 1)]
            )
        ),
    }.get(name, lambda near, far: _PROFILES[name](margin + near - far))


def n_costs(name, supervision):
    near, far = len(supervision.near), len(supervision.far)
    if supervision.kind != "pairs" or name == "Pull":
        return near
    return far if name in ("Push", "Spread") else near + far


def loss(name, X, supervision, weights=None, reduction="mean", **options):
    near, far = differences(X, supervision.near), differences(X, supervision.far)
    costs = _costs(name, supervision.kind == "pairs", far.any(axis=1), **options)
    shares = np.ones(n_costs(name, supervision)) if weights is None else weights
    shares = shares / shares.sum() if reduction == "mean" else shares
    both, split = np.vstack([near, far]), len(near)

    def formula(A):
        q, error = distances(both, A)
        if name == "RootHinge":  # A negative q has no root, so any nearby reading is fair.
            error = error + np.maximum(-q, 0)
        high, low = q + error, q - error
        most, least = costs(high[:split], low[split:]), costs(low[:split], high[split:])
        doubt = shares @ np.where(most == least, 0, most - least)
        doubt += shares.max() * np.maximum(-q, 0).sum() * (name == "RootHinge")
        return shares @ costs(q[:split], q[split:]), doubt + ROUNDING * margin * shares.sum()

    def state(s):
        stated = supervision.stated
        return getattr(mo, name)(X / s, stated, weights=weights, reduction=reduction, **options)

    margin = 0 if name in ("Pull", "Spread") else options.get("margin", 1.0)
    margin **= 2 if name == "SquaredHinge" else 1
    label = f"{name}({'weighted ' * (weights is not None)}{supervision.kind})"
    return Term(label, formula, state, floor=1e-3 * margin * shares.mean(), linear=name == "Pull")


def softmax(X, similar, labels):
    i, j = similar.T
    V = (X[i, None] - X).reshape(-1, X.shape[1])

    def cost(q, doubt):
        z = (q + doubt)[np.arange(len(i)), j, None] - (q - doubt)
        z = np.where(labels[i, None] != labels, z, -np.inf)
        return np.logaddexp(0, np.logaddexp.reduce(z, axis=1)).mean()

    def formula(A):
        q, error = (each.reshape(len(i), -1) for each in distances(V, A))
        return cost(q, 0), cost(q, error) - cost(q, -error) + ROUNDING

    def state(s):
        return mo.Softmax(X / s, mo.Pairs(similar, n_samples=len(X)), groups=labels)

    return Term("Softmax", formula, state, floor=1e-3 / len(i))


def linear(G, name="Linear"):
    def formula(A):
        return (G * A).sum(), ROUNDING * (np.abs(G) * magnitudes(A)).sum()

    return Term(name, formula, lambda s: mo.Linear(G / np.outer(s, s)), linear=True)


def trace(d):
    plain = linear(np.eye(d), "Trace")
    return replace(
        plain, state=lambda s: mo.Trace() if (s == 1).all() else plain.state(s), is_norm=True
    )


def l1(diagonal=True):
    def formula(A):
        counted = 1 - np.eye(len(A)) * (not diagonal)
        return (np.abs(A) * counted).sum(), ROUNDING * (magnitudes(A) * counted).sum()

    name = "L1" if diagonal else "L1(off the diagonal)"
    return Term(
        name, formula, lambda s: mo.L1(diagonal=diagonal), rescalable=False, is_norm=diagonal
    )


def row_sparsity():
    def formula(A):
        return np.sqrt((A**2).sum(axis=1)).sum(), 0.0

    return Term("RowSparsity", formula, lambda s: mo.RowSparsity(), rescalable=False, is_norm=True)


def frobenius(prior=None):
    def formula(A):
        gaps, error = np.abs(A if prior is None else A - prior), ROUNDING * magnitudes(A)
        return (gaps**2).sum(), (error * (2 * gaps + error)).sum()

    name = "Frobenius" if prior is None else "Frobenius(prior)"
    return Term(
        name, formula, lambda s: mo.Frobenius(prior), rescalable=False, is_norm=prior is None
    )


def _neg_log_det(A):
    diagonal = A.diagonal()
    if not diagonal.min() > 0:
        return np.inf, 0.0
    values = np.linalg.eigvalsh(A / np.sqrt(np.outer(diagonal, diagonal)))
    doubt, logs = ROUNDING * len(A), np.log(diagonal)
    if values[0] <= doubt:
        return np.inf, np.inf if values[0] > -doubt else 0.0
    error = (doubt / (values - doubt)).sum() + ROUNDING * np.abs(logs).sum()
    return -np.log(values).sum() - logs.sum(), error


def neg_log_det(d):
    return Term("NegLogDet", _neg_log_det, lambda s: mo.NegLogDet(), floor=d)


def inverse_trace(G):
    def formula(A):
        value, doubt = _neg_log_det(A)
        if value == np.inf:
            return value, doubt
        inverse = balanced_inverse(A)
        slope = np.abs(inverse) @ magnitudes(G) @ np.abs(inverse)
        return np.vdot(G, inverse), ROUNDING * len(A) * np.vdot(slope, magnitudes(A))

    return Term("InverseTrace", formula, lambda s: mo.InverseTrace(G), rescalable=False)


def log_det(d, prior=None):
    centre = np.eye(d) if prior is None else prior
    pull, (offset, doubt) = linear(balanced_inverse(centre)), _neg_log_det(centre)

    def formula(A):
        (first, first_error), (second, second_error) = pull.formula(A), _neg_log_det(A)
        return first + second - offset - d, first_error + second_error + doubt

    def state(s):
        return mo.LogDet(prior if (s == 1).all() else centre * np.outer(s, s))

    return Term("LogDet" if prior is None else "LogDet(prior)", formula, state, floor=d)
