"""Which of a user's constraints and variables a failed certificate is about."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from metricopt._support.checks import Array
from metricopt.certificates.certificate import Certificate, Fault, ratio
from metricopt.certificates.program import standing_in, structure_of, violations_in
from metricopt.forms.copied import Copy
from metricopt.forms.expressions import (
    Values,
    assigned,
    broken_by,
    slack_of,
    value_of,
    with_domains,
)

_LONGEST = 60


@dataclass(frozen=True, eq=False)
class Inquiry:
    """An answer to the copy of a problem with these ``written`` constraints."""

    copy: Copy
    written: Sequence[cp.Constraint]
    answer: Values

    def faults(
        self, certificate: Certificate, duals: Sequence[object], optimum: Values | None
    ) -> tuple[Fault, ...]:
        """``duals`` gave the certificate's bound, and ``optimum`` is the point they came with."""
        if faults := tuple(self._not_finite()):
            return faults
        size, tol = standing_in(self.copy.problem, self.answer).size, certificate.tol
        found = list(self._broken(size, tol))
        if certificate.has_bound:
            if "complementarity" in certificate.failures:
                found += _largest(list(self._slack(duals, size)), tol)
            if "stationarity" in certificate.failures and optimum:
                found += _largest(list(self._misplaced(duals, optimum, size)), tol)
            if "gap" in certificate.failures:
                gap = abs(certificate.objective - certificate.bound)
                text = f"is {certificate.objective:.8g}, {gap:.3g} from the bound"
                found.append(Fault("the objective", "gap", gap, certificate.residuals["gap"], text))
        return tuple(found)

    def _not_finite(self) -> Iterator[Fault]:
        for variable, value in self.answer.items():
            if not np.isfinite(value).all():
                text = f"is not finite{_at(~np.isfinite(value))}"
                yield Fault(self._name(variable), "primal_feasibility", np.inf, np.inf, text)

    def _broken(self, size: float, tol: float) -> list[Fault]:
        problem = self.copy.problem
        rows = list(zip(self._constraint_names(), problem.constraints, strict=True))
        rows += [(self._name(v), each) for v in self.answer for each in v.domain + structure_of(v)]
        seen = {self._formula(each) for _, each in rows[len(problem.constraints) :]}
        implied = with_domains(problem.constraints, [problem.objective.expr])
        for each in implied[len(problem.constraints) :]:
            if (formula := self._formula(each)) not in seen:
                rows.append((f"the domain {_short(formula)}", each))
                seen.add(formula)
        residuals = violations_in(problem, self.answer, size, [each for _, each in rows])
        faults = []
        with assigned(self.answer):
            for position, ((name, each), residual) in enumerate(zip(rows, residuals, strict=True)):
                if not residual <= tol:
                    amounts = _shortfall(each)
                    own = position < len(self.written) or name.startswith("the domain")
                    verb = "is broken" if own else f"breaks {_short(self._formula(each))}"
                    text = f"{verb} by {amounts.max():.3g}{_at(amounts)}"
                    faults.append(Fault(name, "primal_feasibility", amounts.max(), residual, text))
        return sorted(faults, key=lambda fault: -fault.residual)

    def _slack(self, duals: Sequence[object], size: float) -> Iterator[Fault]:
        rows = zip(self._constraint_names(), self.copy.problem.constraints, duals, strict=False)
        for name, constraint, dual in rows:
            with assigned(self.answer):
                worth = abs(slack_of(constraint, dual))
            text = f"is off the boundary where its multiplier holds it, which is worth {worth:.3g}"
            yield Fault(name, "complementarity", worth, ratio(worth, size), text)

    def _misplaced(self, duals: Sequence[object], optimum: Values, size: float) -> Iterator[Fault]:
        """Each variable's share is how far the Lagrangian moves when it alone is put right."""
        problem = self.copy.problem

        def lagrangian(values: Values) -> float:
            with assigned(values):
                pairs = zip(problem.constraints, duals, strict=False)
                return float(value_of(problem.objective.expr)) - sum(slack_of(*p) for p in pairs)

        here = lagrangian(self.answer)
        for variable, value in self.answer.items():
            change = abs(here - lagrangian({**self.answer, variable: optimum[variable]}))
            distances = np.abs(value - optimum[variable])
            text = f"is {distances.max():.3g} from an optimal value{_at(distances)}"
            share = ratio(np.nan_to_num(change, nan=np.inf), size)
            yield Fault(self._name(variable), "stationarity", distances.max(), share, text)

    def _name(self, variable: cp.Variable) -> str:
        return str(self.copy.originals[variable].name())

    def _constraint_names(self) -> list[str]:
        own = [
            c.label or f"constraints[{k}] ({_short(str(c))})" for k, c in enumerate(self.written)
        ]
        return own + [variable.name() for variable in self.copy.stated_by]

    def _formula(self, constraint: cp.Constraint) -> str:
        """With the user's names for the variables that CVXPY numbered."""
        names = {twin.name(): each.name() for twin, each in self.copy.originals.items()}
        return re.sub(r"\bvar\d+\b", lambda found: names.get(found[0], found[0]), str(constraint))


def _largest(faults: list[Fault], tol: float) -> list[Fault]:
    """Those with more than an equal share of the tolerance, since their sum is what failed."""
    chosen = (fault for fault in faults if fault.residual > tol / len(faults))
    return sorted(chosen, key=lambda fault: -fault.residual)


def _shortfall(constraint: cp.Constraint) -> Array:
    if (
        isinstance(constraint, cp.constraints.PSD)
        and np.isfinite(S := value_of(constraint.expr)).all()
    ):
        return -np.linalg.eigvalsh((S + S.swapaxes(-1, -2)) / 2)[..., 0]
    return np.nan_to_num(broken_by(constraint), nan=np.inf, posinf=np.inf)


def _at(values: Array) -> str:
    index = np.unravel_index(np.argmax(values), values.shape)
    return f" at {[int(each) for each in index]}" if values.size > 1 else ""


def _short(formula: str) -> str:
    """On one line, without the entries of its constant arrays."""
    formula = re.sub(r"(?<![\w\])])\[[-+\d\s.e\[\]]{16,}\]", "[...]", formula)
    formula = " ".join(formula.split())
    half = _LONGEST // 2
    return formula if len(formula) <= _LONGEST else f"{formula[:half]} ... {formula[-half:]}"
