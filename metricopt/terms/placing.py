"""Terms and constraints on several variables, as ones on the matrix that stacks them."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import cvxpy as cp
from cvxpy.expressions.leaf import Leaf

from metricopt.errors import InputError
from metricopt.pieces.base import Piece, Restriction
from metricopt.terms.base import Comparison, Sum, Term, as_term, exact_piece_at
from metricopt.terms.constraint import Constraint, exact_restriction_at
from metricopt.terms.stack import MetricVariable, Place, Stack, is_stackable
from metricopt.terms.trust import inherits_piece

Item = TypeVar("Item", Term, Constraint)


def stacked_variables(items: Iterable[Term | Constraint], own: bool) -> list[cp.Variable]:
    """Matrices first, in the order of their creation.

    A problem with its ``own`` matrix stacks nothing for the sake of plain CVXPY code.
    """
    leaves = [leaf for item in items for leaf in item.leaves()]
    found = [each for leaf in leaves for each in leaf.symbols() if isinstance(each, cp.Variable)]
    targets = (matrix for leaf in leaves if leaf.target for matrix in leaf.target.matrices)
    found += [each for matrix in targets for each in matrix.variables()]
    plain = [each for leaf in leaves if leaf.plain is not None for each in leaf.plain.variables()]
    if found or not own or any(isinstance(each, MetricVariable) for each in plain):
        found += plain
    distinct = {each.id: each for each in found if is_stackable(each)}.values()
    return sorted(distinct, key=lambda each: (not each.ndim, each.id))


class Placing:
    """``default`` is the matrix of whatever has none of its own, if there is just one."""

    def __init__(self, stack: Stack, default: MetricVariable | None) -> None:
        self.stack, self.default = stack, default
        own = None if default is None else stack.place([default])
        self.place = own or Place(stack, None)

    def objective(self, objective: Term) -> Term:
        return Sum([(weight, self._term(term)) for weight, term in objective.parts()])

    def constraints(self, constraints: Sequence[Constraint]) -> tuple[Constraint, ...]:
        return tuple(map(self._constraint, constraints))

    def _term(self, term: Term) -> Term:
        term = self._checked(term)
        exact = exact_piece_at(term, self.place) is not None
        return (_Exact if exact else _Defined)(term, self)

    def _constraint(self, constraint: Constraint) -> Constraint:
        own = self._checked(_as_comparison(constraint))
        if exact_restriction_at(own, self.place) is not None:
            return _ExactConstraint(own, self).changed(name=constraint.name)
        own = self._checked(constraint)
        return Constraint(lambda A: self.substituted(own, A), constraint.name)

    def _checked(self, item: Item) -> Item:
        loose = [leaf for leaf in item.leaves() if leaf.target is None and leaf.takes_matrix]
        if loose and self.default is None:
            raise InputError(
                f"{loose[0]!r} names no matrix, and the problem has no single symmetric one. "
                "Write term.on(variable)."
            )
        for leaf in loose:
            if leaf.n_features not in (None, self.place.d):
                raise InputError(
                    f"{leaf!r} is for {leaf.n_features} features, but {self.default} has "
                    f"{self.place.d}. Build every term from the same columns."
                )
        return item

    def substituted(self, item: Term | Constraint, A: cp.Expression) -> object:
        """Its CVXPY form, in the stacked matrix. Anything else is left for `Inventory` to name."""
        substitutes, written = self.stack.substitutes(A), item.applied(self.default)
        written = written.applied(self.default) if isinstance(written, Term) else written

        def copied(each: object) -> object:
            known = isinstance(each, cp.Expression | cp.Constraint)
            return each.tree_copy(substitutes) if known else each  # type: ignore[attr-defined]

        return list(map(copied, written)) if isinstance(written, list) else copied(written)


def _as_comparison(constraint: Constraint) -> Constraint:
    """A plain comparison of scalars, which may then be linear in the stack."""
    plain = constraint.plain
    comparing = isinstance(plain, cp.constraints.Inequality | cp.constraints.Equality)
    if not comparing or plain.shape or not all(each.is_affine() for each in plain.args):
        return constraint
    relation = "==" if isinstance(plain, cp.constraints.Equality) else "<="
    return Comparison(as_term(plain.args[0]), relation, plain.args[1])


class _Exact(Term):
    def __init__(self, term: Term, placing: Placing) -> None:
        self.name, self._term, self._placing = term.name, term, placing

    def piece(self, d: int) -> Piece | None:
        return exact_piece_at(self._term, self._placing.place)

    def symbols(self) -> list[Leaf]:
        return [each for each in self._term.symbols() if isinstance(each, cp.Parameter)]


class _Defined(_Exact):
    """By its expression. A piece that its author claims for it is still only a claim."""

    def expression(self, A: cp.Expression) -> cp.Expression:
        return self._placing.substituted(self._term, A)

    def piece(self, d: int) -> Piece | None:
        term, place = self._term, self._placing.place
        own = term.target.place_in(place.stack) if term.target else place
        if own is None or own.general or inherits_piece(term, "expression"):
            return None
        return own.embed(term.piece(own.d))


class _ExactConstraint(Constraint):
    def __init__(self, constraint: Constraint, placing: Placing) -> None:
        self._constraint, self._placing = constraint, placing

    def piece(self, d: int) -> Restriction | None:
        return exact_restriction_at(self._constraint, self._placing.place)

    def symbols(self) -> list[Leaf]:
        return [each for each in self._constraint.symbols() if isinstance(each, cp.Parameter)]
