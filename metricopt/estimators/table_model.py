"""What `MetricSVR` and `MetricSVC` share: the orchestrator's parts, and the blend they make."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.validation import check_is_fitted

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_exact_kernel
from metricopt._support.parallel import Deadline, one_blas_thread
from metricopt.data.encoding import Encoding
from metricopt.errors import DataWarning, InputError
from metricopt.estimators import inputs
from metricopt.estimators.bagging import MetricBagging, chosen_part
from metricopt.estimators.members import Parts
from metricopt.estimators.settings import read_setup, read_solvers
from metricopt.estimators.table_rows import TableRows, sound_validation, warn_of_counts
from metricopt.geometry.kernels import Kernel
from metricopt.geometry.landmarks import Expansion
from metricopt.geometry.psd import factor
from metricopt.learning.blend import METRIC, Blend
from metricopt.learning.blending import Blender
from metricopt.learning.copies import Memory
from metricopt.learning.final_fit import landmark_count
from metricopt.learning.finishing import SearchedSVR, ShapedSVR
from metricopt.learning.importances import sensitivities
from metricopt.learning.kernel_fit import MIXTURE
from metricopt.learning.level_choice import MeanAtBestLevel
from metricopt.learning.levels import Climbers, freedom_of, pilot
from metricopt.learning.orchestrator import Ensemble, Resampler, reserving
from metricopt.learning.resampling import Sampler, sample_size
from metricopt.learning.scaling import Scaler
from metricopt.learning.solver_choice import Solvers
from metricopt.learning.training import Training, at_most, weighted_splits
from metricopt.learning.view_fit import VIEWS, ViewLearner, view_learners
from metricopt.learning.warp import Warps
from metricopt.models.blend_qp import BlendSolution
from metricopt.solvers.policy import is_auto

MEMBER_ROWS = (280, 2000)
_VIEW_ROWS = 50_000  # Above that, each view costs minutes.
_KEPT_ROWS = 100_000  # The most training rows that a model holds, for `kneighbors`.


class TableModel(MetricBagging):
    """Subclasses turn their targets into columns of numbers, and the outputs into answers."""

    shares_scaler = True
    _classifies = False
    kernel: Any
    C: Any
    epsilon: float
    penalty: Any
    constraints: Any
    descent: str
    tol: Any
    n_landmarks: Any
    views: Any
    outliers: str
    blend_solution_: BlendSolution | None
    _importances: Array | None

    def _given(
        self, rows: inputs.Rows, y: Array, labels: Array, groups: Any, weights: Array | None
    ) -> Training:
        """All that a fit is given but the features, whose encoding depends on the rest."""
        deadline, X = Deadline.after(self.time_limit), np.empty((len(y), 0))
        shown = X if self.cv is None else Encoding.fit(rows)[1]  # A splitter may look at them.
        splits = weighted_splits(self.cv, shown, labels, groups, weights, self._classifies)
        return Training(X, y, splits=splits, deadline=deadline, weights=weights)

    def _fit(
        self, rows: inputs.Rows, given: Training, groups: Any, held: tuple[Any, Any]
    ) -> tuple[Ensemble, Training]:
        """``given`` has all but the features; ``held`` is ``X_val`` and its targets, as numbers."""
        count = checks.count(self.n_estimators, "n_estimators")
        checks.choice(self.outliers, "outliers", ("auto", "keep"))
        landmark_count(self.n_landmarks, n := len(given.weighted_rows()))
        size = MEMBER_ROWS[0] if is_auto(self.max_samples) else self._sampler(n).size
        require_exact_kernel(size, "Lower max_samples.", copies=6)
        earlier = self._earlier_members(count, inputs.fingerprint(rows, given.y))
        given = replace(given, seed=self._seed, n_jobs=self.n_jobs, solvers=self._solvers())
        dirt = {"cells": self.outliers == "auto", "targets": not self._classifies}
        table = TableRows.of(rows, given, groups, **dirt)
        self.encoding_, self._wild_keys, data = (
            table.encoding,
            table.wild_keys,
            self._weighted(table),
        )
        table.warn()
        warn_of_counts(data.X, data.y, data.weights if given.weights is not None else None)
        if held[0] is not None:
            X_val, y_val = inputs.validation_rows(self, *held), held[1]
            kept = sound_validation(y_val, data.y) if all(dirt.values()) else slice(None)
            data = replace(data, X_val=X_val[kept], y_val=y_val[kept])
        data = reserving(self._aggregator(None), data)
        parts = self._table_parts(data, table.cleaned.warps)
        ensemble = self._orchestrator(data, parts).fit(data, np.ones(count), earlier)
        self._keep(ensemble, data)
        self._keep_rows(table, data)
        return ensemble, data

    def _earlier_members(self, count: int, rows: str) -> list[Any]:
        if self.warm_start and getattr(self, "_fingerprint", rows) != rows:
            message = "warm_start found other rows than the members know, so all are learned anew."
            warnings.warn(message, DataWarning, stacklevel=5)
            del self.estimators_, self._fingerprint
        return super()._earlier_members(count, rows)

    def _weighted(self, table: TableRows) -> Training:
        """Copies count once, unless C is the user's. Only then does the weights' scale matter."""
        merged = table.cleaned.merged
        weights = merged.weights / merged.weights.mean() if is_auto(self.C) else merged.totals
        return replace(table.cleaned.data, weights=None if np.allclose(weights, 1) else weights)

    def _descent(self) -> str:
        if not is_auto(self.descent):
            return self.descent
        return "proximal" if self.penalty is not None or self.constraints else "lbfgs"

    def _solvers(self) -> Solvers:
        return read_solvers(self, descent=self._descent())

    def _sampler(self, n_rows: int) -> Sampler:
        automatic = is_auto(self.max_samples)
        size = sample_size(0.8 if automatic else self.max_samples, n_rows, "disjoint")
        return Sampler("disjoint", size, MEMBER_ROWS if automatic else (size, MEMBER_ROWS[1]))

    def _samplers(self, n_rows: int, parts: Parts) -> dict[str, Resampler]:
        return {"disjoint": self._sampler(n_rows)}

    def _views(self, data: Training) -> dict[str, ViewLearner]:
        blends = self.aggregation == "metric" and self.finish is None
        if is_auto(self.views):
            # Any of these states what the one SVR is to be, so nothing joins it unasked.
            stated = not (is_auto(self.kernel) and is_auto(self.C) and self.scale is True)
            stated |= bool(self.epsilon or self.constraints) or self.penalty is not None
            suits = blends and not stated and len(data.y) <= _VIEW_ROWS
            names: list[str] | None = None if suits else []
        else:
            given = [self.views] if isinstance(self.views, str) else self.views or []
            names = [checks.choice(name, "Each of views", VIEWS) for name in given]
        if names and not blends:
            raise InputError('views need aggregation="metric" and finish=None. Remove them.')
        X = np.asarray(data.unreserved().sample(5000).X, dtype=float)
        return {} if data.deadline.passed else view_learners(names, X, self.encoding_.layout)

    def _table_scaler(self, data: Training) -> Scaler:
        scaler = self._fit_scaler(data.X, data.y, weights=data.weights)
        if not self._classifies:
            return scaler
        return replace(scaler, y_scale=float(np.mean(np.square(scaler.y_scale))) ** 0.5)

    def _table_parts(self, data: Training, warps: Warps) -> Parts:
        scaler, sampler = self._table_scaler(data), self._sampler(len(data.y))
        size = len(sampler.draw(data, 0)[0])
        free_kernel, free_C = is_auto(self.kernel), is_auto(self.C)
        setup = read_setup(
            self,
            scaler,
            0.1 * np.diag(scaler.isotropic()),
            kernel="matern" if free_kernel else self.kernel,
            epsilon=self.epsilon,
            descent=self._descent(),
            learning_rates=(0.01, 0.1, 1.0),
            learn_C=free_C,
            tol=0.5 / size if is_auto(self.tol) else self.tol,
        )
        setup = replace(setup, C=30.0 if free_C else checks.number(self.C, "C"), fastest=True)
        with one_blas_thread():
            views = self._views(data)
            isotropic = pilot(setup, scaler.scaled(data.unreserved().sample(size)))
        if "channels" in views:  # The pilot that chose the warps is blind to what they hold.
            warps = warps.straightened(data.y.reshape(len(data.y), -1))
        setup = setup.starting_at(np.diag(isotropic.A), isotropic.C)
        final = SearchedSVR(scaler, setup.kernel, setup.epsilon, self.C, self.n_landmarks)
        shaped = ShapedSVR(final, setup, MIXTURE if free_kernel else Kernel.of(self.kernel))
        uncapped = {"disjoint": replace(sampler, caps=None)}
        return Parts(
            Climbers(setup, scaler, isotropic, views, warps),
            MeanAtBestLevel(setup, scaler),
            Blender(shaped, chosen_part(self.resampling, "resampling", "draw", uncapped), warps),
        )

    def _keep(self, ensemble: Ensemble, data: Training) -> None:
        blend = next((each for each in ensemble.predictors if isinstance(each, Blend)), None)
        super()._keep(replace(ensemble, predictors=[blend.svr]) if blend else ensemble, data)
        freedoms = [member.level.freedom for member in ensemble.members]
        self.freedom_ = max(freedoms, key=freedoms.count)
        if self.freedom_ == "isotropic" and hasattr(self, "_svr"):
            self.freedom_ = freedom_of(self._svr.A, self._table_scaler(data).scale)
        self.blend_weights_, self.blend_solution_ = {METRIC: 1.0}, None
        if blend:
            self._keep_blend(blend)
        if hasattr(self, "_svr"):
            self.svr_solver_ = self._svr.solution.solver
            if self.n_landmarks_ != landmark_count(self.n_landmarks, len(data.y)):
                self.stop_reason_ = "time_limit"

    def _keep_blend(self, blend: Blend) -> None:
        self._predictors = [replace(blend, held_out=None)]
        self.blend_weights_, self.blend_solution_ = dict(blend.weights), blend.solution
        self._importances = None

    @property
    def _blend(self) -> Blend:
        (blend,) = (each for each in self._predictors if isinstance(each, Blend))
        return blend

    def _keep_rows(self, table: TableRows, data: Training) -> None:
        cleaned, self._memory = table.cleaned, None
        if (
            cleaned.merged.agreement
            and is_auto(self.kernel)
            and is_auto(self.C)
            and not data.splits
        ):
            X, y = table.features[cleaned.rows], self._as_answers(data.y.reshape(len(data.y), -1))
            self._memory = Memory.of(X, y, cleaned.merged.totals, cleaned.merged.agreement)
        self.training_rows_, self.wild_rows_ = table.positions[cleaned.rows], table.wild_rows
        sound = np.flatnonzero(~np.isin(table.positions, self.wild_rows_))
        sound = sound if len(sound) else cleaned.rows
        held = at_most(sound, len(sound) if len(sound) <= _KEPT_ROWS else 1000, data.rng(15))
        self._rows = np.array(table.features[held], dtype=float)
        self._positions = table.positions[held] if len(held) == len(sound) else None

    def _outputs(self, X: Array) -> Array:
        """Of the predictors alone, with a column for each target."""
        return np.reshape(self._predicted(X), (len(X), -1))

    def _as_answers(self, targets: Array) -> Array:
        return targets

    def _answers(self, X: Array) -> Array:
        """What users are given, before any known row is recalled."""
        return self._outputs(X)

    def _recalled(self, X: Array, answers: Array) -> Array:
        memory = getattr(self, "_memory", None)
        return answers if memory is None else memory.recall(X, answers)

    @property
    def feature_importances_(self) -> Array:
        check_is_fitted(self)
        if self._importances is None:  # On first use, since it may cost more than a fit.
            layout, used = self.encoding_.layout, self._blend.uses()
            spread = self._answers(self._rows[:1000]).std(axis=0)
            units = 1.0 if self._classifies else spread + (spread == 0)
            with one_blas_thread():
                found = sensitivities(lambda X: self._answers(X) / units, self._rows, layout, used)
            self._importances = found
        return self._importances

    @feature_importances_.setter
    def feature_importances_(self, shares: Array) -> None:
        self._importances = shares

    def kneighbors(
        self, X: Any, n_neighbors: int = 5, return_distance: bool = True
    ) -> Array | tuple[Array, Array]:
        """The training rows nearest to each row of X under the learned metric.

        Returns
        -------
        distances : array of shape (n_samples, n_neighbors), if ``return_distance``
        positions : array of that shape
            In the table that ``fit`` was given. Wild rows and those of zero weight are left out.
        """
        X = inputs.new_rows(self, X)
        if (positions := getattr(self, "_positions", None)) is None:
            raise InputError(
                f"This model does not hold its training rows: it has over {_KEPT_ROWS:,}, or is "
                "from an older file. Use NearestNeighbors on the output of transform."
            )
        if checks.count(n_neighbors, "n_neighbors") > len(self._rows):
            raise InputError(f"n_neighbors must be at most the {len(self._rows)} training rows.")
        A = self._svr.A if hasattr(self, "_svr") else self._matrix
        space = Expansion(Kernel(("rbf",)), factor(A), self._rows)
        pad = ((0, 0), (0, 1))  # The metric may have no direction at all.
        search = NearestNeighbors(n_neighbors=n_neighbors).fit(np.pad(space.embedded, pad))
        with one_blas_thread():
            distances, found = search.kneighbors(np.pad(space.embed(X), pad))
        return (distances, positions[found]) if return_distance else positions[found]
