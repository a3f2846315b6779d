"""What a solution's ``dual`` says of a composed problem. It is checked again on every use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.tables import Named
from metricopt.certificates.composed import Measured
from metricopt.certificates.program import conic_bounds
from metricopt.forms.bound import Bound
from metricopt.forms.screened import screened
from metricopt.forms.statement import Statement
from metricopt.models.composition import Composition

Restate = Callable[[Composition, Mapping[str, Any]], Statement | None]


class Witness(ABC):
    """``multipliers`` are those of the composition's pieces."""

    def __init__(self, composition: Composition, multipliers: Array) -> None:
        self.composition, self.multipliers = composition, multipliers

    @abstractmethod
    def bounds(self, at: Measured) -> Iterator[Bound]: ...

    @abstractmethod
    def duals(self) -> list[object]:
        """For each restriction, and then each written group."""

    @abstractmethod
    def cone_dual(self) -> Array:
        """A matrix or, for a cone of weights, a number for each."""

    def named_duals(self) -> Named[object]:
        names, duals = self.composition.constraint_names, self.duals()
        ordered = sorted(
            zip(self.composition.constraint_of, duals, strict=True), key=lambda p: p[0]
        )
        return Named((names[position], dual) for position, dual in ordered)

    def _of_restrictions(self) -> list[object]:
        composite = self.composition.composite
        pairs = zip(composite.restrictions, composite.split(self.multipliers), strict=True)
        return [each.duals(each.admissible(np.nan_to_num(own))) for each, own in pairs]


class PieceWitness(Witness):
    def bounds(self, at: Measured) -> Iterator[Bound]:
        return self.composition.composite.bounds(self.multipliers, at.A, at.basis_weights)

    def duals(self) -> list[object]:
        composite, duals = self.composition.composite, self._of_restrictions()
        for position, each in enumerate(composite.restrictions):
            if len(each.zero_rows):  # It cancels what the Lagrangian's gradient has in those rows.
                multipliers = composite.total.admissible(np.nan_to_num(self.multipliers))
                S = composite.total.minorant(multipliers, composite.units.scale).slope.matrix()
                duals[position] = -S[each.zero_rows] * (1 + composite.cone.allowed)
        return duals

    def cone_dual(self) -> Array:
        composite = self.composition.composite
        multipliers = composite.total.admissible(np.nan_to_num(self.multipliers))
        minorant = composite.total.minorant(multipliers, composite.units.scale)
        # A log det keeps the matrix inside its cone.
        S = minorant.slope.matrix() * np.outer(*[composite.cone.allowed] * 2)
        return composite.cone.structure.dual_part(S * (not minorant.log_weight))


class ConicWitness(Witness):
    def __init__(
        self, composition: Composition, statement: Statement, evidence: Mapping[str, Any]
    ) -> None:
        super().__init__(composition, evidence["multipliers"])
        self._statement, self._evidence = statement, evidence

    def bounds(self, at: Measured) -> Iterator[Bound]:
        composite, statement, level = (
            self.composition.composite,
            self._statement,
            self._statement.level,
        )
        multipliers = composite.total.admissible(np.nan_to_num(self.multipliers))
        with self.composition.written.at(at.A, at.variables):
            slack = statement.slack(self._evidence, at.A, at.basis_weights)
        slack = np.append(slack, composite.slack(multipliers, at.A))
        size, constant = at.standing.size / level, statement.constant
        for each in conic_bounds(statement.compiler, self._evidence, size, slack, constant):
            if composite.audit is None or composite.audit(multipliers, at.A):
                yield replace(each, value=level * each.value)

    def duals(self) -> list[object]:
        restrictions, written = (
            self.composition.composite.restrictions,
            iter(self._evidence["written"]),
        )
        own = zip(restrictions, self._of_restrictions(), strict=True)
        groups = ([next(written, None) for _ in group] for group in self.composition.written.groups)
        duals = [None if len(each.zero_rows) else dual for each, dual in own]
        return duals + [group[0] if len(group) == 1 else tuple(group) for group in groups]

    def cone_dual(self) -> Array:
        return self._statement.frame.push_forward(np.asarray(self._evidence["cone"]))


def witness_of(
    composition: Composition, evidence: Mapping[str, Any], statement_of: Restate
) -> Witness | None:
    """None if the evidence is not of this problem's shape."""
    if "screens" in evidence:
        sums, screens = [each for _, each in composition.hinge_sums.values()], evidence["screens"]
        d = composition.composite.cone.d
        if len(screens) != len(sums) or not isinstance(evidence.get("inner"), Mapping):
            return None
        for hinges, screen in zip(sums, screens, strict=True):
            kept = screen["kept"]
            if (
                np.shape(screen["anchor"]) not in ((d, d), ())
                or not hinges.has(kept)
                or (np.diff(kept) <= 0).any()
            ):
                return None
        parts = [screened(hinges, **screen) for hinges, screen in zip(sums, screens, strict=True)]
        return witness_of(composition.restricted(parts), evidence["inner"], statement_of)
    multipliers = evidence.get("multipliers")
    if not isinstance(multipliers, np.ndarray):
        return None
    if multipliers.shape != (composition.composite.total.n_multipliers,):
        return None
    if not composition.written:
        return PieceWitness(composition, multipliers)
    statement = statement_of(composition, evidence) if "root" in evidence else None
    fits = statement is not None and np.shape(evidence["cone"]) == statement.B.shape
    return ConicWitness(composition, statement, evidence) if statement and fits else None


def is_legacy(evidence: Mapping[str, Any]) -> bool:
    """Whether it comes from a file of format 1, whose evidence proved too little to be used."""
    inner = evidence.get("inner")
    return (
        isinstance(evidence.get("multipliers"), tuple)
        or isinstance(inner, Mapping)
        and is_legacy(inner)
    )
