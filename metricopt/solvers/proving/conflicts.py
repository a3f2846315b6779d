"""The search for proof that constraints conflict, or that an objective falls without limit."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import cvxpy as cp
import numpy as np
from scipy import optimize, sparse
from scipy.sparse.linalg import lsqr

from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline
from metricopt.certificates.check import stands_in
from metricopt.certificates.program import ProgramCheck, ProgramPoint
from metricopt.certificates.unsolvable import is_ray, refutes
from metricopt.conic.compiled import Compiler
from metricopt.conic.dialects import EVERY_CONE
from metricopt.conic.standard import Conic, equilibrated
from metricopt.solvers.proving.conic import feasible_multipliers, feasible_points
from metricopt.solvers.proving.cuts import inward
from metricopt.solvers.proving.faces import extents
from metricopt.solvers.proving.refinement import refinements

_GUESSES = 100  # At a smaller set, after one has been found from which none can be dropped.


@dataclass(frozen=True, eq=False)
class Finding:
    """What a search found of some constraints: ``duals`` that prove a conflict, or a ``point`` that
    meets them.
    """

    duals: Sequence[object] | None = None
    point: ProgramPoint | None = None


def examined(constraints: Sequence[cp.Constraint], deadline: Deadline) -> Finding:
    if deadline.passed:
        return Finding()
    # A constraint on constants alone is no problem for CVXPY until there is a variable.
    problem = cp.Problem(cp.Minimize(0), [*constraints, cp.Variable() == 0])
    compiler, variables = Compiler(problem), problem.variables()
    compiled = compiler.compiled(EVERY_CONE)
    form = ProgramCheck(compiler, {str(each.id): each for each in variables})
    for x, y in _least_broken(compiled.conic, deadline):
        if (refuting := conflict_in(compiled.conic, y)) is not None:
            return Finding(duals=compiled.duals_of(constraints, refuting))
        for each in feasible_points(compiled.conic, x):
            point = ProgramPoint(form, compiled.values_of(each, variables))
            if stands_in(point):
                return Finding(point=point)
    return Finding()


def conflict_in(conic: Conic, y: Array) -> Array | None:
    """Multipliers near these that prove the constraints to conflict, if any are found."""
    if not conic.h @ y < 0:
        return None
    # Few constraints take part in a conflict, and a solver leaves noise on all the others.
    worth = extents(conic.cones, y / equilibrated(conic.M)[0])
    starts = (y * (worth > noise * worth.max()) for noise in (1e-5, 0.0))
    plain, zero = _without_objective(conic), np.zeros(len(conic.c))
    found = (pair for start in starts for pair in feasible_multipliers(plain, zero, start))
    return next((each for _, each in found if refutes(conic, each)), None)


def ray_of(conic: Conic, deadline: Deadline) -> Array | None:
    """It is a feasible point of the recession cone, where the quadratic is flat and c'd = -1."""
    M = sparse.vstack([conic.M, conic.P[conic.P.diagonal() > 0], conic.c[None]], format="csr")
    rays = replace(_without_objective(conic), M=M, h=-np.eye(1, M.shape[0], M.shape[0] - 1)[0])
    for x, _ in _least_broken(rays, deadline):
        for d in chain(feasible_points(rays, x), [_at_tips(rays, x)]):
            if is_ray(conic, d):
                return d
    return None


def _at_tips(rays: Conic, d: Array) -> Array:
    """With exact zeros in the cones that it nearly leaves at zero, as a bounded norm requires."""
    rows, columns = equilibrated(rays.M)
    reach = np.abs(d / columns).max()
    live = np.abs(d / columns) > 1e-6 * reach
    tips = extents(rays.cones, rows * (rays.M @ d)) <= 1e-6 * reach
    M, d = (sparse.diags_array(rows) @ rays.M @ sparse.diags_array(columns * live))[tips], d * live
    for _ in range(3 * tips.any()):
        d = d - columns * live * lsqr(M, M @ (d / columns), atol=1e-12, btol=1e-12)[0]
    return d


def _least_broken(conic: Conic, deadline: Deadline) -> Iterator[tuple[Array, Array]]:
    """Points and multipliers of the problem that loosens every cone by as little as it can.

    That one always has an optimum, where a solver may diverge on constraints that barely conflict.
    """
    (m, n), cones, sizes = conic.M.shape, conic.cones, 1 / equilibrated(conic.M)[0]
    equal, give = np.flatnonzero(~cones.covered(m)), inward(cones, sizes)
    give[cones.nonneg], give[equal] = sizes[cones.nonneg], sizes[equal]
    give[cones.exponential[:, 0]] = -give[cones.exponential[:, 1]]
    rows = sparse.vstack([conic.M, -conic.M[equal], sparse.csr_array((1, n))])
    M = sparse.hstack([rows, -np.r_[give, sizes[equal], 1][:, None]], format="csr")
    nonneg = np.r_[cones.nonneg, equal, m + np.arange(len(equal) + 1)]
    h, P = np.r_[conic.h, -conic.h[equal], 0], sparse.csr_array((n + 1, n + 1))
    loosened = Conic(P, np.eye(1, n + 1, n)[0], 0.0, M, h, replace(cones, nonneg=nonneg))
    for x, y in refinements(loosened, np.zeros(n + 1), deadline):
        y[equal] -= y[m:-1]
        yield x[:-1], y[:m]


def _without_objective(conic: Conic) -> Conic:
    return replace(conic, c=0 * conic.c, P=sparse.csr_array(conic.P.shape))


def smallest_conflict(
    duals: Sequence[object],
    examine: Callable[[list[int]], Finding],
    broken_at: Callable[[ProgramPoint], list[int]],
) -> dict[int, object]:
    """Positions among constraints that these duals prove to conflict, each with its dual.

    Constraints are dropped while the rest conflict. A smaller set would hold one of those that are
    broken at each point seen, so the least such set is tried until it conflicts, after Ignatiev,
    Previti, Liffiton and Marques-Silva, *Smallest MUS extraction with minimal hitting set
    dualization*.
    """
    best, broken = dict(enumerate(duals)), list[list[int]]()

    def conflicts(chosen: list[int]) -> bool | None:
        nonlocal best
        if (found := examine(chosen)).duals is not None:
            best = dict(zip(chosen, found.duals, strict=True))
        elif found.point is not None:
            broken.append([k for k in broken_at(found.point) if k not in chosen])
        return None if found.duals is None and found.point is None else found.point is None

    def drop(group: list[int]) -> None:
        group = [k for k in group if k in best]
        if group and not conflicts([k for k in best if k not in group]) and len(group) > 1:
            drop(group[: len(group) // 2])
            drop(group[len(group) // 2 :])

    conflicts([k for k, dual in best.items() if _is_used(dual)])
    drop(list(best))
    for chosen in _hitting_sets(broken, len(duals)):
        if len(chosen) >= len(best) or conflicts(chosen) is not False:
            break
    return best


def _is_used(dual: object) -> bool:
    return any(map(_is_used, dual)) if isinstance(dual, tuple) else bool(np.any(dual))  # type: ignore[call-overload]


def _hitting_sets(sets: list[list[int]], count: int) -> Iterator[list[int]]:
    """The least that meets every one of the sets, as they grow."""
    for _ in range(_GUESSES):
        if not sets or not all(sets):
            return
        rows = np.repeat(np.arange(len(sets)), [*map(len, sets)])
        members = sparse.csr_array(
            (np.ones(len(rows)), (rows, np.hstack(sets))), (len(sets), count)
        )
        found = optimize.milp(
            np.ones(count),
            integrality=1,
            constraints=optimize.LinearConstraint(members, lb=1),
            options={"node_limit": 1000},
        )
        if found.x is None:
            return
        yield np.flatnonzero(found.x > 0.5).tolist()
