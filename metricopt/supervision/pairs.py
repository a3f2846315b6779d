"""Similar and dissimilar pairs, and their graph."""

from itertools import combinations, product
from typing import Any

import networkx as nx
import numpy as np
from scipy import sparse

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.errors import ContradictionError, InputError
from metricopt.supervision import sampling


class Pairs:
    """Pairs of rows that should be close, and pairs that should be far apart.

    Parameters
    ----------
    similar, dissimilar : arrays of shape (n, 2)
        Row indices. A repeated pair counts as often as it is given.
    n_samples : int
        The number of rows that the indices refer to.

    Examples
    --------
    >>> import metricopt as mo
    >>> pairs = mo.Pairs(similar=[(0, 1), (1, 2)], dissimilar=[(2, 3)], n_samples=4)
    >>> pairs.transitive_closure().similar.tolist()
    [[0, 1], [0, 2], [1, 2]]
    """

    def __init__(self, similar: Any = (), dissimilar: Any = (), *, n_samples: int) -> None:
        self.n_samples = checks.count(n_samples, "n_samples")
        self.similar = checks.indices(similar, "similar", self.n_samples, 2)
        self.dissimilar = checks.indices(dissimilar, "dissimilar", self.n_samples, 2)

    @classmethod
    def from_labels(
        cls, y: Any, n_pairs: int | None = 2000, *, unlabeled: Any = None, random_state: Any = None
    ) -> "Pairs":
        """Sample distinct pairs within classes and between them, half each while both last.

        ``n_pairs=None`` takes every pair. Rows whose label is ``unlabeled`` are in no pair.
        """
        codes = sampling.label_codes(y, unlabeled)
        order, _, ends = sampling.ranges_by_class(codes)
        found = sampling.sample_pairs(order, ends, ends, n_pairs, random_state)
        return cls(*found, n_samples=len(codes))

    @classmethod
    def from_groups(
        cls,
        groups: Any,
        n_pairs: int | None = 2000,
        *,
        unlabeled: Any = None,
        random_state: Any = None,
    ) -> "Pairs":
        """Sample similar pairs within groups. Nothing is assumed about different groups."""
        codes = sampling.label_codes(groups, unlabeled, "groups")
        order, _, ends = sampling.ranges_by_class(codes)
        never = np.full(len(order), len(order))
        found = sampling.sample_pairs(order, ends, never, n_pairs, random_state)
        return cls(*found, n_samples=len(codes))

    @classmethod
    def from_targets(
        cls,
        y: Any,
        n_pairs: int | None = 2000,
        *,
        within: float | None = None,
        beyond: float | None = None,
        random_state: Any = None,
    ) -> "Pairs":
        """Sample pairs whose targets differ by at most ``within``, or by more than ``beyond``.

        The defaults are a quarter of the targets' standard deviation, and all of it.
        """
        y = checks.array(y, "y", (None,))
        within = checks.number(y.std() / 4 if within is None else within, "within", zero=True)
        beyond = max(y.std(), within) if beyond is None else beyond
        if checks.number(beyond, "beyond", zero=True) < within:
            raise InputError(f"beyond={beyond} must be at least within={within}.")
        order = np.argsort(y, kind="stable")
        end, start = (
            np.searchsorted(y[order], y[order] + gap, "right") for gap in (within, beyond)
        )
        found = sampling.sample_pairs(order, end, start, n_pairs, random_state)
        return cls(*found, n_samples=len(y))

    @classmethod
    def from_neighbors(
        cls, X: Any, y: Any = None, n_neighbors: int = 3, *, unlabeled: Any = None
    ) -> "Pairs":
        """Each row is similar to its nearest rows.

        With ``y`` those are in its class, and it is dissimilar to its nearest in other classes.
        """
        X = checks.array(X, "X", (None, None))
        codes = np.zeros(len(X), dtype=int) if y is None else sampling.label_codes(y, unlabeled)
        checks.array(codes, "y", (len(X),))
        k = checks.count(n_neighbors, "n_neighbors")
        found = (sampling.nearest_pairs(X, codes, k, same_class=same) for same in (True, False))
        return cls(*(np.unique(np.sort(each), axis=0) for each in found), n_samples=len(X))

    @classmethod
    def from_graph(cls, graph: nx.Graph, *, n_samples: int | None = None) -> "Pairs":
        """Read a graph on row indices. An edge is similar unless it has ``similar=False``."""
        nodes = checks.indices(list(graph), "the graph's nodes", n_samples)
        edges = list(graph.edges(data="similar", default=True))
        return cls(
            [(i, j) for i, j, similar in edges if similar],
            [(i, j) for i, j, similar in edges if not similar],
            n_samples=int(nodes.max(initial=0)) + 1 if n_samples is None else n_samples,
        )

    def __len__(self) -> int:
        return len(self.similar) + len(self.dissimilar)

    def __repr__(self) -> str:
        counts = f"{len(self.similar)} similar, {len(self.dissimilar)} dissimilar"
        return f"Pairs({counts}, n_samples={self.n_samples})"

    def subset(self, rows: Any) -> "Pairs":
        """The pairs within ``rows``, renumbered to match ``X[rows]``."""
        similar, size = sampling.renumber(self.similar, rows, self.n_samples)
        dissimilar, _ = sampling.renumber(self.dissimilar, rows, self.n_samples)
        return Pairs(similar, dissimilar, n_samples=size)

    def to_graph(self) -> nx.MultiGraph:
        """A node for each row, and an edge for each pair, with the attribute ``similar``."""
        graph = nx.empty_graph(self.n_samples, nx.MultiGraph)
        graph.add_edges_from(self.similar.tolist(), similar=True)
        graph.add_edges_from(self.dissimilar.tolist(), similar=False)
        return graph

    def laplacians(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """The Laplacians of the similar and the dissimilar graph."""
        return self._laplacian(self.similar), self._laplacian(self.dissimilar)

    def _laplacian(self, edges: Array) -> sparse.csr_array:
        # Only rows in some pair become nodes, so a million unlabelled rows cost nothing.
        shape = (self.n_samples, self.n_samples)
        if not len(edges):
            return sparse.csr_array(shape)
        nodes = np.unique(edges)
        small = nx.laplacian_matrix(nx.MultiGraph(edges.tolist()), nodes.tolist()).tocoo()
        return sparse.csr_array((small.data * 1.0, (nodes[small.row], nodes[small.col])), shape)

    def components(self) -> Array:
        """For each row, the smallest row that a chain of similar pairs joins it to."""
        result = np.arange(self.n_samples)
        for members in nx.connected_components(nx.Graph(self.similar.tolist())):
            result[list(members)] = min(members)
        return result

    def contradictions(self) -> list[list[int]]:
        """For each dissimilar pair that similar pairs join, the shortest such chain of rows."""
        ends = self.components()[self.dissimilar]
        graph = nx.Graph(self.similar.tolist())
        broken = self.dissimilar[ends[:, 0] == ends[:, 1]].tolist()
        return [[i] if i == j else nx.shortest_path(graph, i, j) for i, j in broken]

    def transitive_closure(self) -> "Pairs":
        """Every pair that these imply. Raises `ContradictionError` if they conflict."""
        if chains := self.contradictions():
            chain = chains[0]
            raise ContradictionError(
                f"The dissimilar pair ({chain[0]}, {chain[-1]}) breaks the chain of similar pairs "
                f"{' - '.join(map(str, chain))}. Remove one of them; contradictions() lists all "
                f"{len(chains)}."
            )
        component = self.components()
        members: dict[int, list[int]] = {}
        for row in np.union1d(self.similar, self.dissimilar).tolist():
            members.setdefault(component[row], []).append(row)
        apart = np.unique(np.sort(component[self.dissimilar]), axis=0)
        sizes = np.bincount(component)
        total = int((sizes * (sizes - 1) // 2).sum() + sizes[apart].prod(axis=1).sum())
        fix = "Sample with Pairs.from_groups(pairs.components())."
        require_memory(150.0 * total, f"The closure, with {total:,} pairs,", fix)
        return Pairs(
            [pair for rows in members.values() for pair in combinations(rows, 2)],
            [sorted(pair) for a, b in apart for pair in product(members[a], members[b])],
            n_samples=self.n_samples,
        )
