"""An augmented Lagrangian method on a factor of the matrix. It builds no row of d^2 numbers."""

import os

import numpy as np

from metricopt._support.checks import Array
from metricopt.forms.composite import Composite
from metricopt.solvers.factored.blocks import Factor, Free, Point, blocks_of
from metricopt.solvers.factored.descent import Descent
from metricopt.solvers.factored.objective import Smoothed, has_envelope
from metricopt.solvers.protocol import Candidate, Monitor

E = lambda k, v: float(os.environ.get(k, v))
_INNER, _SOFT, _ROUND, _V, _PROG, _MINSOFT = (
    E("INNER", 1),
    E("SOFT", 0.5),
    E("ROUND", 50),
    E("V", 0),
    E("PROG", 0.5),
    E("MINSOFT", 1e-4),
)


class _Run:
    """Rounds of descent. Between them the anchors move, and at times the spectrum is looked at."""

    def __init__(self, form: Composite, start: Candidate | None, tol: float) -> None:
        self.form, self.frame, self.goal = form, form.units.white_frame, tol
        self.size, self.softness, self.outer = form.units.level, _SOFT, np.inf
        frame, blocks = self.frame, blocks_of(self.frame)
        self.objective = Smoothed(form, blocks)
        B = None if start is None else frame.coordinates(start.A, start.answer.get("basis_weights"))
        cold = B is None or not 0 < np.abs(B).max() < np.inf
        even = frame.identity / max(frame.identity.sum(), 1)
        self.full_rank = form.total.needs_full_rank
        B = even if cold else B + 1e-6 * self.full_rank * np.vdot(B, frame.identity) * even
        point = Point(blocks, [block.root(block.part_of(B)) for block in blocks])
        self.descent = Descent(self.objective, point)
        self.objective.at(point)
        self.restart(rough=cold)
        slopes = self.objective.slopes(point)
        if cold and not self.full_rank and form.ridge is None:
            each = zip(point.each, slopes, strict=True)
            parts = [b.narrowed(x, S) if isinstance(b, Factor) else x for (b, x), S in each]
            self.descent.move(Point(blocks, parts))
            slopes = self.objective.slopes(self.descent.point)
        self.tune(slopes)

    def restart(self, rough: bool = False) -> None:
        """With new widths and room, from the same point."""
        descent, point, objective = self.descent, self.descent.point, self.objective
        sizes = objective.magnitudes(point)
        floor = 1e-3 * self.form.objective.resolution or 1e-9 * self.form.units.level
        floor = max(floor, self.size * (1.0 if rough else 0.3))
        self.size = max(abs(sizes.sum()), 1e-3 * np.abs(sizes).sum(), floor)
        descent.trace, descent.noise = max(point.trace, 1e-3), 1e-15 * self.size
        descent.room = 0.0 if self.curved else 0.4 * self.goal * self.size / descent.trace
        objective.soften(point, self.softness, self.size)
        descent.move(point)
        for block, x in point.each:
            block.adapt(x)

    @property
    def curved(self) -> bool:
        """Whether some piece takes up any slope, so that the gap is of second order."""
        return (
            self.form.ridge is not None
            or bool(self.form.objective.log_weight)
            and self.frame.is_square
        )

    def tune(self, slopes: list[Array]) -> None:
        descent = self.descent
        descent.calibrate(slopes)
        if self.full_rank:
            descent.move(descent.point)
        else:
            descent.revise(slopes, 0.1 * self.goal * self.size / descent.trace)
        for block, x in descent.point.each:
            block.adapt(x)

    def inner(self, slopes: list[Array]) -> float:
        """The share of the size by which the multipliers' bound lies below their minorant."""
        point, form, frame = self.descent.point, self.form, self.frame
        each = list(zip(point.each, slopes, strict=True))
        if form.ridge is not None:
            S = np.zeros_like(frame.identity)
            for (block, _), own in each:
                block.put(S, own)
            weights = frame.dual_basis**2 if frame.pattern is None else None
            G = (
                frame.dual_basis @ S @ frame.dual_basis.T
                if weights is None
                else np.diag(frame.dual_basis @ (S / weights.sum(axis=0)))
            )
            return form.ridge.gain(point.A, G) / self.size
        if self.curved:
            w, total = form.objective.log_weight, 0.0
            for (_, x), S in each:
                t = (np.linalg.eigvalsh(x.T @ S @ x) if x.ndim == 2 else S * x * x) / w
                total += w * (t - np.log1p(t.clip(-1))).sum()
            return float(total / self.size)
        total, lowest = 0.0, np.inf
        for (block, x), S in each:
            if isinstance(block, Free):
                total += 10 * np.linalg.norm(S) * max(np.linalg.norm(x), 0.03)
            else:
                total += abs(np.vdot(x, block.chain(S, x))) / 2
                lowest = min(lowest, np.linalg.eigvalsh(S)[0] if S.ndim == 2 else S.min())
        return float((total + 3 * max(-lowest, 0) * self.descent.trace) / self.size)

    @property
    def patience(self) -> int:
        """The iterations that cost about as much as two looks at the spectrum."""
        shapes = [x.shape for block, x in self.descent.point.each if isinstance(block, Factor)]
        return int(max((4 * m / max(r, 8) * min(1, m / 200) for m, r in shapes), default=0)) + 10

    def candidate(self, n_iter: int) -> Candidate:
        point = self.descent.point
        answer = self.frame.answer(point.coordinates(self.frame))
        return Candidate(**answer, dual=self.objective.evidence(point), n_iter=n_iter)


class FactoredSolver:
    """The "FACTORED" solver, for composed problems whose terms have pieces, gradients or proxes."""

    name = "FACTORED"
    scope = "it solves a composed problem whose terms are built in, or have a gradient or a prox"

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
                return _descend(_Run(form, monitor.start, monitor.tol), monitor)
            except np.linalg.LinAlgError:
                return Candidate(status="diverged")


def _descend(run: _Run, monitor: Monitor) -> Candidate:
    descent, objective = run.descent, run.objective
    n_iter, asked, since, looked, wanted = 0, 0, 0, 0, run.goal
    for n_iter in monitor.iterations(20_000 if monitor.last_resort else 5000):
        moved, since, looked = descent.advance(), since + 1, looked + 1
        monitor.report(n_iter, lambda: run.candidate(0))
        if moved and since % 2:
            continue
        if not descent.point.trace < 1e30 or not np.isfinite(descent.value):
            break
        steep, outer = (
            descent.stationarity / run.size,
            objective.shortfall(descent.point) / run.size,
        )
        solved = steep <= max(_INNER * outer, wanted) or not moved
        due = looked >= run.patience
        if not solved and since < _ROUND and (objective.is_anchored or not due):
            continue
        close = solved and outer <= 0.5 * run.goal
        inner = np.nan
        if close or due:
            slopes, looked = objective.slopes(descent.point), 0
            inner = run.inner(slopes) if close or run.curved else np.inf
            candidate = run.candidate(n_iter) if inner + outer <= run.goal or not moved else None
            if candidate:
                objective.settle(descent.point)
                if objective.missed <= 0.3 * run.goal * run.size:
                    asked += 1
                    if _V:
                        print("ask", monitor.judge(candidate, monitor.tol).residuals)
                    if monitor.certifies(candidate) or asked > 6:
                        return candidate
                    run.goal /= 2
                descent.move(descent.point)
            else:
                run.tune(slopes)
            wanted = min(wanted, steep / 2) if close else wanted
        if _V:
            print(
                n_iter,
                f"{descent.value:.7g} size {run.size:.3g} steep {steep:.1e} outer {outer:.1e} inner {inner:.1e} soft {run.softness:.1e} missed {objective.missed / run.size:.1e}",
                [(x.shape, f"{b.damping:.1e} {b.bend:.1e}") for b, x in descent.point.each],
                f"tr {descent.trace:.2e}",
                [len(e.kept) for e in objective._all if hasattr(e, "kept")],
            )
        if (
            solved
            and not close
            and outer > _PROG * run.outer
            and objective.missed < outer * run.size
        ):
            run.softness = max(run.softness / 2, _MINSOFT)
        run.outer, since = outer, 0
        objective.settle(descent.point)
        run.restart()
    return run.candidate(n_iter)
