"""How well a distance finds the rows that belong with a query."""

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks


def average_precisions(
    Z: Array, codes: Array, queries: Array, gallery: Array, *, at_r: bool
) -> Array:
    """For each query that has R > 0 others of its code in the gallery, the average precision.

    With ``at_r`` only the first R ranks count, and the mean is the MAP@R of Musgrave, Belongie and
    Lim, *A Metric Learning Reality Check*. ``queries`` and ``gallery`` index the rows, and a query
    never finds itself.
    """
    gallery = np.random.default_rng(0).permutation(gallery)  # Or ties would favour sorted labels.
    place = np.full(len(Z), -1)
    place[gallery] = np.arange(len(gallery))
    mates = np.bincount(codes[gallery], minlength=codes.max() + 1)[codes] - (place >= 0)
    # One wild row would drag a mean so far that the others' distances were lost in rounding.
    queries, centre = queries[mates[queries] > 0], np.median(Z[gallery[:256]], axis=0).astype(float)
    G, found = Z[gallery] - centre, [np.empty(0)]
    norms = np.einsum("nd,nd->n", G, G)
    for block in row_blocks(len(queries), len(G), max(2**21, 64 * len(G))):
        own = queries[block]
        R, inside = mates[own, None], np.flatnonzero(place[own] >= 0)
        squares = norms - 2 * (Z[own] - centre) @ G.T
        squares[inside, place[own[inside]]] = np.inf
        nearest = _nearest(squares, R.max()) if at_r else squares.argsort()
        ranks = np.arange(1, nearest.shape[1] + 1)
        hits = (codes[gallery][nearest] == codes[own, None]) & (nearest != place[own, None])
        if at_r:
            hits &= ranks <= R
        found.append((hits * hits.cumsum(axis=1) / ranks).sum(axis=1) / R[:, 0])
    return np.concatenate(found)


def _nearest(squares: Array, count: int) -> Array:
    chosen = np.argpartition(squares, count - 1)[:, :count]
    return np.take_along_axis(chosen, np.take_along_axis(squares, chosen, 1).argsort(), 1)
