"""From class scores to probabilities."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax, softmax

from metricopt._support.checks import Array
from metricopt.learning.descent import Limits
from metricopt.learning.kernel_fit import minimise


@dataclass(frozen=True, eq=False)
class Calibration:
    """softmax(slope * scores + offsets), where the scores estimate the classes' marks."""

    slope: float
    offsets: Array

    @classmethod
    def fit(cls, scores: Array, marks: Array, weights: Array) -> "Calibration":
        """By the likelihood of held-out rows. Half a row of doubt keeps the slope finite."""
        n, count = marks.shape
        truth = (marks + 0.5 / (n * count)) / (1 + 0.5 / n) * (weights / weights.mean())[:, None]
        mass, prior = truth.sum(axis=1, keepdims=True), 0.5

        def evaluate(x: Array) -> tuple[float, Array]:
            logs = log_softmax(x[0] * scores + x[1:], axis=1)
            pull = mass * np.exp(logs) - truth
            value = prior / 2 * x[1:] @ x[1:] - np.vdot(truth, logs)
            return value / n, np.r_[np.vdot(pull, scores), pull.sum(axis=0) + prior * x[1:]] / n

        bounds = [(1.0, None), *[(None, None)] * count]
        x = minimise(evaluate, np.r_[3.0, np.zeros(count)], bounds, Limits(200, 0.0), scale=n)
        return cls(float(x[0]), x[1:])

    def logits(self, scores: Array) -> Array:
        return self.slope * scores + self.offsets

    def __call__(self, scores: Array) -> Array:
        return softmax(self.logits(scores), axis=1)
