"""The matrix as CVXPY sees it."""

from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy import sparse

from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.geometry.distances import Distances
from metricopt.geometry.frame import Frame
from metricopt.geometry.linear_map import Entries, LinearMap


def require_coefficients(count: float, what: str) -> None:
    """CVXPY holds many copies of each, and a solver's factor reserves many more."""
    fix = 'Use solver="FACTORED", giving a term of your own a gradient; or sample fewer (n_pairs).'
    require_memory(150.0 * count, f"A CVXPY model of {what}", fix, reserved=560.0 * count)


@dataclass(frozen=True, eq=False)
class Operand:
    """A = frame.matrix(B) for a CVXPY expression B.

    Pieces apply the frame to their data in NumPy, so CVXPY and the solver see only small numbers.
    """

    B: cp.Expression
    frame: Frame

    @classmethod
    def plain(cls, A: cp.Expression) -> "Operand":
        return cls(A, Frame.plain(A.shape[0]))

    @cached_property
    def coordinates(self) -> cp.Expression:
        return self.B if self.frame.pattern is None else self.B[self.frame.entries]

    @cached_property
    def scale(self) -> Array:
        """The root of A's diagonal at B = I, and one where that is zero."""
        lengths = np.linalg.norm(self.frame.basis, axis=1)
        return np.where(lengths > 0, lengths, 1.0)

    def features(self, linear_map: LinearMap) -> Array:
        if isinstance(linear_map, Distances):
            require_coefficients(
                len(linear_map) * self.frame.n_coordinates,
                f"{len(linear_map):,} distances on {len(self.scale)} features",
            )
        return linear_map.features(self.frame)

    def apply(self, linear_map: LinearMap) -> cp.Expression:
        """One matrix times the free entries, which is the form that compiles fastest."""
        return self.features(linear_map) @ self.coordinates

    def times(self, features: Array, factors: Array) -> cp.Expression:
        """factors * (features @ coordinates), multiplied out before CVXPY sees it."""
        if sparse.issparse(features):
            return (sparse.diags_array(factors) @ features) @ self.coordinates
        return (features * factors[:, None]) @ self.coordinates

    def matrix(self, scale: Array | None = None) -> cp.Expression:
        """A, or A / outer(scale, scale)."""
        frame, d = self.frame, len(self.scale)
        basis = frame.basis if scale is None else frame.basis / scale[:, None]
        lengths = np.diag(basis)
        if frame.order == d and np.count_nonzero(basis) == np.count_nonzero(lengths):
            if frame.pattern is None:
                return cp.diag(cp.multiply(lengths**2, self.B))
            if (lengths == 1).all():
                return self.B
            return cp.symmetric_wrap(cp.multiply(np.outer(lengths, lengths), self.B))
        features = Entries.every(d).features(Frame(basis, frame.dual_basis, frame.pattern))
        return cp.symmetric_wrap(cp.reshape(features @ self.coordinates, (d, d), order="C"))

    def log_det(self) -> cp.Expression:
        """Of a matrix near the identity, without which solvers stall on mixed units."""
        frame = self.frame
        if not frame.is_square:
            if not np.isfinite(frame.log_volume):
                return cp.log_det(self.matrix(self.scale))
            Q = np.linalg.qr(frame.basis.T / self.scale)[0]
            white = Operand(self.B, Frame(Q.T, frame.dual_basis, frame.pattern))
            return cp.log_det(white.matrix()) + frame.log_volume
        own = cp.sum(cp.log(self.B)) if frame.pattern is None else cp.log_det(self.B)
        return own + frame.log_volume


def unit_of(sizes: Array | float) -> Array:
    """What to divide by. Ordinary sizes are left alone, so that the problem stays readable."""
    sizes = np.asarray(sizes, dtype=float)
    return np.where((sizes > 0) & (sizes < 1e-2) | (sizes > 1e2) & (sizes < np.inf), sizes, 1.0)


def row_sizes(features: Array) -> Array:
    largest = abs(features).max(axis=1)
    return largest.toarray().ravel() if sparse.issparse(largest) else largest
