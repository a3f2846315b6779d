"""The finisher that blends the metric's SVR with the views', by `BlendQP` on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.parallel import one_blas_thread
from metricopt.geometry.landmarks import AnyKernel
from metricopt.learning.blend import METRIC, Blend, HeldOut, ViewSVR
from metricopt.learning.block_loss import mapped, thin_factor
from metricopt.learning.cells import FEW_ROWS
from metricopt.learning.final_fit import FittedSVR
from metricopt.learning.finishing import ShapedSVR
from metricopt.learning.held_out import Folds
from metricopt.learning.level_choice import ChosenLevel, is_near_tie
from metricopt.learning.levels import Member
from metricopt.learning.orchestrator import Aggregate, Resampler
from metricopt.learning.solver_choice import fastest
from metricopt.learning.training import Training
from metricopt.learning.view_fit import ViewFit, mean_fit
from metricopt.learning.warp import Warps
from metricopt.models.blend_qp import BlendQP, BlendSolution

_PULL = 10.0  # Towards equal weights, as a number of rows.
_LEAST_WEIGHT = 0.04
_QUICK_ROWS = 280
_CALM = 5.0  # A row counts half at this many times the mean squared error.


@dataclass(frozen=True, eq=False)
class MetricFit:
    """A metric, a kernel and C, with the methods of a `ViewFit`."""

    A: Array
    kernel: AnyKernel
    C: float
    centre: Array

    def embedded(self, X: Array) -> Array:
        return mapped(X - self.centre, thin_factor(self.A))

    def matrix(self, spread: Array) -> Array:
        return self.A


Fits = Sequence[ViewFit | MetricFit]


@dataclass(frozen=True, eq=False)
class Blender:
    """``folds`` draws each member's validation rows again, with all the rows that it could see."""

    metric: ShapedSVR
    folds: Resampler
    warps: Warps

    def finish(self, aggregate: Aggregate, data: Training) -> Blend | FittedSVR:
        if not isinstance(aggregate, ChosenLevel):
            return self.metric.finish(aggregate, data)
        data = replace(data, solvers=replace(data.solvers, svr=fastest(data.solvers.svr)))
        members, scaler = aggregate.members, self.metric.final.scaler
        # On many rows, what the members saw of them hardly matters.
        many = len(data.y) > FEW_ROWS and not data.splits and data.X_val is None
        svr = self.metric.finish(aggregate, data, leave_out=many)
        own = [self._in_final_kernel(member, svr) for member in members]
        if many:
            folds, residuals = Folds.leaving_out(data, svr.left_out), svr.residuals
        else:
            folds = Folds.of(data, [self.folds.draw(data, k) for k in range(len(members))])
            residuals = _held_out(own, folds)
        y = folds.y.reshape(len(folds.y), -1)
        predicted, views = {METRIC: y - np.asarray(residuals).reshape(y.shape)}, {}
        warped = folds.with_targets(self.warps)
        rows = replace(data, y=self.warps(data.y.reshape(len(data.y), -1)))
        for name, (fits, mean) in self._candidates(members, own, svr, warped).items():
            if data.deadline.passed:
                break
            svrs, residuals = self._fitted(fits, mean, rows, warped, svr if many else None)
            z = warped.y - residuals
            views[name] = ViewSVR(svrs, self.warps, self.warps.corrections(y, z, folds.weights))
            predicted[name] = self.warps.inverse(z + views[name].shifts)
        scale = np.sqrt(folds.weights)[:, None] / scaler.y_scale
        weights, solution = weigh({name: (p - y) * scale for name, p in predicted.items()})
        blended = np.sum([weights[name] * each for name, each in predicted.items()], axis=0)
        views = {name: view for name, view in views.items() if weights[name]}
        return Blend(
            svr, views, weights, solution, HeldOut(folds.X, y, folds.weights, blended, folds)
        )

    def _in_final_kernel(self, member: Member, svr: FittedSVR) -> MetricFit:
        """The final SVR, had it this member's metric, on the columns that stayed."""
        scaler, used = self.metric.final.scaler, np.diag(svr.A) > 0
        A = member.get_mahalanobis_matrix() * np.outer(used, used)
        # It may have dropped one of them in favour of a collinear column that did not stay.
        A += np.diag(np.diag(svr.A) * (np.diag(A) == 0))
        own, final = (np.trace(scaler.to_scaled(each)) for each in (A, svr.A))
        return MetricFit(A * final / (own or 1.0), svr.kernel, svr.C, scaler.offset)

    def _candidates(
        self, members: Sequence[Member], own: list[MetricFit], svr: FittedSVR, folds: Folds
    ) -> dict[str, tuple[Fits, ViewFit | MetricFit]]:
        """For each view that all members have, their fits and the mean of those."""
        views = [getattr(member, "views", {}) for member in members]
        names = [name for name in views[0] if all(name in each for each in views)]
        found = self._narrowed({name: [each[name] for each in views] for name in names}, svr, folds)
        candidates: dict[str, tuple[Fits, ViewFit | MetricFit]]
        candidates = {name: (fits, mean_fit(fits)) for name, fits in found.items()}
        if found and any(self.warps.warps):
            candidates["warped"] = own, replace(own[0], A=svr.A)
        return candidates

    def _narrowed(
        self, views: dict[str, list[ViewFit]], svr: FittedSVR, folds: Folds
    ) -> dict[str, list[ViewFit]]:
        """Without the features that the metric removed, unless that is plainly worse."""
        removed = (np.diag(svr.A) == 0) & (self.metric.final.scaler.spread > 0)
        fewer = {name: [fit.without(removed) for fit in fits] for name, fits in views.items()}
        if self.metric.setup.shaped or not views or not removed.any():
            return fewer

        def squares(views: dict[str, list[ViewFit]]) -> Array:
            residuals = [_held_out(fits, quick) for fits in views.values()]
            return quick.weights * (np.mean(residuals, axis=0) ** 2).sum(axis=1)

        quick = folds.smaller(_QUICK_ROWS, len(next(iter(views.values()))))
        return fewer if is_near_tie(squares(fewer) - squares(views)) else views

    def _fitted(
        self,
        fits: Fits,
        mean: ViewFit | MetricFit,
        data: Training,
        folds: Folds,
        like: FittedSVR | None,
    ) -> tuple[list[FittedSVR], Array]:
        """SVRs on all rows, one for each member where that is cheap; and held-out residuals.

        With ``like``, the rows left out are that SVR's.
        """
        final = replace(self.metric.final, epsilon=0.0)
        if like:
            final = replace(final, n_landmarks=like.n_landmarks)
        leave_out = bool(like) or folds.leaves_out and final.landmarks(data) is None
        svrs = [
            final.fit(fit.matrix(final.scaler.spread), fit.kernel, fit.C, data, leave_out)
            for fit in (fits if len(data.y) <= FEW_ROWS else [mean])
        ]
        if like:
            return svrs, np.asarray(svrs[0].residuals)
        if leave_out:
            return svrs, folds.joined([folds.among(k, s.residuals) for k, s in enumerate(svrs)])
        return svrs, _held_out(fits, folds)


def _held_out(fits: Fits, folds: Folds) -> Array:
    with one_blas_thread():
        found = [folds.residuals(k, fit.kernel, fit.embedded, fit.C) for k, fit in enumerate(fits)]
    return folds.joined(found)


def weigh(errors: dict[str, Array]) -> tuple[dict[str, float], BlendSolution | None]:
    """A part of little weight is not worth its time, so the rest are weighed again without it."""
    kept, solution, found = list(errors), None, np.ones(1)
    # A few rows that every part gets badly wrong would otherwise choose the weights.
    squares = np.mean([(each**2).sum(axis=1) for each in errors.values()], axis=0)
    shares = 1 / np.sqrt(1 + squares / (_CALM * squares.mean() or 1.0))[:, None]
    while len(kept) > 1:
        R = np.column_stack([(shares * errors[name]).ravel() for name in kept])
        solution = BlendQP(R, _PULL * (R * R).mean(axis=0).min() / len(shares)).solve()
        if (found := solution.weights).min() >= _LEAST_WEIGHT:
            break
        del kept[found.argmin()]
        found = np.ones(1)
    return dict.fromkeys(errors, 0.0) | dict(zip(kept, found.tolist(), strict=True)), solution
