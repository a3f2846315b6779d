"""The shapes that the matrix may be given."""

from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg, optimize

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.errors import InputError
from metricopt.geometry.psd import project_psd, symmetric_part, whitener


@dataclass(frozen=True, eq=False)
class Frame:
    """Coordinates A = basis B basis', with B PSD and zero outside ``pattern``.

    If ``pattern`` is None, B is diagonal and is kept as a vector, and units * B are the
    weights on the structure's own bases.
    """

    basis: Array
    pattern: Array | None
    units: Array | float = 1.0

    def answer(self, B: Array) -> dict[str, Any]:
        weights = self.units * B if self.pattern is None else None
        return {"A": self.matrix(B), "basis_weights": weights}

    def coordinates(self, answer: dict[str, Any]) -> Array | None:
        """The inverse of `answer`, or None if the weights are missing."""
        if self.pattern is None:
            weights = answer.get("basis_weights")
            return None if weights is None else weights / np.where(self.units, self.units, np.inf)
        lengths = np.linalg.norm(self.basis, axis=1)
        lengths[lengths == 0] = 1
        inverse = np.linalg.pinv(self.basis / lengths[:, None]) / lengths
        return project_psd(symmetric_part(inverse @ answer["A"] @ inverse.T)) * self.pattern

    def matrix(self, B: Array) -> Array:
        half = self.basis * B if self.pattern is None else self.basis @ B
        return symmetric_part(half @ self.basis.T)

    def pull_back(self, G: Array) -> Array:
        """A gradient with respect to A, as one with respect to B."""
        if self.pattern is None:
            return np.einsum("dk,dk->k", self.basis, G @ self.basis)
        return symmetric_part(self.basis.T @ G @ self.basis) * self.pattern

    def spectrum(self, G: Array) -> Array:
        """Not negative exactly when G lies in the structure's dual cone."""
        pulled = self.pull_back(G)
        return pulled if self.pattern is None else np.linalg.eigvalsh(pulled)

    @property
    def identity(self) -> Array:
        order = self.basis.shape[1]
        return np.ones(order) if self.pattern is None else np.eye(order)

    @property
    def n_coordinates(self) -> int:
        return self.basis.shape[1] if self.pattern is None else int(np.triu(self.pattern).sum())


class Structure:
    """A cone of matrices. ``scale`` is the typical square root of A's diagonal.

    A structure's coordinates are what its CVXPY variable holds.
    """

    def variable(self, scale: Array) -> tuple[Any, Any, list[Any]]:
        """The CVXPY variable, the matrix that it stands for, and the cone's constraints."""
        raise NotImplementedError

    def matrix(self, coordinates: Array, scale: Array) -> Array:
        raise NotImplementedError

    def clip(self, coordinates: Array) -> Array:
        """The nearest coordinates inside the cone."""
        raise NotImplementedError

    def coordinates(self, A: Array, scale: Array) -> Array:
        """The coordinates of the nearest matrix with this structure."""
        raise NotImplementedError

    def frame(self, envelope: Array) -> Frame:
        """Coordinates that whiten ``envelope``, without the directions that it does not see."""
        raise NotImplementedError

    def require_size(self, d: int) -> None:
        """Raise unless the structure suits d features."""


class Full(Structure):
    """Any positive semidefinite matrix."""

    def require_size(self, d: int) -> None:
        fix = 'Use structure="diagonal" or mo.Bases, or reduce the features.'
        require_memory(4000.0 * d**2, f"An SDP on {d:,} features", fix)

    def _groups(self, d: int) -> list[Array]:
        return [np.arange(d)]

    def _mask(self, d: int) -> Array:
        mask = np.zeros((d, d), dtype=bool)
        for group in self._groups(d):
            mask[np.ix_(group, group)] = True
        return mask

    def variable(self, scale: Array) -> tuple[Any, Any, list[Any]]:
        d = len(scale)
        B = cp.Variable((d, d), symmetric=True, name="_B")
        A = B if (scale == 1).all() else cp.symmetric_wrap(cp.multiply(np.outer(scale, scale), B))
        outside = np.nonzero(np.triu(~self._mask(d)))
        if not len(outside[0]):
            return B, A, [B >> 0]
        return B, A, [B[outside] == 0, *(B[group][:, group] >> 0 for group in self._groups(d))]

    def matrix(self, coordinates: Array, scale: Array) -> Array:
        return coordinates * np.outer(scale, scale)

    def clip(self, coordinates: Array) -> Array:
        mask = self._mask(len(coordinates))
        live = coordinates.any(axis=0)  # Exact zeros stay exact.
        return project_psd(symmetric_part(coordinates) * mask) * mask * np.outer(live, live)

    def coordinates(self, A: Array, scale: Array) -> Array:
        return self.clip(A / np.outer(scale, scale))

    def frame(self, envelope: Array) -> Frame:
        groups = self._groups(len(envelope))
        blocks = [whitener(envelope[np.ix_(group, group)]) for group in groups]
        basis = linalg.block_diag(*blocks)[np.argsort(np.concatenate(groups))]
        owner = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        return Frame(basis, owner[:, None] == owner)

    def __repr__(self) -> str:
        return "full"


class BlockDiagonal(Full):
    """Features interact only within their block.

    Parameters
    ----------
    blocks : list of lists of feature indices
        A feature in no block is a block of its own.
    """

    def __init__(self, blocks: Any) -> None:
        self.blocks = [checks.indices(list(np.atleast_1d(b)), "blocks", None) for b in blocks]
        listed = np.concatenate([np.empty(0, dtype=int), *self.blocks])
        if len(np.unique(listed)) < len(listed):
            raise InputError("blocks overlap; put each feature in one block only.")
        self._listed = listed

    def require_size(self, d: int) -> None:
        super().require_size(d)
        checks.indices(self._listed, "blocks", d)

    def _groups(self, d: int) -> list[Array]:
        alone = np.setdiff1d(np.arange(d), self._listed)[:, None]
        return [*(block for block in self.blocks if len(block)), *alone]

    def __repr__(self) -> str:
        return f"block-diagonal {[block.tolist() for block in self.blocks]}"


class Bases(Structure):
    """A = sum of w[k] b[k] b[k]' with w >= 0. The solution has ``basis_weights``.

    Parameters
    ----------
    vectors : array of shape (n_bases, n_features)
    """

    def __init__(self, vectors: Any) -> None:
        self.vectors = checks.array(vectors, "vectors", (None, None))

    def require_size(self, d: int) -> None:
        checks.array(self.vectors, "The Bases' vectors", (None, d))

    def _vectors(self, d: int) -> Array:
        return self.vectors

    def units(self, scale: Array) -> Array:
        """The weight that a coordinate of one stands for."""
        lengths = ((self._vectors(len(scale)) / scale) ** 2).sum(axis=1)
        return 1 / np.where(lengths > 0, lengths, 1)

    def _columns(self, scale: Array) -> Array:
        vectors = self._vectors(len(scale))
        return np.einsum("ki,kj,k->ijk", vectors, vectors, self.units(scale))

    def variable(self, scale: Array) -> tuple[Any, Any, list[Any]]:
        d, w = len(scale), cp.Variable(len(self.vectors), name="_w")
        A = cp.reshape(self._columns(scale).reshape(d * d, -1) @ w, (d, d), order="C")
        return w, cp.symmetric_wrap(A), [w >= 0]

    def matrix(self, coordinates: Array, scale: Array) -> Array:
        return Frame(self._vectors(len(scale)).T, None).matrix(coordinates * self.units(scale))

    def clip(self, coordinates: Array) -> Array:
        return np.maximum(coordinates, 0)

    def coordinates(self, A: Array, scale: Array) -> Array:
        upper, units = np.triu_indices(len(A)), np.outer(scale, scale)
        columns = (self._columns(scale) / units[:, :, None])[upper]
        return optimize.nnls(columns, (A / units)[upper], maxiter=50 * columns.shape[1])[0]

    def frame(self, envelope: Array) -> Frame:
        vectors = self._vectors(len(envelope))
        sizes = np.einsum("kd,kd->k", vectors @ envelope, vectors)
        seen = sizes > 1e-12 * (vectors**2 @ np.diag(envelope))
        units = seen / np.where(seen, sizes, 1)
        return Frame(vectors.T * np.sqrt(units), None, units)

    def __repr__(self) -> str:
        return f"non-negative weights on {len(self.vectors)} bases"


class Diagonal(Bases):
    """A weight for each feature."""

    def __init__(self) -> None:
        pass

    def require_size(self, d: int) -> None:
        pass

    def _vectors(self, d: int) -> Array:
        return np.eye(d)

    def variable(self, scale: Array) -> tuple[Any, Any, list[Any]]:
        w = cp.Variable(len(scale), name="_w")
        return w, cp.diag(cp.multiply(scale**2, w)), [w >= 0]

    def coordinates(self, A: Array, scale: Array) -> Array:
        return self.clip(np.diag(A) / scale**2)

    def __repr__(self) -> str:
        return "diagonal"


def as_structure(structure: Any) -> Structure:
    if isinstance(structure, Structure):
        return structure
    if isinstance(structure, str) and structure in ("full", "diagonal"):
        return Full() if structure == "full" else Diagonal()
    raise InputError(
        'structure must be "full", "diagonal", mo.BlockDiagonal(blocks) or mo.Bases(vectors), '
        f"not {structure!r}."
    )
