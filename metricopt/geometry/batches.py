"""Rows in batches, within which each anchor is set against every row of another group."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks

_UNDERFLOW = {np.dtype(np.float32): -40.0, np.dtype(np.float64): -700.0}


@dataclass(frozen=True, eq=False)
class Strip:
    """Some anchors against their batch. ``powers`` times ``shares`` are the slopes in minus q.

    Their similar pairs are at ``cells`` of ``powers``, and have ``slopes`` in q.
    """

    anchors: Array
    powers: Array
    shares: Array
    cells: tuple[Array, Array]
    slopes: Array
    value: float
    constant: float  # Of the tangent.


@dataclass(frozen=True, eq=False)
class Batch:
    """Centred ``rows`` in the order of their ``groups``, and distinct pairs in that of anchors."""

    rows: Array
    groups: Array
    pairs: Array
    weights: Array

    def on_rows(self, rows: Array) -> "Batch":
        return replace(self, rows=rows)

    def negatives(self) -> Array:
        """Each anchor with each row of another group."""
        anchors = np.unique(self.pairs[:, 0])
        position, other = np.nonzero(self.groups[anchors, None] != self.groups)
        return np.column_stack([anchors[position], other])

    def strips(self, A: Array, exact: bool) -> Iterator[Strip]:
        """Unless ``exact``, they have no constant, and powers are kept from underflowing."""
        X, groups, first = self.rows, self.groups, self.pairs[:, 0]
        mapped = X @ A
        norms, anchors = np.einsum("nd,nd->n", mapped, X), first[np.diff(first, prepend=-1) > 0]
        for block in row_blocks(len(anchors), len(X), max(2**18, 192 * len(X))):
            own = anchors[block]
            span = slice(*np.searchsorted(first, [own[0], own[-1] + 1]))
            cells = np.searchsorted(own, first[span]), self.pairs[span, 1]
            logits = (2 * mapped[own]) @ X.T  # Minus q, but for a constant in each row.
            logits -= norms
            near = logits[cells]
            mates = slice(*np.searchsorted(groups, [groups[own[0]], groups[own[-1]] + 1]))
            same = groups[own, None] == groups[mates]
            np.copyto(logits[:, mates], -np.inf, where=same)
            top = logits.max(axis=1)
            logits -= top[:, None]
            np.maximum(logits, _UNDERFLOW[X.dtype], out=logits)
            powers = np.exp(logits, out=None if exact else logits)
            np.copyto(powers[:, mates], 0, where=same)
            sums = powers.sum(axis=1).astype(float)
            z = (top + np.log(sums))[cells[0]] - near
            odds = special.expit(z)
            slopes, constant = self.weights[span] * odds, 0.0
            pushes = np.bincount(cells[0], slopes, len(own))
            if exact:  # The entropy, which is right for these slopes however they were rounded.
                spread = np.log(sums) - np.einsum("ik,ik->i", powers, logits) / sums
                doubt = special.entr(odds) + special.entr(1 - odds)
                constant = float(pushes @ spread + self.weights[span] @ doubt)
            value = float(self.weights[span] @ np.logaddexp(0, z))
            yield Strip(own, powers, pushes / sums, cells, slopes, value, constant)


def scatter(strips: Iterator[Strip], X: Array, signs: tuple[float, ...]) -> tuple[Array, ...]:
    """The strips' value and constant; then for each sign, the sum of slope * vv' over the similar
    pairs, plus the sign times that over the others."""
    pulled, degrees = np.zeros((len(signs), *X.shape), X.dtype), np.zeros((len(signs), len(X)))
    totals = np.zeros(2)
    for strip in strips:
        totals += strip.value, strip.constant
        shares, (i, j) = strip.shares.clip(1e-25), strip.cells
        pushed = shares.astype(X.dtype) @ strip.powers
        pulls = np.bincount(i, strip.slopes, len(shares))
        for sign, own, degree in zip(signs, pulled, degrees, strict=True):
            strip.powers[i, j] = sign * np.maximum(strip.slopes / shares[i], 1e-25)
            own[strip.anchors] = (sign * shares).astype(X.dtype)[:, None] * (strip.powers @ X)
            degree += np.bincount(j, strip.slopes, len(X)) + sign * pushed
            degree[strip.anchors] += (1 + sign) * pulls
    halves = (
        (d / 2).astype(X.dtype)[:, None] * X - own for own, d in zip(pulled, degrees, strict=True)
    )
    return totals, *(M + M.T for M in (X.T @ half for half in halves))
