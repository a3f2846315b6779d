"""A composed problem in two matrices, whose sum takes the place of the one."""

from dataclasses import dataclass, replace

import numpy as np

import metricopt as mo
from problems.benchmarks.soundness import composed, cones
from problems.benchmarks.soundness.base import Case, Score, log_uniform
from problems.benchmarks.soundness.matrix_case import MatrixCase


@dataclass(kw_only=True, repr=False)
class SplitCase(Case):
    """The diagonal matrix costs more, so the optimum is that of ``whole``, with it at zero."""

    model: str = "Problem"
    whole: MatrixCase
    price: float

    def __repr__(self):
        return f"{self.seed}: two matrices in {self.whole!r}"

    def build(self):
        whole, table = self.whole, self.whole.table
        shared = mo.MetricVariable(table.d, structure=whole.cone.state(None), name="shared")
        own, s = mo.MetricVariable(table.d, structure="diagonal", name="own"), np.ones(table.d)
        terms = [term.stated(s).on(shared + own) for term in whole.terms]
        cost = self.price * mo.Linear(np.diag(table.units**2)).on(own)
        limits = [each.state(s).on(shared + own) for each in whole.constraints]
        return mo.Problem(sum(terms, cost), limits)

    def _sum(self, answer):
        return {"A": answer["variables"]["shared"] + answer["variables"]["own"]}

    def _alone(self, answer):
        return {"variables": {"shared": answer["A"], "own": 0 * answer["A"]}}

    def score(self, answer):
        inner = self.whole.score(self._sum(answer))
        cost = self.price * answer["variables"]["own"].diagonal() @ self.whole.table.units**2
        return Score(inner.value + cost, inner.error, max(inner.size, abs(inner.value + cost)))

    def violations(self, answer):
        both, roots = self._sum(answer), self.whole.roots(self._sum(answer)["A"])
        found = self.whole.violations(both)
        diagonal = cones.Blocks("diagonal", np.arange(len(roots)))
        for name, cone in ("shared", self.whole.cone), ("own", diagonal):
            M = answer["variables"][name]
            gaps = np.abs(M - cone.projections(M, roots)[0]) / np.outer(roots, roots)
            found.append((gaps.max(), f"the cone of {name}"))
        return found

    def feasible(self):
        return self._alone(self.whole.feasible())

    def repairs(self, answer):
        return [self._alone(each) for each in self.whole.repairs(self._sum(answer))]

    def variations(self, answer):
        return [self._alone(each) for each in self.whole.variations(self._sum(answer))]

    def solve_rescaled(self):
        return [self._alone(self.whole.build().solve(check="off").answer)]

    def perturbations(self, answer, rng):
        shared, own = (answer["variables"][name] for name in ("shared", "own"))
        changed = self.whole.perturbations({"A": shared}, rng)
        points = [(name, each["A"], own) for name, each in changed]
        moved = np.diag(shared.diagonal()) * log_uniform(rng, 1e-4, 0.9)
        points.append(("a negative share", shared + moved, own - moved))
        return [
            (name, {"variables": {"shared": S, "own": D}, "basis_weights": None})
            for name, S, D in points
        ]


def split(rng):
    while (whole := composed.well_posed(rng)).cone.name == "bases" or whole.cone.excluded:
        pass
    price = log_uniform(rng, 1e-3, 1)
    return SplitCase(details="split", whole=replace(whole, details="split"), price=price)
