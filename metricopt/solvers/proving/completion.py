"""The point and multipliers of a compiled problem, from the few that CVXPY shows its user.

CVXPY adds variables and rows for atoms and attributes, and hides their values. Each such variable
is set so that the rows which define it are tight. The missing multipliers then cancel the
Lagrangian's gradient, with as little product with their rows' slack as they can. It is all a guess,
which the certificate checks like any other evidence.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from metricopt._support.checks import Array
from metricopt._support.tables import Named
from metricopt.conic.compiled import Compiled, Compiler
from metricopt.conic.dialects import EVERY_CONE, dialect_of
from metricopt.conic.dual_cones import DualCones
from metricopt.conic.evaluation import Values
from metricopt.conic.rescaling import Rescaling
from metricopt.conic.standard import Conic

_DEEPEST = 30  # Atoms inside atoms.
_PRIORITY = 1e2  # Of the gradient over the slack, since the answer's own error is in the slack.


def completed(compiler: Compiler, answer: Values, duals: Sequence[object]) -> Named[object]:
    """Evidence, from a ``dual_value`` or None for each constraint. Empty if it takes a solve."""
    compiled = compiler.compiled(EVERY_CONE)
    conic, x = compiled.conic, compiled.point_of(answer)
    y, written = compiled.multipliers_of(compiler.problem.constraints, duals)
    x = _tightened(conic, x, np.where(np.isnan(x), compiled.creation_order, 0), written)
    if not np.isfinite(x).all():
        return Named()
    if np.isnan(y).any():
        y = _balancing(conic, x, y)
    return Named({"x": x, "y": y, "dialect": dialect_of(EVERY_CONE)})


def completed_point(compiler: Compiler, answer: Values) -> tuple[Compiled, Array]:
    """A variable that CVXPY added, and that no formula defines, is zero."""
    compiled, constraints = compiler.compiled(EVERY_CONE), compiler.problem.constraints
    x, (_, written) = compiled.point_of(answer), compiled.multipliers_of(constraints, [])
    order = np.where(np.isnan(x), compiled.creation_order, 0)
    return compiled, np.nan_to_num(
        _tightened(compiled.conic, x, order, written), posinf=0, neginf=0
    )


def _tightened(conic: Conic, x: Array, order: Array, written: Array) -> Array:
    """A cone that CVXPY added defines the last variable to be created in it. NaN if none does."""
    if not order.any():
        return x
    entries, cones = conic.M.tocoo(), _cone_numbers(conic.cones, len(conic.h))
    last = np.zeros(len(cones))
    np.maximum.at(last, cones[entries.row], order[entries.col])
    defines = (order[entries.col] == last[cones[entries.row]].clip(1)) & ~written[entries.row]
    defines &= np.bincount(cones[entries.row], defines, len(cones))[cones[entries.row]] == 1
    i, j, slopes = entries.row[defines], entries.col[defines], entries.data[defines]
    hidden, found = np.isnan(x), x
    for _ in range(_DEEPEST):
        x = np.where(np.isfinite(found), found, 0.0)
        slack = conic.h - conic.M @ x
        edge, side = _edges(conic.cones, slack)
        targets, below = x[j] + (slack - edge)[i] / slopes, side[i] * slopes < 0
        floors, ceilings = np.full((2, len(x)), np.nan)
        np.fmax.at(floors, j[below], targets[below])
        np.fmin.at(ceilings, j[~below], targets[~below])
        # Under a ceiling, as for a concave atom, a floor only states the variable's sign.
        found = np.where(hidden, np.where(np.isnan(ceilings), floors, ceilings), x)
        if np.allclose(np.nan_to_num(found), x, rtol=1e-12, atol=0):
            break
    return found


def _cone_numbers(cones: DualCones, n_rows: int) -> Array:
    """The first row of each row's cone."""
    numbers = np.arange(n_rows)
    for at in cones.curved:
        numbers[at] = at[:, :1]
    return numbers


def _edges(cones: DualCones, s: Array) -> tuple[Array, Array]:
    """Where each entry alone would reach its cone's boundary, and the side that is inside."""
    edge, side = np.zeros(len(s)), np.ones(len(s))
    for at in (*cones.second_order, *cones.rotated, *cones.psd, cones.exponential):
        edge[at] = np.nan
    for at in cones.second_order:
        edge[at[:, 0]] = np.linalg.norm(s[at[:, 1:]], axis=1)
    for at in cones.rotated:
        edge[at[:, :2]] = (s[at[:, 2:]] ** 2).sum(axis=1, keepdims=True) / (2 * s[at[:, 1::-1]])
        if at.shape[1] == 3:
            edge[at[:, 2]], side[at[:, 2]] = np.sqrt(2 * s[at[:, 0]] * s[at[:, 1]]), -1
    (x, y, z), at = s[cones.exponential].T, cones.exponential
    edge[at[:, 0]], side[at[:, 0]], edge[at[:, 2]] = y * np.log(z / y), -1, y * np.exp(x / y)
    for at, powers in cones.power:
        edge[at[:, :-1]] = np.nan
        edge[at[:, -1]], side[at[:, -1]] = (s[at[:, :-1]] ** powers).prod(axis=1), -1
    return edge, side


def _normals(cones: DualCones, s: Array) -> tuple[Array, Array]:
    """The direction of a curved cone's multiplier, and the slack that any other would meet."""
    normal, sizes = np.zeros(len(s)), np.abs(s)
    for at in cones.second_order:
        normal[at] = -s[at] / np.linalg.norm(s[at[:, 1:]], axis=1, keepdims=True)
        normal[at[:, 0]], sizes[at] = 1, sizes[at[:, :1]]
    for at in cones.rotated:
        normal[at[:, :2]], normal[at[:, 2:]] = s[at[:, 1::-1]], -s[at[:, 2:]]
        sizes[at[:, 2:]] = np.sqrt(sizes[at[:, :1]] * sizes[at[:, 1:2]])
    (x, y, z), at = s[cones.exponential].T, cones.exponential
    normal[at] = np.column_stack([-np.ones_like(x), np.log(z / y) - 1, y / z])
    sizes[at[:, 0]] += sizes[at[:, 1]]
    for at, powers in cones.power:
        reach = (s[at[:, :-1]] ** powers).prod(axis=1, keepdims=True)
        normal[at] = np.hstack([reach * powers / s[at[:, :-1]], -np.sign(s[at[:, -1:]])])
    for at in cones.psd:
        sizes[at] = 0  # The gradient alone decides the multiplier of a PSD variable.
    return np.nan_to_num(normal, posinf=0, neginf=0), sizes


def _balancing(conic: Conic, x: Array, y: Array) -> Array:
    """With its NaN entries filled in, by least squares in the objective's units."""
    missing, y, slack = np.flatnonzero(np.isnan(y)), np.nan_to_num(y), conic.h - conic.M @ x
    normal, sizes = _normals(conic.cones, slack)
    _, cones = np.unique(_cone_numbers(conic.cones, len(y))[missing], return_inverse=True)
    normals = sparse.csr_array((normal[missing], (missing, cones)), (len(y), cones.max() + 1))
    moves = sparse.hstack([normals, sparse.eye_array(len(y), format="csc")[:, missing]])
    costs = np.append(slack @ normals, sizes[missing])
    weights = _PRIORITY * np.maximum(np.abs(x), Rescaling.of(conic).columns)
    effects = sparse.diags_array(weights) @ conic.M.T @ moves
    lengths = np.sqrt((effects**2).sum(axis=0) + costs**2).clip(1e-150)
    effects = effects @ sparse.diags_array(1 / lengths)
    damping = sparse.diags_array((costs / lengths) ** 2 + 1e-13)
    system = sparse.block_array([[damping, effects.T], [effects, -sparse.eye_array(len(x))]])
    gradient = weights * (conic.c + conic.P @ x + y @ conic.M)
    try:
        factor = splu(system.tocsc(), diag_pivot_thresh=1e-6)
    except RuntimeError:  # Singular, as when the answer's numbers overflow.
        return y
    steps = factor.solve(np.append(np.zeros(len(costs)), -gradient))[: len(costs)]
    return y + moves @ (steps / lengths)
