"""The trace prox in closed form."""

import numpy as np

from metricopt.forms.spectral_prox import SpectralProx
from metricopt.solvers.protocol import Candidate, Monitor


class EigenSolver:
    """The "EIGEN" solver: shrink V's eigenvalues by the trace's weight, and clip them at zero."""

    name = "EIGEN"
    scope = "it solves MetricProx with a trace penalty and no constraints"

    def accepts(self, form: object) -> bool:
        return isinstance(form, SpectralProx) and not form.rows

    def cost(self, form: SpectralProx) -> float:
        return len(form.V) ** 3 / 1e9

    def solve(self, form: SpectralProx, monitor: Monitor) -> Candidate:
        candidate = Candidate(A=form.minimiser(np.zeros_like(form.V)), n_iter=1)
        monitor.report(1, candidate)
        return candidate
