"""Ask the library about a case, and keep all that it says."""

import time
import warnings
from dataclasses import dataclass, field

import metricopt as mo
from problems.benchmarks.soundness.base import is_finite, pick

TIME_LIMIT = 0.25


@dataclass
class Run:
    """One call. ``name`` is "default", "certify", "rescaled" or a solver's."""

    name: str
    note: str = ""
    answer: dict | None = None
    model: mo.Model | None = None
    certificate: mo.Certificate | None = None
    error: Exception | None = None
    warned: list = field(default_factory=list)
    limited: bool = False
    seconds: float = 0.0

    @property
    def ok(self):
        return self.certificate is not None and self.certificate.ok

    @property
    def finite(self):
        return self.answer is not None and is_finite(self.answer)


def _watch(run, call):
    started, result = time.perf_counter(), None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
        except Exception as error:
            run.error = error
    run.warned = [f"{each.category.__name__}: {each.message}" for each in caught]
    run.seconds = time.perf_counter() - started
    return result


def solve(case, solver=None, **limits):
    run = Run(solver or "default", limited="max_iter" in limits)

    def call():
        run.model = case.build()
        return run.model.solve(solver, **limits)

    solution = _watch(run, call)
    if limits and type(run.error) is mo.InputError:  # Some solvers have no such limit.
        return solve(case, solver, **dict(list(limits.items())[1:]))
    if isinstance(run.error, mo.CertificateError):
        solution = run.error.solution
    if solution is not None:
        run.answer, run.certificate = solution.answer, solution.certificate
        run.note = f"max_iter={limits['max_iter']}" if run.limited else ""
        run.note += "" if solver else f"by {solution.solver}"
    return run


def solve_by_each(case, rng, count=None):
    listing = Run("available_solvers")
    names = _watch(listing, lambda: mo.available_solvers(case.build()))
    if names is None:
        return [listing]
    short = [{"max_iter": pick(rng, [1, 3, 10, 30])} if rng.random() < 0.1 else {} for _ in names]
    chosen = sorted(rng.permutation(len(names))[:count])
    return [solve(case, names[k], time_limit=TIME_LIMIT, **short[k]) for k in chosen]


def solve_rescaled(case):
    """Only a source of reference points, so its failures are not the case's."""
    return _watch(Run("rescaled"), case.solve_rescaled) or []


def certify_perturbed(case, solved, rng, count=3):
    answer, fresh = solved.answer, rng.random() < 0.3  # A verdict must not depend on the past.
    changes, runs = case.perturbations(answer, rng), []
    model = case.build() if fresh else solved.model
    for index in rng.permutation(len(changes))[:count]:
        note, changed = changes[index]
        bare = rng.random() < 0.06  # Rarely, since a bare matrix makes the model solve.
        given = changed if bare else {**answer, **changed}
        given = {key: value for key, value in given.items() if value is not None}
        run = Run("certify", note + ", bare" * bare + ", on a fresh model" * fresh, given)
        run.certificate = _watch(run, lambda given=given: model.certify(**given))
        runs.append(run)
    return runs
