"""A composed problem in CVXPY's own atoms, and in the user's units and names."""

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.wraps import nonneg_wrap
from scipy import sparse

from metricopt.atoms.base import Applied
from metricopt.pieces.operand import SquaredDistances
from metricopt.terms.canonical import Canonical
from metricopt.terms.stack import MetricVariable
from metricopt.terms.structures import Bases, BlockDiagonal, Diagonal
from metricopt.terms.summands import Requirement, Summand


def exported(canonical: Canonical) -> cp.Problem:
    """Each matrix is a new variable of its name. Other variables and parameters are the user's."""
    matrices, constraints = dict[int, cp.Expression](), list[cp.Constraint]()
    slots = canonical.stack.slots
    kept = {s.variable.name() for s in slots.values() if not isinstance(s.variable, MetricVariable)}
    for name, slot in slots.items():
        if isinstance(slot.variable, MetricVariable):
            free = f"{name}_matrix" if name in kept else name  # Else var_dict would lose one.
            matrices[slot.variable.id], structure = _declared(slot.variable, free)
            constraints += [each.set_label(f"the structure of {name}") for each in structure]
    plain = _Plain(matrices)
    named = [
        plain(row).set_label(name)
        for name, requirement in canonical.constraints.items()
        for row in _rows(requirement)
    ]
    return cp.Problem(cp.Minimize(plain(_total(canonical.summands))), named + constraints)


def _declared(variable: MetricVariable, name: str) -> tuple[cp.Variable, list[cp.Constraint]]:
    """A cone of weights needs no PSD cone, so an LP stays one."""
    structure, d = variable.structure, variable.shape[0]
    if isinstance(structure, Bases):
        A, V = cp.Variable((d, d), name, symmetric=True), getattr(structure, "vectors", np.eye(d))
        w = cp.Variable(len(V), f"{name}_weights", nonneg=True)
        whole = cp.diag(w) if isinstance(structure, Diagonal) else V.T @ cp.multiply(w[:, None], V)
        return cp.psd_wrap(A), [A[upper := np.triu_indices(d)] == whole[upper]]
    A = cp.Variable((d, d), name, PSD=structure is not None)
    outside = np.triu(np.full((d, d), isinstance(structure, BlockDiagonal)))
    for block in structure.groups(d) if isinstance(structure, BlockDiagonal) else ():
        outside[np.ix_(block, block)] = False
    return A, [A[outside] == 0] if outside.any() else []


def _total(summands: Any) -> cp.Expression:
    each: list[Summand] = list(summands)
    return sum((own.weight * own.as_written() for own in each), cp.Constant(0.0))


def _rows(requirement: Requirement) -> list[cp.Constraint]:
    if requirement.summands:
        excess = _total(requirement.summands)
        return [excess == 0 if requirement.equality else excess <= 0]
    if requirement.rows or requirement.constraint is None:
        return list(requirement.rows)
    return requirement.constraint.applied(requirement.matrix)


class _Plain:
    """Copies an expression or a constraint, without the atoms that are ours."""

    def __init__(self, matrices: dict[int, cp.Expression]) -> None:
        self._matrices, self._known = matrices, dict[int, tuple[Any, Any]]()

    def __call__(self, item: Any) -> Any:
        if isinstance(item, cp.Variable):
            return self._matrices.get(item.id, item)
        if id(item) not in self._known:
            self._known[id(item)] = item, self._copied(item) if item.args else item
        return self._known[id(item)][1]

    def _copied(self, item: Any) -> Any:
        arguments = list(map(self, item.args))
        if isinstance(item, Applied):
            return arguments[0]
        if isinstance(item, SquaredDistances):
            V, mix = item.distances.vectors, item.distances.mix
            squares = cp.sum(cp.multiply(sparse.csr_array(V) @ arguments[0], V), axis=1)
            # Of a product CVXPY infers false bounds, and passes them to HiGHS. A stack has none.
            distances = cp.hstack([mix @ squares])
            return nonneg_wrap(distances) if item.is_nonneg() else distances
        if isinstance(item, cp.Constraint):  # With an id of its own, and so its own duals.
            return type(item)(*arguments, *item.get_data()[:-1])
        return item.copy(arguments)
