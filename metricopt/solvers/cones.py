"""The two cones of the barrier method, in the coordinates of a frame."""

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array
from metricopt.geometry.linear_map import LinearMap
from metricopt.geometry.psd import symmetric_part
from metricopt.terms.structures import Frame


class Orthant:
    """Diagonal B, as a vector."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.order = frame, frame.basis.shape[1]
        self.identity: Array = np.ones(self.order)
        self.i = self.j = np.arange(self.order)

    def features(self, linear_map: LinearMap) -> Array:
        return linear_map.features(self.i, self.j, self.frame.basis)

    def pack(self, G: Array) -> Array:
        """The vector g with g @ x = <G, unpack(x)>."""
        return G

    def unpack(self, x: Array) -> Array:
        return x

    def entries(self, B: Array) -> Array:
        """The inverse of `unpack`."""
        return B

    def inverse(self, B: Array) -> Array:
        return 1 / B

    def relative_spectrum(self, B: Array, change: Array) -> Array:
        """The eigenvalues of B^-1 change."""
        return change / B

    def product(self, inverse: Array, change: Array, Z: Array) -> Array:
        return inverse * change * Z

    def add_hessian(self, H: Array, inverse: Array, Z: Array) -> None:
        """Add the matrix of x -> pack(product(inverse, unpack(x), Z))."""
        H[self.i, self.j] += inverse * Z


class Semidefinite(Orthant):
    """Block-diagonal PSD matrices B."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        assert frame.pattern is not None
        self.identity = np.eye(self.order)
        self.i, self.j = np.nonzero(np.triu(frame.pattern))
        self._copies = np.where(self.i == self.j, 1.0, 2.0)

    def pack(self, G: Array) -> Array:
        return G[self.i, self.j] * self._copies

    def unpack(self, x: Array) -> Array:
        B = np.zeros((self.order, self.order))
        B[self.i, self.j] = B[self.j, self.i] = x
        return B

    def entries(self, B: Array) -> Array:
        return B[self.i, self.j]

    def inverse(self, B: Array) -> Array:
        return symmetric_part(np.linalg.inv(B))

    def relative_spectrum(self, B: Array, change: Array) -> Array:
        return linalg.eigh(change, B, eigvals_only=True, check_finite=False)

    def product(self, inverse: Array, change: Array, Z: Array) -> Array:
        return symmetric_part(inverse @ change @ Z)

    def add_hessian(self, H: Array, inverse: Array, Z: Array) -> None:
        half = self._copies / 2
        left = [inverse[:, self.i] * half, inverse[:, self.j] * half, Z[:, self.i], Z[:, self.j]]
        right = [left[3], left[2], left[1], left[0]]
        # Row (i, j) of the symmetrised Kronecker product, a block of equal i at a time.
        for i, rows in enumerate(np.split(np.arange(len(H)), np.flatnonzero(np.diff(self.i)) + 1)):
            span, j = slice(rows[0], rows[-1] + 1), slice(i, i + len(rows))
            block = sum(one[i] * other[j] for one, other in zip(left, right, strict=True))
            H[span] += block * half[span, None]


def cone_of(frame: Frame) -> Orthant:
    return Orthant(frame) if frame.pattern is None else Semidefinite(frame)
