"""A paper's solver section: a method of your own against the others, in a table and two figures.

It writes solvers.tex, convergence.png and profile.png in the current folder.
"""

from pathlib import Path

import numpy as np
from sklearn import datasets

import metricopt as mo


class Accelerated:
    """Projected gradient ascent on the multiplier U of the (2,1)-norm, with restarted momentum."""

    name = "OURS"

    def accepts(self, form):
        return isinstance(form, mo.forms.SpectralProx)

    def cost(self, form):
        return 100 * len(form.V) ** 3 / 1e9

    def solve(self, form, monitor):
        U = ahead = np.zeros_like(form.V)
        age = 0
        for n_iter in monitor.iterations(100_000):
            A = form.minimiser(ahead)
            following = form.admissible(ahead + A)
            age = 0 if np.vdot(following - ahead, following - U) < 0 else age + 1
            U, ahead = following, following + age / (age + 3) * (following - U)
            candidate = mo.Candidate(A=A, dual=U, n_iter=n_iter)
            monitor.report(n_iter, candidate)
            if n_iter % 10 == 0 and monitor.certifies(candidate):
                break
        return candidate


tables = {
    "diabetes": datasets.load_diabetes().data,
    "wine": datasets.load_wine().data,
    "cancer": datasets.load_breast_cancer().data[:, :20],
}
problems = {
    f"{name}, weight {weight}": mo.MetricProx(np.corrcoef(X.T), weight * mo.RowSparsity())
    for weight in (0.5, 1.2)
    for name, X in tables.items()
}
table = mo.compare_solvers(
    problems, [Accelerated(), "SCS", "CLARABEL"], repeats=3, history=True, time_limit=30
)
print(table)
Path("solvers.tex").write_text(table.to_latex(), encoding="utf-8")
curves, profile = mo.plot.convergence(table), mo.plot.profile(table)
curves[0].figure.savefig("convergence.png", dpi=120)
profile.figure.savefig("profile.png", dpi=120)
