"""A proof for a CVXPY problem that is known only as it was written."""

from collections.abc import Iterator, Mapping
from typing import Any

from metricopt._support.checks import Array
from metricopt._support.parallel import Deadline
from metricopt.certificates.certificate import Certificate
from metricopt.certificates.check import fits
from metricopt.certificates.program import ProgramCheck, ProgramPoint
from metricopt.conic.compiled import Compiled, Compiler
from metricopt.conic.dialects import dialect_of
from metricopt.solvers.proving.completion import completed_point
from metricopt.solvers.proving.conic import feasible_multipliers, feasible_points
from metricopt.solvers.proving.refinement import is_affordable, refinements
from metricopt.solvers.proving.search import Arrays, searched


def certify_program(
    form: ProgramCheck, answer: ProgramPoint, evidence: Mapping[str, Any], tol: float
) -> Certificate:
    """With no solve. ``evidence`` has a point and multipliers of the compiled problem, if any."""
    compiler = form.compiler
    compiled = compiled_for(compiler, evidence)

    def named(values: Mapping[Any, Array]) -> Arrays:
        return {name: values[each] for name, each in form.variables.items()}

    def multipliers() -> Iterator[Arrays]:
        if compiled is not None:
            for x, y in feasible_multipliers(compiled.conic, evidence["x"], evidence["y"]):
                yield with_duals(compiler, compiled, x, y)

    def points(promising: bool) -> Iterator[Arrays]:
        start = (compiled, evidence["x"]) if compiled else completed_point(compiler, answer.values)
        for x in feasible_points(start[0].conic, start[1]):
            yield named(start[0].values_of(x, answer.values))

    return searched(form, answer, named(answer.values), multipliers(), points, tol)


def compiled_for(compiler: Compiler, evidence: Mapping[str, Any]) -> Compiled | None:
    """The form that the evidence belongs to, if it is of this problem's shape."""
    dialect = evidence.get("dialect")
    if not isinstance(dialect, tuple) or (compiled := compiler.in_dialect(dialect)) is None:
        return None
    shapes = {"x": compiled.conic.c.shape, "y": compiled.conic.h.shape}
    return compiled if all(fits(evidence.get(key), shapes[key]) for key in shapes) else None


def with_duals(compiler: Compiler, compiled: Compiled, x: Array, y: Array) -> Arrays:
    duals = compiled.duals_of(compiler.problem.constraints, y)
    return {"x": x, "y": y, "dialect": dialect_of(compiled.interface), "duals": duals}


def refined(
    form: ProgramCheck, answer: ProgramPoint, tol: float, deadline: Deadline
) -> Iterator[Certificate]:
    """The certificates of ever better optima, solved for from this answer."""
    compiled, start = completed_point(form.compiler, answer.values)
    if not is_affordable(compiled.conic):
        return
    for x, y in refinements(compiled.conic, start, deadline):
        values = compiled.values_of(x, answer.values)
        evidence = {"x": x, "y": y, "dialect": dialect_of(compiled.interface)}
        yield certify_program(form, ProgramPoint(form, values), evidence, tol)
