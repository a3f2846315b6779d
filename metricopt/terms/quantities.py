"""Margins, bounds and weights, which may be numbers, arrays or CVXPY expressions."""

from typing import TypeAlias

import cvxpy as cp
import numpy as np
from cvxpy.expressions.leaf import Leaf

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError, NonConvexError

Quantity: TypeAlias = Array | cp.Expression


def quantity(value: object, name: str, length: int) -> Quantity:
    """One for each of ``length`` rows. Numbers must not be negative."""
    if not isinstance(value, cp.Expression):
        if np.ndim(value) == 0:  # type: ignore[arg-type]
            return np.full(length, checks.number(value, name, zero=True))
        if ((values := checks.array(value, name, (length,))) < 0).any():
            raise InputError(f"{name} must be >= 0, but its least entry is {values.min():g}.")
        return values
    if value.shape not in ((), (1,), (length,)):
        raise InputError(f"{name} has shape {value.shape}; pass a scalar or {length} values.")
    if not value.is_affine():
        raise NonConvexError(f"{name} must be affine in its variables. Give it a variable.")
    return value + np.zeros(length)


def symbols_of(*quantities: Quantity) -> list[Leaf]:
    symbolic = (each for each in quantities if isinstance(each, cp.Expression))
    return [leaf for each in symbolic for leaf in (*each.parameters(), *each.variables())]


def present(value: Quantity, unit: cp.Variable | None = None) -> Array:
    """At the parameters' values, with every variable at zero but ``unit``, which is at one.

    A parameter counts as one until it has a value. No problem is solved before it has.
    """
    if not isinstance(value, cp.Expression):
        return value
    unset = [each for each in value.parameters() if each.value is None]
    numbers = {
        id(leaf): cp.Constant(np.full(leaf.shape, float(leaf is unit or leaf.is_constant())))
        for leaf in (*value.variables(), *unset)
    }
    with np.errstate(all="ignore"):
        found = np.asarray(value.tree_copy(numbers).value, dtype=float)
    if not np.isfinite(found).all():
        names = ", ".join(each.name() for each in value.parameters())
        raise InputError(f"{names} must be finite and, as the weights of a mean, not all zero.")
    return found


def slopes_of(value: Quantity) -> list[tuple[cp.Variable, Array]]:
    """What each scalar variable adds for each unit of its own."""
    variables = value.variables() if isinstance(value, cp.Expression) else []
    return [(each, present(value, each) - present(value)) for each in variables]


def times(factors: Array, value: Quantity) -> Quantity:
    return cp.multiply(factors, value) if isinstance(value, cp.Expression) else factors * value


def joined(parts: list[Quantity]) -> Quantity:
    symbolic = any(isinstance(each, cp.Expression) for each in parts)
    return cp.hstack(parts) if symbolic else np.concatenate(parts)
