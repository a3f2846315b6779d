"""Optimality of the proximal step with a trace or (2,1)-norm penalty."""

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate
from metricopt.geometry.psd import project_psd, symmetric_part


def certify_prox(
    V: Array, trace: float, rows: float, A: Array, U: Array, tol: float
) -> Certificate:
    """For |A - V|^2 / 2 + trace * tr(A) + rows * |A|_(2,1), with U the norm's multiplier.

    Any U whose rows have norm at most ``rows`` gives the bound (|V|^2 - |P|^2) / 2, where P is
    the PSD projection of V - trace * I - sym(U). For a small step the gap alone would accept not
    moving, so A must also be near P. Sizes are relative to |V|, as |A| may be zero.
    """
    size = float(np.linalg.norm(V)) or 1.0
    S = symmetric_part(A)
    shifted = V - trace * np.eye(len(V)) - symmetric_part(U)
    P, Z = project_psd(shifted), S - shifted
    norm = rows * np.linalg.norm(A, axis=1).sum()
    objective = ((A - V) ** 2).sum() / 2 + trace * np.trace(A) + norm
    bound = ((V**2).sum() - (P**2).sum()) / 2
    overshoot = np.linalg.norm(U, axis=1).max() - rows
    residuals = {
        "primal_feasibility": max(0, -np.linalg.eigvalsh(S)[0], np.abs(A - S).max()) / size,
        "dual_feasibility": max(0, -np.linalg.eigvalsh(Z)[0], overshoot) / size,
        "stationarity": np.linalg.norm(A - P) / size,
        "complementarity": (abs(np.vdot(S, Z)) + abs(norm - np.vdot(U, A))) / size**2,
        "gap": abs(objective - bound) / size**2,
    }
    return Certificate(residuals, tol, objective, bound)
