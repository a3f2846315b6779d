"""Your own solver, compared with the others and put through the hard cases."""

import numpy as np
from sklearn.datasets import load_wine

import metricopt as mo


class DualAscent:
    """Projected gradient ascent on the multiplier U of the (2,1)-norm."""

    name = "DUAL_ASCENT"

    def accepts(self, form):
        return isinstance(form, mo.forms.SpectralProx)

    def cost(self, form):
        return 100 * len(form.V) ** 3 / 1e9

    def solve(self, form, monitor):
        U = np.zeros_like(form.V)
        for n_iter in monitor.iterations(100_000):
            A = form.minimiser(U)
            U = form.admissible(U + A)
            candidate = mo.Candidate(A=A, dual=U, n_iter=n_iter)
            if n_iter % 10 == 0 and monitor.certifies(candidate):
                break
        return candidate


model = mo.MetricProx(np.corrcoef(load_wine().data.T), 1.2 * mo.RowSparsity())
table = mo.compare_solvers(model, ["SCS", "CLARABEL", DualAscent()])
passed = mo.testing.check_solver(DualAscent())
print(table, f"It passes {len(passed)} hard cases.", sep="\n")
