"""A dense interior-point method for problems made of the library's own terms.

With multipliers eliminated, a hinge w [z]+ under a log barrier of weight mu is a smooth function
of z, and a constraint is a hinge of large weight. So any positive definite start is feasible, and
each step is one m x m Cholesky solve, m being the number of free entries of A, however many pairs
there are. The Hessian is the primal-dual one; the line search is on the primal barrier function.
"""

from typing import Any, Protocol

import numpy as np
from scipy import linalg

from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt._support.parallel import Deadline
from metricopt.certificates.witness import LagrangeWitness
from metricopt.solvers.cones import cone_of
from metricopt.solvers.protocol import Candidate
from metricopt.terms.formula import Formula
from metricopt.terms.hinges import Hinges
from metricopt.terms.structures import Frame


class Explicit(Protocol):
    """A composed problem in NumPy."""

    formula: Formula
    constraints: list[Hinges]
    frame: Frame


def _split(z: Array, w: Array, mu: float) -> tuple[Array, Array]:
    """The slacks s = xi - z and xi that minimise w xi - mu log(xi) - mu log(xi - z)."""
    c, size = mu / w, np.abs(z)
    small = c + 2 * c * c / (np.sqrt(size * size + 4 * c * c) + size)
    return small + np.maximum(-z, 0), small + np.maximum(z, 0)


class _Path:
    """The iterate: B and its dual Z, the hinges' multipliers, and the barrier weight."""

    def __init__(self, problem: Explicit, start: Candidate | None) -> None:
        self.formula, self.frame = formula, frame = problem.formula, problem.frame
        self.cone = cone = cone_of(frame)
        n_rows = sum(map(len, (*formula.hinges, *problem.constraints)))
        m, n_smooth = len(cone.i), sum(len(part.map) for part in formula.smooth)
        require_memory(
            24.0 * m * (m + n_rows + n_smooth),
            f"BARRIER on {len(frame.basis)} features and {n_rows + n_smooth:,} distances",
            'Use structure="diagonal", fewer features or pairs, or solver="SCREENING".',
        )
        rows = [*(hinges.listed for hinges in formula.hinges), *problem.constraints]
        self.cuts = np.cumsum([len(each) for each in rows], dtype=int)
        self.F = np.vstack([np.empty((0, m)), *(cone.features(each.map) for each in rows)])
        self.offset = np.concatenate([[], *(each.offset for each in rows)])
        self.w = np.concatenate([[], *(each.weights for each in rows)]).clip(1e-100)
        self.hard = np.arange(n_rows) >= sum(map(len, formula.hinges))
        self.c = cone.pack(frame.pull_back(formula.linear))
        # The cone's barrier counts about as much as the hinges', or steps jam against its boundary.
        self.share = max(1.0, n_rows / (2 * cone.order))
        self.nu = 2 * n_rows + self.share * cone.order

        B = cone.identity / cone.order
        warm = None if start is None else frame.coordinates(start.answer)
        if warm is not None and np.vdot(warm, cone.identity) > 0:
            B = warm + 2e-2 * np.vdot(warm, cone.identity) * B
        else:
            warm = None
        self.B = B
        self.size = max(abs(self.objective()), 1e-3 * formula.level) or 1.0
        spans = np.abs(self.F[self.hard]) @ cone.entries(B).clip(0) + np.abs(self.offset[self.hard])
        self.w[self.hard] = 1e3 * self.size / np.where(spans > 0, spans, 1)
        self.restart((1.0 if warm is None else 3e-2) * self.size / self.nu)

    @property
    def barrier(self) -> float:
        """The weight of -log det B."""
        return self.share * self.mu + self.formula.log_weight

    def restart(self, mu: float) -> None:
        self.mu = mu
        s, xi = _split(self.arguments(self.B), self.w, self.mu)
        self.alpha = np.where(self.hard, np.minimum(self.w / 2, self.mu / (s + xi)), self.mu / s)
        self.Z = self.barrier * self.cone.inverse(self.B)
        self.slopes = self.alpha

    def arguments(self, B: Array) -> Array:
        return self.F @ self.cone.entries(B) + self.offset

    def smooth_value(self, B: Array) -> float:
        if not self.formula.smooth:
            return 0.0
        A = self.frame.matrix(B)
        return sum(part.value(A) for part in self.formula.smooth)

    def objective(self) -> float:
        return self.formula.value(self.frame.matrix(self.B))

    def direction(self, s: Array, xi: Array, inverse: Array) -> tuple[Array, Array, float]:
        """Newton's step, each hinge's curvature, and the decrease that the step predicts."""
        cone, mu = self.cone, self.mu
        curvature = 1 / (s / self.alpha + xi / np.maximum(self.w - self.alpha, 1e-16 * self.w))
        # The mu tr(B) term keeps B finite where nothing else limits it.
        gradient = self.c + (mu / s) @ self.F
        gradient += cone.pack(mu * cone.identity - self.barrier * inverse)
        roots = [self.F * np.sqrt(curvature)[:, None]]
        for part in self.formula.smooth:
            A = self.frame.matrix(self.B)
            gradient += cone.pack(self.frame.pull_back(part.map.adjoint(part.slopes(A)[1])))
            roots.append(cone.features(part.curvature(A)))
        root = np.vstack(roots) if len(roots) > 1 else roots[0]
        H = root.T @ root
        cone.add_hessian(H, inverse, self.Z)
        for jitter in (1e-15, 1e-12, 1e-9):
            H.flat[:: len(H) + 1] *= 1 + jitter
            factor, failed = linalg.lapack.dpotrf(H.T, lower=1, clean=0)
            if not failed:
                step = -linalg.cho_solve((factor, True), gradient, check_finite=False)
                return step, curvature, float(-gradient @ step)
        raise linalg.LinAlgError

    def advance(self) -> tuple[float, float]:
        """Take one step. Returns its length and its predicted decrease."""
        cone, mu, B = self.cone, self.mu, self.B
        z, inverse = self.arguments(B), cone.inverse(B)
        s, xi = _split(z, self.w, mu)
        step, curvature, decrease = self.direction(s, xi, inverse)
        change, dz = cone.unpack(step), self.F @ step
        spectrum, barrier = cone.relative_spectrum(B, change), self.barrier
        slope, smooth = self.c @ step + mu * np.vdot(cone.identity, change), self.smooth_value(B)

        def rise(t: float) -> float:
            new_s, new_xi = _split(z + t * dz, self.w, mu)
            hinges = self.w @ (new_xi - xi) - mu * np.log(new_s / s * new_xi / xi).sum()
            curved = self.smooth_value(B + t * change) - smooth
            return t * slope + hinges + curved - barrier * np.log1p(t * spectrum).sum()

        t = _inside(spectrum)
        while t > 1e-12 and not rise(t) <= 1e-14 * self.size - 1e-2 * t * decrease:
            t *= 0.6
        self.B = B + t * change
        self.slopes = mu / s + curvature * dz
        self.alpha = np.clip(self.slopes, 0.02 * self.alpha, self.w - 0.02 * (self.w - self.alpha))
        dZ = barrier * inverse - cone.product(inverse, change, self.Z) - self.Z
        self.Z = self.Z + _inside(cone.relative_spectrum(self.Z, dZ)) * dZ
        return t, decrease

    def candidate(self, n_constraints: int, n_iter: int, status: str = "") -> Candidate:
        slopes = tuple(np.split(self.slopes.clip(0), self.cuts)[:-1])
        multipliers = [each.squeeze() for each in slopes[len(slopes) - n_constraints :]]
        point = self.frame.answer(self.B)
        dual = LagrangeWitness(tuple(multipliers), point, slopes)
        return Candidate(**point, dual=dual, n_iter=n_iter, status=status)


def _inside(spectrum: Array) -> float:
    """The longest step, up to one, that stays well inside the cone."""
    return float(0.95 / max(0.95, -spectrum.min()))


class BarrierSolver:
    """The "BARRIER" solver, for a `MetricProblem` of built-in terms and linear inequalities."""

    name = "BARRIER"
    scope = (
        "it solves a MetricProblem of built-in terms other than RowSparsity, under linear "
        "inequalities and DistanceBounds"
    )

    def supports(self, model: Any) -> bool:
        return getattr(model, "_explicit", None) is not None

    def solve(
        self,
        model: Any,
        *,
        tol: float,
        max_iter: int | None,
        time_limit: float | None,
        start: Candidate | None,
    ) -> Candidate:
        problem: Explicit = model._explicit
        deadline, count = Deadline.after(time_limit), len(problem.constraints)
        path = _Path(problem, start)
        goal, accepted, status, raises, restarts = tol / 100, None, "", 0, 0
        floor = 1e-3 * problem.formula.resolution or 1e-9 * path.size
        for n_iter in range(1, (max_iter or 300) + 1):
            try:
                length, decrease = path.advance()
            except linalg.LinAlgError:
                break
            if np.abs(path.B).max() > 1e15:
                status = "unbounded"
                break
            gap = path.mu * path.nu
            if length < 0.05 and decrease > 10 * gap and restarts < 4:  # Too far from the path.
                path.restart(10 * path.mu)
                restarts += 1
                continue
            centred = decrease <= 0.3 * gap or length < 1e-8
            if centred or gap < tol * path.size:
                path.size = max(abs(path.objective()), floor)
            if max(gap, decrease) <= goal * path.size:
                candidate = path.candidate(count, n_iter)
                if model._accepts(candidate, goal):
                    return candidate
                accepted = candidate if model._accepts(candidate, tol) else accepted
                # The multipliers are only feasible very near the central path.
                centred = decrease <= path.mu or length < 1e-8
            saturated = path.hard & (path.alpha > 0.9 * path.w)
            if centred and saturated.any():
                path.w[path.hard] *= 100
                if (raises := raises + 1) > 5:
                    status = "infeasible"
                    break
            elif centred:
                path.mu *= 0.1 if length > 0.9 else 0.25
            if deadline.passed or gap < 1e-6 * goal * path.size:
                break
        return accepted or path.candidate(count, n_iter, status)
