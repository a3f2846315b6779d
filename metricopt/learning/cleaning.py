"""From the rows that were given to those that are learned from: no copies, and no dirt."""

from dataclasses import dataclass, replace

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.parallel import one_blas_thread
from metricopt.data.layout import Layout
from metricopt.learning.copies import Merged
from metricopt.learning.dirt import Pilot, filled, wild_cells
from metricopt.learning.scaling import require_squares
from metricopt.learning.training import Training
from metricopt.learning.warp import Warps


@dataclass(frozen=True, eq=False)
class Cleaned:
    """``rows``, ``wild_rows`` and ``wild_cells`` (by feature) are positions in the given rows."""

    data: Training
    rows: Array
    merged: Merged
    wild_rows: Array
    wild_cells: dict[int, Array]
    warps: Warps

    @classmethod
    def of(
        cls,
        data: Training,
        layout: Layout,
        *,
        cells: bool,
        targets: bool,
        known: Array | None = None,
    ) -> "Cleaned":
        """``cells`` and ``targets`` say where to look for dirt. ``known`` masks earlier finds."""
        n = len(data.y)
        merged = Merged.of(data.X, data.y, np.ones(n) if data.weights is None else data.weights)
        if len(merged.rows) < n:
            data = data.subset(merged.rows)
        y, weights = data.y.reshape(len(data.y), -1), merged.weights / merged.weights.mean()
        found = wild_cells(data.X, y, layout) if cells else {}
        data, doubtful = replace(data, X=filled(data.X, found)), np.zeros(len(y), bool)
        require_squares(data.X)
        for rows in found.values():
            doubtful[rows] = True
        wild, warps = np.zeros(len(y), bool) if known is None else known[merged.rows], None
        with one_blas_thread():
            if (
                pilot := targets
                and not data.deadline.passed
                and Pilot.of(replace(data, y=y, weights=weights), layout)
            ):
                wild = pilot.wild_rows(doubtful) if cells else wild
                warps = pilot.warps(wild, y[~wild])
                warps = warps if warps.cover(y[~wild]) else None
        kept = np.flatnonzero(~wild)
        return cls(
            data.subset(kept) if wild.any() else data,
            merged.rows[kept],
            replace(merged, totals=merged.totals[kept], weights=merged.weights[kept]),
            merged.rows[wild & ~doubtful],
            {feature: merged.rows[rows] for feature, rows in found.items()},
            warps or Warps.of((None,) * y.shape[1], y, together=not targets),
        )
