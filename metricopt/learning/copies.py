"""Rows that are copies of others, target and all.

A copy is predicted perfectly by a model that memorises and learns nothing, so the likelihood and
the leave-one-out error of data with copies have no minimum worth finding.
"""

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.kernels import Kernel
from metricopt.learning.descent import LOG_C_RANGE


def originals(X: Array, y: Array) -> tuple[Array, float]:
    """The rows without their copies, and the share of repeated features with a repeated target.

    Where repeated features often have other targets, equal ones are chance, and all rows stay.
    """
    first = np.sort(np.unique(np.column_stack([X, y]), axis=0, return_index=True)[1])
    copies = len(y) - len(first)
    agreeing = copies and copies / (len(y) - len(np.unique(X[first], axis=0)))
    return (first, agreeing) if agreeing > 0.8 and len(first) > 2 else (np.arange(len(y)), 0.0)


def remembering(kernel: Kernel, C: float, E: Array, y: Array) -> tuple[Kernel, float]:
    """The same model, with the noise that copies share moved into a very narrow shape.

    It predicts a known row's copy as that row, and new rows as if there had been no copies.
    """
    kept, agreeing = originals(E, y)
    spread = float(E.var(axis=0).sum())
    if not agreeing or not spread:
        return kernel, C
    shared = agreeing * (1 - 1 / (len(y) - len(kept) + 1))
    shapes, widths = (*kernel.shapes, "rbf"), (*kernel.widths, 1e8 / spread)
    sharper = min(C / (1 - shared), float(np.exp(LOG_C_RANGE[1])))
    return Kernel(shapes, (*kernel.weights, shared / C), widths), sharper
