"""The metric step: a proximal problem on the PSD cone."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from metricopt._support.checks import Array
from metricopt._support.tables import Named, unique_names
from metricopt.certificates.certificate import Certificate
from metricopt.certificates.prox import certify_prox
from metricopt.certificates.witness import ConicWitness, Witness
from metricopt.errors import InputError
from metricopt.geometry.psd import project_psd, symmetric_matrix, symmetric_part
from metricopt.models.metric_problem import MetricProblem
from metricopt.models.metric_solution import MetricSolution
from metricopt.models.model import Model, given
from metricopt.solvers.compiled import Outcome
from metricopt.solvers.protocol import Candidate
from metricopt.terms.base import Constraint, Sum, Term, as_term, current
from metricopt.terms.constraints import as_constraints
from metricopt.terms.penalties import RowSparsity, Trace


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ProxSolution(MetricSolution):
    """For trace and (2,1)-norm penalties, ``dual`` is the norm's multiplier, a matrix."""

    _keywords = ("A", "variables", "dual")  # type: ignore[assignment]


class MetricProx(Model[ProxSolution]):
    """minimise  |A - V|_F^2 / 2 + penalty(A)  subject to  constraints,  A positive semidefinite.

    With V = A_prev - step * gradient and a penalty of step * alpha * Trace(), this is one
    projected gradient step of SVRML. ``certify`` takes ``A``. The default tolerance is 1e-6 with
    `Trace` and `RowSparsity` alone, and 1e-4 with other terms or with constraints.

    Parameters
    ----------
    V : symmetric array of shape (d, d)
    penalty : Term, optional
    constraints : list, as in `MetricProblem`
    """

    V: Array
    penalty: Term
    constraints: tuple[Constraint, ...]
    default_solver = "SCS"
    _small = True

    def __init__(self, V: Any, penalty: Any = None, constraints: Any = ()) -> None:
        V = symmetric_matrix(V, "V")
        penalty = as_term(0 if penalty is None else penalty)
        super().__init__(V=V, penalty=penalty, constraints=as_constraints(constraints))
        self._size = float(np.linalg.norm(V)) or 1.0
        self._plain = not self.constraints and all(
            type(term) in (Trace, RowSparsity)
            and not isinstance(weight, cp.Expression)
            and weight >= 0
            for weight, term in penalty.parts()
        )
        # Trace and (2,1)-norm scale with A, so they are solved for V / |V|.
        self._unit = self._size if self._plain else 1.0
        if not self._plain:
            self.__dict__["default_tol"] = 1e-4
            penalty.require_size(len(V))

    def _state(self) -> Any:
        d, size = len(self.V), self._size / self._unit
        V = cp.Parameter((d, d), name="V")
        weights = [cp.Parameter(nonneg=True) for _ in self.penalty.parts()]
        # Expanded, and without its constant, the square needs no extra variables.
        proximity = Term(lambda A: cp.sum_squares(A) / 2 - cp.sum(cp.multiply(V, A)), "proximity")
        penalty = Sum([(w, term) for w, term in zip(weights, self._signed_terms, strict=True)])
        inner = MetricProblem(d, proximity + penalty, self.constraints)
        inner._workspace.statement = inner._new_statement(np.full(d, size**0.5), size**2)
        return inner, V, weights

    @cached_property
    def _signed_terms(self) -> list[Term]:
        return [
            term if current(weight) >= 0 else Term((-term).expression, term.name)
            for weight, term in self.penalty.parts()
        ]

    @property
    def _inner(self) -> MetricProblem:
        if self._workspace.statement is None:
            self._workspace.statement = self._state()
        inner, V, weights = self._workspace.statement
        V.save_value(self.V / self._unit)
        for parameter, (weight, _) in zip(weights, self.penalty.parts(), strict=True):
            parameter.save_value(np.array(abs(current(weight)) / self._unit))
        return inner

    @property
    def cvxpy_problem(self) -> cp.Problem:
        """The CVXPY problem, built on first use, holding this model's data in scaled units."""
        return self._inner._statement.problem

    def _read(self, solver: str, outcome: Outcome) -> dict[str, Any]:
        inner = self._inner
        if self._plain:
            return {"A": self._unit * project_psd(inner._statement.variable.value)}
        answer = inner._read(solver, outcome)
        return {key: answer[key] for key in ProxSolution._keywords}

    def _weight(self, kind: type) -> float:
        return float(sum(weight for weight, term in self.penalty.parts() if type(term) is kind))

    @property
    def _shrinkage(self) -> float | None:
        return self._weight(Trace) if self._plain and not self._weight(RowSparsity) else None

    def _judge(
        self, tol: float, A: Any = None, variables: Any = None, dual: Any = None
    ) -> ProxSolution:  # type: ignore[override]
        A = given(getattr(A, "A", A), "A", self.V.shape)
        if not np.isfinite(A).all():
            return ProxSolution(A=A, certificate=Certificate.of_non_finite(tol))
        if not self._plain:
            return self._judge_composed(tol, A, variables, dual)
        trace, rows = self._weight(Trace), self._weight(RowSparsity)
        if dual is None:
            dual = _row_multiplier(self.V - trace * np.eye(len(A)), rows, A, tol * self._size)
        U = given(dual, "dual", A.shape)
        if not np.isfinite(U).all():
            return ProxSolution(A=A, certificate=Certificate.of_non_finite(tol))
        norms: Any = {Trace: np.trace(A), RowSparsity: np.linalg.norm(A, axis=1).sum()}
        values = [weight * norms[type(term)] for weight, term in self.penalty.parts()]
        certificate = certify_prox(self.V, trace, rows, A, U, tol)
        return ProxSolution(
            A=A, dual=U, term_values=self._named(A, values), certificate=certificate
        )

    def _named(self, A: Array, penalties: Any) -> Named[float]:
        names = unique_names(["proximity", *(term.name for _, term in self.penalty.parts())])
        return Named(
            zip(names, map(float, [((A - self.V) ** 2).sum() / 2, *penalties]), strict=True)
        )

    def _judge_composed(self, tol: float, A: Array, variables: Any, dual: Any) -> ProxSolution:
        """The composed certificate, with sizes relative to |V|, and A near the certified point."""
        if dual is None:
            dual = self._cold().solve("SCS", tol=tol / 100, check="off").dual or Witness(())
        elif not isinstance(dual, Witness):
            raise InputError("dual must come from a solution of this model; leave it out.")
        inner = self._inner
        judged = inner._judge(tol, A, variables, None, dual)
        bound, constant = inner._bound(dual), self._size**2 / 2 * self.V.any()
        values = self._named(A, list(judged.term_values.values())[1:])
        size = max(self._size, float(np.linalg.norm(A)))
        residuals = {
            **bound.residuals,
            "primal_feasibility": judged.certificate.residuals["primal_feasibility"],
            "complementarity": bound.slack / size**2,
            "gap": abs(judged.objective - bound.value) / size**2,
        }
        if isinstance(dual, ConicWitness) and "stationarity" in residuals:
            distance = np.linalg.norm(A - dual.A) / size
            residuals["stationarity"] = max(residuals["stationarity"], distance)
        certificate = Certificate(residuals, tol, sum(values.values()), bound.value + constant)
        return ProxSolution(**vars(replace(judged, term_values=values, certificate=certificate)))

    def _explain(self, candidate: Candidate, limited: bool) -> None:
        if self.constraints:
            self._inner._explain(candidate, limited)

    def _automatic(self) -> list[str]:
        if self._shrinkage is not None:
            return ["EIGEN"]
        return ["CLARABEL", "SCS"] if len(self.V) <= 30 else ["SCS", "CLARABEL"]

    def _signature(self) -> Any:
        terms = [
            (type(term) if type(term) in (Trace, RowSparsity) else id(term), current(weight) >= 0)
            for weight, term in self.penalty.parts()
        ]
        decade = None if self._plain else round(np.log10(self._size) / 2)
        return len(self.V), terms, list(map(id, self.constraints)), decade


def _row_multiplier(V: Array, radius: float, A: Array, accuracy: float) -> Array:
    """The (2,1)-norm's multiplier, by accelerated projected ascent on the dual, starting from A."""

    def clip(U: Array) -> Array:
        return U * (radius / np.maximum(np.linalg.norm(U, axis=1), radius))[:, None]

    if radius == 0:
        return np.zeros_like(V)
    norms = np.linalg.norm(A, axis=1)
    U = ahead = radius * A / np.where(norms > accuracy, norms, np.inf)[:, None]
    since_restart = 0
    for _ in range(20_000):
        following = clip(ahead + project_psd(V - symmetric_part(ahead)))
        if np.linalg.norm(following - ahead) <= 1e-4 * accuracy:
            return following
        since_restart = 0 if np.vdot(following - ahead, following - U) < 0 else since_restart + 1
        U, ahead = following, following + since_restart / (since_restart + 3) * (following - U)
    return U
