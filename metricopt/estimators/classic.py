"""The classic convex learners, each a recipe behind scikit-learn's interface.

All take ``n_components``, ``scale`` (default False), ``unlabeled``, ``solver``, ``tol``,
``random_state`` and ``solver_options``: native options for the CVXPY solver that you name, flat or
under its name. A ``prior`` is "identity", "covariance" (its inverse) or a matrix in raw units.
All have ``components_``, ``feature_importances_``, ``threshold_``, ``solution_`` and
``certificate_``.
"""

from typing import Any

import numpy as np

from metricopt import recipes
from metricopt._support.checks import Array
from metricopt.estimators.supervised import ConvexLearner, as_pairs, default_size
from metricopt.learning.solver_choice import SolverOptions
from metricopt.models.metric_problem import MetricProblem
from metricopt.supervision.comparisons import Quadruplets, Triplets
from metricopt.supervision.pairs import Pairs


def _common(learner: Any, *values: Any) -> None:
    names = (
        "n_components",
        "scale",
        "unlabeled",
        "solver",
        "solver_options",
        "tol",
        "random_state",
    )
    for name, value in zip(names, values, strict=True):
        setattr(learner, name, value)


class _FromPairs(ConvexLearner):
    n_pairs: Any

    def _from_labels(self, X: Array, codes: Array, rng: np.random.Generator) -> Any:
        n_pairs = default_size(self.n_pairs, codes, "n_pairs", 40)
        return Pairs.from_labels(codes, n_pairs, unlabeled=-1, random_state=rng)


class MMC(_FromPairs):
    """Spreads dissimilar pairs on a budget for similar ones; see `recipes.mmc`."""

    def __init__(
        self,
        *,
        diagonal: bool = False,
        n_pairs: Any = "auto",
        n_components: int | None = None,
        scale: bool = False,
        unlabeled: Any = None,
        solver: Any = "auto",
        solver_options: SolverOptions = None,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.diagonal, self.n_pairs = diagonal, n_pairs
        _common(self, n_components, scale, unlabeled, solver, solver_options, tol, random_state)

    def _problem(self, X: Array, supervision: Any, prior: Any, rng: Any) -> MetricProblem:
        return recipes.mmc(X, as_pairs(supervision), diagonal=self.diagonal)


class ITML(_FromPairs):
    """Stays near a prior under soft distance bounds; see `recipes.itml`."""

    _keeps_identity = True

    def __init__(
        self,
        *,
        gamma: float = 1.0,
        bounds: Any = None,
        prior: Any = "identity",
        n_pairs: Any = "auto",
        n_components: int | None = None,
        scale: bool = False,
        unlabeled: Any = None,
        solver: Any = "auto",
        solver_options: SolverOptions = None,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.gamma, self.bounds, self.prior, self.n_pairs = gamma, bounds, prior, n_pairs
        _common(self, n_components, scale, unlabeled, solver, solver_options, tol, random_state)

    def _problem(self, X: Array, supervision: Any, prior: Any, rng: Any) -> MetricProblem:
        return recipes.itml(
            X, as_pairs(supervision), gamma=self.gamma, bounds=self.bounds, prior=prior
        )


class SDML(_FromPairs):
    """A sparse matrix near a prior; see `recipes.sdml`."""

    def __init__(
        self,
        *,
        balance: Any = "auto",
        sparsity: float = 0.01,
        prior: Any = "identity",
        n_pairs: Any = "auto",
        n_components: int | None = None,
        scale: bool = False,
        unlabeled: Any = None,
        solver: Any = "auto",
        solver_options: SolverOptions = None,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.balance, self.sparsity, self.prior, self.n_pairs = balance, sparsity, prior, n_pairs
        _common(self, n_components, scale, unlabeled, solver, solver_options, tol, random_state)

    def _problem(self, X: Array, supervision: Any, prior: Any, rng: Any) -> MetricProblem:
        return recipes.sdml(
            X, as_pairs(supervision), balance=self.balance, sparsity=self.sparsity, prior=prior
        )


class LSML(ConvexLearner):
    """Least squares on the order of distances; see `recipes.lsml`."""

    _keeps_identity = True

    def __init__(
        self,
        *,
        prior: Any = "identity",
        n_quadruplets: Any = "auto",
        n_components: int | None = None,
        scale: bool = False,
        unlabeled: Any = None,
        solver: Any = "auto",
        solver_options: SolverOptions = None,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.prior, self.n_quadruplets = prior, n_quadruplets
        _common(self, n_components, scale, unlabeled, solver, solver_options, tol, random_state)

    def _from_labels(self, X: Array, codes: Array, rng: np.random.Generator) -> Any:
        size = default_size(self.n_quadruplets, codes, "n_quadruplets", 20)
        return Quadruplets.from_labels(codes, size, unlabeled=-1, random_state=rng)

    def _problem(self, X: Array, supervision: Any, prior: Any, rng: Any) -> MetricProblem:
        return recipes.lsml(X, _as_comparisons(supervision, rng), prior=prior)


class SCML(ConvexLearner):
    """Sparse weights on rank-one bases; see `recipes.scml`. ``bases`` apply after scaling."""

    def __init__(
        self,
        *,
        beta: float = 1e-5,
        bases: Any = None,
        n_neighbors: int = 3,
        n_impostors: int = 10,
        n_components: int | None = None,
        scale: bool = False,
        unlabeled: Any = None,
        solver: Any = "auto",
        solver_options: SolverOptions = None,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.beta, self.bases, self.n_neighbors, self.n_impostors = (
            beta,
            bases,
            n_neighbors,
            n_impostors,
        )
        _common(self, n_components, scale, unlabeled, solver, solver_options, tol, random_state)

    def _from_labels(self, X: Array, codes: Array, rng: np.random.Generator) -> Any:
        return Triplets.from_neighbors(X, codes, self.n_neighbors, self.n_impostors, unlabeled=-1)

    def _problem(self, X: Array, supervision: Any, prior: Any, rng: Any) -> MetricProblem:
        return recipes.scml(
            X, _as_comparisons(supervision, rng), bases=self.bases, beta=self.beta, random_state=rng
        )


class LMNN(ConvexLearner):
    """Large margin nearest neighbours; see `recipes.lmnn`."""

    def __init__(
        self,
        n_neighbors: int = 3,
        *,
        push: float = 0.5,
        n_components: int | None = None,
        scale: bool = False,
        unlabeled: Any = None,
        solver: Any = "auto",
        solver_options: SolverOptions = None,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        self.n_neighbors, self.push = n_neighbors, push
        _common(self, n_components, scale, unlabeled, solver, solver_options, tol, random_state)

    def _from_labels(self, X: Array, codes: Array, rng: np.random.Generator) -> Any:
        return Triplets.from_neighbors(X, codes, self.n_neighbors, unlabeled=-1)

    def _problem(self, X: Array, supervision: Any, prior: Any, rng: Any) -> MetricProblem:
        return recipes.lmnn(X, _as_comparisons(supervision, rng), push=self.push)


class RCA(ConvexLearner):
    """Whitens the variation within classes or chains of similar pairs; see `recipes.rca`."""

    def __init__(
        self,
        *,
        n_components: int | None = None,
        scale: bool = False,
        unlabeled: Any = None,
        solver: Any = "auto",
        solver_options: SolverOptions = None,
        tol: float = 1e-4,
        random_state: Any = None,
    ) -> None:
        _common(self, n_components, scale, unlabeled, solver, solver_options, tol, random_state)

    def _from_labels(self, X: Array, codes: Array, rng: np.random.Generator) -> Any:
        return codes

    def _problem(self, X: Array, supervision: Any, prior: Any, rng: Any) -> MetricProblem:
        if isinstance(supervision, np.ndarray):
            return recipes.rca(X, supervision, unlabeled=-1)
        return recipes.rca(X, as_pairs(supervision))


def _as_comparisons(supervision: Any, rng: np.random.Generator) -> Any:
    if isinstance(supervision, Pairs):
        return Quadruplets.from_pairs(supervision, len(supervision), random_state=rng)
    return supervision
