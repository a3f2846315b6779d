"""The timed work of the solver, composing, classic and embedding benchmarks, by name."""

from functools import partial

import cvxpy as cp
import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.preprocessing import scale

import metricopt as mo
from problems.benchmarks import classic, composing, embeddings, solvers


def _cold(data, name, n, solver):
    K, y = solvers.dual(data, name, n)
    return lambda: mo.L2SVRDual(K, y, solvers.C, solvers.EPSILON).solve(solver)


def _warm(data, size, solver):
    if solver in ("OSQP", "NEWTON"):
        key, model = "K", mo.L2SVRDual(*solvers.dual(data, "abalone", size), solvers.C, 0.1)
    else:
        V = np.corrcoef(make_friedman1(size, size // 10, random_state=0)[0].T)
        key, model = "V", mo.MetricProx(V, 0.9 * mo.Trace())
    model.solve(solver)
    nearby = [getattr(model, key) * factor for factor in np.linspace(1, 1.1, 7)]
    return lambda: [model.with_data(**{key: each}).solve(solver) for each in nearby]


def _gradient(data):
    X, y = map(scale, make_friedman1(4000, noise=1.0, random_state=0))
    loss = mo.ValidationLoss(X[:2000], y[:2000], X[2000:], y[2000:], solvers.C, 0.1)
    return lambda: [loss.value_and_gradient(np.eye(10) / size) for size in (20, 20.2)]


def _composed(data, solver):
    return lambda: composing.through_terms(0.01).solve(solver)


def _path(data, solver):
    weight = cp.Parameter(nonneg=True)
    return lambda: composing.through_terms(weight).path(weight, composing.WEIGHTS, solver=solver)


def _classic(data, name, learner):
    X, _, y, _ = classic.standardised(data, name, 0)
    settings, supervision, _, _ = classic.task(learner, X, y, 0)
    return lambda: getattr(mo, learner)(random_state=0, **settings).fit(X, **supervision)


def _hinges(data):
    return lambda: embeddings.hinge_problem(64).solve()


# From (benchmark, row, case) to a function of the data's folder, which returns the work to time.
WORKLOADS = {
    **{
        ("solvers", f"cold {solver}", name): partial(_cold, name=name, n=n, solver=solver)
        for solver, n in (("OSQP", 1000), ("NEWTON", 2000))
        for name in ("abalone", "space_ga")
    },
    **{
        ("solvers", f"warm {solver}", size): partial(_warm, size=size, solver=solver)
        for solver in ("OSQP", "NEWTON", "SCS", "EIGEN")
        for size in (100, 300)
    },
    ("solvers", "gradient", 2000): _gradient,
    **{
        ("composing", f"{kind} {solver}", composing.D): partial(build, solver=solver)
        for kind, build in (("solve", _composed), ("path", _path))
        for solver in ("auto", "SCS", "CLARABEL")
    },
    **{
        ("classic", learner, name): partial(_classic, name=name, learner=learner)
        for learner in classic.LEARNERS
        for name in classic.SETS
    },
    ("embeddings", "hinges", 64): _hinges,
}
