"""Your own solver, compared with the others and put through the hard cases."""

import numpy as np
from sklearn.datasets import load_wine

import metricopt as mo


class DualAscent:
    """Projected gradient ascent on the multiplier U of the (2,1)-norm."""

    name = "DUAL_ASCENT"

    def supports(self, model):
        if not isinstance(model, mo.MetricProx) or model.constraints:
            return False
        return [type(term) for _, term in model.penalty.parts()] == [mo.RowSparsity]

    def solve(self, model, *, tol, max_iter, time_limit, start):
        [(weight, _)] = model.penalty.parts()
        U, n_iter = np.zeros_like(model.V), 0
        while n_iter < (max_iter or 100_000):
            n_iter, previous = n_iter + 1, U
            values, vectors = np.linalg.eigh(model.V - (U + U.T) / 2)
            A = (vectors * values.clip(0)) @ vectors.T
            U = (U + A) * weight / np.linalg.norm(U + A, axis=1, keepdims=True).clip(weight)
            if np.linalg.norm(U - previous) <= 1e-3 * tol * np.linalg.norm(model.V):
                break
        return mo.Candidate(A=A, n_iter=n_iter)


model = mo.MetricProx(np.corrcoef(load_wine().data.T), 1.2 * mo.RowSparsity())
table = mo.compare_solvers(model, ["SCS", "CLARABEL", DualAscent()])
passed = mo.testing.check_solver(DualAscent())
print(table, f"It passes {len(passed)} hard cases.", sep="\n")
