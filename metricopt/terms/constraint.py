"""Constraints on the matrix variable."""

import cvxpy as cp

from metricopt.errors import InputError
from metricopt.pieces.base import Restriction
from metricopt.pieces.operand import Operand
from metricopt.terms.function import Function
from metricopt.terms.stack import Place
from metricopt.terms.trust import is_ours


class Constraint(Function):
    """Any CVXPY constraints on the matrix variable.

    Parameters
    ----------
    function : callable
        From the CVXPY matrix to a CVXPY constraint, or a list of them.
    name : str, optional
        The key in ``solution.multipliers``.

    Examples
    --------
    >>> import metricopt as mo
    >>> first = mo.Constraint(lambda A: A[0, 0] >= 2, name="first")
    >>> solution = mo.MetricProblem(2, 3 * mo.Trace(), [first]).solve()
    >>> print(solution.A[0, 0].round(2), round(float(solution.multipliers["first"]), 2))
    2.0 3.0
    """

    def constraints(self, A: cp.Expression) -> list[cp.Constraint]:
        """The definition: ``function(A)``, or else the constraints of `piece`."""
        if self.function is None:
            if self.symbols():
                return self.symbolic(A)
            piece = self.piece(A.shape[0])
            if piece is None:
                raise InputError(f"{type(self).__name__} must define constraints(A).")
            return piece.constraints(Operand.plain(A))
        result = self.function(A)
        items = list(result) if isinstance(result, list | tuple) else [result]
        return [
            each
            for item in items
            for each in (item.applied(A) if isinstance(item, Constraint) else [item])
        ]

    def piece(self, d: int) -> Restriction | None:
        """The same constraint on a d x d matrix as a piece, if it is a built-in one."""
        return None

    def symbolic(self, A: cp.Expression) -> list[cp.Constraint]:
        """`constraints` in its `symbols`, where `piece` has their present values."""
        raise NotImplementedError

    def applied(self, A: cp.Expression) -> list[cp.Constraint]:
        """`constraints` on its own matrix if it has one, and otherwise on A."""
        return self.constraints(A if self.target is None else self.target.matrix)

    def piece_at(self, place: Place) -> Restriction | None:
        """`piece`, on the matrix that holds all of a problem's variables."""
        return place.embed(self.piece(place.d))  # type: ignore[return-value]

    def __bool__(self) -> bool:
        raise InputError(
            f"The constraint {self!r} has no truth value. Write a <= term <= b as two constraints."
        )


def exact_restriction(constraint: Constraint, d: int) -> Restriction | None:
    """As `exact_piece`. Other constraints are judged by their CVXPY form alone."""
    return constraint.piece(d) if _is_built_in(constraint) and not constraint.target else None


def exact_restriction_at(constraint: Constraint, place: Place) -> Restriction | None:
    """As `exact_piece_at`."""
    own = constraint.target.place_in(place.stack) if constraint.target else place
    return constraint.piece_at(own) if own and _is_built_in(constraint) else None


def _is_built_in(constraint: Constraint) -> bool:
    methods = (
        getattr(each, "__func__", None) for each in (constraint.constraints, constraint.piece)
    )
    return constraint.function is None and all(map(is_ours, methods))
