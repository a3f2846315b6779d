"""The parts of the cone, each with parameters x that need no projection."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array
from metricopt.geometry.frame import Frame
from metricopt.geometry.psd import symmetric_part

_FIRST_RANK, _FIRST_WEIGHTS = 32, 128


class Block(ABC):
    """The rows and columns ``span`` of B. Its slope S has the shape of its part of B.

    ``damping`` is the typical size of S, and ``bend`` the objective's curvature in B.
    """

    damping = bend = 1.0

    def __init__(self, whole: Frame, span: Array, frame: Frame) -> None:
        self.span, self.frame, self.identity = span, frame, frame.identity
        self.where = span if whole.pattern is None else np.ix_(span, span)

    @abstractmethod
    def square(self, x: Array) -> Array:
        """Its part of B."""

    @abstractmethod
    def chain(self, S: Array, x: Array) -> Array:
        """The gradient in x, from the slope in B."""

    @abstractmethod
    def root(self, B: Array) -> Array:
        """Parameters for about this B."""

    @abstractmethod
    def preconditioned(self, gradient: Array) -> Array: ...

    def adapt(self, x: Array) -> None:  # noqa: B027
        """Refresh what `preconditioned` uses."""

    def narrowed(self, x: Array, S: Array) -> Array:
        """A first guess of the same trace, along the few directions in which the slope is least."""
        return x

    def matrix(self, x: Array) -> Array:
        return self.frame.matrix(self.square(x))

    def chain_from_matrix(self, G: Array, x: Array) -> Array:
        return self.chain(self.frame.pull_back(G), x)

    def trace(self, x: Array) -> float:
        return float(np.vdot(x, x))

    def change(self, x: Array, step: Array) -> float:
        """The squared length of B's change, to first order."""
        return float(np.sum((self.square(x + step) - self.square(x - step)) ** 2) / 4)

    def part_of(self, B: Array) -> Array:
        own = B[self.where]
        return np.diag(own) if own.ndim > self.identity.ndim else own

    def put(self, B: Array, own: Array) -> None:
        B[self.where] = np.diag(own) if B.ndim > own.ndim else own


class Factor(Block):
    """B = L L'. L has as many columns as the optimum seems to need.

    A loss on distances curves evenly in B, which is whitened, and a penalty on A's own entries or
    spectrum curves evenly in A. The preconditioner is the exact inverse of the sum of the two.
    """

    _bend_in_A = _damping_in_A = 0.0

    def square(self, x: Array) -> Array:
        return x @ x.T

    def chain(self, S: Array, x: Array) -> Array:
        return 2 * (S @ x)

    def matrix(self, x: Array) -> Array:
        half = self.frame.basis @ x
        return half @ half.T

    def chain_from_matrix(self, G: Array, x: Array) -> Array:
        return 2 * (self.frame.basis.T @ (G @ (self.frame.basis @ x)))

    def change(self, x: Array, step: Array) -> float:
        cross = x.T @ step
        return 2 * float(np.vdot(x.T @ x, step.T @ step) + np.vdot(cross, cross.T))

    def root(self, B: Array) -> Array:
        values, vectors = np.linalg.eigh(B)
        kept = values >= min(1e-9 * values[-1], values[-1])
        return vectors[:, kept] * np.sqrt(values[kept].clip(1e-12))

    def narrowed(self, x: Array, S: Array) -> Array:
        if len(S) <= 2 * _FIRST_RANK:
            return x
        return np.linalg.eigh(S)[1][:, :_FIRST_RANK] * np.sqrt(self.trace(x) / _FIRST_RANK)

    def adapt(self, x: Array) -> None:
        curvature = 2 * self.bend * (x.T @ x)
        curvature.flat[:: len(curvature) + 1] += 2 * self.damping
        if not self._bend_in_A:
            self._right, self._divisors = np.linalg.inv(curvature), None
            return
        half = self.frame.basis @ x
        in_A = self._bend_in_A * (half.T @ half) + self._damping_in_A * np.eye(len(curvature))
        values, self._right = linalg.eigh(2 * in_A, curvature, check_finite=False)
        self._divisors = 1 + np.outer(self._axes[0], values.clip(0))

    def preconditioned(self, gradient: Array) -> Array:
        if self._divisors is None:
            return gradient @ self._right
        left, right = self._axes[1], self._right
        return left @ (left.T @ gradient @ right / self._divisors) @ right.T

    @cached_property
    def _axes(self) -> tuple[Array, Array]:
        """The squared lengths in A's coordinates of the frame's principal axes, and those axes."""
        values, vectors = np.linalg.eigh(self.frame.basis.T @ self.frame.basis)
        return values.clip(1e-15 * values[-1]), vectors

    def share_with_entries(
        self, x: Array, S: Array, step: Array, bend: Callable[[Array], float | None], tilt: float
    ) -> None:
        """Find the part of `bend` that is A's, from a second step that changes A less.

        A third, which changes A more, must bear it out: the first two also differ by chance, and
        the guess would then freeze the directions in which the data barely varies.
        """
        (lengths, axes), basis = self._axes, self.frame.basis
        shorter, longer = (axes @ (axes.T @ step * lengths[:, None] ** p) for p in (-0.5, 0.5))
        a, b, c = (
            self.change(basis @ x, basis @ s) / self.change(x, s) for s in (step, shorter, longer)
        )
        self._bend_in_A = 0.0
        if not a > 1.5 * b or not self.bend > 1.2 * (lower := bend(shorter) or 0.0) > 0:
            return
        in_A = min((self.bend - lower) / (a - b), 0.9 * lower / b)
        if not (bend(longer) or np.inf) > 0.3 * in_A * c:
            return
        self._bend_in_A, self.bend, turned = in_A, lower - b * in_A, axes.T @ S @ axes
        sizes = np.linalg.norm(turned / np.sqrt(np.outer(lengths, lengths)), axis=1)
        self._damping_in_A = float(np.average(sizes, weights=lengths))
        left = 1 / np.sqrt(1 + 3 * lengths * self._damping_in_A / self.damping)
        self.damping = np.linalg.norm(turned * np.outer(left, left)) / np.sqrt(len(S)) + tilt

    def _bends(self, axes: Array) -> Array:
        """The curvature along vv', for each unit column v."""
        return self.bend + self._bend_in_A * ((self.frame.basis @ axes) ** 2).sum(axis=0) ** 2

    def revised(self, x: Array, S: Array, slack: float) -> tuple[Array, Array]:
        """T and new columns, for a factor [x T, columns]. T drops what is dying."""
        sizes, turn = np.linalg.eigh(x.T @ x)
        axes = x @ (turn / np.sqrt(sizes.clip(1e-300)))
        along = np.einsum("mk,mk->k", axes, S @ axes)
        # A Newton step would take a weak column below zero, or make it many times larger.
        weak = (self._bends(axes) * sizes < 0.1 * np.abs(along)) | (
            sizes < 1e-12 * sizes.max(initial=0)
        )
        axes, room = axes[:, ~weak], len(S) - np.count_nonzero(~weak)
        if not room:
            return turn, x[:, :0]
        pulled = S @ axes - axes @ (axes.T @ S @ axes) / 2
        values, vectors = np.linalg.eigh(S - pulled @ axes.T - axes @ pulled.T)
        falling = np.count_nonzero(values < min(-slack, 0.03 * values[0]))
        count = min(falling, room, max(8, axes.shape[1]))
        return turn[:, ~weak], vectors[:, :count] * np.sqrt(
            -values[:count] / self._bends(vectors[:, :count])
        )


class Weights(Block):
    """A diagonal B, as the squares of x."""

    def square(self, x: Array) -> Array:
        return x * x

    def chain(self, S: Array, x: Array) -> Array:
        return 2 * S * x

    def root(self, B: Array) -> Array:
        return np.sqrt(B.clip(1e-9 * B.mean() + 1e-30))

    def adapt(self, x: Array) -> None:
        self._inverse = 1 / (2 * self.damping + 4 * self.bend * x * x)

    def preconditioned(self, gradient: Array) -> Array:
        return gradient * self._inverse

    def narrowed(self, x: Array, S: Array) -> Array:
        if len(S) <= 2 * _FIRST_WEIGHTS:
            return x
        chosen = np.argsort(np.argsort(S)) < _FIRST_WEIGHTS
        return chosen * np.sqrt(self.trace(x) / _FIRST_WEIGHTS)

    def revised(self, x: Array, S: Array, slack: float) -> tuple[Array, Array]:
        """The weights to keep, and what to add to their squares. One at zero has no gradient."""
        added = np.where((S < -slack) & (self.bend * x * x < -0.1 * S), -S / self.bend, 0)
        if len(S) <= 2 * _FIRST_WEIGHTS:
            return np.ones(len(S)), added
        kept, waking = self.bend * x * x > 0.01 * S, added * (x == 0)
        most = max(_FIRST_WEIGHTS, int(np.count_nonzero(kept & (x != 0))) // 2)
        added[(x == 0) & (np.argsort(np.argsort(-waking)) >= most)] = 0
        return kept & (x != 0), added


class Free(Block):
    """Entries that may be anything, as they are."""

    def square(self, x: Array) -> Array:
        return symmetric_part(x)

    def chain(self, S: Array, x: Array) -> Array:
        return S

    def root(self, B: Array) -> Array:
        return B

    def trace(self, x: Array) -> float:
        return 0.0

    def preconditioned(self, gradient: Array) -> Array:
        return gradient / self.bend


def blocks_of(frame: Frame) -> list[Block]:
    if frame.pattern is None:
        return [Weights(frame, np.arange(frame.order), frame)]
    blocks: list[Block] = [Factor(frame, s, frame.take(s)) for s in frame.blocks if len(s) > 1]
    if len(alone := np.array([span[0] for span in frame.blocks if len(span) == 1], dtype=int)):
        own = Frame(frame.basis[:, alone], frame.dual_basis[:, alone], None)
        blocks.append(Weights(frame, alone, own))
    if len(free := np.flatnonzero(frame.free)):
        blocks.append(Free(frame, free, frame.take(free)))
    return blocks


class Point:
    """The parameters of every block."""

    def __init__(self, blocks: Sequence[Block], parts: Sequence[Array]) -> None:
        self.blocks, self.parts = blocks, parts
        self.each = list(zip(blocks, parts, strict=True))

    @cached_property
    def A(self) -> Array:
        matrices = [block.matrix(x) for block, x in self.each]
        return sum(matrices[1:], matrices[0])

    @cached_property
    def trace(self) -> float:
        return sum(block.trace(x) for block, x in self.each)

    def split(self, vector: Array) -> list[Array]:
        found, start = [], 0
        for x in self.parts:
            found.append(vector[start : start + x.size].reshape(x.shape))
            start += x.size
        return found

    def moved(self, step: Array) -> "Point":
        return Point(
            self.blocks, [x + s for x, s in zip(self.parts, self.split(step), strict=True)]
        )

    def assembled(self, parts: Sequence[Array], frame: Frame) -> Array:
        """From each block's part of B, or of a slope."""
        whole = np.zeros_like(frame.identity)
        for block, own in zip(self.blocks, parts, strict=True):
            block.put(whole, own)
        return whole

    def coordinates(self, frame: Frame) -> Array:
        return self.assembled([block.square(x) for block, x in self.each], frame)


def joined(parts: Sequence[Array]) -> Array:
    return parts[0].ravel() if len(parts) == 1 else np.concatenate([x.ravel() for x in parts])
