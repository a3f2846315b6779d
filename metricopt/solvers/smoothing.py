"""The first stage of screening: L-BFGS on smoothed hinges."""

import numpy as np
from scipy import optimize

from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline
from metricopt.terms.formula import Formula
from metricopt.terms.structures import Frame


def minimise_smoothed(
    formula: Formula, frame: Frame, B: Array, smoothing: float, max_iter: int, deadline: Deadline
) -> Array:
    """Descend from B with each hinge rounded off over ``smoothing`` margins.

    It writes B = L L', which needs no projection, and the frame has already whitened the data.
    """
    diagonal = frame.pattern is None
    widths = [smoothing * (hinges.margin or 1.0) for hinges in formula.hinges]
    if diagonal:
        root = np.sqrt(B + 1e-6 * B.mean())
    else:
        values, vectors = np.linalg.eigh(B)
        # A zero column of L would stay zero, so every direction gets a small start.
        root = (vectors * np.sqrt(values.clip(0) + 1e-6 * values.mean())) @ vectors.T
        root *= frame.pattern
    unit = float(np.linalg.norm(root)) / 10 or 1.0  # L-BFGS's first step has length one.

    def square(L: Array) -> Array:
        return L * L if diagonal else L @ L.T

    def evaluate(x: Array) -> tuple[float, Array]:
        L = unit * x.reshape(root.shape)
        A = frame.matrix(square(L))
        value, G = float(np.vdot(formula.linear, A)), formula.linear.copy()
        for hinges, width in zip(formula.hinges, widths, strict=True):
            part_value, part_gradient, _ = hinges.sweep(A, width)
            value, G = value + part_value, G + part_gradient
        for part in formula.smooth:
            part_value, slopes = part.slopes(A)
            value, G = value + part_value, G + part.map.adjoint(slopes)
        if formula.log_weight:
            value -= formula.log_weight * np.linalg.slogdet(A)[1]
            G -= formula.log_weight * np.linalg.pinv(A, hermitian=True)
        pulled = frame.pull_back(G)
        return value / size, (2 * unit / size) * (pulled * L if diagonal else pulled @ L).ravel()

    def watch(x: Array) -> None:
        if deadline.passed:
            raise StopIteration

    size = 1.0
    size = 1e-3 * abs(evaluate(root.ravel() / unit)[0]) or 1.0
    options = {"maxiter": max_iter, "maxcor": 20, "ftol": 3e-4 * smoothing**2, "gtol": 0}
    with np.errstate(all="ignore"):
        result = optimize.minimize(
            evaluate,
            root.ravel() / unit,
            jac=True,
            method="L-BFGS-B",
            options=options,
            callback=watch,
        )
    found = square(unit * result.x.reshape(root.shape))
    return found if np.abs(found).max() < 1e12 else B
