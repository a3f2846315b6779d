"""The proximal step of the two penalties that have a dual in closed form."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.psd import project_psd, symmetric_part


@dataclass(frozen=True, eq=False)
class SpectralProx:
    """minimise  |A - V|^2 / 2 + trace * tr(A) + rows * |A|_(2,1)  over PSD matrices A.

    An answer is ``A`` and, optionally, as ``dual``, the norm's multiplier U: a matrix whose rows
    are no longer than ``rows``.
    """

    V: Array
    trace: float
    rows: float

    def admissible(self, U: Array) -> Array:
        lengths = np.linalg.norm(U, axis=1, keepdims=True)
        return U * np.where(lengths > self.rows, self.rows / lengths.clip(1e-300), 1.0)

    def shift(self, U: Array) -> Array:
        """The slope of the penalties' minorant."""
        return self.trace * np.eye(len(self.V)) + symmetric_part(U)

    def minimiser(self, U: Array) -> Array:
        """The minimiser of the Lagrangian, which is the optimum if U is optimal."""
        return project_psd(self.V - self.shift(U)) if np.any(U) else self._without_rows.copy()

    @cached_property
    def _without_rows(self) -> Array:
        """A solver and its certificate both need it, and it is most of their work."""
        return project_psd(self.V - self.shift(np.zeros_like(self.V)))

    def bound(self, U: Array) -> tuple[float, Array]:
        """For an admissible U: a proven lower bound, and the `minimiser` that attains it."""
        P, shift = self.minimiser(U), self.shift(U)
        rounding = 1e-15 * np.linalg.norm(P) * np.linalg.norm(P - self.V + shift)
        return float(((P - self.V) ** 2).sum() / 2 + np.vdot(shift, P) - rounding), P

    def multiplier_near(self, A: Array, accuracy: float) -> Array:
        """By accelerated projected ascent on the dual, from the multiplier that A suggests."""
        if self.rows == 0:
            return np.zeros_like(self.V)
        lengths = np.linalg.norm(A, axis=1)
        U = ahead = self.rows * A / np.where(lengths > accuracy, lengths, np.inf)[:, None]
        since_restart = 0
        for _ in range(20_000):
            following = self.admissible(ahead + self.minimiser(ahead))
            if np.linalg.norm(following - ahead) <= 1e-4 * accuracy:
                return following
            since_restart = (
                0 if np.vdot(following - ahead, following - U) < 0 else since_restart + 1
            )
            U, ahead = following, following + since_restart / (since_restart + 3) * (following - U)
        return U
