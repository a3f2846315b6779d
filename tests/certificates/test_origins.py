"""A row that is broken at no cost must fail wherever the origin lies, and noise must still pass."""

import cvxpy as cp
import numpy as np
import pytest

import metricopt as mo
from metricopt.conic.compiled import Compiler
from metricopt.conic.ranges import ranges

STARTS = pytest.mark.parametrize("start", [0, 1e6, 1.7e9])
ANY = cp.Minimize(0)


def passes(problem, variable, value):
    variable.value = np.array(value, dtype=float)
    return mo.certify(problem).ok


@STARTS
@pytest.mark.parametrize("wrong", [[3700, 60], [-100, 60], [1800, -1], [1e5, 60]])
def test_a_window_holds(start, wrong):
    x = cp.Variable(2)
    problem = cp.Problem(ANY, [x[0] >= start, x[1] >= 0, x[0] + x[1] <= start + 3600])
    assert passes(problem, x, [start + 3540.01, 60])
    assert not passes(problem, x, np.add(wrong, [start, 0]))


@STARTS
def test_an_order_holds_along_a_chain_beside_idle_bounds(start):
    t, evenly = cp.Variable(200, nonneg=True), np.linspace(0, 3600, 200)
    rows = [t[0] >= start, t[1:] >= t[:-1], t[-1] <= start + 3600, t <= 1e20]
    problem = cp.Problem(ANY, rows)
    assert passes(problem, t, start + evenly)
    evenly[100] += 100
    assert not passes(problem, t, start + evenly)
    assert mo.certify(problem).faults[0].name.startswith("constraints[1]")


@STARTS
def test_the_objective_confines_what_no_deadline_does(start):
    t = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(cp.max(t + [3600, 60]) - start), [t >= start])
    assert passes(problem, t, [start, start - 0.001 * bool(start)])
    assert not passes(problem, t, [start, start - 100])


@STARTS
@pytest.mark.parametrize("allowance", [0, 100])
def test_an_origin_on_both_sides_hides_nothing(start, allowance):
    x = cp.Variable(3, nonneg=True)
    problem = cp.Problem(ANY, [start + cp.cumsum(x) <= start + allowance + 100 * np.arange(3)])
    assert passes(problem, x, [allowance, 100, 100.001])
    assert not passes(problem, x, [allowance, 100, 101])


@STARTS
def test_a_fixed_variable_is_held_to_the_room_of_its_rows(start):
    t = cp.Variable(2)
    problem = cp.Problem(ANY, [t[0] == start, t[1] >= t[0], t[1] <= start + 3600])
    assert passes(problem, t, [start + 0.001 * bool(start), start + 600])
    assert not passes(problem, t, [start + 100, start + 600])


@STARTS
def test_a_row_with_an_atom_holds(start):
    t = cp.Variable(2)
    problem = cp.Problem(ANY, [t >= start, cp.max(t) <= start + 3600])
    assert passes(problem, t, [start, start + 3600.01])
    assert not passes(problem, t, [start, start + 3700])


@pytest.mark.parametrize(("tasks", "seed"), [(10, 0), (3, 3)])  # SCS first stops hours out on one.
def test_a_first_order_solver_is_not_let_off_by_the_origin(tasks, seed):
    rng, start = np.random.default_rng(seed), 1.7e9
    t, durations = cp.Variable(tasks), rng.integers(60, 600, tasks)
    rows = [t >= start, t[1:] >= t[:-1] + durations[:-1], t + durations <= start + 7200]
    mo.solve(cp.Problem(ANY, rows), "SCS")
    assert max(np.max(row.violation()) for row in rows) < 15


@pytest.mark.parametrize("centre", [0.5, 30])
def test_a_band_that_stands_for_an_equality_forgives_a_solvers_noise(centre):
    x = cp.Variable()
    problem = cp.Problem(ANY, [x >= centre - 1e-6, x <= centre + 1e-6])
    assert passes(problem, x, centre + 2e-6) and not passes(problem, x, centre + 1e-2)


def test_a_small_fee_does_not_tighten_a_balances_other_rows():
    balance, spent = cp.Variable(2), cp.Variable(nonneg=True)
    rows = [balance[0] == 1e6, balance[1] == balance[0] - spent - 0.01, balance >= 1e5]
    spent.value = 9e5
    assert passes(cp.Problem(ANY, rows), balance, [1e6, 1e5 - 0.01])


def test_a_tiny_holding_does_not_make_noise_a_breach():
    w, held = cp.Variable(3), np.array([1e-7, 0.5, 0.5])
    problem = cp.Problem(ANY, [w >= 0, cp.sum(w) == 1, cp.norm1(w - held) <= 0.5])
    assert passes(problem, w, [-1e-9, 0.5, 0.5]) and not passes(problem, w, [-1e-5, 0.5, 0.5])


def test_rounding_is_forgiven_at_any_tolerance():
    t, start = cp.Variable(2), np.array([1.7e9, 1])
    t.value = start - [1e-3, 1e-10]
    assert mo.certify(cp.Problem(ANY, [t >= start, t <= start + 60]), tol=1e-9)


@pytest.mark.parametrize("size", [1, 1e6, 1e12])
def test_large_units_are_no_far_origin(size):
    x = cp.Variable(3)
    rows = [x >= 0, x[0] + x[1] <= size, x[2] == size / 3, x[0] - x[2] >= 1e-16 * size]
    problem = cp.Problem(ANY, rows)
    assert passes(problem, x, size * np.array([0.5, 0.50001, 0.33333]))
    assert passes(problem, x, size * np.array([0.33333, 0.66668, 0.33333]))


@pytest.mark.parametrize("seed", range(5))
def test_no_range_is_narrower_than_a_linear_program_finds(seed):
    rng, x = np.random.default_rng(seed), cp.Variable(6)
    centre = 1e6 * rng.integers(2, size=6) + rng.normal(size=6)
    G = np.vstack([np.eye(6), -np.eye(6), rng.normal(size=(8, 6)) * (rng.random((8, 6)) < 0.4)])
    rows = [G @ x <= G @ centre + 10 ** rng.uniform(0, 3, len(G))]
    conic = Compiler(cp.Problem(cp.Minimize(cp.sum(x)), rows)).in_dialect().conic
    found = ranges(conic, np.abs(centre), ceiling=np.inf)
    for k in range(6):
        low, high = (cp.Problem(to(x[k]), rows).solve("HIGHS") for to in (cp.Minimize, cp.Maximize))
        assert high - low <= found[k] + 1e-6 <= 2001
