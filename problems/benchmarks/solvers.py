"""The structured solvers, the gradient and parallel members, each beside a peer."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.datasets import make_friedman1
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import scale
from sklearn.svm import SVR
from threadpoolctl import threadpool_limits

import metricopt as mo
from problems import harness
from problems.datasets import split

C, EPSILON = 100.0, 0.1


def least(function, repeats=5):
    return harness.timed(function, repeats)[0]


def dual(data, name, n):
    X, y = (scale(each - each.mean(axis=0)) for each in split(data, name, 0, at_most=n)[:2])
    return rbf_kernel(X), y


def cold(data, name):
    """Ours includes checking the kernel, and the certificate."""
    K, y = dual(data, name, 1000)
    osqp, newton = (
        least(lambda s=s: mo.L2SVRDual(K, y, C, EPSILON).solve(s), 3) for s in ("OSQP", "NEWTON")
    )
    K, y = dual(data, name, 2000)
    shifted, peer = (
        K + np.eye(len(y)) / C,
        SVR(kernel="precomputed", C=1e9, epsilon=EPSILON, tol=1e-6),
    )
    libsvm = least(lambda: peer.fit(shifted, y), 2)
    large = least(lambda: mo.L2SVRDual(K, y, C, EPSILON).solve("NEWTON"))
    return {"OSQP / NEWTON, n = 1,000": osqp / newton, "LIBSVM / NEWTON, n = 2,000": libsvm / large}


def gradient(epsilon, n=2000):
    """Each evaluation is one gradient step, of 1% of the matrix, from the last."""
    X, y = map(scale, make_friedman1(2 * n, noise=1.0, random_state=0))
    A, K = np.eye(10) / 20, rbf_kernel(X[:n]) + np.eye(n) / C
    cholesky = least(lambda: linalg.cho_factor(K.T, lower=True, check_finite=False))
    tracemalloc.start()
    loss, seconds = mo.ValidationLoss(X[:n], y[:n], X[n:], y[n:], C, epsilon), []
    for step in range(9):
        elapsed, (_, slope) = harness.timed(partial(loss.value_and_gradient, A))
        A = A - 0.01 * np.linalg.norm(A) / np.linalg.norm(slope) * slope
        seconds.append(elapsed)
        if step == 1:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    return {"time / Cholesky": np.median(seconds[2:]) / cholesky, "n x n arrays": peak / K.nbytes}


def parallel(data):
    X, y = split(data, "concrete", 0)[:2]

    def fit(n_jobs):
        return least(lambda: mo.BagSVRML(6, n_jobs=n_jobs, random_state=0).fit(X, y), 1)

    starting = fit(2)
    one, two = np.array([(fit(1), fit(2)) for _ in range(7)]).T
    spread = dict(
        zip(("least", "median", "most"), np.percentile(one / two, [0, 50, 100]), strict=True)
    )
    return spread | {"with workers to start": np.median(one) / starting}


def switch_over(data, size):
    """Warm re-solves, as inside SVRML, at the sizes around those where "auto" switches."""
    (K, y), V = dual(data, "abalone", size), np.corrcoef(make_friedman1(size, size // 10)[0].T)

    def resolve(model, solver, name):
        model.solve(solver)
        nearby = (
            model.with_data(**{name: getattr(model, name) * f}) for f in np.linspace(1, 1.1, 7)
        )
        return np.median([least(partial(each.solve, solver), 1) for each in nearby])

    svr, prox = mo.L2SVRDual(K, y, C, EPSILON), mo.MetricProx(V, 0.9 * mo.Trace())
    return {
        "OSQP / NEWTON": resolve(svr, "OSQP", "K") / resolve(svr, "NEWTON", "K"),
        "SCS / EIGEN, d = size / 10": resolve(prox, "SCS", "V") / resolve(prox, "EIGEN", "V"),
    }


if __name__ == "__main__":
    data = harness.arguments(__doc__).data
    with threadpool_limits(1):
        names = ("abalone", "cpusmall", "space_ga", "winequality")
        table = pd.DataFrame({name: cold(data, name) for name in names})
        harness.show("Cold solves", table.assign(mean=table.apply(harness.geometric_mean, axis=1)))
        harness.show(
            "A warm gradient, by epsilon", pd.DataFrame({e: gradient(e) for e in (0.0, 0.01, 0.1)})
        )
        harness.show("Speed-up of two workers", pd.Series(parallel(data)))
        harness.show(
            "Warm solves, by size",
            pd.DataFrame({n: switch_over(data, n) for n in (100, 300, 1000)}),
        )
