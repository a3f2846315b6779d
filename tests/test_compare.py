import numpy as np
import pytest

import metricopt as mo
from tests import cases


class Own:
    """Right only without a tube, where the dual is one linear system."""

    name = "<own>"

    def supports(self, model):
        return isinstance(model, mo.L2SVRDual)

    def solve(self, model, *, tol, max_iter, time_limit, start):
        n = len(model.y)
        system = np.block([[model.K + np.eye(n) / model.C, np.ones((n, 1))], [np.ones(n), 0]])
        beta = np.linalg.solve(system, [*model.y, 0])[:n]
        return mo.Candidate(beta=beta, n_iter=1, status="optimal")


class Crashing(Own):
    def __init__(self, error):
        self.name, self.error = "crashing", error

    def solve(self, model, **limits):
        raise self.error


def test_each_solver_gets_a_row_that_says_how_it_went():
    solvers = ["OSQP", "newton", "EIGEN", "NOPE", Own(), Crashing(RuntimeError("boom"))]
    table = mo.compare_solvers(cases.svr(), solvers)
    frame = table.to_frame()
    assert frame.status.tolist() == ["certified"] * 2 + ["not applicable"] * 2 + [
        "not certified",
        "failed",
    ]
    assert table["OSQP"].solution.objective == pytest.approx(frame.objective[1])
    assert all(
        reason in str(table) for reason in ("trace penalty", "Unknown", "stationarity", "boom")
    )
    assert "&lt;own&gt;" in table._repr_html_() and "<own>" not in table._repr_html_()


def test_by_default_all_that_apply_run_from_cold():
    model = cases.svr()
    cold = model.solve("NEWTON").n_iter
    table = mo.compare_solvers(model)
    assert {"OSQP", "SCS", "CLARABEL"} < {run.solver for run in table if run.ok}
    assert table["NEWTON"].solution.n_iter == cold > model.solve("NEWTON").n_iter


def test_ctrl_c_is_not_a_result():
    with pytest.raises(KeyboardInterrupt):
        mo.compare_solvers(cases.svr(), [Crashing(KeyboardInterrupt())])


def test_a_users_solver_is_judged_by_its_answer_and_not_its_status():
    assert cases.svr(epsilon=0).solve(Own()).solver == "<own>"
    with pytest.raises(mo.CertificateError, match="it said 'optimal'"):
        cases.svr().solve(Own())
