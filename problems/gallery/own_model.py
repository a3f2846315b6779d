"""A model of your own: the smallest ellipsoid that holds most rows, which is a metric too."""

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_iris

import metricopt as mo


class Ellipsoid(mo.Model):
    """minimise  -log det L + C mean([|L x + b| - 1]+)."""

    def __init__(self, X, C=10.0):
        super().__init__(X=np.asarray(X, dtype=float), C=C)

    def state(self):
        d = self.X.shape[1]
        L, b = cp.Variable((d, d), symmetric=True, name="L"), cp.Variable((1, d), name="b")
        radii = cp.norm(self.X @ L + np.ones((len(self.X), 1)) @ b, axis=1)
        return cp.Problem(cp.Minimize(-cp.log_det(L) + self.C * cp.mean(cp.pos(radii - 1))))


model = Ellipsoid(load_iris().data[:50], C=8.0)
solution = model.solve()
inside = np.linalg.norm(model.X @ solution.L + solution.b, axis=1) <= 1 + 1e-6
print(solution, f"{inside.sum()} of {len(inside)} rows lie inside.", sep="\n")
print(mo.compare_solvers(model, ["CLARABEL", "SCS"]))
assert not model.certify(L=1.1 * solution.L, b=1.1 * solution.b, dual=solution.dual)
