"""Reading a list of base kernels at the pairs, and nowhere else."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.supervision.pairs import Pairs

Entries = Callable[[Array, Array], ArrayLike]
Gram: TypeAlias = ArrayLike | sparse.sparray | Entries


def is_kernel_list(K: object) -> TypeGuard[Sequence[Gram]]:
    """As against one matrix, which may be a nested list too."""
    if not isinstance(K, list | tuple):
        return getattr(K, "ndim", 2) == 3
    return not K or callable(K[0]) or np.ndim(K[0]) == 2


def ends(pairs: Pairs) -> Array:
    """The first rows and the second rows, of the similar pairs and then the dissimilar."""
    return np.vstack([pairs.similar, pairs.dissimilar]).T


def _entries(kernel: Gram, name: str, n: int) -> Entries:
    if callable(kernel):
        return kernel
    matrix = sparse.csr_array(kernel) if sparse.issparse(kernel) else np.asarray(kernel)
    if matrix.shape != (n, n):
        raise InputError(
            f"{name} has shape {matrix.shape}, but the pairs are of {n} rows. Give each kernel "
            f"as a {n} x {n} matrix."
        )
    return lambda i, j: matrix[i, j]


def _squared_distances(kernel: Gram, name: str, pairs: Pairs) -> Array:
    entries, (i, j) = _entries(kernel, name, pairs.n_samples), ends(pairs)
    first, second, across, back = (
        checks.array(entries(a, b), f"{name} at the pairs", i.shape)
        for a, b in ((i, i), (j, j), (i, j), (j, i))
    )
    distances = (first - across) + (second - back)
    rounding = 1e-5 * np.abs([first, second, across]).sum(axis=0)  # For single precision.
    for broken, fault in (
        (np.abs(across - back) > rounding, "is not symmetric"),
        (distances < -rounding, "gives a negative squared distance"),
    ):
        if broken.any():
            raise InputError(
                f"{name} {fault} at the pair ({i[broken][0]}, {j[broken][0]}). Give positive "
                "semidefinite kernels, not distances."
            )
    return distances


def pair_distances(kernels: Sequence[Gram], pairs: Pairs) -> Array:
    """K[i, i] + K[j, j] - 2 K[i, j], with a row for each pair and a column for each kernel."""
    if not len(kernels):
        raise InputError("K is an empty list. Give at least one kernel.")
    columns = (_squared_distances(each, f"K[{k}]", pairs) for k, each in enumerate(kernels))
    return np.column_stack(list(columns))
