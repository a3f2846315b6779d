"""The range that a compiled problem's linear rows confine each unknown to.

Unlike an unknown's size, its range is the same wherever the origin lies.
"""

import numpy as np
from scipy import sparse

from metricopt._support.checks import Array
from metricopt.conic.standard import Conic

_NOISE = 1e-12  # A width of this share of the numbers that set it may be only rounding.
_WORTH = 0.25  # A smaller step is not taken, or bounds that creep would never settle.
_WORK = 2e7  # Rounds times entries. A chain of precedences takes a round for each link.


def ranges(conic: Conic, magnitudes: Array, ceiling: float) -> Array:
    """The widths of a box around the feasible points whose cost c'x is at most ``ceiling``.

    A fixed unknown has no width, so it takes the smallest move that would use up the whole slack
    of one of its rows. Where nothing gives a width, it is infinite.
    """
    equal = np.flatnonzero(~conic.cones.covered(len(conic.h)))
    linear = np.append(conic.cones.nonneg, equal)
    cost = sparse.csr_array(conic.c[None] * np.isfinite(ceiling))
    G = sparse.vstack([conic.M[linear], -conic.M[equal], cost], format="csr")
    g = np.concatenate([conic.h[linear], -conic.h[equal], [ceiling if np.isfinite(ceiling) else 0]])
    entries = G.tocoo()

    def among(pick: np.ufunc, of_rows: Array) -> Array:
        """For each unknown, one of its rows' numbers in its own unit. NaNs are left out."""
        found = np.full(len(magnitudes), np.nan)
        pick.at(found, entries.col, of_rows[entries.row] / np.abs(entries.data))
        return found

    rounding = _NOISE * among(np.fmax, abs(G) @ magnitudes)
    lower, upper = _bounds(entries, g, rounding)
    slack = g - np.bincount(entries.row, _least_terms(entries, lower, upper), len(g))
    of_fixed = among(np.fmin, np.where(slack > abs(G) @ rounding, slack, np.nan))
    widths = np.where(upper - lower > rounding, upper - lower, of_fixed)
    return np.where(np.isnan(widths), np.inf, widths)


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
