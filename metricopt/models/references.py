"""A verdict that borrows its proof from other solves of the same problem."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from metricopt.certificates.certificate import Certificate, has_bound, is_final, mirrored
from metricopt.certificates.proof import Proof
from metricopt.models.solution import Result, Solution


def lacks_multipliers(solution: Solution) -> bool:
    """Whether better ones could change the verdict."""
    certificate = solution.certificate
    return certificate.proof is not None and not is_final(certificate)


def lacks_a_point(certificate: Certificate) -> bool:
    """Whether the verdict hangs on the comparison with a feasible point.

    Either nothing else fails, or it passes as noise around zero, which a better point can refute.
    """
    failures = certificate.failures
    if certificate.proof is None or not np.isfinite(certificate.objective):
        return False
    if certificate.ok:
        return certificate.near_zero
    if failures.keys() == {"primal_feasibility", "gap"}:
        return failures["primal_feasibility"] == failures["gap"]
    return failures == {"primal_feasibility": np.inf}


def _doubt(solution: Solution) -> tuple[bool, float]:
    """A pass as noise around zero gives way to a narrower interval, which may refute it."""
    return not is_final(solution.certificate), np.ptp(solution.certificate.interval)


def improved(
    solution: Result,
    references: Iterable[tuple[Certificate, str]],
    checked: Callable[[Proof], Result],
    maximises: bool,
) -> Result:
    """By the best of each end, until it passes or a reference is itself known to be optimal."""
    for reference, solver in references:
        pair = solution.certificate, reference
        own, reference = map(mirrored, pair) if maximises else pair
        if own.proof is None or reference.proof is None:
            continue
        # A solve that was cut short may give a weaker bound than the answer's own multipliers did.
        lower = max(reference, own, key=lambda each: (has_bound(each), each.bound))
        points = [each.point for each in (reference.proof, own.proof) if each.point] or [{}]
        found = (checked(Proof(lower.proof.multipliers, each)) for each in points)  # type: ignore[union-attr]
        best = min(found, key=_doubt)
        solution = replace(best, certificate=replace(best.certificate, bound_solver=solver))
        own = solution.certificate
        pinned = own.ok and np.ptp(own.interval) <= 1e-3 * abs(own.objective - own.bound)
        if pinned or is_final(own) or is_final(reference):
            break
    return solution
