"""A kernel learned from similar and dissimilar pairs."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.multiclass import type_of_target

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_exact_kernel, require_memory
from metricopt.errors import InputError
from metricopt.estimators import inputs
from metricopt.estimators.base import Embedding, Estimator
from metricopt.estimators.supervised import class_codes
from metricopt.geometry.eigenbasis import BaseKernel, Eigenbasis, saved_kernel
from metricopt.geometry.kernels import SHAPES
from metricopt.geometry.metric import principal_components
from metricopt.learning.resampling import at_most
from metricopt.learning.solver_choice import SolverOptions, solve_with, with_options
from metricopt.models.kernel_weight_lp import KernelWeightLP
from metricopt.models.metric_problem import MetricProblem
from metricopt.solvers.policy import is_auto
from metricopt.supervision.pairs import Pairs
from metricopt.supervision.sampling import require_rows
from metricopt.terms.losses import Pull, Push
from metricopt.terms.penalties import Trace

AUTO_LANDMARKS = 2000


class KernelLearner(Embedding, Estimator):
    """Reweights the eigenvectors of a base kernel so that similar pairs come close.

    `transform` gives features whose inner products are the learned kernel, for unseen rows too.

    Parameters
    ----------
    formulation : "sdp", "margin_lp" or "lp"
        "lp" is the paper's `KernelWeightLP` exactly, and gives a kernel of rank one. "margin_lp"
        minimises `Pull` + `Push` + alpha * `Trace` over a weight for each eigenvector, and "sdp"
        the same over a full PSD matrix.
    kernel : str or callable
        "rbf", "matern", "matern52", "laplace", "linear", "poly", "cosine", or ``kernel(X, Z)``.
    gamma : float or "auto"
        Multiplies squared distances. "auto" is 0.3 over their median.
    n_components : int, None or "auto"
        The leading eigenvectors to use. None is all; "auto" is all for "lp" and 15 otherwise.
    center : bool or "auto"
        Whether to centre the base kernel. "auto" does, except for "lp".
    alpha : float
    total : float
        The sum of the weights, for "lp".
    n_pairs : int or None
        How many pairs to sample from ``y``, which holds classes or real-valued targets.
    n_landmarks : int, None or "auto"
        The eigenvectors come from this many rows; "auto" is at most 2,000, and None is all.
    solver_options : dict, optional
        Native options for the CVXPY solver that you name, flat or under that solver's name.
    scale, unlabeled, solver, random_state

    Attributes
    ----------
    solution_, certificate_, solver_, gamma_, n_landmarks_ (None if every row was used)
    """

    def __init__(
        self,
        formulation: str = "sdp",
        *,
        kernel: Any = "rbf",
        gamma: Any = "auto",
        n_components: Any = "auto",
        center: Any = "auto",
        alpha: float = 0.01,
        total: float = 1.0,
        n_pairs: int | None = 2000,
        n_landmarks: Any = "auto",
        scale: bool = False,
        unlabeled: Any = None,
        solver: Any = "auto",
        solver_options: SolverOptions = None,
        random_state: Any = None,
    ) -> None:
        self.formulation, self.kernel, self.gamma = formulation, kernel, gamma
        self.n_components, self.center, self.alpha = n_components, center, alpha
        self.total, self.n_pairs, self.n_landmarks = total, n_pairs, n_landmarks
        self.scale, self.unlabeled = scale, unlabeled
        self.solver, self.random_state = solver, random_state
        self.solver_options = solver_options

    def fit(self, X: Any, y: Any = None, *, pairs: Pairs | None = None) -> Self:
        X = inputs.features(self, X, reset=True, least=2)
        paper = checks.choice(self.formulation, "formulation", ("sdp", "margin_lp", "lp")) == "lp"
        solver = with_options(self.solver_options, solver=self.solver)["solver"]
        rng = checks.generator(self.random_state)
        pairs = self._sample_pairs(y, len(X), rng) if pairs is None else pairs
        require_rows(pairs, len(X), "pairs", Pairs)
        checks.count(len(pairs), "The number of pairs")
        self._scaler = self._fit_scaler(X, None) if self.scale else None
        basis = self._eigenbasis(X, paper, rng)

        # Only rows that are in some pair matter from here on.
        used = np.union1d(pairs.similar, pairs.dissimilar)
        vectors, pairs = basis.vectors(self._scaled(X[used])), pairs.subset(used)
        if paper:
            model = KernelWeightLP(None, pairs, self.total, eigenvectors=vectors)
            self.solution_: Any = solve_with(model, solver)
            weights = self.solution_.kernel_weights
            mixing = np.diag(np.sqrt(weights))[:, weights > 1e-9 * self.total]
        else:
            # Kernel principal components, scaled to a mean squared distance of one.
            lengths = np.sqrt(basis.values / (2 * basis.values.sum()) * len(basis.rows))
            features = vectors * lengths
            objective = checks.number(self.alpha, "alpha", zero=True) * Trace()
            if len(pairs.similar):
                objective = Pull(features, pairs) + objective
            structure = "full" if self.formulation == "sdp" else "diagonal"
            problem = MetricProblem(
                len(lengths), objective + Push(features, pairs), structure=structure
            )
            self.solution_ = solve_with(problem, solver)
            mixing = (
                lengths[:, None] * principal_components(self.solution_.A, np.diag(lengths**2)).T
            )
        self._basis = basis.mixed(mixing)
        self.certificate_, self.solver_ = self.solution_.certificate, self.solution_.solver
        self.n_iter_ = max(self.solution_.n_iter, 1)
        return self

    def _sample_pairs(self, y: Any, n_rows: int, rng: np.random.Generator) -> Pairs:
        values = inputs.labels(self, y, n_rows)
        if self.unlabeled is None and all(isinstance(v, float | np.floating) for v in values[:1]):
            values = inputs.targets(self, values, n_rows)
            if type_of_target(values) == "continuous" or len(np.unique(values)) > max(
                20, n_rows // 5
            ):
                return Pairs.from_targets(values, self.n_pairs, random_state=rng)
        codes = class_codes(self, values, n_rows)
        return Pairs.from_labels(codes, self.n_pairs, unlabeled=-1, random_state=rng)

    def _eigenbasis(self, X: Array, paper: bool, rng: np.random.Generator) -> Eigenbasis:
        size = AUTO_LANDMARKS if is_auto(self.n_landmarks) else self.n_landmarks
        size = len(X) if size is None else min(checks.count(size, "n_landmarks", least=2), len(X))
        require_exact_kernel(size, 'Set n_landmarks="auto".', copies=5)
        self.n_landmarks_ = size if size < len(X) else None
        rows = self._scaled(X[at_most(np.arange(len(X)), size, rng)])
        if not callable(self.kernel):
            checks.choice(self.kernel, "kernel", (*SHAPES, "linear", "poly", "cosine"))
        gamma = None if is_auto(self.gamma) else checks.number(self.gamma, "gamma")
        base = BaseKernel.fit(self.kernel, gamma, rows)
        self.gamma_, count = base.gamma, self.n_components
        if is_auto(count):
            count = None if paper else 15
        count = None if count is None else checks.count(count, "n_components")
        basis = Eigenbasis.fit(
            base, rows, count, not paper if is_auto(self.center) else self.center
        )
        if not len(basis.values):
            raise InputError("The base kernel is the same for all rows. X needs rows that differ.")
        return basis

    def _scaled(self, X: Array) -> Array:
        return np.array(X, dtype=float) if self._scaler is None else self._scaler.features(X)

    @property
    def _n_features_out(self) -> int:
        return int(self._basis.projection.shape[1])

    def _embed(self, X: Array) -> Array:
        basis = self._basis
        if not isinstance(basis.kernel.kind, str) and not callable(basis.kernel.kind):
            basis = replace(basis, kernel=BaseKernel(saved_kernel(self.kernel), self.gamma_))
        return basis.vectors(self._scaled(X))

    def gram(self, X: Any, Z: Any = None) -> Array:
        """The learned kernel between the rows of X and Z, for ``kernel="precomputed"``."""
        return gram(self, X, Z)


def gram(estimator: Any, X: Any, Z: Any) -> Array:
    left = np.asarray(estimator.transform(X))
    right = left if Z is None else np.asarray(estimator.transform(Z))
    require_memory(8.0 * len(left) * len(right), "This Gram matrix", "Use transform instead.")
    return left @ right.T
