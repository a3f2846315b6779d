"""Triplets and quadruplets: one pair should be closer than another."""

from functools import cached_property
from typing import Any, ClassVar, Self

import networkx as nx
import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.supervision import sampling
from metricopt.supervision.pairs import Pairs


class Comparisons:
    """Rows of indices, each naming a near pair and a far pair."""

    _width: ClassVar[int]
    _far: ClassVar[list[int]]

    def __init__(self, indices: Any, *, n_samples: int) -> None:
        self.n_samples = checks.count(n_samples, "n_samples")
        self.indices = checks.indices(indices, "indices", self.n_samples, self._width)

    @property
    def near(self) -> Array:
        return self.indices[:, :2]

    @property
    def far(self) -> Array:
        return self.indices[:, self._far]

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)}, n_samples={self.n_samples})"

    def subset(self, rows: Any) -> "Comparisons":
        """Those within ``rows``, renumbered to match ``X[rows]``."""
        indices, size = sampling.renumber(self.indices, rows, self.n_samples)
        return type(self)(indices, n_samples=size)

    def to_pairs(self) -> Pairs:
        """The near pairs as similar, and the far pairs as dissimilar."""
        return Pairs(self.near, self.far, n_samples=self.n_samples)

    @classmethod
    def from_pairs(cls, pairs: Pairs, size: int = 2000, *, random_state: Any = None) -> Self:
        raise NotImplementedError

    @classmethod
    def from_labels(
        cls, y: Any, size: int = 2000, *, unlabeled: Any = None, random_state: Any = None
    ) -> Self:
        raise NotImplementedError

    @classmethod
    def from_groups(
        cls, groups: Any, size: int = 2000, *, unlabeled: Any = None, random_state: Any = None
    ) -> Self:
        """Rows of one group are closer than rows of different groups."""
        return cls.from_labels(groups, size, unlabeled=unlabeled, random_state=random_state)

    @classmethod
    def from_graph(
        cls,
        graph: nx.Graph,
        size: int = 2000,
        *,
        n_samples: int | None = None,
        random_state: Any = None,
    ) -> Self:
        """Compare the similar edges with the dissimilar ones; see `Pairs.from_graph`."""
        pairs = Pairs.from_graph(graph, n_samples=n_samples)
        return cls.from_pairs(pairs, size, random_state=random_state)

    @classmethod
    def from_targets(cls, y: Any, size: int = 2000, *, random_state: Any = None) -> Self:
        """Sample up to ``size``, in which the near pair has the closer targets."""
        y = checks.array(y, "y", (None,))
        size = checks.count(size, "size")
        require_memory(400.0 * size, f"Listing {size:,} comparisons", "Lower size.")
        rng = checks.generator(random_state)
        draws = rng.integers(len(y), size=(4 * size, cls._width))
        draws = draws[(np.diff(np.sort(draws)) > 0).all(axis=1)]
        near, far = (np.abs(y[draws[:, i]] - y[draws[:, j]]) for i, j in ([0, 1], cls._far))
        return cls(rng.permutation(np.unique(draws[near < far], axis=0))[:size], n_samples=len(y))


class Triplets(Comparisons):
    """Row i should be closer to row j than to row l.

    Parameters
    ----------
    indices : array of shape (n, 3)
        Rows (i, j, l).
    n_samples : int

    Examples
    --------
    >>> import metricopt as mo
    >>> triplets = mo.Triplets([(0, 1, 2)], n_samples=3)
    >>> triplets.near.tolist(), triplets.far.tolist()
    ([[0, 1]], [[0, 2]])
    """

    _width, _far = 3, [0, 2]

    @classmethod
    def from_labels(
        cls, y: Any, size: int = 2000, *, unlabeled: Any = None, random_state: Any = None
    ) -> Self:
        """Sample distinct triplets with i and j in one class, and l in another."""
        codes = sampling.label_codes(y, unlabeled)
        sampling.require_two_classes(codes)
        order, start, end = sampling.ranges_by_class(codes)
        inside, outside = end - start - 1, len(order) - (end - start)
        rng = checks.generator(random_state)
        i, cell = sampling.sample_cells(inside * outside, checks.count(size, "size"), rng)
        near, far = start[i] + cell // outside[i], cell % outside[i]
        near += near >= i
        far += (far >= start[i]) * (end - start)[i]
        return cls(order[np.column_stack([i, near, far])], n_samples=len(codes))

    @classmethod
    def from_pairs(cls, pairs: Pairs, size: int = 2000, *, random_state: Any = None) -> Self:
        """Sample from the similar and dissimilar pairs that share a row."""
        near, far = (np.vstack([each, each[:, ::-1]]) for each in (pairs.similar, pairs.dissimilar))
        joined = _join(near, far, checks.count(size, "size"), checks.generator(random_state))
        return cls(joined, n_samples=pairs.n_samples)

    @staticmethod
    def from_neighbors(
        X: Any,
        y: Any,
        n_neighbors: int = 3,
        n_impostors: int | None = None,
        *,
        unlabeled: Any = None,
    ) -> "Triplets":
        """Each row, its nearest rows of its class, and its nearest rows of other classes.

        ``n_impostors=None`` means all rows of other classes. Those triplets are implied, not
        listed, and `Hinge` keeps them that way.
        """
        X = checks.array(X, "X", (None, None))
        codes = sampling.label_codes(y, unlabeled)
        checks.array(codes, "y", (len(X),))
        sampling.require_two_classes(codes)
        k = checks.count(n_neighbors, "n_neighbors")
        near = sampling.nearest_pairs(X, codes, k, same_class=True)
        if n_impostors is None:
            return ImpliedTriplets(near, codes)
        k = checks.count(n_impostors, "n_impostors")
        far = sampling.nearest_pairs(X, codes, k, same_class=False)
        return Triplets(_join(near, far, len(near) * k, checks.generator(0)), n_samples=len(X))


def _join(near: Array, far: Array, size: int, rng: np.random.Generator) -> Array:
    """Up to ``size`` of the (i, j, l) with (i, j) in ``near`` and (i, l) in ``far``."""
    far = far[np.argsort(far[:, 0], kind="stable")]
    start, end = (np.searchsorted(far[:, 0], near[:, 0], side) for side in ("left", "right"))  # type: ignore[call-overload]
    rows, offsets = sampling.sample_cells(end - start, size, rng)
    return np.column_stack([near[rows], far[start[rows] + offsets, 1]])


class ImpliedTriplets(Triplets):
    """Each target pair (i, j) with every labelled row outside i's class."""

    def __init__(self, targets: Array, codes: Array) -> None:
        self.n_samples, self.targets, self.codes = len(codes), targets, codes

    def __len__(self) -> int:
        sizes = np.bincount(self.codes[self.codes >= 0])
        return int((sizes.sum() - sizes[self.codes[self.targets[:, 0]]]).sum())

    @cached_property
    def indices(self) -> Array:  # type: ignore[override]
        fix = 'Use mo.Hinge with solver="SCREENING", or set n_impostors.'
        require_memory(200.0 * len(self), f"Listing {len(self):,} triplets", fix)
        own = self.codes[self.targets[:, 0], None]
        target, impostor = np.nonzero((own != self.codes) & (self.codes >= 0))
        return checks.frozen(np.column_stack([self.targets[target], impostor]))

    def subset(self, rows: Any) -> "ImpliedTriplets":
        targets, _ = sampling.renumber(self.targets, rows, self.n_samples)
        return ImpliedTriplets(targets, self.codes[rows])


class Quadruplets(Comparisons):
    """Rows a and b should be closer than rows c and d.

    Parameters
    ----------
    indices : array of shape (n, 4)
        Rows (a, b, c, d).
    n_samples : int

    Examples
    --------
    >>> import metricopt as mo
    >>> quadruplets = mo.Quadruplets([(0, 1, 2, 3)], n_samples=4)
    >>> quadruplets.near.tolist(), quadruplets.far.tolist()
    ([[0, 1]], [[2, 3]])
    """

    _width, _far = 4, [2, 3]

    @classmethod
    def from_pairs(cls, pairs: Pairs, size: int = 2000, *, random_state: Any = None) -> Self:
        """Sample distinct combinations of a similar and a dissimilar pair."""
        rng = checks.generator(random_state)
        near, far = sampling.combinations(pairs.similar, pairs.dissimilar, size, rng)
        indices = np.hstack([pairs.similar[near], pairs.dissimilar[far]])
        return cls(indices, n_samples=pairs.n_samples)

    @classmethod
    def from_labels(
        cls, y: Any, size: int = 2000, *, unlabeled: Any = None, random_state: Any = None
    ) -> Self:
        """Sample quadruplets with a and b in one class, and c and d in different classes."""
        sampling.require_two_classes(sampling.label_codes(y, unlabeled))
        rng = checks.generator(random_state)
        n_pairs = 20 * checks.count(size, "size")  # A large pool, so that few pairs repeat.
        pairs = Pairs.from_labels(y, n_pairs, unlabeled=unlabeled, random_state=rng)
        return cls.from_pairs(pairs, size, random_state=rng)

    @classmethod
    def from_neighbors(
        cls,
        X: Any,
        y: Any,
        n_neighbors: int = 3,
        size: int = 2000,
        *,
        unlabeled: Any = None,
        random_state: Any = None,
    ) -> Self:
        """Compare the similar pairs of `Pairs.from_neighbors` with its dissimilar ones."""
        pairs = Pairs.from_neighbors(X, y, n_neighbors, unlabeled=unlabeled)
        return cls.from_pairs(pairs, size, random_state=random_state)


def as_pairs(supervision: Pairs | Comparisons) -> Pairs:
    return supervision if isinstance(supervision, Pairs) else supervision.to_pairs()
