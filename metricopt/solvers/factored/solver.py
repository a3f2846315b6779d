"""An augmented Lagrangian method on a factor of the matrix. It builds no row of d^2 numbers.

With B = L L' there is nothing to project on, so L-BFGS minimises the sum of the pieces' envelopes.
The objective is lowered by a little of the trace, which leaves the multipliers room to give a bound
(Jansson, Chaykin and Keil, *Rigorous error bounds for the optimal value in semidefinite
programming*).
"""

from collections import deque

import numpy as np

from metricopt._support.checks import Array
from metricopt.forms.composite import Composite
from metricopt.geometry.frame import Frame
from metricopt.solvers.factored.envelopes import Sloped, envelope_of, has_envelope
from metricopt.solvers.protocol import Candidate, Monitor

_MEMORY, _LOOK_EVERY = 12, 8


class _Factor:
    """L, as a vector. It has B's pattern, and holds B's free entries as they are."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.held = frame, np.count_nonzero(~frame.free)

    def square(self, L: Array) -> Array:
        if L.ndim == 1:
            return L * L
        B, root = (L + L.T) / 2, L[: self.held, : self.held]
        B[: self.held, : self.held] = root @ root.T
        return B

    def slope(self, L: Array, S: Array) -> Array:
        """With respect to L, from the slope with respect to B."""
        if L.ndim == 1:
            return 2 * S * L
        result, held = S.copy(), slice(self.held)
        result[held, held] = 2 * S[held, held] @ L[held, held]
        return result

    def root(self, B: Array, floor: float) -> Array:
        """A zero column would stay zero, so each direction gets at least ``floor``."""
        if B.ndim == 1:
            return np.sqrt(B.clip(floor))
        L = B.copy()
        for block in self.frame.blocks:
            values, vectors = np.linalg.eigh(B[np.ix_(block, block)])
            L[np.ix_(block, block)] = (vectors * np.sqrt(values.clip(floor))) @ vectors.T
        return L

    def lowest(self, S: Array) -> float:
        if S.ndim == 1:
            return float(S.min())
        return float(np.linalg.eigvalsh(S[: self.held, : self.held]).min(initial=np.inf))


class _Descent:
    """The iterate: L, the smoothed objective's value and slope there, and L-BFGS's memory."""

    def __init__(self, form: Composite, start: Candidate | None) -> None:
        self.form, self.frame = form, form.units.white_frame
        self.factor, self.identity = _Factor(self.frame), self.frame.identity
        self.envelopes = [envelope_of(p.piece) if p.weight else None for p in form.total.parts]
        pairs = zip(form.total.parts, self.envelopes, strict=True)
        self.active = [(part.weight, each) for part, each in pairs if each]
        self.moves = any(each.moves for _, each in self.active)
        weights = None if start is None else start.answer.get("basis_weights")
        B = None if start is None else self.frame.coordinates(start.A, weights)
        if B is None or not 0 < np.abs(B).max() < np.inf:
            B = self.identity / max(self.factor.held, 1)
        self.B, self.A, self.room, self.size = B, self.frame.matrix(B), 0.0, form.units.level
        self.L = self.factor.root(B, 1e-4 * self.trace / max(self.factor.held, 1))
        self._memory: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)

    @property
    def trace(self) -> float:
        return float(np.vdot(self.B, self.identity))

    def restart(self, softness: float, goal: float) -> None:
        """With new anchors, widths and room, from the same point."""
        objective, A = self.form.objective, self.A
        sizes = [p.weight * p.piece.magnitude(p.piece.value(A)) for p in objective.active]
        sizes = np.nan_to_num(sizes, posinf=0, neginf=0)
        floor = 1e-3 * objective.resolution or 1e-9 * self.size
        self.size = max(abs(np.sum(sizes)), 1e-3 * np.abs(sizes).sum(), floor)
        self.room = goal * self.size / max(self.trace, 1e-3) / 2
        for _, each in self.active:
            each.settle()
            each.soften(A, softness, self.size)
        self._move(self.L, *self._at(self.L))

    def _at(self, L: Array) -> tuple[float, Array, Array, Array]:
        B = self.factor.square(L)
        A, value, G = self.frame.matrix(B), 0.0, 0.0
        for weight, each in self.active:
            own, slope = each.at(A)
            value, G = value + weight * own, G + weight * slope
        value -= self.room * float(np.vdot(B, self.identity))
        return value, self.frame.pull_back(G + 0 * A), B, A

    def _move(self, L: Array, value: float, S: Array, B: Array, A: Array) -> None:
        self.L, self.value, self.S, self.B, self.A = L, value, S, B, A
        self.gradient = self.factor.slope(L, S - self.room * self.identity)
        for _, each in self.active:
            if isinstance(each, Sloped):
                each.accept()

    def _direction(self) -> Array:
        q, shares = -self.gradient, []
        for s, y, product in reversed(self._memory):
            shares.append(np.vdot(s, q) / product)
            q = q - shares[-1] * y
        if not self._memory:
            return q * 0.1 * (np.linalg.norm(self.L) or 1.0) / np.linalg.norm(q).clip(1e-300)
        _, y, product = self._memory[-1]
        q = q * (product / np.vdot(y, y))
        for (s, y, product), share in zip(self._memory, reversed(shares), strict=True):
            q += (share - np.vdot(y, q) / product) * s
        return q

    def advance(self) -> bool:
        """One step. False if none lowers the value."""
        direction, length = self._direction(), 1.0
        slope, before = float(np.vdot(direction, self.gradient)), self.gradient
        for _ in range(25):
            L = self.L + length * direction
            trial = self._at(L)
            rise = trial[0] - self.value
            if rise <= 1e-4 * length * slope + 1e-15 * self.size:
                self._move(L, *trial)
                s, y = length * direction, self.gradient - before
                if (product := float(np.vdot(s, y))) > 1e-10 * np.linalg.norm(s) * np.linalg.norm(
                    y
                ):
                    self._memory.append((s, y, product))
                return slope < 0
            best = -slope * length / (2 * (rise - length * slope))
            length *= float(np.clip(np.nan_to_num(best), 0.1, 0.5))
        self._move(self.L, *self._at(self.L))
        stuck = not self._memory
        self._memory.clear()
        return not stuck

    def errors(self) -> tuple[float, float]:
        """As shares of the size: from the envelopes' minimum, and from them to the pieces."""
        tilted, free = self.S - self.room * self.identity, self.frame.free
        defect = max(0.0, self.room - self.factor.lowest(self.S)) * max(self.trace, 1e-3)
        inner = defect + abs(np.vdot(tilted, self.B))
        if free.any():
            inner += np.linalg.norm(self.S[free]) * max(np.linalg.norm(self.B[free]), 1e-3)
        outer = sum(abs(weight) * each.shortfall(self.A) for weight, each in self.active)
        return float(inner / self.size), outer / self.size

    def widen(self, share: float) -> None:
        """Give every direction a start again."""
        self.L = self.factor.root(self.B, share * self.trace / max(self.factor.held, 1))
        self._memory.clear()

    def candidate(self, n_iter: int) -> Candidate:
        pairs = zip(self.form.total.parts, self.envelopes, strict=True)
        found = (each.multipliers(self.A) if each else part.piece.neutral() for part, each in pairs)
        dual = self.form.evidence(np.concatenate([[], *found]))
        return Candidate(**self.frame.answer(self.B), dual=dual, n_iter=n_iter)


class FactoredSolver:
    """The "FACTORED" solver, for a composed problem whose terms have pieces, gradients or proxes."""

    name = "FACTORED"
    scope = (
        "it solves a composed problem whose terms are built in or have a gradient or a prox, under "
        "distance bounds and comparisons of smooth terms"
    )

    def accepts(self, form: object) -> bool:
        return (
            isinstance(form, Composite)
            and all(has_envelope(part.piece) for part in form.total.parts)
            and form.frame.order > 0
        )

    def cost(self, form: Composite) -> float:
        d, rows = form.cone.d, form.total.n_multipliers
        steps = 300 if form.total.smooth else 3000
        return steps * (3e-4 + (6 * rows * d**2 + 16 * d**3) / 3e10)

    def solve(self, form: Composite, monitor: Monitor) -> Candidate:
        with np.errstate(all="ignore"):
            try:
                return _descend(_Descent(form, monitor.start), monitor)
            except np.linalg.LinAlgError:
                return Candidate(status="diverged")


def _descend(descent: _Descent, monitor: Monitor) -> Candidate:
    goal, softness, last, since = monitor.tol / 3, 0.5, np.inf, 0
    descent.restart(softness, goal)
    n_iter, asked = 0, 0
    for n_iter in monitor.iterations(20_000 if monitor.last_resort else 5000):
        moved, since = descent.advance(), since + 1
        monitor.report(n_iter, lambda: descent.candidate(0))
        if moved and since % _LOOK_EVERY:
            continue
        if not np.abs(descent.B).max() < 1e30 or not np.isfinite(descent.value):
            break
        inner, outer = descent.errors()
        if max(inner, outer) <= goal / 2 or not moved:
            candidate, asked = descent.candidate(n_iter), asked + 1
            if monitor.certifies(candidate) or asked > 6:
                return candidate
            goal /= 3
        elif inner > max(outer, goal / 2) and since < 200:
            continue
        if inner <= outer and outer > 0.5 * last:
            softness = max(softness / 2, 1e-4)
        last, since = outer, 0
        descent.restart(softness, goal)
    return descent.candidate(n_iter)
