"""The first stage of screening: L-BFGS on smoothed hinges."""

import numpy as np
from scipy import optimize

from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline
from metricopt.geometry.frame import Frame
from metricopt.pieces.hinges import AnyHinges
from metricopt.pieces.total import Total


def smoothed(objective: Total, A: Array, smoothing: float) -> tuple[float, Array]:
    """The value and gradient, with each hinge rounded off over ``smoothing`` margins."""
    value, gradient = 0.0, np.zeros_like(A)
    for part in objective.active:
        piece = part.piece
        if isinstance(piece, AnyHinges):
            own, G, _ = piece.sweep(A, smoothing * (piece.margin or 1.0))
        else:
            own, G = piece.value_and_gradient(A)
        value, gradient = value + part.weight * own, gradient + part.weight * G
    return value, gradient


def minimise_smoothed(
    objective: Total, frame: Frame, B: Array, smoothing: float, max_iter: int, deadline: Deadline
) -> Array:
    """Descend on the `smoothed` objective, from the coordinates B.

    It writes B = L L', which needs no projection, and the frame has already whitened the data.
    """
    diagonal = frame.pattern is None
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
        value, G = smoothed(objective, frame.matrix(square(L)), smoothing)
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
