"""The finisher that blends the metric's SVR with the views', by `BlendQP` on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.parallel import one_blas_thread
from metricopt.geometry.psd import factor
from metricopt.learning.final_fit import LEFT_OUT_ROWS, FittedSVR, fit_svr, landmark_count
from metricopt.learning.finishing import ShapedSVR
from metricopt.learning.held_out import Folds
from metricopt.learning.level_choice import ChosenLevel
from metricopt.learning.levels import Member
from metricopt.learning.orchestrator import Aggregate, Resampler
from metricopt.learning.solver_choice import fastest
from metricopt.learning.training import Training
from metricopt.learning.view_fit import ViewFit, mean_fit
from metricopt.learning.warp import Warps
from metricopt.models.blend_qp import BlendQP, BlendSolution

METRIC = "metric"
_PULL = 10.0  # Towards equal weights, as a number of rows.
_LEAST_WEIGHT = 0.04


@dataclass(frozen=True, eq=False)
class ViewSVR:
    """The mean of some SVRs on a view. They predict warped targets, which ``shifts`` correct."""

    svrs: list[FittedSVR]
    warps: Warps
    shifts: Array

    def predict(self, X: Array) -> Array:
        mean = np.mean([svr.predict(X) for svr in self.svrs], axis=0)
        return self.warps.inverse(mean.reshape(len(X), -1) + self.shifts)


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Some rows, and their predictions by a blend that never saw their targets."""

    X: Array
    y: Array
    weights: Array
    predicted: Array
    folds: Folds


@dataclass(frozen=True, eq=False)
class Blend:
    """``weights`` has the share of ``svr`` under "metric", and each view's under its name."""

    svr: FittedSVR
    views: dict[str, ViewSVR]
    weights: dict[str, float]
    solution: BlendSolution | None = None
    held_out: HeldOut | None = None  # Only while fitting.

    @property
    def svrs(self) -> list[FittedSVR]:
        return [self.svr, *(svr for view in self.views.values() for svr in view.svrs)]

    def predict(self, X: Array) -> Array:
        """With a column for each target."""
        parts: dict[str, FittedSVR | ViewSVR] = {METRIC: self.svr, **self.views}
        used = [(weight, parts[name]) for name, weight in self.weights.items() if weight]
        return np.sum([weight * part.predict(X).reshape(len(X), -1) for weight, part in used], 0)

    def refitted(self, data: Training, n_landmarks: object) -> "Blend":
        """The same kernels and weights, solved on these rows."""
        options: Any = {
            "solver": fastest(data.solvers.svr),
            "n_landmarks": landmark_count(n_landmarks, len(data.y)),
            "sample_weight": data.weights,
            "n_jobs": data.n_jobs,
        }

        def again(svr: FittedSVR, y: Array) -> FittedSVR:
            settings = svr.A, svr.kernel, svr.C, svr.epsilon
            return fit_svr(data.X, y, *settings, rng=data.rng(5), **options)

        y = data.y.reshape(len(data.y), -1)
        views = {
            name: replace(view, svrs=[again(svr, view.warps(y)) for svr in view.svrs])
            for name, view in self.views.items()
        }
        return replace(self, svr=again(self.svr, data.y), views=views)

    def uses(self) -> Array:
        """A mask of the features that predictions depend on."""
        used = (np.diag(self.svr.A) > 0) & bool(self.weights[METRIC])
        return np.any([used, *(np.diag(svr.A) > 0 for svr in self.svrs[1:])], axis=0)


@dataclass(frozen=True, eq=False)
class Blender:
    """``folds`` draws each member's validation rows again, with all the rows that it could see."""

    metric: ShapedSVR
    folds: Resampler
    warps: Warps

    def finish(self, aggregate: Aggregate, data: Training) -> Blend | FittedSVR:
        if not isinstance(aggregate, ChosenLevel):
            return self.metric.finish(aggregate, data)
        members = aggregate.members
        # On many rows, what the members saw of them hardly matters.
        many = len(data.y) > LEFT_OUT_ROWS and not data.splits and data.X_val is None
        svr = self.metric.finish(aggregate, data, leave_out=many)
        if many:
            folds = Folds.leaving_out(data, svr.left_out)
        else:
            folds = Folds.of(data, [self.folds.draw(data, k) for k in range(len(members))])
        y = folds.y.reshape(len(folds.y), -1)
        with one_blas_thread():
            residuals = svr.residuals if many else self._of_members(members, folds)
        predicted = {METRIC: y - np.reshape(residuals, y.shape)}
        views = {}
        warped = replace(data, y=self.warps(data.y.reshape(len(data.y), -1)))
        warped_folds = folds.with_targets(self.warps)
        for name, fits in self._fits(members, svr.A, warped_folds).items():
            if data.deadline.passed:
                break
            svrs, residuals = self._view(fits, warped, warped_folds, many, svr.n_landmarks)
            z = warped_folds.y - residuals
            views[name] = ViewSVR(svrs, self.warps, self.warps.corrections(y, z, folds.weights))
            predicted[name] = self.warps.inverse(z + views[name].shifts)
        scale = np.sqrt(folds.weights)[:, None] / self.metric.final.scaler.y_scale
        weights, solution = _weigh({name: (p - y) * scale for name, p in predicted.items()})
        blended = np.sum([weights[name] * each for name, each in predicted.items()], axis=0)
        views = {name: view for name, view in views.items() if weights[name]}
        held_out = HeldOut(folds.X, y, folds.weights, blended, folds)
        return Blend(svr, views, weights, solution, held_out)

    def _of_members(self, members: Sequence[Member], folds: Folds) -> Array:
        kernel, centre, found = self.metric.setup.kernel, self.metric.final.scaler.offset, []
        for k, member in enumerate(members):
            L = factor(member.get_mahalanobis_matrix())
            L = L[L.any(axis=1)]
            found.append(folds.residuals(k, kernel, lambda X, L=L: (X - centre) @ L.T, member.C_))  # type: ignore[misc]
        return folds.joined(found)

    def _fits(self, members: Sequence[Member], A: Array, folds: Folds) -> dict[str, list[ViewFit]]:
        """Without the features that the metric removed, unless that is plainly worse."""
        views = [getattr(member, "views", {}) for member in members]
        found = {
            name: [each[name] for each in views] for name in set(views[0]).intersection(*views)
        }
        found = {name: found[name] for name in views[0] if name in found}
        removed = np.diag(A) == 0
        fewer = {name: [fit.without(removed) for fit in fits] for name, fits in found.items()}
        if self.metric.setup.shaped or not found or not (removed & self._varies).any():
            return fewer
        quick = folds.smaller(300, len(members))

        def squares(views: dict[str, list[ViewFit]]) -> Array:
            with one_blas_thread():
                residuals = [self._of_fits(fits, quick) for fits in views.values()]
            return quick.weights * (np.mean(residuals, axis=0) ** 2).sum(axis=1)

        behind = squares(fewer) - squares(found)
        return fewer if behind.mean() <= 0.5 * behind.std() / len(behind) ** 0.5 else found

    @property
    def _varies(self) -> Array:
        return self.metric.final.scaler.spread > 0

    def _of_fits(self, fits: list[ViewFit], folds: Folds) -> Array:
        each = enumerate(fits)
        return folds.joined([folds.residuals(k, f.kernel, f.embedded, f.C) for k, f in each])

    def _view(
        self, fits: list[ViewFit], data: Training, folds: Folds, many: bool, n_landmarks: int | None
    ) -> tuple[list[FittedSVR], Array]:
        """Its SVRs on all rows, and held-out residuals. Where they are cheap, one for each member."""
        final = replace(self.metric.final, epsilon=0.0)
        data = replace(data, solvers=replace(data.solvers, svr=fastest(data.solvers.svr)))
        if many:  # Whatever time is left, so that the same rows are left out.
            final = replace(final, n_landmarks=n_landmarks)
        chosen = fits if len(data.y) <= LEFT_OUT_ROWS else [mean_fit(fits)]
        leave_out = many or folds.leaves_out and final.landmarks(data) is None
        svrs = [
            final.fit(fit.matrix(final.scaler.spread), fit.kernel, fit.C, data, leave_out)
            for fit in chosen
        ]
        if many:
            residuals = np.asarray(svrs[0].residuals)
        elif leave_out:
            residuals = folds.joined([folds.among(k, s.residuals) for k, s in enumerate(svrs)])
        else:
            with one_blas_thread():
                residuals = self._of_fits(fits, folds)
        return svrs, residuals


def _weigh(errors: dict[str, Array]) -> tuple[dict[str, float], BlendSolution | None]:
    """A part of little weight is not worth its time, so the rest are weighed again without it."""
    kept, solution, found = list(errors), None, np.ones(1)
    while len(kept) > 1:
        R = np.column_stack([errors[name].ravel() for name in kept])
        solution = BlendQP(R, _PULL * (R * R).mean(axis=0).min() / len(errors[METRIC])).solve()
        if (found := solution.weights).min() >= _LEAST_WEIGHT:
            break
        del kept[found.argmin()]
        found = np.ones(1)
    return dict.fromkeys(errors, 0.0) | dict(zip(kept, found.tolist(), strict=True)), solution
