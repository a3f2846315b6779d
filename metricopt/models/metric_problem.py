"""A metric-learning problem composed from terms."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.tables import Named, Table, unique_names
from metricopt.certificates.certificate import Bound, Certificate, ratio
from metricopt.certificates.lagrangian import lagrangian_bound
from metricopt.certificates.witness import ConicWitness, LagrangeWitness, ScreenedWitness, Witness
from metricopt.errors import InfeasibleError, InputError, UnboundedError
from metricopt.models import diagnosis
from metricopt.models.composition import Composition, Explicit, round_level
from metricopt.models.metric_solution import MetricSolution
from metricopt.models.model import Model, given
from metricopt.models.statement import Statement
from metricopt.solvers.compiled import Compiled, Outcome
from metricopt.solvers.protocol import Candidate
from metricopt.terms.base import Constraint, Sum, Term, as_term, current, require_size
from metricopt.terms.constraints import as_constraints
from metricopt.terms.formula import Formula
from metricopt.terms.hinges import AnyHinges, Hinges
from metricopt.terms.losses import HingeSum
from metricopt.terms.structures import Bases, Frame, Structure, as_structure


class MetricProblem(Model[MetricSolution]):
    """minimise  objective(A)  subject to  constraints,  A positive semidefinite.

    ``certify`` takes ``A`` and, optionally, your extra ``variables``. It judges the matrix by
    feasibility and by its gap to a certified bound, for which it solves the problem if need be.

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
    default_solver = "auto"
    default_tol = 1e-4
    _precision = 0.1

    def __init__(
        self, n_features: int, objective: Any, constraints: Any = (), *, structure: Any = "full"
    ) -> None:
        d = checks.count(n_features, "n_features")
        objective, constraints = as_term(objective), as_constraints(constraints)
        structure = as_structure(structure)
        objective.require_size(d)
        structure.require_size(d)
        for constraint in constraints:
            require_size(constraint, d)
        super().__init__(
            n_features=d, objective=objective, constraints=constraints, structure=structure
        )
        self._small = d < 45
        self._envelope: Array | None = None
        self._screened = False  # Whether it is already a restricted problem.
        self._cached: dict[str, Any] = {}
        # Stating it once at unit scale reports a non-convex term where it was written.
        plain = self._new_statement(np.ones(d), 1.0)
        weights = [weight for weight, _ in objective.parts() if isinstance(weight, cp.Expression)]
        self._parameters = plain.parameters + [p for w in weights for p in w.parameters()]

    def with_terms(self, objective: Any = 0, constraints: Any = ()) -> "MetricProblem":
        """This problem with more terms and constraints."""
        return self.with_data(
            objective=self.objective + objective,
            constraints=self.constraints + as_constraints(constraints),
        )

    def path(self, parameter: Any, values: Iterable[Any], **options: Any) -> list[MetricSolution]:
        """Solve at each value of a ``cp.Parameter``, compiling once and starting warm.

        ``options`` go to `solve`. The parameter gets its old value back.
        """
        if not any(parameter is known for known in self._parameters):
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

    def _table(self) -> Table:
        rows = [("minimise", Sum([part]).name) for part in self.objective.parts()]
        rows = [*rows[:1], *(("+", name) for _, name in rows[1:])]
        rows += [("subject to", name) for name in self._constraint_names]
        title = f"MetricProblem on {self.n_features} features"
        return Table(title, ("over", f"A >= 0 (PSD), {self.structure!r}"), rows)

    def __repr__(self) -> str:
        return self._table().text()

    def _repr_html_(self) -> str:
        return self._table().html()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cached": {}}

    @property
    def _constraint_names(self) -> list[str]:
        return unique_names(constraint.name for constraint in self.constraints)

    # The problem as CVXPY's solvers see it.

    def _new_statement(self, scale: Array, level: float) -> Statement:
        return Statement(self.objective.parts(), self.constraints, self.structure, scale, level)

    @property
    def _statement(self) -> Statement:
        if self._workspace.statement is None:
            self._workspace.statement = self._new_statement(*self._composition.units())
        return self._workspace.statement

    @property
    def cvxpy_problem(self) -> cp.Problem:
        """The CVXPY problem, built on first use. Its variable is the matrix in scaled units."""
        self._now()
        return self._statement.problem

    def _read(self, solver: str, outcome: Outcome) -> dict[str, Any]:
        statement, structure = self._statement, self.structure
        coordinates = structure.clip(np.array(statement.variable.value))
        variables, dual = statement.variables(), None
        if outcome.x is not None and outcome.y is not None:
            units = statement.scale, statement.level, structure.matrix(coordinates, statement.scale)
            dual = ConicWitness(statement.multipliers(), solver, outcome.x, outcome.y, *units)
        if np.abs(coordinates).max() < 1e-5:  # No relative gap can pass on noise around zero.
            zero: Any = {
                "A": np.zeros((self.n_features,) * 2),
                "variables": variables,
                "dual": dual,
            }
            if dual is not None and self._accepts(Candidate(**zero), self.default_tol / 100):
                return zero
        A = structure.matrix(coordinates, statement.scale)
        for constraint in self.constraints:
            A = constraint.repair(A)
        weights = None
        if isinstance(structure, Bases):
            weights = coordinates * structure.units(statement.scale)
        return {"A": A, "variables": variables, "basis_weights": weights, "dual": dual}

    def _rescale(self, candidate: Candidate) -> bool:
        old, objective = self._statement, abs(self._verdict(candidate, 1.0).objective)
        sizes = np.diag(candidate.A) / old.scale**2
        if not sizes.max() > 0:
            return False
        sizes = np.maximum(sizes, 1e-4 * sizes.max())
        level = round_level(objective) if objective > 1e-9 * old.level else old.level
        if 1e-2 < sizes.max() < 1e3 and level > 1e-3 * old.level:
            return False
        self._workspace.statement = self._new_statement(old.scale * np.sqrt(sizes), level)
        return True

    def _signature(self) -> Any:
        return self.n_features, *map(id, (self.objective, self.structure, *self.constraints))

    # The problem as the structured solvers see it.

    def _now(self) -> dict[str, Any]:
        """What is cached for the parameters' present values."""
        for parameter in self._parameters:
            if parameter.value is None:
                current(parameter)
        key = [np.asarray(parameter.value).tobytes() for parameter in self._parameters]
        if self._cached.get("key") != key:
            self._cached = {"key": key}
        return self._cached

    @property
    def _composition(self) -> Composition:
        now = self._now()
        if "composition" not in now:
            data = self.n_features, self.objective, self.constraints, self.structure
            now["composition"] = Composition(*data, self._envelope)
        return now["composition"]

    @property
    def _explicit(self) -> Explicit | None:
        return self._composition.explicit

    @property
    def _known_part(self) -> tuple[Formula, Frame, bool]:
        composition = self._composition
        return composition.known, composition.frame, composition.all_known and not self.constraints

    @property
    def _hinge_sums(self) -> list[AnyHinges]:
        parts = ((current(weight), term) for weight, term in self.objective.parts())
        return [term.hinges.scaled(w) for w, term in parts if isinstance(term, HingeSum) and w > 0]

    def _restricted(self, hinges: Sequence[Hinges]) -> "MetricProblem":
        parts = [part for part in self.objective.parts() if not isinstance(part[1], HingeSum)]
        parts += [(1.0, HingeSum("hinge", self.n_features, each)) for each in hinges]
        restricted = self.with_data(objective=Sum(parts))
        restricted._envelope, restricted._screened = self._composition.envelope, True
        return restricted

    def _value(self, point: dict[str, Any]) -> float:
        composition = self._composition
        if composition.all_known:
            return composition.known.value(point["A"])
        given_parts = point["A"], point.get("basis_weights"), point.get("variables")
        with np.errstate(all="ignore"):
            coordinates, _ = composition.place(self._statement, *given_parts)
            return float(sum(composition.values(self._statement, point["A"], coordinates)))

    def _automatic(self) -> list[str]:
        m = self._composition.frame.n_coordinates if self.n_features < 500 else np.inf
        conic = ["CLARABEL", "SCS"] if m <= 600 or isinstance(self.structure, Bases) else ["SCS"]
        direct = ["BARRIER"] if self._explicit is not None and m <= 5050 else []
        n_hinges = sum(map(len, self._hinge_sums))
        if not self._screened and n_hinges > (2000 + 6 * m) * (1 if direct else 1.5):
            return ["SCREENING"] + (direct + conic if n_hinges * m < 1e7 else [])
        return direct + conic

    # Judging an answer.

    def _judge(  # type: ignore[override]
        self,
        tol: float,
        A: Any = None,
        variables: Any = None,
        basis_weights: Any = None,
        dual: Witness | None = None,
    ) -> MetricSolution:
        A = given(getattr(A, "A", A), "A", (self.n_features,) * 2)
        if not np.isfinite(A).all():
            return MetricSolution(A=A, certificate=Certificate.of_non_finite(tol))
        point = self._composition.evaluate(self._statement, A, basis_weights, variables)
        dual = self._find_witness(tol) if dual is None else dual
        bound, objective = self._bound(dual), float(sum(point.values))
        if self._is_never_negative() and not bound.value > 0:
            bound = Bound(0.0, 0.0, {"dual_feasibility": 0.0})
        size = max(abs(objective), point.floor)
        residuals = {
            **bound.residuals,
            "primal_feasibility": point.violation,
            "complementarity": ratio(bound.slack, size or 1e-3 * self._statement.level),
            "gap": ratio(abs(objective - bound.value), size or 1e-3 * self._statement.level),
        }
        names = unique_names(term.name for _, term in self.objective.parts())
        return MetricSolution(
            A=A,
            term_values=Named(zip(names, point.values, strict=True)),
            multipliers=Named(zip(self._constraint_names, dual.multipliers, strict=False)),
            variables=Named(point.variables),
            basis_weights=point.basis_weights,
            dual=dual,
            certificate=Certificate(residuals, tol, objective, bound.value),
        )

    def _is_never_negative(self) -> bool:
        """Whether zero is a bound without any multipliers."""
        known, statement = self._composition.known, self._statement
        weights = self._composition.weights
        opaque = (weights[k] >= 0 and e.is_nonneg() for k, e in statement.expressions.items())
        return all(opaque) and known.never_negative

    def _find_witness(self, tol: float) -> Witness:
        now = self._now()
        if now.get("witness tol", np.inf) > tol:
            now["witness"], now["witness tol"] = Witness(()), tol
            with suppress(InfeasibleError, UnboundedError):
                twin = self._cold()
                twin._envelope, twin._screened = self._envelope, self._screened
                now["witness"] = twin.solve(tol=tol / 10, check="off").dual or Witness(())
        return now["witness"]

    def _bound(self, dual: Witness) -> Bound:
        if isinstance(dual, LagrangeWitness) and (explicit := self._explicit) is not None:
            B = explicit.frame.coordinates(dual.point)
            if B is not None:
                parts = explicit.formula, explicit.constraints, explicit.frame
                return lagrangian_bound(*parts, B, dual.slopes)
        if isinstance(dual, ScreenedWitness) and len(dual.screens) == len(self._hinge_sums):
            pairs = zip(dual.screens, self._hinge_sums, strict=True)
            with suppress(IndexError):  # The witness is another problem's.
                return self._restricted([s.apply(hinges) for s, hinges in pairs])._bound(dual.inner)
        if isinstance(dual, ConicWitness):
            statement = self._statement
            if statement.level != dual.level or not np.array_equal(statement.scale, dual.scale):
                statement = self._new_statement(dual.scale, dual.level)
            bound = (
                Compiled.latest(statement.problem, dual.solver).conic_form().bound(dual.x, dual.y)
            )
            return Bound(dual.level * bound.value, dual.level * bound.slack, bound.residuals)
        return Bound()

    def _explain(self, candidate: Candidate, limited: bool) -> None:
        composition, claimed = self._composition, candidate.status.startswith(("inf", "unb"))
        if limited and not claimed or sum(map(len, self._hinge_sums)) > 1e5:
            return
        statement = self._new_statement(*composition.units())
        diagnosis.raise_if_infeasible(statement, self._constraint_names)
        falling = [
            term.name
            for position, (_, term) in enumerate(self.objective.parts())
            if (formula := composition.formulas[position]) is None
            and not (composition.weights[position] * statement.expressions[position]).is_nonneg()
            or formula is not None
            and not formula.scaled(composition.weights[position]).never_negative
        ]
        if falling and composition.grows_without_limit(self._verdict(candidate, 1.0).A):
            raise diagnosis.unbounded(falling)
        if falling:
            diagnosis.raise_if_unbounded(statement, falling)
