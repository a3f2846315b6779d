"""Terms, the algebra that combines them, and the constraints that comparing them makes."""

from collections.abc import Callable
from numbers import Real
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.lin_ops.lin_utils import ID_COUNTER

from metricopt.errors import InputError
from metricopt.pieces import affine
from metricopt.pieces.base import Piece, Restriction
from metricopt.pieces.operand import Operand
from metricopt.pieces.restrictions import Limit
from metricopt.pieces.total import Part, Total
from metricopt.terms.trust import inherits_piece, is_ours

Weight: TypeAlias = float | cp.Expression  # The expression is a scalar one, of parameters.


def current(weight: Weight) -> float:
    """A weight's value now."""
    if not isinstance(weight, cp.Expression):
        return float(weight)
    if weight.value is None:
        raise InputError(f"The parameter in {weight} has no value. Set its .value, or use path().")
    return float(weight.value)


class _Function:
    """A named function of the matrix variable."""

    n_features: int | None = None  # None if any size will do.
    function: Callable[[cp.Expression], Any] | None = None
    name = "unnamed"

    def __init__(
        self, function: Callable[[cp.Expression], Any] | None = None, name: str | None = None
    ) -> None:
        if not (callable(function) or function is None and type(self) not in (Term, Constraint)):
            raise InputError(f"Expected a function of the matrix variable, not {function!r}.")
        self.function = function
        own = getattr(function, "__name__", "<lambda>")
        self.name = str(name or (type(self).__name__.lower() if own == "<lambda>" else own))

    def __repr__(self) -> str:
        return self.name

    def __getstate__(self) -> tuple[dict[str, Any], int]:
        return self.__dict__, ID_COUNTER.count

    def __setstate__(self, state: tuple[dict[str, Any], int]) -> None:
        # A CVXPY variable that arrives in a closure must not share its id with one made here.
        self.__dict__.update(state[0])
        ID_COUNTER.count = max(ID_COUNTER.count, state[1])


@cp.Expression.register
class Term(_Function):
    """Any scalar function of the matrix variable, as part of an objective.

    Terms add, subtract, scale by numbers or CVXPY parameters, and compare, which makes a
    `Constraint`. ``term(A)`` is a number for an array and an expression for a CVXPY expression.

    A subclass passes no function, and defines `expression`, `piece` or both.

    Parameters
    ----------
    function : callable
        From the CVXPY matrix to a scalar CVXPY expression. It may use extra variables.
    name : str, optional
        The key in ``solution.term_values``.
    """

    __array_ufunc__ = None
    __hash__ = object.__hash__

    # CVXPY gives no chance to `parameter * term`. Posing as a scalar expression lets it build
    # the product, which `as_term` takes apart again.
    shape, ndim, size, args = (), 0, 1, ()

    def is_scalar(self) -> bool:
        return True

    def is_complex(self) -> bool:
        return False

    def expression(self, A: cp.Expression) -> cp.Expression:
        """The definition: ``function(A)``, or else the expression of `piece`."""
        if self.function is not None:
            return self.function(A)
        piece = self.piece(A.shape[0])
        if piece is None:
            raise InputError(f"{type(self).__name__} must define expression(A) or piece(d).")
        own = piece.expression(Operand.plain(A))
        return own + piece.constant if piece.constant else own

    def piece(self, d: int) -> Piece | None:
        """The same function of a d x d matrix as one of `metricopt.pieces`, if it is one."""
        return None

    def parts(self) -> list[tuple[Weight, "Term"]]:
        return [(1.0, self)]

    def named(self, name: str) -> "Term":
        """The same term under another name."""
        renamed = object.__new__(type(self))
        renamed.__dict__.update(self.__dict__, name=str(name))
        return renamed

    def __call__(self, A: Any) -> Any:
        if isinstance(A, cp.Expression):
            return self.expression(A)
        A = np.asarray(A, dtype=float)
        self.require_size(len(A))
        piece = exact_piece(self, len(A))
        if piece is not None:
            return piece.value(A) + piece.constant
        if isinstance(self, Sum):
            return sum(current(weight) * term(A) for weight, term in self.summands)
        return float(self.expression(cp.Constant(A)).value)

    def require_size(self, d: int) -> None:
        require_size(self, d)

    def __add__(self, other: Any) -> "Term":
        return Sum(self.parts() + as_term(other).parts())

    def __radd__(self, other: Any) -> "Term":
        return as_term(other) + self

    def __neg__(self) -> "Term":
        return self * -1.0

    def __sub__(self, other: Any) -> "Term":
        return self + -as_term(other)

    def __rsub__(self, other: Any) -> "Term":
        return as_term(other) - self

    def __mul__(self, factor: Any) -> "Term":
        factor = factor[()] if isinstance(factor, np.ndarray) else factor
        if isinstance(factor, Real) and np.isfinite(float(factor)):
            factor = float(factor)
        elif not (is_plain(factor) and factor.is_scalar() and not factor.variables()):
            raise InputError(
                f"The weight of {self!r} must be a finite number or a scalar cp.Parameter, "
                f"not {factor!r}."
            )
        return Sum([(_times(factor, weight), term) for weight, term in self.parts()])

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Term":
        return self * (1 / divisor)

    def __le__(self, other: Any) -> "Constraint":
        return Comparison(self, "<=", other)

    def __ge__(self, other: Any) -> "Constraint":
        return Comparison(self, ">=", other)

    def __eq__(self, other: Any) -> Any:
        if isinstance(other, Real | cp.Expression):
            return Comparison(self, "==", other)
        return NotImplemented


def _times(factor: Weight, weight: Weight) -> Weight:
    return factor if isinstance(weight, float) and weight == 1 else factor * weight


class Constant(Term):
    def __init__(self, value: float) -> None:
        self.name, self.value = f"{value:g}", value

    def piece(self, d: int) -> Piece:
        return affine.Constant(self.value)


class Sum(Term):
    """A weighted sum of terms. Once named, it is one term among the parts of a larger sum."""

    def __init__(self, parts: list[tuple[Weight, Term]], name: str | None = None) -> None:
        self.summands, self._whole = parts, name is not None
        labels = (f"{_label(weight)} * {term.name}" for weight, term in parts)
        short = (label.removeprefix("1 * ").removesuffix(" * 1") for label in labels)
        self.name = name or " + ".join(short) or "0"
        self.n_features = next(filter(None, (term.n_features for _, term in parts)), None)

    def parts(self) -> list[tuple[Weight, Term]]:
        return [(1.0, self)] if self._whole else list(self.summands)

    def named(self, name: str) -> Term:
        if len(self.summands) == 1:
            return Sum([(self.summands[0][0], self.summands[0][1].named(name))])
        return Sum(self.summands, str(name))

    def require_size(self, d: int) -> None:
        for _, term in self.summands:
            term.require_size(d)

    def expression(self, A: cp.Expression) -> cp.Expression:
        return sum((weight * term.expression(A) for weight, term in self.summands), cp.Constant(0))

    def piece(self, d: int) -> Total | None:
        parts = []
        for weight, term in self.summands:
            piece = exact_piece(term, d)
            if piece is None or not is_convex(weight, piece):
                return None
            parts.append(weighted(weight, piece))
        return Total(parts)


def exact_piece(term: Term, d: int) -> Piece | None:
    """The term's piece, if its expression is made from it, so that the two cannot disagree."""
    derived = getattr(term.expression, "__func__", None) in (Term.expression, Sum.expression)
    piece = term.piece(d) if derived and term.function is None else None
    return piece if piece is not None and is_ours(piece) else None


def claimed_piece(term: Term, d: int) -> Piece | None:
    """The term's piece, unless it was written for an expression that has been replaced."""
    return None if inherits_piece(term, "expression") else term.piece(d)


def is_convex(weight: Weight, piece: Piece) -> bool:
    return piece.affine or (
        weight.is_nonneg() if isinstance(weight, cp.Expression) else weight >= 0
    )


def weighted(weight: Weight, piece: Piece) -> Part:
    """NaN stands for a parameter that has no value yet."""
    if not isinstance(weight, cp.Expression):
        return Part(float(weight), piece)
    return Part(np.nan if weight.value is None else float(weight.value), piece, weight)


def _label(value: Any) -> str:
    return f"{value:g}" if isinstance(value, Real) else str(value)


def is_plain(value: Any) -> bool:
    """Whether this is a CVXPY expression with no term inside."""
    if isinstance(value, Term) or not isinstance(value, cp.Expression):
        return False
    return all(map(is_plain, value.args))


def as_term(value: Any) -> Term:
    """From a term, a function, a number, or a CVXPY expression such as ``parameter * term``."""
    if isinstance(value, Term):
        return value
    if isinstance(value, Real) and np.isfinite(float(value)):
        return Constant(float(value)) if value else Sum([])
    if is_plain(value):
        if not value.variables() and not value.parameters() and value.is_scalar():
            return as_term(float(value.value))
        return Term(lambda A: value, str(value)) if value.variables() else Constant(1.0) * value
    if isinstance(value, AddExpression):
        return sum(map(as_term, value.args), Sum([]))
    if isinstance(value, cp.multiply):
        weight, term = sorted(value.args, key=is_plain, reverse=True)
        return as_term(term) * (weight.value if isinstance(weight, cp.Constant) else weight)
    if isinstance(value, DivExpression):
        return as_term(value.args[0]) * (1 / value.args[1])
    if isinstance(value, NegExpression):
        return -as_term(value.args[0])
    if callable(value):
        return Term(value)
    raise InputError(
        "Expected a term such as mo.Trace(), or a function of the matrix variable, "
        f"not {type(value).__name__}."
    )


def require_size(item: _Function, d: int) -> None:
    if item.n_features not in (None, d):
        raise InputError(
            f"{item!r} is for {item.n_features} features, but the matrix has n_features={d}. "
            "Build every term from the same columns."
        )


class Constraint(_Function):
    """Any CVXPY constraints on the matrix variable.

    Parameters
    ----------
    function : callable
        From the CVXPY matrix to a CVXPY constraint, or a list of them.
    name : str, optional
        The key in ``solution.multipliers``.
    """

    def constraints(self, A: cp.Expression) -> list[cp.Constraint]:
        """The definition: ``function(A)``, or else the constraints of `piece`."""
        if self.function is None:
            piece = self.piece(A.shape[0])
            if piece is None:
                raise InputError(f"{type(self).__name__} must define constraints(A).")
            return piece.constraints(Operand.plain(A))
        result = self.function(A)
        items = list(result) if isinstance(result, list | tuple) else [result]
        return [
            each
            for item in items
            for each in (item.constraints(A) if isinstance(item, Constraint) else [item])
        ]

    def piece(self, d: int) -> Restriction | None:
        """The same constraint on a d x d matrix as a piece, if it is a built-in one."""
        return None

    def __bool__(self) -> bool:
        raise InputError(
            f"The constraint {self!r} has no truth value. Write a <= term <= b as two constraints."
        )


class Comparison(Constraint):
    """A term compared with a number, a parameter or another term."""

    def __init__(self, left: Term, relation: str, right: Any) -> None:
        self.left, self.relation, self.right = left, relation, as_term(right)
        self.name = f"{left.name} {relation} {self.right.name}"
        sizes = (term.n_features for _, term in self.left.parts() + self.right.parts())
        self.n_features = next(filter(None, sizes), None)

    def constraints(self, A: cp.Expression) -> list[cp.Constraint]:
        left, right = self.left.expression(A), self.right.expression(A)
        if self.relation == "==":
            return [left == right]
        return [left <= right if self.relation == "<=" else left >= right]

    def piece(self, d: int) -> Limit | None:
        excess = self.right - self.left if self.relation == ">=" else self.left - self.right
        total = exact_piece(excess, d)
        if not isinstance(total, Total) or self.relation == "==" and not total.affine:
            return None
        return Limit(total, self.relation == "==")


def exact_restriction(constraint: Constraint, d: int) -> Restriction | None:
    """As `exact_piece`. Other constraints are judged by their CVXPY form alone."""
    derived = is_ours(getattr(constraint.constraints, "__func__", None))
    derived &= constraint.function is None and is_ours(getattr(constraint.piece, "__func__", None))
    return constraint.piece(d) if derived else None
