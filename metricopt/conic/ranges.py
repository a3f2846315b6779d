"""The range of each of a compiled problem's unknowns, as its linear rows show it.

Unlike an unknown's size, its range is the same wherever the origin lies.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from metricopt._support.checks import Array
from metricopt.conic.standard import Conic

_NOISE = 1e-12  # A width of this share of the numbers that set it may be only rounding.
_STATED = 1e-8  # A small constant below this share of its row may only make an inequality strict.
_CANCELLED = 1e-2  # At most this share of a row's numbers is left, where an origin cancels in it.
# Only their units tell a band such as |x - 1| <= 1e-6 from an hour in Unix seconds.
_NARROWEST = 0.1
_WORTH = 0.25  # A smaller step is not taken, or bounds that creep would never settle.
_WORK = 2e7  # Rounds times entries. A chain of precedences takes a round for each link.


def ranges(conic: Conic, x: Array, units: Array, ceiling: float) -> Array:
    """The narrower of two widths, or infinity if the rows give neither.

    One is that of a box around all feasible points whose objective, less its offset, is at most
    ``ceiling``. The other comes from rows that state a difference, such as ``end - start >= 60``.
    x is NaN at the unknowns that CVXPY added.
    """
    equal = np.flatnonzero(~conic.cones.covered(len(conic.h)))
    linear = np.append(conic.cones.nonneg, equal)
    G = sparse.vstack([conic.M[linear], -conic.M[equal]], format="csr")
    g = np.append(conic.h[linear], -conic.h[equal])
    magnitudes = np.nan_to_num(np.abs(x) + units)
    widths = _Rows(G, g).differences(x)
    if np.isfinite(ceiling):  # The quadratic part is never negative, so it may be left out.
        G, g = sparse.vstack([G, sparse.csr_array(conic.c[None])], "csr"), np.append(g, ceiling)
    widths = np.fmin(widths, _Rows(G, g).widths(magnitudes))
    return np.where(widths > _NOISE * magnitudes, np.maximum(widths, _NARROWEST), np.inf)


@dataclass(frozen=True, eq=False)
class _Rows:
    """Gx <= g. A width that they do not give is NaN."""

    G: sparse.csr_array
    g: Array

    def differences(self, x: Array) -> Array:
        """Ten times the largest that an unknown's rows state, or that x has in those rows."""
        left, numbers = np.maximum(np.abs(self.G @ x), np.abs(self.g)), abs(self.G) @ np.abs(x)
        stated = np.abs(self.g) > np.minimum(_STATED * numbers, _NARROWEST)
        counts = stated & (left < _CANCELLED * numbers)
        return self._among(np.fmax, np.where(counts, 10 * left, np.nan))

    def widths(self, magnitudes: Array) -> Array:
        """Of a box around them. A fixed unknown has the least room that any of its rows has."""
        entries, rounding = self.G.tocoo(), _NOISE * self._among(np.fmax, abs(self.G) @ magnitudes)
        lower, upper = _bounds(entries, self.g, rounding)
        room = self.g - np.bincount(entries.row, _least_terms(entries, lower, upper), len(self.g))
        of_fixed = self._among(np.fmin, np.where(room > abs(self.G) @ rounding, room, np.nan))
        return np.where(upper - lower > rounding, upper - lower, of_fixed)

    def _among(self, pick: np.ufunc, of_rows: Array) -> Array:
        """For each unknown, one of its rows' numbers, in its own unit."""
        found, entries = np.full(self.G.shape[1], np.nan), self.G.tocoo()
        pick.at(found, entries.col, of_rows[entries.row] / np.abs(entries.data))
        return found


def _least_terms(G: sparse.coo_array, lower: Array, upper: Array) -> Array:
    return G.data * np.where(G.data > 0, lower[G.col], upper[G.col])


def _bounds(G: sparse.coo_array, g: Array, enough: Array) -> tuple[Array, Array]:
    """A box that holds every x with Gx <= g, by bound propagation, down to ``enough``."""
    i, (m, n) = G.row, G.shape
    limits = np.full((2, n), np.inf)  # On x, and on -x.
    side = G.col + n * (G.data < 0)
    for _ in range(max(int(_WORK / (G.nnz + 2000)), 10)):
        terms = _least_terms(G, -limits[1], limits[0])
        is_open = np.isinf(terms)
        terms[is_open] = 0
        room = g - np.bincount(i, terms, m) + 1e-15 * (abs(g) + np.bincount(i, abs(terms), m))
        limited = np.bincount(i, is_open, m)[i] == is_open  # All its row's other terms are.
        found = limits.copy()
        np.minimum.at(found.ravel(), side[limited], ((room[i] + terms) / abs(G.data))[limited])
        widths = limits.sum(axis=0)
        with np.errstate(invalid="ignore"):
            step = _WORTH * np.minimum(widths, np.maximum(abs(limits), abs(found)))
            taken = (found < limits) & (limits - found >= step) & (widths > enough)
        if not taken.any():
            break
        limits[taken] = found[taken]
    return -limits[1], limits[0]
