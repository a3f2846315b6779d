"""Sums of hinges in NumPy, listed or implied, and their screened forms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.geometry.linear_map import LinearMap
from metricopt.supervision.comparisons import ImpliedTriplets


def _smoothed(z: Array, width: float) -> tuple[Array, Array]:
    """[z]+ rounded off over (-width, width), and its slope."""
    if width == 0:
        return np.maximum(z, 0), (z > 0) * 1.0
    slope = np.clip(z / (2 * width) + 0.5, 0, 1)
    return slope * (z + width * (1 - slope)), slope


@dataclass(frozen=True, eq=False)
class Hinges:
    """The sum of weights * [map(A) + offset]+."""

    map: LinearMap
    offset: Array
    weights: Array

    @classmethod
    def stack(cls, parts: list["Hinges"]) -> "Hinges":
        return cls(
            LinearMap.stack([part.map for part in parts]),
            np.concatenate([part.offset for part in parts]),
            np.concatenate([part.weights for part in parts]),
        )

    @classmethod
    def single(cls, G: Array, offset: float) -> "Hinges":
        """[<G, A> + offset]+."""
        return cls(LinearMap.inner_product(G), np.array([offset]), np.ones(1))

    def __len__(self) -> int:
        return len(self.offset)

    @property
    def listed(self) -> "Hinges":
        return self

    @cached_property
    def margin(self) -> float:
        """The typical offset."""
        return float(np.average(np.abs(self.offset), weights=self.weights))

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    def envelope(self) -> Array:
        """The mean scatter of the differences involved."""
        return self.map.envelope(self.weights / self.total_weight)

    def scaled(self, factor: float) -> "Hinges":
        return replace(self, weights=factor * self.weights)

    def arguments(self, A: Array) -> Array:
        return self.map(A) + self.offset

    def value(self, A: Array) -> float:
        return float(self.weights @ np.maximum(self.arguments(A), 0))

    def sweep(self, A: Array, width: float = 0.0) -> tuple[float, Array, float]:
        """The smoothed value, its gradient G, and c such that <G, .> + c lies below the sum."""
        value, slope = _smoothed(self.arguments(A), width)
        slope *= self.weights
        return float(self.weights @ value), self.map.adjoint(slope), float(slope @ self.offset)

    def scan(self, A: Array) -> Iterator[tuple[Array, Array]]:
        """Blocks of hinge numbers and their arguments."""
        yield np.arange(len(self)), self.arguments(A)

    def take(self, numbers: Array) -> "Hinges":
        return Hinges(self.map.take(numbers), self.offset[numbers], self.weights[numbers])


@dataclass(frozen=True, eq=False)
class ImpliedHinges:
    """The sum of weight * [margin + q(i, j) - q(i, l)]+ over implied triplets, in blocks.

    Hinge number t * n + l belongs to target pair t and row l. X is centred.
    """

    X: Array
    triplets: ImpliedTriplets
    margin: float
    weight: float

    def __len__(self) -> int:
        return len(self.triplets)

    @cached_property
    def listed(self) -> Hinges:
        return self._hinges(self.triplets.near, self.triplets.far)

    @property
    def total_weight(self) -> float:
        return self.weight * len(self)

    def envelope(self) -> Array:
        labelled = self.X[self.triplets.codes >= 0]
        return 2 * np.atleast_2d(np.cov(labelled.T, bias=True))

    def scaled(self, factor: float) -> "ImpliedHinges":
        return replace(self, weight=factor * self.weight)

    def value(self, A: Array) -> float:
        return self.sweep(A)[0]

    def sweep(self, A: Array, width: float = 0.0) -> tuple[float, Array, float]:
        X, total = self.X, 0.0
        pulls, degrees = np.zeros(len(self.triplets.targets)), np.zeros(len(X))
        cross = np.zeros_like(A)
        for rows, targets, others, reach, D in self._blocks(A):
            # Only impostors inside a row's widest margin have any slope.
            hits = np.flatnonzero((reach.max(axis=0) + width)[:, None] > D)
            row, column = np.divmod(hits, len(others))
            value, slope = _smoothed(reach.take(row, axis=1) - D.ravel().take(hits), width)
            total += value.sum()
            for numbers, slopes in zip(targets, slope, strict=True):
                pulls[numbers] += np.bincount(row, slopes, len(rows))
            push = slope.sum(axis=0)
            starts = np.searchsorted(row, np.arange(len(rows) + 1))
            cross += X[rows].T @ (sparse.csr_array((push, column, starts), D.shape) @ X[others])
            degrees[rows] += np.bincount(row, push, len(rows))
            degrees[others] += np.bincount(column, push, len(others))
        near = self._differences
        G = (near.T * pulls) @ near - (X.T * degrees) @ X + cross + cross.T
        return self.weight * total, self.weight * G, self.weight * self.margin * pulls.sum()

    def scan(self, A: Array) -> Iterator[tuple[Array, Array]]:
        for _, targets, others, reach, D in self._blocks(A):
            numbers = targets[:, :, None] * len(self.X) + others
            yield numbers.ravel(), (reach[:, :, None] - D).ravel()

    def take(self, numbers: Array) -> Hinges:
        near = self.triplets.targets[numbers // len(self.X)]
        return self._hinges(near, np.column_stack([near[:, 0], numbers % len(self.X)]))

    def _hinges(self, near: Array, far: Array) -> Hinges:
        ones = np.ones(len(near))
        return Hinges(
            LinearMap.contrasts(self.X, near, far), self.margin * ones, self.weight * ones
        )

    @cached_property
    def _differences(self) -> Array:
        return self.X[self.triplets.targets[:, 0]] - self.X[self.triplets.targets[:, 1]]

    @cached_property
    def _layout(self) -> list[tuple[Array, Array, Array]]:
        """Blocks of rows of one class with k targets each: rows, (k, rows) targets, other rows."""
        codes, anchors = self.triplets.codes, self.triplets.targets[:, 0]
        order = np.argsort(anchors, kind="stable")
        counts = np.bincount(anchors, minlength=len(codes))
        first = np.cumsum(counts) - counts
        layout = []
        for code, k in np.unique(np.column_stack([codes, counts])[counts > 0], axis=0):
            rows = np.flatnonzero((codes == code) & (counts == k))
            others = np.flatnonzero((codes != code) & (codes >= 0))
            for block in row_blocks(len(rows), len(others), 2**17):
                targets = order[first[rows[block]] + np.arange(k)[:, None]]
                layout.append((rows[block], targets, others))
        return layout

    def _blocks(self, A: Array) -> Iterator[tuple[Array, Array, Array, Array, Array]]:
        """The layout with ``reach`` and ``D``, such that a hinge's argument is reach - D."""
        mapped = self.X @ A
        norms = np.einsum("nd,nd->n", mapped, self.X)
        left = np.column_stack([-2 * mapped, np.ones(len(norms))])
        right = np.column_stack([self.X, norms])
        near = np.einsum("td,td->t", self._differences @ A, self._differences)
        for rows, targets, others in self._layout:
            reach = self.margin + near[targets] - norms[rows]
            yield rows, targets, others, reach, left[rows] @ right[others].T


AnyHinges = Hinges | ImpliedHinges


@dataclass(frozen=True, eq=False)
class Screen:
    """Which hinges to keep, and the point at which the others are linearised."""

    anchor: Array
    width: float
    kept: Array

    def apply(self, hinges: AnyHinges) -> Hinges:
        """The kept hinges, and one more for all the others. Never above ``hinges``."""
        kept = hinges.take(self.kept)
        _, G, offset = hinges.sweep(self.anchor, self.width)
        if len(kept) == len(hinges):
            return kept
        _, kept_G, kept_offset = kept.sweep(self.anchor, self.width)
        return Hinges.stack([kept, Hinges.single(G - kept_G, offset - kept_offset)])
