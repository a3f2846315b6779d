"""How far a point breaks a CVXPY constraint, relative to the numbers that make it up.

The sides of a cone need not share a unit, and neither do the cones of one constraint. Each is
judged in its own, or a large one would hide a breach of a small one.
"""

from collections.abc import Iterable, Sequence

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.affine_atom import AffAtom
from cvxpy.atoms.atom import Atom

from metricopt._support.checks import Array
from metricopt.conic.evaluation import Evaluation, Measure, Values

_ROTATED = getattr(cp.constraints, "RSOC", cp.SOC)  # Not in every CVXPY.
CURVED = cp.SOC | _ROTATED | cp.ExpCone | cp.PowCone3D | cp.PowConeND
_EQUALITIES = cp.constraints.Equality | cp.constraints.Zero
ROWS = _EQUALITIES | cp.constraints.Inequality | cp.constraints.NonNeg
_CANCELLING = 1e-4  # The least share of a linear row's sides that it is relative to.
_WIDTHS = 10  # A variable counts as at most this many times its range.
# A band such as |x - 1| <= 1e-6 stands for an equality. Only its units tell it from a real range.
_NARROWEST = 0.1
ROUNDING = 1e-12  # This share of a row's sides is forgiven, however narrow the ranges are.
_INNER = 1e-6  # What a bound limits may be far larger than it, as a ball's centre is.


def implied_by(expressions: Iterable[cp.Expression | cp.Constraint]) -> list[cp.Constraint]:
    """The constraints that these need in order to be defined. Variables' own are left out."""
    found, seen, left = [], set(), list(expressions)[::-1]
    while left:
        if id(item := left.pop()) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, cp.transforms.indicator):
            found += item.args
        elif hasattr(item, "f_recession"):  # A perspective.
            found.append(item.args[0] >= 0)
        elif isinstance(item, Atom) and not isinstance(item, AffAtom) and not item.is_constant():
            found += item._domain()  # `domain` adds its arguments', and fails on an indicator.
        left += item.args[::-1]
    return found


def required_of(variable: cp.Variable) -> list[cp.Constraint]:
    """By its attributes."""
    found = list(variable.domain)
    if variable.attributes["diag"]:
        found.append(variable == cp.diag(cp.diag(variable)))
    if any(variable.attributes[key] for key in ("symmetric", "PSD", "NSD")):
        found.append(variable == cp.swapaxes(variable, -1, -2))
    if variable.sparse_idx is not None:
        outside = np.ones(variable.shape)
        outside[variable.sparse_idx] = 0
        found.append(cp.multiply(outside, variable) == 0)
    return found


def broken_by(constraint: cp.Constraint, at: Evaluation) -> Array:
    """In its own units. Infinite where it is undefined."""
    if isinstance(constraint, ROWS):
        rows = -room_in(constraint, at)
        found = np.abs(rows) if isinstance(constraint, _EQUALITIES) else np.maximum(rows, 0)
    else:
        found = _outside(constraint, at, lambda item: np.ones(item.shape), 1.0)
    return np.where(np.isnan(found), np.inf, found)


def room_in(constraint: cp.Constraint, at: Evaluation) -> Array:
    """What its dual multiplies."""
    if isinstance(constraint, ROWS | cp.constraints.PSD):
        sign = 1 if isinstance(constraint, cp.constraints.NonNeg | cp.constraints.PSD) else -1
        return sign * at.value(constraint.expr)
    return np.concatenate([at.value(arg).ravel() for arg in constraint.args])


def slack_of(constraint: cp.Constraint, dual: object, at: Evaluation) -> float:
    """A dual times the room that its constraint has. Zero if there is no such dual."""
    if isinstance(dual, list | tuple):  # One for each argument.
        dual = None if any(each is None for each in dual) else np.hstack([*map(np.ravel, dual)])
    room = room_in(constraint, at)
    fits = isinstance(dual, np.ndarray | float) and np.size(dual) == room.size
    return float(np.vdot(np.asarray(dual), np.where(np.isposinf(room), 0, room))) if fits else 0.0


def breaches(constraints: Sequence[cp.Constraint], at: Evaluation) -> list[float]:
    """Each one's worst row, over |M||x| + |b|. One that is down to rounding is as good as none."""
    size = at.sizes()
    return [_relative(each, at, size, size, 1.0) for each in constraints]


def violations(
    constraints: Sequence[cp.Constraint],
    at: Evaluation,
    floors: Values,
    ranges: Values | None = None,
) -> list[float]:
    """The same for an answer, whose entries count as at least ``floors``.

    A row that states a bound is held to that, and not to the numbers that cancel in it or that lie
    inside its atoms. It is also held to how far it moves over its variables' ``ranges``, which no
    far origin enlarges.
    """
    magnitudes = {each: np.abs(value) + floors[each] for each, value in at.values.items()}
    whole, outer = at.sizes(magnitudes), at.sizes(magnitudes, through=False)
    origin = Evaluation({each: np.zeros(each.shape) for each in at.values})
    free = at.spread(magnitudes, 0.0)

    def size(row: cp.Expression) -> Array:
        if row.is_affine():
            bound = np.abs(origin.value(row))  # An origin on both sides has dropped out of it.
            sides = free(row) + bound + _CANCELLING**2 * whole(row)
            held = np.minimum(sides, bound / _CANCELLING**0.5 + _CANCELLING * sides)
            return np.where(bound > _CANCELLING**2 * sides, held, sides)
        own = outer(row)
        stated = own > 2 * np.abs(at.value(row))
        return np.where(stated, np.minimum(whole(row), own + _INNER * whole(row)), whole(row))

    found = [_relative(each, at, size, whole, _INNER) for each in constraints]
    if ranges is None:
        return found
    radii = {}
    for each, value in at.values.items():
        width = np.maximum(ranges[each], _NARROWEST)
        magnitude = np.abs(value) + np.minimum(floors[each], width / _WIDTHS)
        radii[each] = np.minimum(magnitude, _WIDTHS * width)
    measures = whole, free, at.spread(radii, 0.0)
    for k, each in enumerate(constraints):
        if isinstance(each, ROWS):
            sizes = (measure(each.expr) for measure in measures)
            found[k] = max(found[k], _confined(broken_by(each, at), *sizes))
    return found


def _confined(amounts: Array, sides: Array, free: Array, confined: Array) -> float:
    """A row's ``sides`` shrink as its movement does, from ``free`` to ``confined``."""
    narrow = (0 < confined) & (confined < free)
    sizes = confined[narrow] * np.maximum(sides[narrow] / free[narrow], 1)
    return float(np.max((amounts - ROUNDING * sides)[narrow] / sizes, initial=0))


def _relative(
    constraint: cp.Constraint, at: Evaluation, of_row: Measure, of_side: Measure, inner: float
) -> float:
    if isinstance(constraint, ROWS):
        found = broken_by(constraint, at)
        found = found / of_row(constraint.expr).clip(1e-300) if found.any() else found
    else:
        found = _outside(constraint, at, of_side, inner)
    return float(np.nan_to_num(np.max(found, initial=0), nan=np.inf, posinf=np.inf))


def _outside(cone: cp.Constraint, at: Evaluation, size: Measure, inner: float) -> Array:
    """For each of its cones, where each side counts in units of its size."""
    args, units = [at.value(arg) for arg in cone.args], [size(arg) for arg in cone.args]
    if not all(np.isfinite(arg).all() for arg in args):
        return np.array(np.inf)
    if isinstance(cone, cp.constraints.PSD):
        s = np.sqrt(np.diagonal(units[0], axis1=-2, axis2=-1)).clip(1e-100)
        S = (args[0] + args[0].swapaxes(-1, -2)) / (2 * s[..., :, None] * s[..., None, :])
        values = np.linalg.eigvalsh(S.clip(-1e200, 1e200))
        return (-values[..., 0]).clip(0)
    if isinstance(cone, cp.ExpCone):
        return _of_exponential(args, units, inner)
    if isinstance(cone, CURVED):
        return _of_product(cone, args, units, inner)
    # An approximate cone, or one that a later CVXPY adds.
    residual = np.abs(np.asarray(cone.copy([*map(cp.Constant, args)]).residual, dtype=float))
    return residual / max(1e-300, *(each.max() for each in units))


def _of_product(
    cone: cp.Constraint, args: Sequence[Array], units: Sequence[Array], inner: float
) -> Array:
    factors, powers, z = _as_product(cone, args)
    sizes, _, z_size = _as_product(cone, units)
    shortfall = z - (factors.clip(0) ** powers).prod(axis=0)
    unit = _bounding((sizes**powers).prod(axis=0), z_size, inner)
    below = -factors / np.where(sizes > 0, sizes, unit)
    return np.maximum(shortfall / unit, below.max(axis=0)).clip(0)


def _as_product(cone: cp.Constraint, args: Sequence[Array]) -> tuple[Array, Array, Array]:
    """As prod(factors ** powers) >= z, with a column for each cone."""

    def columns(values: Array) -> Array:
        return values.reshape(-1, 1) if values.ndim < 2 else np.moveaxis(values, cone.axis, 0)

    if isinstance(cone, cp.PowConeND):
        return columns(args[0]), columns(cone.alpha.value), np.abs(args[1]).ravel()
    factors = np.array([each.ravel() for each in args[:-1]])
    if isinstance(cone, cp.PowCone3D):
        power = np.ravel(cone.alpha.value)
        return factors, np.array([power, 1 - power]), np.abs(args[2]).ravel()
    length = np.linalg.norm(columns(args[-1]), axis=0) / np.sqrt(len(factors))
    return factors, np.full(factors.shape, 1 / len(factors)), length


def _of_exponential(args: Sequence[Array], units: Sequence[Array], inner: float) -> Array:
    """For y exp(x / y) <= z: the shortest of moving z, moving x, and moving to the face y = 0."""
    x, y, z = args
    unit, z_unit = _bounding(units[1], units[0], inner), units[2].clip(1e-300)
    face = (np.maximum(x, 0) + np.abs(y)) / unit + np.maximum(-z, 0) / z_unit
    with np.errstate(all="ignore"):
        along_z = np.where(y > 0, y * np.exp(x / y) - z, np.inf) / z_unit
        along_x = np.where((y > 0) & (z > 0), x - y * np.log(z / y), np.inf) / unit
    return np.min([face, along_z, along_x], axis=0).clip(0)


def _bounding(bound: Array, bounded: Array, inner: float) -> Array:
    return np.where(bound > 0, np.maximum(bound, inner * bounded), bounded).clip(1e-300)
