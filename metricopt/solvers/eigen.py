"""The trace prox in closed form."""

from typing import Any, Protocol

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.psd import project_psd
from metricopt.solvers.protocol import Candidate


class TraceProx(Protocol):
    V: Array

    @property
    def _shrinkage(self) -> float | None:
        """The trace's weight, or None if there is any other penalty or a constraint."""


class EigenSolver:
    """The "EIGEN" solver: shrink V's eigenvalues by the trace's weight, and clip them at zero."""

    name = "EIGEN"
    scope = "it solves MetricProx with a trace penalty and no constraints"

    def supports(self, model: Any) -> bool:
        return getattr(model, "_shrinkage", None) is not None

    def solve(self, model: TraceProx, **limits: Any) -> Candidate:
        shift = (model._shrinkage or 0.0) * np.eye(len(model.V))
        return Candidate(A=project_psd(model.V - shift), n_iter=1)
