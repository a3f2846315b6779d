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
    keywords = ("A", "variables", "basis_weights", "dual")

    @property
    def metric(self) -> Metric:
        return Metric(self.A)

    def _rows(self) -> list[tuple[str, str]]:
        rows = [(f"term: {name}", summary(value)) for name, value in self.term_values.items()]
        for name, value in self.multipliers.items():
            plain = isinstance(value, np.ndarray | float)
            rows.append((f"multiplier: {name}", summary(value) if plain else "several arrays"))
        rows += [(f"variable: {name}", summary(value)) for name, value in self.variables.items()]
        return [*rows, ("A", summary(self.A))]
