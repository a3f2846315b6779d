"""Newton's method for the landmark L2-SVR, streaming over blocks of rows."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline
from metricopt.certificates.svr import best_intercept, excess
from metricopt.geometry.landmarks import Nystrom, block_moments
from metricopt.solvers.dual_newton import exact_step
from metricopt.solvers.protocol import Candidate


class StreamedSVR(Protocol):
    y: Array
    epsilon: float
    _hessian: "Hessian | None"

    @property
    def _costs(self) -> Array: ...

    @property
    def _nystrom(self) -> Nystrom: ...

    def _map_blocks(
        self, function: Callable[..., Any], by_row: tuple[Array, ...], *shared: Any, rows: Any
    ) -> Iterator[Any]:
        """``function(expansion, X[block], *(array[block] for array in by_row), *shared)``."""

    def _gradient(self, coef: Array, intercept: float) -> tuple[Array, Array]:
        """The residuals, and features' @ (costs * their excess)."""

    def _candidate(self, coef: Array, intercept: float, n_iter: int) -> Candidate: ...

    def _accepts(self, candidate: Candidate, tol: float) -> bool: ...


class Hessian:
    """I + F' diag(active costs) F with a border for the intercept. It visits changed rows only."""

    def __init__(self, model: StreamedSVR) -> None:
        self._model, m = model, len(model._nystrom.kept)
        self._weights = np.zeros(len(model.y))
        self._second, self._first = np.zeros((m, m), order="F"), np.zeros(m)

    def move_to(self, weights: Array, targets: Array) -> Array:
        """Update to these row weights, and return F' targets over the rows that changed."""
        nystrom, change = self._model._nystrom, weights - self._weights
        late = nystrom.well_conditioned
        pulled = np.zeros(len(self._first))
        if not change.any():
            return pulled
        by_row = change, np.column_stack([change, targets])
        shared = None if late else nystrom.R
        for second, first in self._model._map_blocks(
            block_moments, by_row, shared, rows=change != 0
        ):
            self._second += second
            self._first += first[:, 0]
            pulled += first[:, 1]
        self._weights = weights
        H, self._border = self._second.copy(order="F"), self._first
        if late:
            H = linalg.lapack.dsygst(H, nystrom.R, lower=1, overwrite_a=1)[0]
            self._border, pulled = nystrom.solve(self._first), nystrom.solve(pulled)
        H[np.diag_indices_from(H)] += 1 + 1e-15 * np.trace(H)
        self._factor = linalg.cho_factor(H, lower=True, overwrite_a=True, check_finite=False)
        return pulled

    def solve(self, rhs: Array, total: float) -> tuple[Array, float]:
        if not self._weights.any():
            return rhs, 0.0
        u, v = linalg.cho_solve(self._factor, np.column_stack([rhs, self._border]), False, False).T
        shift = (total - self._border @ u) / (self._weights.sum() - self._border @ v)
        return u - shift * v, float(shift)

    def leverages(self, features: Array) -> Array:
        """(f, 1)' H^-1 (f, 1) for each row f."""
        if not self._weights.any():
            return np.zeros(len(features))
        both = np.column_stack([self._border, features.T])
        half = linalg.solve_triangular(self._factor[0], both, lower=True, check_finite=False)
        border, half = half[:, 0], half[:, 1:]
        corner = self._weights.sum() - border @ border
        return np.einsum("mk,mk->k", half, half) + (1 - border @ half) ** 2 / corner


def solve_streamed(
    model: StreamedSVR, tol: float, max_iter: int, deadline: Deadline, start: Candidate | None
) -> Candidate:
    """One pass over the rows a step, which gives the residuals and the gradient together.

    A step that raises the objective is shortened by an exact line search, at one more pass.
    """
    costs, epsilon, nystrom = model._costs, model.epsilon, model._nystrom
    hessian = model._hessian = Hessian(model)
    coef, intercept = np.zeros(len(nystrom.kept)), best_intercept(model.y, costs, epsilon)
    r = model.y - intercept
    beta = costs * excess(r, epsilon)
    pull = hessian.move_to(costs * (np.abs(r) >= epsilon), beta)
    candidate = model._candidate(coef, intercept, 0)
    for n_iter in range(1, min(max_iter, 200) + 1):
        step, shift = hessian.solve(pull - coef, beta.sum())
        new_r, pull = model._gradient(coef + step, intercept + shift)
        t = 1.0
        before = coef @ coef + costs @ excess(r, epsilon) ** 2
        after = (coef + step) @ (coef + step) + costs @ excess(new_r, epsilon) ** 2
        if after > before * (1 + 1e-12):
            t = exact_step(float(coef @ step), float(step @ step), r, r - new_r, costs, epsilon)
        coef, intercept = coef + t * step, intercept + t * shift
        r, pull = model._gradient(coef, intercept)
        candidate = model._candidate(coef, intercept, n_iter)
        if model._accepts(candidate, tol) or deadline.passed:
            break
        beta = costs * excess(r, epsilon)
        hessian.move_to(costs * (np.abs(r) >= epsilon), beta)
    return candidate
