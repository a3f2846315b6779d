"""The assertion that an answer is optimal."""

from typing import Any

from metricopt.certificates.certificate import Certificate, describe_failures
from metricopt.errors import InputError
from metricopt.models.model import Model
from metricopt.models.solution import Solution
from metricopt.solvers.protocol import Candidate


def assert_optimal(
    model: Model[Any],
    solution: Solution | Candidate | None = None,
    *,
    tol: float | None = None,
    **answer: object,
) -> Certificate:
    """Fail, naming each broken condition and its residual, unless the answer is optimal.

    Give a solution, or the keywords of ``model.certify``. The certificate is computed afresh from
    the model's data, and is returned.
    """
    __tracebackhide__ = True
    if solution is not None:
        if not isinstance(solution, Solution | Candidate):
            raise InputError(
                "solution must be a Solution. Give an array by keyword, as in beta=..."
            )
        answer = {**solution.answer, **answer}
    certificate = model.certify(tol=tol, **answer)
    if not certificate.ok:
        raise AssertionError(f"Not optimal: {describe_failures(certificate)}\n{certificate}")
    return certificate
