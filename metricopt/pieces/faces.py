"""Constraints that leave no interior, such as a centred Gram matrix, as a smaller cone.

v'Av = 0 holds only where Av = 0. No finite multiplier need exist for it, and solvers stall. On the
face of the cone where it holds by construction, there is nothing left to enforce (Borwein and
Wolkowicz, *Facial reduction for a cone-convex programming problem*).
"""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np
from scipy.sparse.linalg import LinearOperator, lsqr

from metricopt._support.checks import Array
from metricopt.conic.standard import EXACT
from metricopt.geometry.frame import row_space
from metricopt.geometry.linear_map import LinearMap, entry_sizes
from metricopt.geometry.outer_sum import OuterSum
from metricopt.pieces.base import NONE, Growth, Minorant, Restriction, Stated
from metricopt.pieces.operand import Operand
from metricopt.pieces.restrictions import Inequalities, Limit

_TRIED = 20  # Up to so many rows are each tested for being definite.
_WIDEST = 1000  # The most features among which a common null vector is sought.


class Face(Restriction):
    """Av = 0 for each row v of ``null``, in place of the ``rows`` of another restriction.

    Unless that was ``linear`` in v, an answer is held only to v'Av = 0.
    """

    def __init__(self, null: Array, original: Restriction, rows: Array, linear: bool) -> None:
        self.null, self.original, self.rows, self._linear = null, original, rows, linear

    def constraints(self, A: Operand) -> list[cp.Constraint]:
        return [self.null @ A.matrix() == 0]

    def state(self, A: Operand, level: float) -> Stated:
        return Stated(0.0, [])

    def violation(self, A: Array, probe: Array) -> float:
        V, sides = self.null, np.abs(self.null) @ entry_sizes(A + probe)
        broken = V @ A
        if probe.any() and not self._linear:
            broken, sides = (broken * V).sum(axis=1), (sides * np.abs(V)).sum(axis=1)
        return float((np.abs(broken) / sides.clip(1e-300)).max())

    def slack(self, multipliers: Array, A: Array) -> Array:
        return NONE

    def minorant(self, multipliers: Array, scale: Array) -> Minorant:
        return Minorant.sum([], len(scale))

    def growth(self, level: float, d: int) -> Growth:
        return Growth()

    def charged(self, scale: Array) -> Array:
        return np.empty((0, len(scale)))


def face_of(restriction: Restriction, d: int) -> tuple[Face, Restriction | None] | None:
    """The face that it confines the matrix to, if any, and what is left of it there."""
    ones = np.ones(d)
    if isinstance(restriction, Limit):
        if restriction.room or not restriction.excess.affine or restriction.parameters():
            return None
        null = _definite(restriction.excess.minorant(NONE, ones).slope, restriction.equality)
        return None if null is None else (Face(null, restriction, np.ones(1, bool), False), None)
    if not isinstance(restriction, Inequalities) or restriction.offset.all():
        return None
    map, zero, equality = restriction.map, restriction.offset == 0, restriction.equality
    rows = zero & (map.signs() != 0 if equality else map.signs() > 0)
    found = [map.covering(rows * 1.0, ones)] if rows.any() else []
    for k in np.flatnonzero(zero & ~rows) if (zero & ~rows).sum() <= _TRIED else ():
        own = _definite(OuterSum.of(map.adjoint(np.eye(1, len(map), int(k))[0]), ones), equality)
        if own is not None:
            found, rows[k] = [*found, own], True
    linear = [*_common_null(map, zero, d)] if equality and (zero & ~rows).sum() > 1 else []
    if not any(each.any() for each in (*found, *linear)):
        return None
    null, rows = row_space(np.vstack([*found, *linear]), ones), zero if linear else rows
    kept = np.flatnonzero(~rows)
    rest = Inequalities(map.take(kept), restriction.offset[kept], equality) if len(kept) else None
    return Face(null, restriction, rows, bool(linear)), rest


def _definite(slope: OuterSum, either_sign: bool) -> Array | None:
    """Rows that span a matrix's range, if it is PSD, or else perhaps NSD."""
    signed = (slope.values >= 0).all() or either_sign and (slope.values <= 0).all()
    rows = row_space(slope.root(slope.values != 0), np.ones(slope.vectors.shape[1]))
    return rows if signed and len(rows) else None


def _common_null(map: LinearMap, rows: Array, d: int) -> Iterator[Array]:
    """V, if some rows of the map vanish just where VA does.

    It is the null space of a random solution of those rows. They must then vanish on a random
    matrix of that face, so that no mere difference of scale can pass for a null vector.
    """
    s = np.linalg.norm(map.covering(rows * 1.0, np.ones(d)), axis=0)
    seen = np.flatnonzero(s)
    if not 0 < len(seen) <= min(rows.sum(), _WIDEST):
        return
    block, units, n = np.ix_(seen, seen), np.outer(s[seen], s[seen]), len(seen)

    def matrix(x: Array) -> Array:
        A = np.zeros((d, d))
        A[block] = (x.reshape(n, n) + x.reshape(n, n).T) / (2 * units)
        return A

    shares = rows / map.magnitudes(matrix(np.ones(n * n))).clip(1e-300)
    operator = LinearOperator(
        (len(map), n * n),
        lambda x: shares * map(matrix(x)),
        lambda y: (map.adjoint(shares * y)[block] / units).ravel(),
    )
    solutions, rng = [], np.random.default_rng(0)
    for x in rng.normal(size=(2, n * n)):
        for _ in range(2):
            x = x - lsqr(operator, operator @ x, atol=1e-12, btol=1e-12, iter_lim=200)[0]
        solutions.append(matrix(x)[block] * units)
    _, lengths, axes = np.linalg.svd(np.vstack(solutions), full_matrices=False)
    null = lengths < EXACT * np.sqrt(n)
    inside = axes[~null].T @ rng.normal(size=(n - null.sum(), 2))
    if null.any() and np.abs(operator @ (inside @ inside.T).ravel()).max() < 10 * EXACT:
        V = np.zeros((null.sum(), d))
        V[:, seen] = axes[null] * (np.abs(axes[null]) > 1e-15) * s[seen]
        yield V
