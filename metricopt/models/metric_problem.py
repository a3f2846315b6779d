"""A metric-learning problem composed from terms."""

from collections.abc import Hashable, Iterable
from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support import checks
from metricopt._support.tables import Table, unique_names
from metricopt.errors import InputError
from metricopt.models.composed import ComposedModel
from metricopt.models.composition import Composition
from metricopt.models.inventory import Inventory
from metricopt.models.metric_solution import MetricSolution
from metricopt.terms.base import Constraint, Sum, Term, as_term, current, require_size
from metricopt.terms.constraints import as_constraints
from metricopt.terms.structures import Structure, as_structure


class MetricProblem(ComposedModel):
    """minimise  objective(A)  subject to  constraints,  A positive semidefinite.

    ``certify`` takes ``A`` and, optionally, your extra ``variables``. It judges the matrix by
    feasibility and by its gap to a bound, for which it solves the problem if need be.

    Parameters
    ----------
    n_features : int
    objective : Term, or a function of the CVXPY matrix
    constraints : list of comparisons, `Constraint` objects or functions
    structure : "full", "diagonal", `BlockDiagonal` or `Bases`
    """

    n_features: int
    objective: Term
    constraints: tuple[Constraint, ...]
    structure: Structure

    def __init__(
        self,
        n_features: int,
        objective: object,
        constraints: object = (),
        *,
        structure: str | Structure = "full",
    ) -> None:
        d = checks.count(n_features, "n_features")
        terms, limits, cone = (
            as_term(objective),
            as_constraints(constraints),
            as_structure(structure),
        )
        terms.require_size(d)
        cone.require_size(d)
        for constraint in limits:
            require_size(constraint, d)
        super().__init__(n_features=d, objective=terms, constraints=limits, structure=cone)
        self.parameters()  # Taking stock reports a non-convex term where it was written.

    def with_terms(self, objective: object = 0, constraints: object = ()) -> "MetricProblem":
        """This problem with more terms and constraints."""
        return self.with_data(
            objective=self.objective + objective,
            constraints=self.constraints + as_constraints(constraints),
        )

    def path(
        self, parameter: cp.Parameter, values: Iterable[object], **options: Any
    ) -> list[MetricSolution]:
        """Solve at each value of a ``cp.Parameter``, compiling once and starting warm.

        ``options`` go to `solve`. The parameter gets its old value back.
        """
        if not any(parameter is known for known in self.parameters()):
            raise InputError(
                f"parameter must be a cp.Parameter of this problem, not {parameter!r}."
            )
        before, solutions = parameter.value, []
        try:
            for value in values:
                try:
                    parameter.value = value
                except ValueError as error:
                    raise InputError(f"values has {value!r}: {error}") from error
                solutions.append(self.solve(**options))
        finally:
            parameter.value = before
        return solutions

    @property
    def is_small(self) -> bool:  # type: ignore[override]
        return self.n_features < 45

    def signature(self) -> Hashable:
        return self.n_features, *map(id, (self.objective, self.structure, *self.constraints))

    def parameters(self) -> list[cp.Parameter]:
        return self._inventory.parameters

    @property
    def _inventory(self) -> Inventory:
        kept = self.workspace.kept
        if "inventory" not in kept:
            kept["inventory"] = Inventory(self.n_features, self.objective, self.constraints)
        return kept["inventory"]

    @property
    def composition(self) -> Composition:
        now = self._now()
        if "composition" not in now:
            data = self.objective, self.constraints, self.structure
            now["composition"] = Composition.of(self._inventory, *data)
        return now["composition"]

    def solved_for_a_bound(self, tol: float) -> tuple[object, str]:
        now = self._now()
        if tol not in now:
            now[tol] = super().solved_for_a_bound(tol)
        return now[tol]

    def _now(self) -> dict[object, Any]:
        """What is kept for the parameters' present values."""
        for parameter in self.parameters():
            if parameter.value is None:
                current(parameter)
        key = [np.asarray(parameter.value).tobytes() for parameter in self.parameters()]
        if self.workspace.kept.get("now", {}).get("key") != key:
            self.workspace.kept["now"] = {"key": key}
        return self.workspace.kept["now"]

    def _table(self) -> Table:
        rows = [("minimise", Sum([part]).name) for part in self.objective.parts()]
        rows = [*rows[:1], *(("+", name) for _, name in rows[1:])]
        rows += [("subject to", name) for name in unique_names(c.name for c in self.constraints)]
        title = f"MetricProblem on {self.n_features} features"
        return Table(title, ("over", f"A >= 0 (PSD), {self.structure!r}"), rows)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()
