"""The structures in NumPy: points inside them, and the way back into them."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

import metricopt as mo
from problems.benchmarks.soundness.base import pick
from problems.benchmarks.soundness.tables import draw_definite


@dataclass(frozen=True)
class Blocks:
    """PSD matrices that are zero between blocks, and on the excluded features."""

    name: str
    owners: np.ndarray  # Each feature's block.
    excluded: tuple = ()

    @property
    def mask(self):
        kept = np.ones(len(self.owners), dtype=bool)
        kept[list(self.excluded)] = False
        return (self.owners[:, None] == self.owners) & kept & kept[:, None]

    def state(self, s):
        if self.name != "block-diagonal":
            return self.name
        return mo.BlockDiagonal([np.flatnonzero(self.owners == k) for k in set(self.owners)])

    def draw(self, rng, units, definite=True):
        d = len(units)
        L = rng.normal(size=(d, rng.integers(1, d + 1)))
        if self.name == "diagonal":
            L[rng.integers(d)] = 0
        B = draw_definite(rng, d) if definite else L @ L.T / L.shape[1]
        return B * self.mask / np.outer(units, units) / d

    def projections(self, A, roots, weights=None):
        """Points of the cone that are near A once its rows and columns are divided by roots."""
        mask = self.mask & (A.diagonal() > 0) & (A.diagonal() > 0)[:, None]
        values, vectors = np.linalg.eigh(A * mask / np.outer(roots, roots))
        L = roots[:, None] * vectors * np.sqrt(np.maximum(values, 0))
        return [L @ L.T * mask]


@dataclass(frozen=True)
class Bases:
    """Non-negative weights on vectors that span every direction."""

    vectors: np.ndarray
    name = "bases"
    excluded = ()

    def state(self, s):
        return mo.Bases(self.vectors * s)

    def matrix(self, weights):
        L = self.vectors.T * np.sqrt(np.maximum(weights, 0))
        return L @ L.T

    def draw(self, rng, units, definite=True):
        weights = rng.uniform(0.3, 1.5, len(self.vectors))
        if not definite:
            weights[rng.permutation(len(weights))[rng.integers(1, len(weights)) :]] = 0
        return self.matrix(weights / ((self.vectors * units) ** 2).sum(axis=1) / len(weights))

    def projections(self, A, roots, weights=None):
        scaled = self.vectors / roots
        lengths = (scaled**2).sum(axis=1)
        columns = np.einsum("ki,kj->ijk", scaled, scaled).reshape(A.size, -1) / lengths
        fitted = optimize.nnls(columns, (A / np.outer(roots, roots)).ravel(), maxiter=1000)[0]
        return [self.matrix(w) for w in (fitted / lengths, weights) if w is not None]


def full(d):
    return Blocks("full", np.zeros(d, dtype=int))


def diagonal(d):
    return Blocks("diagonal", np.arange(d))


def draw_bases(rng, units):
    d = len(units)
    spanning = np.eye(d) if rng.random() < 0.5 else np.linalg.qr(rng.normal(size=(d, d)))[0]
    return Bases(np.vstack([spanning, rng.normal(size=(rng.integers(1, 5), d))]) / units)


def draw_cone(rng, units, names=("full",) * 5 + ("diagonal", "block-diagonal", "bases")):
    name, d = pick(rng, names), len(units)
    if name == "bases":
        return draw_bases(rng, units)
    if name == "block-diagonal":
        return Blocks(name, rng.permutation(np.arange(d) >= rng.integers(1, d)).astype(int))
    return full(d) if name == "full" else diagonal(d)
