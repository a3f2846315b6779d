"""A network of atoms as a smooth function: an augmented Lagrangian around augmented multipliers.

Each atom that has a kink or a domain becomes its Moreau envelope. That keeps the atom's
monotonicity, so the whole stays convex. As the estimates are moved to the multipliers that the last
point implies, its minimiser becomes the piece's, so the widths need not vanish.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from metricopt._support.checks import Array
from metricopt.atoms.base import positive
from metricopt.geometry.linear_map import LinearMap
from metricopt.pieces.base import NONE, Piece, Restriction
from metricopt.pieces.nodes import Network
from metricopt.solvers.factored.blocks import Block, Point
from metricopt.solvers.factored.envelopes import Envelope
from metricopt.solvers.factored.readers import Term, reader_of


class Atoms(Envelope):
    """The envelope of a piece that has a network."""

    _inset: Array | None = None  # How far inside a constraint it aims.
    _most_above = 0.0  # How many times its floors the sides of a constraint may count as.

    def __init__(
        self, piece: Piece, network: Network, blocks: Sequence[Block], scale: Array
    ) -> None:
        self.piece, self._size, self._scale = piece, 1.0, scale
        self._use(network, [n.map and reader_of(n.map, blocks) for n in network.nodes])

    def _use(self, network: Network, readers: list[Any]) -> None:
        self.network, self._readers, self._nodes = network, readers, network.nodes
        self.estimates = [np.zeros(node.shape) for node in network.nodes]
        self.slopes, self._widths = list(self.estimates), list[Any]([1.0] * len(readers))
        self._keys: Array | None = None
        atoms = [] if self.piece.smooth else [node.atom for node in network.nodes]
        self._enveloped = [
            k for k, a in enumerate(atoms) if a.has_prox and not (a.smooth and a.takes_negatives)
        ]

    def at(self, point: Point) -> float:
        self._readings = [
            node.offset if reader is None else reader.read(point) + node.offset
            for node, reader in zip(self._nodes, self._readers, strict=True)
        ]
        if self._inset is not None:
            self._readings[0] = self._readings[0] + self._inset.ravel()
        self._arguments, self._outputs = self.network.forward(self._readings, self._smoothed)
        self._exact: tuple[list[Array], list[Array]] | None = None
        self._is_tangent = self.piece.smooth
        return self.network.total(self._outputs[0])

    def _smoothed(self, k: int, z: Array) -> Array:
        node, estimate, width = self._nodes[k], self.estimates[k], self._widths[k]
        if node.links and node.atom.even:  # An envelope inside it may dip below zero.
            floor = -width * estimate if k in self._enveloped else 0.0
            z = np.where(node.signs * (z - floor) < 0, floor, z)
        if k in self._enveloped:
            values, self.slopes[k] = node.atom.envelope(z, estimate, width)
        else:
            values, self.slopes[k] = node.atom.value_and_slope(z)
        return values

    def _totals(self, weight: float) -> tuple[list[Array], list[Array]]:
        return self.network.backward(lambda k, _: self.slopes[k], weight * self.network.weights)

    def terms(self, weight: float) -> Iterator[Term]:
        for reader, total in zip(self._readers, self._totals(weight)[1], strict=True):
            if reader is not None:
                yield from reader.terms(total)

    @property
    def _unsmoothed(self) -> tuple[list[Array], list[Array]]:
        if self.piece.smooth:
            return self._arguments, self._outputs
        self._exact = self._exact or self.network.forward(self._readings)
        return self._exact

    def exact(self, point: Point) -> float:
        return self.network.total(self._unsmoothed[1][0])

    def multipliers(self, point: Point) -> Array:
        return np.concatenate([each.ravel() for each in self.slopes])

    def shortfall(self, point: Point) -> float:
        if self._is_tangent:
            return 0.0
        total, (arguments, outputs) = 0.0, self._unsmoothed
        each = self._totals(1.0)[0] if len(self._nodes) > 1 else [self.network.weights]
        for node, u, z, values, weights in zip(
            self._nodes, self.slopes, arguments, outputs, each, strict=True
        ):
            gaps = values + np.ravel(node.atom.conjugate(u) - node.atom.inner(u, z))
            total += float(weights @ np.abs(np.where(weights > 0, gaps, 0)))
        if isinstance(self.piece, Restriction):
            # The inset is only an aim. A row that sits on its bound for good would never meet it.
            z = arguments[0] if self._inset is None else arguments[0] - self._inset
            broken = self._nodes[0].atom.violation(z, self._units)  # type: ignore[attr-defined]
            total = max(total, self._size * broken)
        return total if np.isfinite(total) else self._size

    def update_multipliers(self, point: Point) -> None:
        self.estimates = list(self.slopes)

    def leeway(self) -> Array:
        node, u = self._nodes[0], self.slopes[0]
        if node.links or node.atom.ndim or node.map is None:
            return NONE
        low, high = node.atom.slopes
        room = np.minimum(np.minimum(u - low, high - u), np.abs(u).max())
        return room * (self.network.weights > 0) / self._margin(0)

    def rows(self, chosen: Array) -> tuple[LinearMap, Array]:
        assert (map := self._nodes[0].map) is not None
        return map.take(chosen), self.network.weights[chosen]

    def shift(self, chosen: Array, steps: Array) -> None:
        u, self._is_tangent = self.slopes[0].copy(), False
        u[chosen] += steps
        self.slopes[0] = self._nodes[0].atom.admissible(u)

    def _of_enveloped(self, arrays: Sequence[Array]) -> Array:
        return np.concatenate([[], *(arrays[k].ravel() for k in self._enveloped)])

    def held(self) -> Array:
        return self._of_enveloped(self.slopes)

    def keys(self, A: Array) -> Array:
        if self._keys is None and self._enveloped:
            found = self._as_sums(lambda map: map(A))
            self._keys = self._of_enveloped([z * 1.1**k for k, z in enumerate(found)])
        return NONE if self._keys is None else self._keys

    def _as_sums(self, read: Callable[[LinearMap], Array], absolute: bool = False) -> list[Array]:
        """Each node's argument, without the offsets, if every atom were a sum."""
        nodes = self._nodes
        own = [np.zeros(len(n.offset)) if n.map is None else read(n.map) for n in nodes]
        return self.network.forward(own, lambda k, z: z.sum(nodes[k].atom.axes), absolute)[0]

    def resume(self, estimates: Array) -> None:
        for k in self._enveloped:
            own, estimates = np.split(estimates, [self.estimates[k].size])
            self.estimates[k] = own.reshape(self._nodes[k].shape)

    def resume_from(self, multipliers: Array) -> None:
        if len(multipliers) == self.network.ends[-1]:
            self.resume(self._of_enveloped(self.network.split(self.piece.admissible(multipliers))))

    def update_penalty(self, point: Point, softness: float, size: float) -> None:
        self._size = size
        # No multiplier is worth more than the whole objective, so a light one has small ones.
        lightness = float(np.clip(self.piece.resolution / size, 1, 1e12))
        for k in self._enveloped:
            if k == 0 and isinstance(self.piece, Restriction):
                self._widths[k] = softness * self._cone_width(point)
            else:
                self._widths[k] = softness * lightness * self._width(k)

    def _width(self, k: int) -> Array | float:
        """The size of its argument over that of its slope."""
        node, z, u = self._nodes[k], np.abs(self._arguments[k]), np.abs(self.slopes[k])
        atom = node.atom
        if atom.logarithmic:
            return 0.2 * atom.units(np.maximum(z, 0.03 * z.mean() * (not atom.ndim))) ** 2
        if atom.smooth and not atom.ndim:
            x = positive(np.maximum(z, 0.03 * z.mean()))
            slopes = np.abs(atom.slope(x))
            return 0.2 * x / np.maximum(slopes, np.median(slopes) or 1.0)
        margin = self._margin(k)
        if not u.any():
            return margin
        if atom.ndim == 2:
            return float(np.linalg.norm(z) / np.linalg.norm(u)) or 1.0
        return margin * min(float(u.sum() / np.vdot(u, u)), np.inf if atom.ndim else 30.0)

    def _margin(self, k: int) -> float:
        """A typical distance from its kink. Inner atoms that have vanished still lend it theirs."""
        node, least = self._nodes[k], 0.0
        for inner, chain in node.links:
            if inner.atom.degree == 1:
                least += chain.absolute(np.full(len(inner), np.abs(inner.offset).mean())).mean()
        return _typical(node.offset) or max(_typical(self._arguments[k]), float(least)) or 1.0

    @cached_property
    def _natural_sides(self) -> Array:
        """The size of each row's sides, at a matrix of natural size."""
        A = np.diag(self._scale**2)
        return positive(self._as_sums(lambda map: map.magnitudes(A), absolute=True)[0])

    def _floored(self, sides: Array) -> Array:
        """The rows of a feature that is dropped vanish with it, and must not stiffen without end.

        They count as a typical row or, if that is less, as a typical share of their natural size.
        """
        natural = self._natural_sides
        return np.maximum(sides, np.minimum(natural * _typical(sides / natural), _typical(sides)))

    def _cone_width(self, point: Point) -> Array:
        """Breaking many entries by their size costs about the objective, or their prices."""
        root, estimate, readers = self._nodes[0], self.estimates[0], self._readers
        own = [
            np.zeros(len(n.offset)) if r is None else r.magnitudes(point)
            for n, r in zip(self._nodes, readers, strict=True)
        ]
        sides = self.network.forward(own, lambda k, _: np.abs(self._outputs[k]), True)[0][0]
        offset, atom = root.offset.reshape(root.shape), root.atom
        sizes = np.where(offset != 0, np.abs(offset), self._floored(sides))
        inequality = not getattr(atom, "equality", False)
        if inequality and (floors := offset > 0).any():  # The matrix may be far above them.
            above = max(1, np.median(sides[floors] / offset[floors]))
            # A wider envelope pushes the point farther, so this must not follow it without end.
            self._most_above = self._most_above or 10 * above
            sizes[floors] *= min(above, self._most_above)
        self._units = units = atom.units(sizes)
        prices = np.abs(estimate) * units
        prices = np.diagonal(prices, 0, -2, -1) if atom.ndim else prices
        worth, count = max(self._size, float(prices.sum())), prices.size
        if self.room and inequality:
            along = np.eye(root.shape[-1]) if atom.ndim else 1.0
            self._inset = self.room * self._size / worth * units * along
        return units**2 * min(count, 10 * np.sqrt(count)) / worth


def _typical(z: Array) -> float:
    """The mean size of its entries, weighted by their size, so that zeros do not lower it."""
    return float(np.vdot(z, z) / (np.abs(z).sum() or 1.0))
