"""One short solver for every smooth problem, and a term of your own that it takes."""

import cvxpy as cp
import numpy as np
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import metricopt as mo


class ProximalGradient:
    name = "PROXIMAL_GRADIENT"

    def accepts(self, form):
        return isinstance(form, mo.forms.Smooth)

    def cost(self, form):
        return 1.0

    def solve(self, form, monitor):
        x, step = form.start, 1.0
        for n_iter in monitor.iterations(20_000):
            value, g, step = form.value(x), form.gradient(x), 2 * step
            move = form.prox(x - step * g, step) - x
            while form.value(x + move) > value + np.vdot(move, g + move / (2 * step)) + 1e-15:
                step /= 2
                move = form.prox(x - step * g, step) - x
            x = x + move
            if n_iter % 20 == 0 and monitor.certifies(mo.Candidate(**form.answer(x))):
                break
        return mo.Candidate(**form.answer(x), n_iter=n_iter)


X, y = load_wine(return_X_y=True)
X, pairs = scale(X), mo.Pairs.from_labels(y, 300, random_state=0)
V = X[pairs.dissimilar[:, 0]] - X[pairs.dissimilar[:, 1]]
repulsion = mo.Term(
    lambda A: cp.mean(cp.exp(-mo.squared_distances(A, X, pairs.dissimilar))),
    name="repulsion",
    gradient=lambda A: -(V.T * np.exp(-(V @ A * V).sum(axis=1))) @ V / len(V),
)
mo.testing.check_term(repulsion, 13)

problem = mo.MetricProblem(13, repulsion + mo.Pull(X, pairs), [mo.Trace() <= 0.1])
table = mo.compare_solvers(problem, ["SCS", "FACTORED", ProximalGradient()])
passed = mo.testing.check_solver(ProximalGradient())
print(table, f"It passes {len(passed)} hard cases.", sep="\n")
