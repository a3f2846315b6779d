"""The solution of a model whose variable is the metric matrix."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.tables import Named, summary
from metricopt.geometry.metric import Metric
from metricopt.models.solution import Solution


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class MetricSolution(Solution):
    """
    Attributes
    ----------
    A : array of shape (n_features, n_features)
    term_values : mapping from name to float
        Each term times its weight. They add up to ``objective``.
    multipliers : mapping from each constraint's name, or position, to its multiplier
        ``multipliers["A >> 0"]`` is ``cone_multiplier``, though that key is not listed.
    cone_multiplier : array or None
        The dual of A's own cone: a matrix or, where there are ``basis_weights``, one for each.
    variables : mapping from name to array
        Your extra CVXPY variables.
    basis_weights : array or None
        The weights, for the diagonal and `Bases` structures.
    dual : object
        The evidence for ``certificate.bound``, which ``certify`` checks again.
    """

    A: Array
    term_values: Mapping[str, float] = field(default_factory=Named)
    multipliers: Mapping[str, object] = field(default_factory=Named)
    variables: Mapping[str, Array] = field(default_factory=Named)
    basis_weights: Array | None = None
    dual: object = None
    cone_multiplier: Array | None = None
    keywords = ("A", "variables", "basis_weights", "dual")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cone_multiplier is not None:  # Programs count on one listed for each constraint.
            named = Named(self.multipliers, unlisted={"A >> 0": self.cone_multiplier})
            object.__setattr__(self, "multipliers", named)

    @property
    def metric(self) -> Metric:
        return Metric(self.A)

    def _rows(self) -> list[tuple[str, str]]:
        return [*_listed(self), ("A", summary(self.A))]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ProblemSolution(Solution):
    """
    Attributes
    ----------
    variables : mapping from name to array
    term_values : mapping from name to float
        Each term times its weight. They add up to ``objective``.
    multipliers : mapping from each constraint's name, or position, to its multiplier
        Those of the variables' own cones follow, as "name >> 0" or "name >= 0".
    basis_weights : mapping from name to array
        Of the matrices that are diagonal or over `Bases`.
    dual : object
        The evidence for ``certificate.bound``, which ``certify`` checks again.
    """

    variables: Mapping[str, Array]
    term_values: Mapping[str, float] = field(default_factory=Named)
    multipliers: Mapping[str, object] = field(default_factory=Named)
    basis_weights: Mapping[str, Array] = field(default_factory=Named)
    dual: object = None
    keywords = ("variables", "basis_weights", "dual")

    def _rows(self) -> list[tuple[str, str]]:
        return _listed(self)


def _listed(solution: MetricSolution | ProblemSolution) -> list[tuple[str, str]]:
    rows = [(f"term: {name}", summary(value)) for name, value in solution.term_values.items()]
    for name, value in solution.multipliers.items():
        plain = isinstance(value, np.ndarray | float)
        rows.append((f"multiplier: {name}", summary(value) if plain else "several arrays"))
    return rows + [(f"variable: {k}", summary(value)) for k, value in solution.variables.items()]
