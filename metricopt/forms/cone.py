"""The set of matrices that a problem ranges over, before its constraints."""

from dataclasses import dataclass

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.frame import FAINT, ROUNDING, Frame
from metricopt.geometry.psd import symmetric_part
from metricopt.terms.structures import Structure


@dataclass(frozen=True, eq=False)
class Cone:
    """PSD matrices of one structure, in which only the ``allowed`` features have nonzero rows."""

    structure: Structure
    allowed: Array

    @property
    def d(self) -> int:
        return len(self.allowed)

    def whitened(self, root: Array, shortest: float = ROUNDING) -> Frame:
        """The frame in which root'root is the identity, without the directions it does not see."""
        return self.structure.frame(root, self.allowed, shortest, False)

    def working_frame(self, root: Array, complete: bool) -> Frame:
        """A frame to solve in. If ``complete`` it spans the cone, whatever the root sees."""
        if complete:
            sizes = np.linalg.norm(root, axis=0)
            root = np.vstack([root, np.diag((sizes == 0) * (sizes.max() or 1.0))])
        return self.structure.frame(root, self.allowed, 0.0 if complete else FAINT, True)

    def nearest(
        self, A: Array, weights: Array | None, scale: Array
    ) -> tuple[Array, Array | None, float]:
        """The nearest member, its bases' weights, and how far A is from it.

        Each feature counts in units of its own diagonal entry, or of ``scale`` if that is larger,
        so a large entry cannot hide a fault in a small one.
        """
        own = np.maximum(np.sqrt(np.abs(np.diag(A))), scale)
        nearest, weights = self.structure.nearest(symmetric_part(A), weights, own, self.allowed)
        faults = (A - nearest) / np.outer(own, own)
        rough = float(np.linalg.norm(faults))  # It is cheap, and no smaller.
        return nearest, weights, rough if rough < 1e-13 else float(np.linalg.norm(faults, 2))
