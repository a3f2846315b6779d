"""Lower bounds, infeasibility and unboundedness of a compiled conic problem."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Bound, ratio


@dataclass(frozen=True, eq=False)
class ConicForm:
    """Minimise x'Px / 2 + c'x + offset, with h - Mx in the cones that ``dims`` lists.

    PSD blocks are triangles by column, the upper one if ``upper``, scaled by sqrt(2) off the
    diagonal.
    """

    P: Any
    c: Array
    offset: float
    M: Any
    h: Array
    dims: Any
    upper: bool

    def violation(self, v: Array, *, dual: bool) -> float:
        """At least the distance of v's worst block from its cone, or from the dual cone."""
        dims = self.dims
        sizes = [dims.zero, dims.nonneg, *dims.soc, *(k * (k + 1) // 2 for k in dims.psd)]
        sizes += [3 * dims.exp, 3 * len(dims.p3d), *(len(powers) + 1 for powers in dims.pnd)]
        blocks = iter(np.split(v, np.cumsum(sizes)))
        zero = np.abs(next(blocks))
        found = [0.0 if dual else zero.max(initial=0), -next(blocks).min(initial=0)]
        for _ in dims.soc:
            block = next(blocks)
            found.append(np.linalg.norm(block[1:]) - block[0])
        found += [-np.linalg.eigvalsh(self._unpack(next(blocks), k))[0] for k in dims.psd]
        x, y, z = next(blocks).reshape(-1, 3).T
        found.append(_exponential(-y, -x, np.e * z) if dual else _exponential(x, y, z))
        powers = np.array([[power, 1 - power] for power in dims.p3d]).reshape(-1, 2)
        found.append(_power(next(blocks).reshape(-1, 3), powers, dual))
        found += [_power(next(blocks)[None], np.array([powers]), dual) for powers in dims.pnd]
        return float(np.max(found))

    def _unpack(self, block: Array, k: int) -> Array:
        matrix = np.zeros((k, k))
        matrix[np.tril_indices(k) if self.upper else np.triu_indices(k)] = block / np.sqrt(2)
        return (matrix + matrix.T) * np.where(np.eye(k), np.sqrt(0.5), 1.0)

    def bound(self, x: Array, y: Array) -> Bound:
        """The dual objective at y, less what its stationarity residual could hide near x."""
        if x.shape != self.c.shape or y.shape != self.h.shape or not np.isfinite([*x, *y]).all():
            return Bound()
        Px = np.zeros_like(x) if self.P is None else self.P @ x
        if not self.c.any() and not Px.any():
            y = np.zeros_like(y)  # A constant objective needs no multipliers.
        r = np.abs(Px + self.c + self.M.T @ y)
        size = max(np.abs(Px).max(), np.abs(self.c).max(), (abs(self.M).T @ np.abs(y)).max())
        if self.P is not None:  # An unconstrained quadratic has no multiplier to give it a size.
            size = max(size, 1e-3 * abs(self.P).max() * min(1.0, np.abs(self.h).max(initial=1.0)))
        value = self.offset - x @ Px / 2 - self.h @ y - r @ np.abs(x)
        residuals = {
            "stationarity": ratio(r.max(), size),
            "dual_feasibility": ratio(self.violation(y, dual=True), max(np.abs(y).max(), size)),
        }
        return Bound(value, abs((self.h - self.M @ x) @ y), residuals)

    def proves_infeasible(self, y: Array) -> bool:
        """Farkas: y in the dual cone, M'y = 0 and h'y < 0."""
        gain = -self.h @ y
        error = max(np.abs(self.M.T @ y).max(), self.violation(y, dual=True))
        return bool(gain > 0 and error * max(1.0, np.abs(self.h).max()) <= 1e-5 * gain)

    def proves_unbounded(self, x: Array) -> bool:
        """A ray: -Mx in the cone, Px = 0 and c'x < 0."""
        gain = -self.c @ x
        error = self.violation(-(self.M @ x), dual=False)
        if self.P is not None:
            error = max(error, np.abs(self.P @ x).max())
        return bool(gain > 0 and error * max(1.0, np.abs(self.c).max()) <= 1e-5 * gain)


def _exponential(x: Array, y: Array, z: Array) -> float:
    """For y exp(x / y) <= z: the shortest of moving z, moving x, and moving to the face y = 0."""
    with np.errstate(all="ignore"):
        face = np.maximum(x, 0) + np.abs(y) + np.maximum(-z, 0)
        along_z = np.where(y > 0, y * np.exp(x / y) - z, np.inf)
        along_x = np.where((y > 0) & (z > 0), x - y * np.log(z / y), np.inf)
    return float(np.min([face, along_z, along_x], axis=0).max(initial=0))


def _power(blocks: Array, powers: Array, dual: bool) -> float:
    """For prod(w ** powers) >= |z|, where each block is (w, z)."""
    w = blocks[:, :-1] / (powers if dual else 1)
    shortfall = np.abs(blocks[:, -1]) - (np.maximum(w, 0) ** powers).prod(axis=1)
    return float(max(shortfall.max(initial=0), -w.min(initial=0)))
