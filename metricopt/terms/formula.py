"""A term's second description, in NumPy, for fast evaluation and for structured solvers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metricopt._support.checks import Array
from metricopt.geometry.linear_map import LinearMap
from metricopt.geometry.psd import balanced_eigh
from metricopt.terms.hinges import AnyHinges
from metricopt.terms.smooth import Smooth, negative_root


def log_det(A: Array) -> float:
    """Minus infinity unless A is positive definite."""
    values, _, s = balanced_eigh(A)
    return float(np.log(values).sum() + 2 * np.log(s).sum()) if values[0] > 0 else -np.inf


@dataclass(frozen=True, eq=False)
class Formula:
    """<linear, A> + constant - log_weight * log det A + smooth sums + hinge sums."""

    linear: Array
    constant: float = 0.0
    log_weight: float = 0.0
    smooth: tuple[Smooth, ...] = ()
    hinges: tuple[AnyHinges, ...] = ()

    @classmethod
    def zero(cls, d: int) -> "Formula":
        return cls(np.zeros((d, d)))

    @classmethod
    def of(cls, d: int, *parts: Smooth | AnyHinges) -> "Formula":
        parts = tuple(part for part in parts if getattr(part, "weights", np.ones(1)).any())
        smooth = tuple(part for part in parts if isinstance(part, Smooth))
        hinges = tuple(part for part in parts if not isinstance(part, Smooth))
        return cls(np.zeros((d, d)), smooth=smooth, hinges=hinges)

    def __add__(self, other: "Formula") -> "Formula":
        return Formula(
            self.linear + other.linear,
            self.constant + other.constant,
            self.log_weight + other.log_weight,
            self.smooth + other.smooth,
            self.hinges + other.hinges,
        )

    def scaled(self, factor: float) -> "Formula":
        if factor in (0, 1):
            return self if factor else Formula.zero(len(self.linear))
        return Formula(
            factor * self.linear,
            factor * self.constant,
            factor * self.log_weight,
            tuple(part.scaled(factor) for part in self.smooth),
            tuple(part.scaled(factor) for part in self.hinges),
        )

    def value(self, A: Array) -> float:
        total = float(np.vdot(self.linear, A)) + self.constant
        if self.log_weight:
            total -= self.log_weight * log_det(A)
        return total + sum(part.value(A) for part in (*self.smooth, *self.hinges))

    @cached_property
    def never_negative(self) -> bool:
        """Whether every part is at least zero on the PSD cone."""
        rooted = any(part.profile is negative_root for part in self.smooth)
        if self.log_weight or self.constant < 0 or rooted:
            return False
        return bool(balanced_eigh(self.linear)[0][0] >= -1e-13)

    @cached_property
    def level(self) -> float:
        """The size of the objective that the margins imply; zero if there are none."""
        hinges = sum(part.total_weight * part.margin for part in self.hinges)
        smooth = sum(
            part.weights @ part.profile(np.abs(part.offset))[0].clip(0)
            + part.weights @ part.profile(-np.abs(part.offset) / 2)[0].clip(0)
            for part in self.smooth
        )
        return float(hinges + smooth + self.log_weight * len(self.linear))

    @cached_property
    def resolution(self) -> float:
        """What one violated margin costs. Gaps are relative to at least a thousandth of this."""
        hinges = sum(part.total_weight * part.margin / len(part) for part in self.hinges)
        smooth = sum(
            part.weights.mean() * part.profile(np.abs(part.offset).mean(keepdims=True))[0][0]
            for part in self.smooth
        )
        return float(hinges + max(smooth, 0) + self.log_weight)

    def envelope(self) -> Array:
        """A PSD matrix R such that <R, A> is near one for an A of sensible size.

        It has the units of the data, so scaling by it makes solvers independent of those.
        """
        if self.log_weight and np.isfinite(log_det(self.linear)):
            return self.linear / (self.log_weight * len(self.linear))
        total = LinearMap.inner_product(self.linear).envelope(np.ones(1)) / (self.level or 1.0)
        for hinges in self.hinges:
            if hinges.margin or not total.any():
                total = total + hinges.envelope() / (hinges.margin or 1.0)
            else:  # Without a margin a hinge implies no size; it only adds directions.
                own = hinges.envelope()
                total = total + own * np.trace(total) / (np.trace(own) or 1.0)
        for part in self.smooth:
            total = total + part.envelope() / (np.abs(part.offset).mean() or 1.0)
        return total
