"""Optimality of the proximal step with a trace or (2,1)-norm penalty."""

import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate
from metricopt.forms.spectral_prox import SpectralProx
from metricopt.geometry.psd import symmetric_part

FLOOR = 1e-4  # The share of |V|^2 that a gap is relative to, when the objective is smaller.


def certify_prox(form: SpectralProx, A: Array, U: Array, tol: float) -> Certificate:
    """U is the norm's multiplier.

    The gap is quadratic in A's error, so A must also be near the Lagrangian's minimiser. Sizes are
    relative to |V|, as |A| may be zero.
    """
    V, S, kept = form.V, symmetric_part(A), form.admissible(U)
    size = float(np.linalg.norm(V)) or 1.0
    (bound, P), Z = form.bound(kept), S - V + form.shift(kept)
    norm = form.rows * np.linalg.norm(A, axis=1).sum()
    objective = ((A - V) ** 2).sum() / 2 + form.trace * np.trace(A) + norm
    overshoot = np.linalg.norm(U - kept, axis=1).max()
    residuals = {
        "primal_feasibility": max(0, -np.linalg.eigvalsh(S)[0], np.abs(A - S).max()) / size,
        "dual_feasibility": max(0, -np.linalg.eigvalsh(Z)[0], overshoot) / size,
        "stationarity": np.linalg.norm(A - P) / size,
        "complementarity": (abs(np.vdot(S, Z)) + abs(norm - np.vdot(kept, A))) / size**2,
        "gap": abs(objective - bound) / max(objective, FLOOR * size**2),
    }
    return Certificate(residuals, tol, objective, bound, np.isfinite(bound))
