"""Checks that a model solves, and that its certificate can tell right from wrong."""

import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from metricopt.compare import compare_solvers
from metricopt.errors import InputError
from metricopt.models.model import Model
from metricopt.models.solution import Solution
from metricopt.testing.checklist import run_checks


def check_model(model: Model[Any], *, tol: float | None = None) -> list[str]:
    """Solve a small instance of your model with every solver, and try to fool its certificate.

    Fails with every check that it broke, and otherwise returns their names.

    Examples
    --------
    >>> import metricopt as mo
    >>> passed = mo.testing.check_model(mo.L2SVRDual([[2, 1], [1, 2]], [1, 5]))  # Or it raises.
    """
    __tracebackhide__ = True
    if not isinstance(model, Model):
        raise InputError(f"model must be an instance of a mo.Model, not {model!r:.60}.")
    name, solved = type(model).__name__, list[Solution]()
    run_checks(name, {"solves": lambda: solved.append(model.solve(tol=tol))})
    audit = _Audit(model, solved[0], model.tolerance(tol))
    checks = {
        "is rebuilt from its data": audit.rebuilt,
        "its solvers agree": audit.disagreement,
        "rejects NaN": audit.accepts_nan,
        "rejects wrong answers": audit.accepts_wrong,
        "its solution pickles": audit.unpickled,
    }
    return ["solves", *run_checks(name, checks)]


def _mapped(value: Any, change: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mapped(each, change) for key, each in value.items()}
    return change(np.asarray(value, dtype=float))


class _Audit:
    def __init__(self, model: Model[Any], solution: Solution, tol: float) -> None:
        self.model, self.solution, self.tol = model, solution, tol
        self.keyword = model.keywords()[0]
        parts = getattr(solution, "term_values", {}).values()
        self.slack = 10 * tol * max(abs(solution.objective), sum(map(abs, parts))) + 1e-9

    def _certify(self, change: Any) -> Any:
        answer = dict(self.solution.answer)
        answer[self.keyword] = _mapped(answer[self.keyword], change)
        return self.model.certify(tol=self.tol, **answer)

    def rebuilt(self) -> str | None:
        certificate = self.model.rebuilt({}).certify(tol=self.tol, **self.solution.answer)
        if not certificate.ok or abs(certificate.objective - self.solution.objective) > self.slack:
            return f"a model made from the same data judges its solution otherwise:\n{certificate}"
        return None

    def disagreement(self) -> str | None:
        for row in compare_solvers(self.model, tol=self.tol, time_limit=10):
            if row.ok and abs(row.solution.objective - self.solution.objective) > self.slack:
                return (
                    f"both {self.solution.objective:.7g} by {self.solution.solver} and "
                    f"{row.solution.objective:.7g} by {row.solution.solver} are certified"
                )
        return None

    def accepts_nan(self) -> str | None:
        accepted = self._certify(lambda value: value * np.nan).ok
        return f"it certifies {self.keyword}=NaN" if accepted else None

    def _moves(self) -> Iterator[Any]:
        rng = np.random.default_rng(0)
        for size in (0.03, 0.3, 3.0):
            yield lambda value, size=size: value * (1 + size)
            yield (
                lambda value, size=size: (
                    value + size * (np.abs(value).max() or 1.0) * rng.normal(size=value.shape)
                )
            )

    def accepts_wrong(self) -> str | None:
        certificates = [self._certify(move) for move in self._moves()]
        if all(each.ok for each in certificates):
            return f"it certifies {self.keyword} however far it is moved"
        best = self.solution.objective
        for each in certificates:
            if each.ok and not abs(each.objective - best) <= self.slack:
                return f"it certifies both {best:.7g} and {each.objective:.7g}"
            if each.proven and each.bound > best + self.slack:
                return f"it proves the bound {each.bound:.7g}, though {best:.7g} is reached"
        return None

    def unpickled(self) -> str | None:
        answer = pickle.loads(pickle.dumps(self.solution)).answer
        passes = self.model.certify(tol=self.tol, **answer).ok
        return None if passes else "the copy is not certified"
