"""Terms, the algebra that combines them, and the constraints that comparing them makes."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.lin_ops.lin_utils import ID_COUNTER

from metricopt._support.checks import Array
from metricopt.errors import InputError
from metricopt.terms.formula import Formula
from metricopt.terms.hinges import Hinges

Weight = Any  # A float, or a scalar CVXPY expression of parameters.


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

    def __init__(self, function: Callable[[Any], Any], name: str | None = None) -> None:
        if not callable(function):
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

    Parameters
    ----------
    function : callable
        From the CVXPY matrix to a scalar CVXPY expression. It may use extra variables.
    name : str, optional
        The key in ``solution.term_values``.
    """

    curved: bool | None = None  # True: convex. False: affine. None: ask CVXPY.
    opaque = True  # Whether it has no NumPy formula.
    __array_ufunc__ = None
    __hash__ = object.__hash__

    # CVXPY gives no chance to `parameter * term`. Posing as a scalar expression lets it build
    # the product, which `as_term` takes apart again.
    shape, ndim, size, args = (), 0, 1, ()

    def is_scalar(self) -> bool:
        return True

    def is_complex(self) -> bool:
        return False

    def expression(self, A: Any) -> Any:
        return self.function(A)

    def formula(self, d: int) -> Formula | None:
        """The same function in NumPy, if it has a form that the structured solvers know."""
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
        formula = self.formula(len(A))
        return float(self.expression(cp.Constant(A)).value) if formula is None else formula.value(A)

    def require_size(self, d: int) -> None:
        for _, term in self.parts():
            require_size(term, d)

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


class Known(Term):
    """A term of the library's own, which overrides `expression`."""

    curved = True
    opaque = False

    def __init__(self, name: str, n_features: int | None = None) -> None:
        self.name, self.n_features = name, n_features


class Constant(Known):
    curved = False

    def __init__(self, value: float) -> None:
        super().__init__(f"{value:g}")
        self.value = value

    def expression(self, A: Any) -> Any:
        return cp.Constant(self.value)

    def formula(self, d: int) -> Formula:
        return Formula(np.zeros((d, d)), self.value)


class Sum(Known):
    """A weighted sum of terms."""

    def __init__(self, parts: list[tuple[Weight, Term]]) -> None:
        self._parts = parts
        labels = (f"{_label(weight)} * {term.name}" for weight, term in parts)
        short = (label.removeprefix("1 * ").removesuffix(" * 1") for label in labels)
        super().__init__(" + ".join(short) or "0")

    def parts(self) -> list[tuple[Weight, Term]]:
        return list(self._parts)

    def named(self, name: str) -> Term:
        if len(self._parts) == 1:
            return Sum([(self._parts[0][0], self._parts[0][1].named(name))])
        return Term(self.expression, name)

    def expression(self, A: Any) -> Any:
        return sum((weight * term.expression(A) for weight, term in self._parts), cp.Constant(0))

    def formula(self, d: int) -> Formula | None:
        total = Formula.zero(d)
        for weight, term in self._parts:
            formula = term.formula(d)
            if formula is None or term.curved and current(weight) < 0:
                return None
            total += formula.scaled(current(weight))
        return total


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

    def constraints(self, A: Any) -> list[Any]:
        result = self.function(A)
        items = list(result) if isinstance(result, list | tuple) else [result]
        return [
            each
            for item in items
            for each in (item.constraints(A) if isinstance(item, Constraint) else [item])
        ]

    def rows(self, d: int) -> Hinges | None:
        """Hinges whose arguments must be at most zero, if the constraint is of that form."""
        return None

    def repair(self, A: Array) -> Array:
        """Remove the solver's rounding error from an answer, where that can be done exactly."""
        return A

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

    def constraints(self, A: Any) -> list[Any]:
        left, right = self.left.expression(A), self.right.expression(A)
        if self.relation == "==":
            return [left == right]
        return [left <= right if self.relation == "<=" else left >= right]

    def rows(self, d: int) -> Hinges | None:
        excess = self.right - self.left if self.relation == ">=" else self.left - self.right
        if self.relation == "==" or any(term.curved is not False for _, term in excess.parts()):
            return None
        formula = excess.formula(d)
        return None if formula is None else Hinges.single(formula.linear, formula.constant)
