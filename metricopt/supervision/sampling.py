"""Seeded sampling of pairs that never lists them all."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt._support.parallel import one_blas_thread
from metricopt.errors import InputError


def label_codes(y: Any, unlabeled: Any = None, name: str = "y") -> Array:
    """Classes as 0, 1, ... in order of appearance, and -1 for unlabelled rows."""
    labels = np.asarray(y, dtype=object)
    if labels.ndim != 1:
        raise InputError(f"{name} has shape {labels.shape}; pass one label for each row.")
    codes: dict[Any, int] = {}
    result = np.full(len(labels), -1)
    for row, label in enumerate(labels):
        if _is_missing(label):
            if unlabeled is None or not _is_missing(unlabeled):
                raise InputError(
                    f"{name} has a missing value (NaN) in row {row}. Drop such rows; or if they "
                    "have no label and the learner takes it, pass unlabeled=float('nan')."
                )
        elif label != unlabeled:
            result[row] = codes.setdefault(label, len(codes))
    return result


def _is_missing(label: Any) -> bool:
    # NaN differs from itself, and pandas' NA gives NA.
    return label is None or (label == label) not in {True}


def require_two_classes(codes: Array) -> None:
    if codes.max(initial=-1) < 1:
        raise InputError("y has one class or none; at least two classes are needed.")


def ranges_by_class(codes: Array) -> tuple[Array, Array, Array]:
    """Labelled rows sorted by class, and where each one's class starts and ends among them."""
    order = np.argsort(codes, kind="stable")[np.count_nonzero(codes < 0) :]
    ordered = codes[order]
    return order, np.searchsorted(ordered, ordered), np.searchsorted(ordered, ordered, "right")


def sample_cells(sizes: Array, wanted: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Up to ``wanted`` distinct cells (row, offset) of a ragged table with these row sizes."""
    ends = np.cumsum(sizes, dtype=np.int64)
    total = int(ends[-1]) if len(ends) else 0
    wanted = min(wanted, total)
    require_memory(100.0 * wanted, f"Listing {wanted:,} pairs or triplets", "Ask for fewer.")
    cells = np.sort(rng.choice(total, wanted, replace=False))
    rows = np.searchsorted(ends, cells, "right")
    return rows, cells - (ends - sizes)[rows]


def combinations(
    similar: Array, dissimilar: Array, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Up to ``size`` distinct choices of a similar and a dissimilar pair, as their positions."""
    if not len(similar) or not len(dissimilar):
        raise InputError("Quadruplets need both similar and dissimilar pairs; add some.")
    return sample_cells(np.full(len(similar), len(dissimilar)), checks.count(size, "size"), rng)


def sample_pairs(
    order: Array, similar_end: Array, dissimilar_start: Array, n_pairs: Any, random_state: Any
) -> tuple[Array, Array]:
    """Similar and dissimilar pairs, half each while both last; all of them if ``n_pairs`` is None.

    Position p of ``order`` is similar to later positions before ``similar_end[p]``, and dissimilar
    to those from ``dissimilar_start[p]`` on.
    """
    rng = checks.generator(random_state)
    following = np.arange(len(order)) + 1
    sizes = similar_end - following, len(order) - dissimilar_start
    similar, dissimilar = (int(size.sum()) for size in sizes)
    wanted = similar + dissimilar if n_pairs is None else checks.count(n_pairs, "n_pairs")
    require_memory(
        100.0 * min(wanted, similar + dissimilar), "Listing these pairs", "Lower n_pairs."
    )
    similar = min(similar, max(wanted // 2, wanted - dissimilar))

    def draw(start: Array, size: Array, number: int) -> Array:
        rows, offsets = sample_cells(size, number, rng)
        return np.sort(np.column_stack([order[rows], order[start[rows] + offsets]]), axis=1)

    return draw(following, sizes[0], similar), draw(dissimilar_start, sizes[1], wanted - similar)


def nearest_pairs(X: Array, codes: Array, k: int, *, same_class: bool) -> Array:
    """(row, neighbour) for each row's k nearest in its own class, or outside it.

    A small class gives the neighbours that it has, and no row is its own neighbour.
    """
    found = [np.empty((0, 2), dtype=np.intp)]
    # On a grid many distances tie. A fixed nudge breaks the ties, where rounding otherwise would.
    nudge = 1e-8 * X.std(axis=0) * np.random.default_rng(0).standard_normal(X.shape)
    X = X - X.mean(axis=0) + nudge
    for code in range(codes.max(initial=-1) + 1):
        rows = np.flatnonzero(codes == code)
        pool = rows if same_class else np.flatnonzero((codes != code) & (codes >= 0))
        available = min(k, len(pool) - same_class)
        if available > 0:
            search = NearestNeighbors(n_neighbors=available).fit(X[pool])
            with one_blas_thread():  # scikit-learn's own limit is not safe across threads.
                nearest = search.kneighbors(None if same_class else X[rows], return_distance=False)
            found.append(np.column_stack([np.repeat(rows, available), pool[nearest.ravel()]]))
    return np.vstack(found)


def renumber(tuples: Array, rows: Any, n_samples: int) -> tuple[Array, int]:
    """The tuples that lie within ``rows`` (indices or a mask), renumbered, and the rows' count."""
    if np.asarray(rows).dtype == bool:
        rows = np.flatnonzero(checks.array(rows, "rows", (n_samples,)))
    rows = checks.indices(rows, "rows", n_samples)
    position = np.full(n_samples, -1)
    position[rows] = np.arange(len(rows))
    renumbered = position[tuples]
    return renumbered[(renumbered >= 0).all(axis=1)], len(rows)


def require_rows(supervision: Any, n_rows: int, name: str, kinds: Any) -> None:
    """Check the kind of supervision, and that it indexes these rows."""
    if not isinstance(supervision, kinds):
        options = kinds if isinstance(kinds, tuple) else (kinds,)
        wanted = " or ".join(f"mo.{kind.__name__}" for kind in options)
        raise InputError(f"{name} must be {wanted}, not {type(supervision).__name__}.")
    if supervision.n_samples != n_rows:
        raise InputError(
            f"{name} has n_samples={supervision.n_samples}, but the data has {n_rows} rows. "
            f"After selecting rows, as cross-validation does, pass {name}.subset(rows)."
        )
