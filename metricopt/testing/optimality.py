"""The assertion that an answer is optimal."""

from typing import Any

import cvxpy as cp

from metricopt.certificates.certificate import Certificate, describe_failures
from metricopt.errors import InputError
from metricopt.models.model import Model
from metricopt.models.plain import PlainProblem
from metricopt.models.solution import Solution
from metricopt.solvers.protocol import Candidate


def assert_optimal(
    model: Model[Any] | cp.Problem,
    solution: Solution | Candidate | None = None,
    *,
    tol: float | None = None,
    **answer: Any,
) -> Certificate:
    """Fail, naming each broken condition and its residual, unless the answer is optimal.

    Give a solution, or the keywords of ``model.certify``. The certificate is computed afresh from
    the model's data, and is returned. A ``cp.Problem`` needs neither: the values in its
    variables are judged as by ``mo.certify``, whose ``time_limit`` it takes.

    Examples
    --------
    >>> import metricopt as mo
    >>> model = mo.MetricProx([[3, 0], [0, -1]])
    >>> mo.testing.assert_optimal(model, A=[[3, 0], [0, 0]]).ok
    True
    >>> mo.testing.assert_optimal(model, A=[[2, 0], [0, 0]])
    Traceback (most recent call last):
    AssertionError: ...
    """
    __tracebackhide__ = True
    if solution is not None:
        if not isinstance(solution, Solution | Candidate):
            raise InputError(
                "solution must be a Solution. Give an array by keyword, as in beta=..."
            )
        answer = {**solution.answer, **answer}
    judge = PlainProblem(model) if isinstance(model, cp.Problem) else model
    certificate = judge.certify(tol=tol, **answer)
    if not certificate.ok:
        raise AssertionError(f"Not optimal: {describe_failures(certificate)}\n{certificate}")
    return certificate
