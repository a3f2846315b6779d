"""The two cones of the barrier method, in the coordinates of a frame."""

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array
from metricopt.geometry.frame import Frame
from metricopt.geometry.psd import symmetric_part


class Orthant:
    """Diagonal B, as a vector."""

    def __init__(self, frame: Frame) -> None:
        self.order, self.identity, self.pack = frame.order, frame.identity, frame.pack
        self.free = frame.free[frame.entries[0]]  # Among the coordinates.
        self.i, self.j = frame.entries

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
        self._copies = np.where(self.i == self.j, 1.0, 2.0)

    def unpack(self, x: Array) -> Array:
        B = np.zeros((self.order, self.order))
        B[self.i, self.j] = B[self.j, self.i] = x
        return B

    def entries(self, B: Array) -> Array:
        return B[self.i, self.j]

    def inverse(self, B: Array) -> Array:
        return symmetric_part(np.linalg.inv(B))

    def relative_spectrum(self, B: Array, change: Array) -> Array:
        return relative_spectrum(B, change)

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


class WithFreeEntries(Semidefinite):
    """The same, and after the blocks some entries that have no barrier."""

    def __init__(self, frame: Frame) -> None:
        super().__init__(frame)
        self._inner = Semidefinite(frame.take(~frame.free))
        self._held, self._extra = (slice(self._inner.order),) * 2, int(frame.free.sum())
        self._size, self.order = self.order, max(self._inner.order, 1)

    def unpack(self, x: Array) -> Array:
        B = np.zeros((self._size, self._size))
        B[self.i, self.j] = B[self.j, self.i] = x
        return B

    def inverse(self, B: Array) -> Array:
        return np.pad(self._inner.inverse(B[self._held]), (0, self._extra))

    def relative_spectrum(self, B: Array, change: Array) -> Array:
        if not self._inner.order:
            return np.zeros(1)
        return relative_spectrum(B[self._held], change[self._held])

    def add_hessian(self, H: Array, inverse: Array, Z: Array) -> None:
        if count := len(self._inner.i):
            self._inner.add_hessian(H[:count, :count], inverse[self._held], Z[self._held])


def cone_of(frame: Frame) -> Orthant:
    if frame.free.any():
        return WithFreeEntries(frame)
    return Orthant(frame) if frame.pattern is None else Semidefinite(frame)


def relative_spectrum(B: Array, change: Array) -> Array:
    values, _, failed = linalg.lapack.dsygv(change, B, jobz="N")
    if failed:
        raise linalg.LinAlgError
    return values


def inside(spectrum: Array) -> float:
    """The longest step, up to one, that stays well inside the cone."""
    return float(0.95 / max(0.95, -spectrum.min()))
