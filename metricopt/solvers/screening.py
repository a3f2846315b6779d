"""Screening: solve a problem with very many hinges through the few that are near their kink."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from scipy import optimize

from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline
from metricopt.certificates.witness import ScreenedWitness, Witness
from metricopt.errors import UnboundedError
from metricopt.solvers.protocol import Candidate
from metricopt.solvers.smoothing import minimise_smoothed
from metricopt.terms.formula import Formula
from metricopt.terms.hinges import AnyHinges, Hinges, Screen
from metricopt.terms.structures import Frame

Point = dict[str, Any]  # ``A``, and ``basis_weights`` and ``variables`` where there are any.


class Screenable(Protocol):
    @property
    def _hinge_sums(self) -> list[AnyHinges]: ...

    @property
    def _known_part(self) -> tuple[Formula, Frame, bool]:
        """The built-in terms, a frame for them, and whether they are the whole problem."""

    def _restricted(self, hinges: Sequence[Hinges]) -> Any:
        """The same problem with these in place of its hinge sums."""

    def _value(self, point: Point) -> float: ...

    def _accepts(self, candidate: Candidate, tol: float) -> bool: ...


def _nearest(
    hinges: AnyHinges, A: Array, count: int, rng: np.random.Generator | None = None
) -> tuple[Array, float]:
    """The ``count`` hinges of least |z|, or of least |z| * uniform, and the next such key."""
    numbers, keys, limit = np.empty(0, dtype=np.intp), np.empty(0), np.inf
    for block, z in hinges.scan(A):
        key = np.abs(z) if rng is None else np.abs(z) * rng.random(len(z))
        close = np.flatnonzero(key < limit)
        numbers, keys = np.append(numbers, block[close]), np.append(keys, key[close])
        if len(keys) > count:
            order = np.argpartition(keys, count)
            numbers, keys, limit = numbers[order[:count]], keys[order[:count]], keys[order[count]]
    return np.sort(numbers), float(limit)


def _sketch(hinges: AnyHinges, A: Array, count: int, rng: np.random.Generator) -> Hinges:
    """A model of the sum that is exact near A, and unbiased further away.

    The sum is its tangent plus the cost of each hinge that changes side. Those costs are sampled,
    nearer hinges more often, and reweighted (priority sampling).
    """
    numbers, limit = _nearest(hinges, A, count, rng)
    sample = hinges.take(numbers)
    z = sample.arguments(A)
    flip = np.where(z > 0, -1.0, 1.0)
    weights = sample.weights * np.maximum(1, np.abs(z) / max(limit, 1e-300))
    changes = Hinges(sample.map.scaled(flip), flip * sample.offset, weights)
    return Hinges.stack([changes, Hinges.single(*hinges.sweep(A)[1:])])


def _between(first: Any, second: Any, t: float) -> Any:
    if isinstance(first, dict):
        return {key: _between(first[key], second[key], t) for key in first if key in second}
    return None if first is None or second is None else first + t * (second - first)


def _line_search(
    model: Screenable, point: Point, value: float, other: Point
) -> tuple[Point, float]:
    """The best point on a segment. Both ends are feasible, so all of it is."""

    def along(root: float) -> float:
        return model._value(_between(point, other, root**2))

    options = {"xatol": 0.03, "maxiter": 10}
    found = optimize.minimize_scalar(along, bounds=(0, 1), method="bounded", options=options)
    value, root = min((value, 0.0), (along(1.0), 1.0), (found.fun, found.x))
    return _between(point, other, root**2), value


class ScreeningSolver:
    """The "SCREENING" solver, for a `MetricProblem` with `Hinge` or `Push` terms.

    L-BFGS on smoothed hinges finds the neighbourhood of the optimum. The hinges near their kink
    then go to a restricted problem, and all others become one. That problem lies below the full
    one, so its bound certifies the full objective. Where L-BFGS cannot see every term, sampled
    models close in on the optimum first.
    """

    name = "SCREENING"
    scope = "it solves a MetricProblem that has a Hinge or Push term"

    def supports(self, model: Any) -> bool:
        return bool(getattr(model, "_hinge_sums", None))

    def solve(
        self,
        model: Screenable,
        *,
        tol: float,
        max_iter: int | None,
        time_limit: float | None,
        start: Candidate | None,
    ) -> Candidate:
        deadline, rng = Deadline.after(time_limit), np.random.default_rng(0)
        sums, (formula, frame, complete) = model._hinge_sums, model._known_part
        B = None if start is None else frame.coordinates(start.answer)
        schedule = [0.02] if B is not None and B.any() else [0.5, 0.1, 0.02]
        if B is None or not B.any():
            B = frame.identity
        for smoothing in schedule:
            B = minimise_smoothed(formula, frame, B, smoothing, 100, deadline)
        point: Point = frame.answer(B)
        value = model._value(point) if complete else np.inf
        # More hinges cost m^2 each in the restricted problem, but save passes over all of them.
        m = max(frame.n_coordinates, 1)
        count, exact = (
            200 + m + complete * min(sum(map(len, sums)) // 1000, 2 * 10**8 // m**2),
            complete,
        )
        smoothing *= complete
        # An empty witness fails at once; with none, the model would solve the problem again.
        dual, failures = Witness(()), 0
        candidate = Candidate(**point, dual=dual)
        for n_iter in range(1, (max_iter or 60) + 1):
            if exact:
                screens = tuple(
                    Screen(
                        point["A"], smoothing * each.margin, _nearest(each, point["A"], count)[0]
                    )
                    for each in sums
                )
                parts = [screen.apply(each) for screen, each in zip(screens, sums, strict=True)]
            else:
                parts = [_sketch(each, point["A"], 2 * count, rng) for each in sums]
            try:
                inner = model._restricted(parts).solve(
                    tol=tol / 3,
                    time_limit=deadline.remaining,
                    check="off",
                    start=Candidate(**point),
                )
            except UnboundedError:
                if count >= max(map(len, sums)):
                    raise
                count *= 2
                continue
            failures += not inner.certificate.worst < 100 * tol
            if failures > 2 or not np.isfinite(inner.objective):
                break
            other = {"A": inner.A, "basis_weights": inner.basis_weights}
            other["variables"] = dict(inner.variables)
            before = value
            if exact:
                dual = ScreenedWitness(inner.dual.multipliers, screens, inner.dual)
                candidate = Candidate(**other, dual=dual, n_iter=n_iter)
                if model._accepts(candidate, tol / 10):
                    break
            if np.isfinite(value):
                point, value = _line_search(model, point, value, other)
            else:
                point, value = other, model._value(other)
            candidate = Candidate(**point, dual=dual, n_iter=n_iter)
            if deadline.passed or exact and model._accepts(candidate, tol):
                break
            if exact:
                count = int(1.5 * count)
            if complete:
                smoothing /= 2
                here: Any = frame.coordinates(point)
                point = frame.answer(
                    minimise_smoothed(formula, frame, here, smoothing, 200, deadline)
                )
                value = model._value(point)
            else:
                exact = before - value <= 10 * tol * abs(value) and not exact
        return candidate
