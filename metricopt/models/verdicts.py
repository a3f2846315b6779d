"""The verdicts on the candidates of one solve, or of one call to ``certify``."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Generic, Protocol

import numpy as np

from metricopt._support.parallel import Deadline
from metricopt.certificates.certificate import Certificate
from metricopt.certificates.proof import Proof
from metricopt.errors import InputError
from metricopt.models.references import improved, lacks_a_point, lacks_multipliers
from metricopt.models.solution import Result
from metricopt.models.workspace import Workspace
from metricopt.solvers.protocol import Candidate


class Judged(Protocol[Result]):
    """What a verdict asks of a `Model`."""

    maximises: bool
    workspace: Workspace

    @property
    def judge(self) -> Callable[..., Result]: ...

    def keywords(self) -> list[str]: ...

    def received(self, candidate: Candidate) -> Candidate: ...

    def has_multipliers(self, answer: Mapping[str, object]) -> bool: ...

    def references(
        self, solution: Result, tol: float, deadline: Deadline
    ) -> Iterator[tuple[Certificate, str]]: ...


@cache
def parameters_of(function: Callable[..., object]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


def takes_a_proof(model: Judged[Any]) -> bool:
    return not {"proof", "answer"}.isdisjoint(parameters_of(type(model).judge))


@dataclass
class _Verdict(Generic[Result]):
    candidate: Candidate
    solution: Result
    solved_again: bool  # For its proof, whatever came of it.


class Verdicts(Generic[Result]):
    """Judges each candidate once, though both its solver and ``solve`` ask."""

    def __init__(self, model: Judged[Result]) -> None:
        self._model = model
        self._last: _Verdict[Result] | None = None

    def of(self, candidate: Candidate, tol: float, deadline: Deadline | None = None) -> Result:
        """With a deadline, it may solve for the multipliers of an answer that came without any."""
        return self._verdict(candidate, tol, deadline).solution

    def final(self, candidate: Candidate, tol: float, deadline: Deadline) -> Result:
        """No better answer will come, so a feasible point is now worth a solve too."""
        verdict = self._verdict(candidate, tol, deadline)
        if lacks_a_point(verdict.solution.certificate) and not verdict.solved_again:
            verdict.solved_again = True
            return self._with_references(candidate, verdict.solution, deadline)
        return verdict.solution

    def _verdict(
        self, candidate: Candidate, tol: float, deadline: Deadline | None
    ) -> _Verdict[Result]:
        if (last := self._last) is not None and last.candidate is candidate:
            certificate = last.solution.certificate
            if certificate.tol == tol:
                return last
            if certificate.ok and certificate.tol < tol:
                looser = replace(last.solution, certificate=replace(certificate, tol=tol))
                return replace(last, solution=looser)
        model = self._model
        model.workspace.deadline = deadline or Deadline()
        try:
            solution = self.checked(candidate, tol)
        finally:
            model.workspace.deadline = Deadline()
        verdict = _Verdict(candidate, solution, solved_again=False)
        if deadline and lacks_multipliers(solution) and not model.has_multipliers(candidate.answer):
            verdict = _Verdict(
                candidate, self._with_references(candidate, solution, deadline), solved_again=True
            )
        self._last = verdict
        return verdict

    def checked(self, candidate: Candidate, tol: float, **proof: Proof) -> Result:
        """The model's own judgement, which solves nothing."""
        model = self._model
        keywords, answer = model.keywords(), model.received(candidate).answer
        if answer and (set(answer) - {*keywords} or keywords[0] not in answer):
            raise InputError(
                f"An answer to {type(model).__name__} needs {keywords[0]}, and may have "
                f"{', '.join(keywords[1:])}; got {', '.join(candidate.answer)}."
            )
        with np.errstate(all="ignore"):  # A wild answer fails; it does not warn.
            return model.judge(tol, **answer, **proof)

    def _with_references(
        self, candidate: Candidate, solution: Result, deadline: Deadline
    ) -> Result:
        model, tol = self._model, solution.certificate.tol
        if model.workspace.is_reference or not takes_a_proof(model):
            return solution
        with np.errstate(all="ignore"):
            return improved(
                solution,
                model.references(solution, tol, deadline),
                lambda proof: self.checked(candidate, tol, proof=proof),
                model.maximises,
            )
