"""Whatever a solver's layout of rows and duals, `Compiled` reads it as one `Conic`."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from metricopt.conic.compiled import Compiler
from metricopt.conic.dialects import dialect_of
from metricopt.conic.rescaling import Rescaling
from metricopt.solvers.bridge import CvxpySolver
from tests import cases

KINDS = {
    "nonneg": ["SCS", "CLARABEL", "ECOS", "CVXOPT", "PIQP", "OSQP", "HIGHS"],
    "second_order": ["SCS", "CLARABEL", "ECOS", "CVXOPT"],
    "rotated": ["SCS", "CLARABEL", "ECOS", "CVXOPT"],
    "psd": ["SCS", "CLARABEL", "CVXOPT"],
    "exponential": ["SCS", "CLARABEL", "ECOS"],
    "power": ["SCS", "CLARABEL"],
    "long_power": ["SCS", "CLARABEL"],
    "all": ["SCS", "CLARABEL"],
}
CASES = [(kind, solver) for kind, solvers in KINDS.items() for solver in solvers]


def problem(kind):
    """The projection of a point on cones of several sizes."""
    x, target = cp.Variable(7), np.array([-0.5, 2.0, 1.5, 0.3, -1.0, 3.0, 0.7])

    def pencil(order):
        return sum(x[k] * cases.symmetric(order, k) for k in range(7)) + 2 * np.eye(order)

    cones = {
        "nonneg": [x[:5] >= 0.1],
        "rotated": [cp.inv_pos(x[0] + 1) <= 0.8, cp.quad_over_lin(x[2:5], x[5]) <= 0.5],
        "second_order": [cp.SOC(x[0], x[1:3]), cp.SOC(x[3], x[4:]), cp.SOC(x[6], x[:2])],
        "psd": [pencil(3) >> 0, pencil(4) >> 0],
        "exponential": [cp.ExpCone(x[1:3], x[3:5] + 0.5, x[5:] + 1)],
        "power": [cp.PowCone3D(x[:2] + 1, x[3:5] + 1, x[5:], [0.3, 0.6])],
        "long_power": [cp.PowConeND(x[:3] + 1, 2 * x[5], np.array([0.2, 0.3, 0.5]))],
    }
    if kind == "all":
        cones[kind] = [each for name in list(cones)[2:] for each in cones[name]]
    constraints = [*cones[kind], x[0] - x[6] == -0.05, x[1] <= 1.9]
    return cp.Problem(cp.Minimize(cp.sum_squares(x) - 2 * target @ x + 5), constraints)


def margins(cones, s):
    """Nonnegative if and only if ``s`` is in the primal cones, from their definitions."""
    equal = np.ones(len(s), dtype=bool)
    for at in (cones.nonneg, cones.exponential, *cones.second_order, *cones.rotated, *cones.psd):
        equal[at] = False
    yield from s[cones.nonneg]
    for at in cones.second_order:
        yield from (t - np.linalg.norm(rest) for t, *rest in s[at])
    for at in cones.rotated:
        for u, v, *rest in s[at]:
            yield from (u, v, np.sqrt(abs(2 * u * v)) - np.linalg.norm(rest))
    for at in (row for group in cones.psd for row in group):
        upper = np.zeros((int(np.sqrt(2 * len(at))),) * 2)
        upper[np.triu_indices_from(upper)] = s[at]
        off = np.triu(upper, 1) / np.sqrt(2)
        yield np.linalg.eigvalsh(np.diag(upper.diagonal()) + off + off.T)[0]
    for u, v, w in s[cones.exponential]:
        yield from (v, w - v * np.exp(u / v))
    for at, powers in cones.power:
        equal[at] = False
        for (*w, z), power in zip(s[at], powers, strict=True):
            yield from (*w, np.prod(np.abs(w) ** power) - abs(z))
    yield from -np.abs(s[equal])


@pytest.mark.parametrize("way", ["as solved", "compiled afresh", "in other units"])
@pytest.mark.parametrize(("kind", "solver"), CASES)
def test_a_solved_problem_meets_the_conic_optimality_conditions(kind, solver, way):
    compiler = Compiler(problem(kind))
    outcome = CvxpySolver(solver).run(compiler, 1e-8)
    conic = outcome.compiled.conic
    if way == "in other units":
        units = Rescaling.of(conic).near(conic, np.arange(1, len(conic.c) + 1) % 3 + 0.5)
        outcome = CvxpySolver(solver).run(compiler, 1e-8, units=units)
    x, y = outcome.x, outcome.compiled.multipliers(outcome.duals)
    if way == "compiled afresh":
        conic = Compiler(problem(kind)).in_dialect(dialect_of(outcome.compiled.interface)).conic
    slack = conic.h - conic.M @ x

    assert_allclose(conic.c + conic.P @ x + conic.M.T @ y, 0, atol=1e-6)
    assert min(margins(conic.cones, slack)) > -1e-6
    assert_allclose(conic.cones.inside(y), y, atol=1e-6)
    assert slack @ y == pytest.approx(0, abs=1e-6)
    value = x @ conic.P @ x / 2 + conic.c @ x + conic.offset
    assert value == pytest.approx(compiler.problem.objective.value, abs=1e-6)
