"""A CVXPY problem compiled for one solver, and the same read back as a `Conic`."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import zip_longest
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.cvx_attr2constr import CvxAttr2Constr
from cvxpy.reductions.solution import Solution as CvxpySolution
from cvxpy.reductions.solvers.qp_solvers.qp_solver import QpSolver
from cvxpy.reductions.solvers.solver import Solver as Interface
from scipy import sparse

from metricopt._support.checks import Array
from metricopt._support.tables import Named
from metricopt.conic.dialects import EVERY_CONE, Listener, dialect_of
from metricopt.conic.dual_cones import DualCones
from metricopt.conic.faithful import faithful
from metricopt.conic.sizes import require_compilable
from metricopt.conic.standard import Conic

_REDUCING = "symmetric", "PSD", "NSD", "diag", "sparsity"  # They leave fewer unknowns than entries.


@dataclass(frozen=True, eq=False)
class Compiled:
    """What ``get_problem_data`` returns for one solver's interface."""

    interface: Interface
    data: dict[str, Any]
    chain: Any
    inverse: list[Any]
    reusable: bool  # Whether new values of the parameters keep its pattern of nonzeros.

    @classmethod
    def of(cls, problem: cp.Problem, interface: Interface) -> "Compiled":
        require_compilable(problem)
        quadratic = "qp" if interface.supports_quad_obj() else None
        reusable = not problem.parameters() or problem.is_dpp(quad_form_dpp=quadratic)
        try:
            found = problem.get_problem_data(interface, ignore_dpp=not reusable, solver_opts={})
        except (ValueError, MemoryError):
            # Keeping parameters symbolic fails on some valid expressions, and for a kernel of n
            # rows reserves 16 n^3 bytes, which a limit on address space refuses.
            found = problem.get_problem_data(interface, ignore_dpp=True, solver_opts={})
            reusable = False
        except NotImplementedError:  # Its newest backend lacks some atoms, such as cumsum.
            options = {"canon_backend": "SCIPY", "ignore_dpp": not reusable, "solver_opts": {}}
            found = problem.get_problem_data(interface, **options)
        data, chain, inverse = found
        return cls(interface, data, chain, inverse, reusable)

    @cached_property
    def conic(self) -> Conic:
        plain, (R, cones) = self._unturned, self._rotation
        M, h = (sparse.csr_array(R @ plain.M), R @ plain.h) if cones.rotated else (plain.M, plain.h)
        if np.isinf(h).any():  # Such a row holds, or fails, whatever x is.
            M, h = (
                sparse.csr_array(M * np.isfinite(h)[:, None]),
                np.where(np.isinf(h), np.sign(h), h),
            )
        M.eliminate_zeros()
        return replace(plain, M=M, h=h, cones=cones)

    @cached_property
    def _rotation(self) -> tuple[sparse.csr_array, DualCones]:
        return self._unturned.rotation()

    @cached_property
    def _unturned(self) -> Conic:
        program, rows = self._program, self._layout[0]
        if self.interface.supports_quad_obj() and "P" in self.data:
            P, c, offset, A, h = program.apply_parameters(quad_obj=True)
        else:
            c, offset, A, h = program.apply_parameters()
            P = sparse.csr_array((len(c), len(c)))
        M, P = sparse.csr_array(-(rows @ A)), sparse.csr_array(P)
        return Conic((P + P.T) / 2, c, float(np.sum(offset)), M, rows @ h, self._layout[2])

    def multipliers(self, duals: Mapping[int, Array]) -> Array | None:
        """`conic`'s y, from the duals that the solver's interface gives. None if any is missing."""
        ids = [each.id for each in self._program.constraints]
        if not duals.keys() >= set(ids):
            return None
        y = np.concatenate([[], *(np.ravel(duals[each]) for each in ids)])
        if len(y) != self._layout[1].shape[1]:
            return None
        return self._to_rows @ y

    def with_data(self, conic: Conic) -> "Compiled":
        """With other numbers in the same cones. Its answers mean nothing to ``chain``."""
        back = _inverse(self._rotation[0] @ self._layout[0])
        linear = conic.c, conic.offset, sparse.csc_array(-(back @ conic.M)), back @ conic.h
        program = copy(self._program)
        program.apply_parameters = lambda quad_obj=False: (
            (sparse.csc_array(conic.P), *linear) if quad_obj else linear
        )
        data, inverse = self.interface.apply(program)
        last = copy(self.inverse[-1])
        last.inverse_data = inverse
        return replace(self, data=data, inverse=[*self.inverse[:-1], last], reusable=False)

    def duals(self, y: Array) -> dict[int, Array]:
        """The opposite of `multipliers`."""
        constraints = self._program.constraints
        flat = self._from_rows @ y
        parts = np.split(flat, np.cumsum([each.size for each in constraints]))
        return {each.id: part for each, part in zip(constraints, parts, strict=False)}

    def inverted(self, solution: CvxpySolution) -> CvxpySolution:
        """An answer to the compiled problem, in the variables and constraints as written."""
        steps = zip(self.chain.reductions[:-1], self.inverse[:-1], strict=True)
        for reduction, inverse in reversed(list(steps)):
            solution = reduction.invert(solution, inverse)
        return solution

    def point_of(self, values: Mapping[cp.Variable, Array]) -> Array:
        """`conic`'s x at these values. The variables that CVXPY added are NaN."""
        x = np.full(self.unknowns + 1, np.nan)
        for variable, value in values.items():
            x[self._columns(variable)] = value
        return x[:-1]

    def values_of(self, x: Array, variables: Iterable[cp.Variable]) -> dict[cp.Variable, Array]:
        """The opposite of `point_of`. An entry that has no column is zero."""
        padded = np.append(x, 0.0)
        return {each: np.asarray(padded[self._columns(each)]) for each in variables}

    def _columns(self, variable: cp.Variable) -> Array:
        """The column of each of its entries, or -1.

        Tracing would not survive a projection on its bounds.
        """
        if not any(variable.attributes[key] for key in _REDUCING):
            pairs = zip(self.chain.reductions, self.inverse, strict=True)
            bare = (data[0] for step, data in pairs if isinstance(step, CvxAttr2Constr) and data)
            own = reduce(lambda v, twins: twins.get(v.id, v), bare, variable)
            first = self._program.var_id_to_col.get(own.id, -variable.size - 1)
            return (first + np.arange(variable.size)).clip(-1).reshape(variable.shape, order="F")
        numbers = self._traced.primal_vars[variable.id]
        return np.rint(numbers.toarray() if sparse.issparse(numbers) else numbers).astype(int) - 1

    def multipliers_of(
        self, constraints: Sequence[cp.Constraint], duals: Sequence[Any]
    ) -> tuple[Array, Array]:
        """`conic`'s y from each ``dual_value``, or else NaN; and which rows these state."""
        flat, written = np.full((2, self._to_rows.shape[1]), [[np.nan], [0]])
        for constraint, dual in zip_longest(constraints, duals):
            places = self._places(constraint)
            given = dual if isinstance(dual, list) else [dual] * len(places)
            for numbers, part in zip(places, given, strict=False):
                _scatter(written, numbers, np.ones(np.shape(numbers)))
                _scatter(flat, numbers, part)
        return self._to_rows @ flat, abs(self._to_rows) @ np.abs(written) > 0

    def duals_of(self, constraints: Sequence[cp.Constraint], y: Array) -> tuple[Any, ...]:
        """The opposite: each constraint's dual, shaped as its ``dual_value``."""
        solution = CvxpySolution(cp.OPTIMAL, 0.0, {0: np.zeros(self.unknowns)}, self.duals(y), {})
        found = self.inverted(solution).dual_vars
        parts = (
            _shaped(each, found[each.id]) if each.id in found else [None] for each in constraints
        )
        return tuple(each[0] if len(each) == 1 else tuple(each) for each in parts)

    def _places(self, constraint: cp.Constraint) -> list[Array]:
        traced = self._traced.dual_vars
        found = _shaped(constraint, traced[constraint.id]) if constraint.id in traced else []
        return [each for each in found if each is not None]

    @cached_property
    def _to_rows(self) -> sparse.csr_array:
        return self._rotation[0] @ self._layout[1]

    @cached_property
    def _from_rows(self) -> sparse.csr_array:
        return _inverse(self._to_rows)

    @cached_property
    def _traced(self) -> CvxpySolution:
        """Inverting the numbers 1, 2, ... shows where each entry goes, whatever CVXPY's layout."""
        constraints = self._program.constraints
        ends = np.cumsum([0, *(each.size for each in constraints)])
        duals = {c.id: np.arange(ends[k], ends[k + 1]) + 1.0 for k, c in enumerate(constraints)}
        x = np.arange(self.unknowns) + 1.0
        return self.inverted(CvxpySolution(cp.OPTIMAL, 0.0, {0: x}, duals, {}))

    @property
    def creation_order(self) -> Array:
        """For each of `conic`'s columns, a number that is larger for a later variable."""
        order = np.zeros(self.unknowns)
        for variable in self._program.variables:
            first = self._program.var_id_to_col[variable.id]
            order[first : first + variable.size] = variable.id
        return order

    @property
    def unknowns(self) -> int:
        return int(self._program.x.size)

    @property
    def _program(self) -> Any:
        return self.data[cp.settings.PARAM_PROB]

    @cached_property
    def _layout(self) -> tuple[sparse.csr_array, sparse.csr_array, DualCones]:
        """What takes the solver's rows, and its duals, to `DualCones`' order."""
        dims, interface = self._program.cone_dims, self.interface
        sizes = [dims.zero, dims.nonneg, *dims.soc, *(k * (k + 1) // 2 for k in dims.psd)]
        sizes += [3 * dims.exp, 3 * len(dims.p3d), *(len(powers) + 1 for powers in dims.pnd)]
        at = iter(np.split(np.arange(sum(sizes)), np.cumsum(sizes)))
        _, nonneg, socs = next(at), next(at), [next(at) for _ in dims.soc]
        psd, exponential = [next(at) for _ in dims.psd], next(at).reshape(-1, 3)
        halves = np.reshape([[power, 1 - power] for power in dims.p3d], (-1, 2))
        power = [(next(at).reshape(-1, 3), halves)]
        power += [(next(at)[None], np.array([powers])) for powers in dims.pnd]
        second_order = [np.array([s for s in socs if len(s) == k]) for k in set(dims.soc)]

        def identity(size: int) -> sparse.csr_array:
            return sparse.eye_array(size, format="csr")

        before = identity(dims.zero + dims.nonneg + sum(dims.soc))
        triangles = [_to_triangle(k, interface) for k in dims.psd]
        whole = [c for c in self._program.constraints if type(c) is cp.constraints.PSD]
        if any(len(each.shape) > 2 for each in whole):
            apart = sparse.block_diag([_unbatched(each.shape) for each in whole])
            triangles = [sparse.block_diag(triangles) @ apart]
        after = identity(sum(sizes[-len(dims.pnd) - 2 :]))
        duals = sparse.block_diag([before, *triangles, after], format="csr")
        # Interfaces put the duals in CVXPY's order, but leave the rows in the solver's.
        order, signs = np.arange(sum(sizes)), np.ones(sum(sizes))
        if dims.exp:
            order[exponential] = exponential[:, interface.EXP_CONE_ORDER]
        signs[: dims.zero] = -1 if isinstance(interface, QpSolver) else 1
        rows = sparse.diags_array(signs) @ duals[order]
        psd = [np.array([s for s in psd if len(s) == k]) for k in {len(s) for s in psd}]
        power = [each for each in power if len(each[0])]
        return rows, duals, DualCones(nonneg, second_order, psd, exponential, power)


def _shaped(constraint: cp.Constraint, dual: Array) -> list[Any]:
    probe = constraint.copy()
    probe.save_dual_value(dual)
    # CVXPY leaves some flat, such as a batch of PSD cones', and gives a scalar as an array of one.
    return [
        np.reshape(each.value, each.shape, order="F")
        if each.value is not None and np.size(each.value) == each.size
        else each.value
        for each in probe.dual_variables
    ]


def _scatter(target: Array, numbers: Any, values: Any) -> None:
    """Put values where `Compiled._traced` found them, unless CVXPY did more than move them."""
    numbers = np.ravel(numbers)
    if values is None or np.size(values) != numbers.size:
        return
    if (numbers % 1 == 0).all() and (np.abs(numbers) <= len(target)).all():
        moved, signed = numbers != 0, np.sign(numbers) * np.ravel(values)
        target[np.abs(numbers[moved]).astype(int) - 1] = signed[moved]


def _inverse(rows: sparse.csr_array) -> sparse.csr_array:
    """From the right, of a matrix whose rows are orthogonal."""
    return rows.T @ sparse.diags_array(1 / (rows**2).sum(axis=1))


def _unbatched(shape: tuple[int, ...]) -> sparse.csr_array:
    """CVXPY interleaves the entries of a batch of matrices. This puts each matrix's together."""
    cells = np.arange(np.prod(shape)).reshape(shape[-1] ** 2, -1).T.ravel()
    return sparse.eye_array(len(cells), format="csr")[cells]


def _to_triangle(k: int, interface: Interface) -> sparse.csr_array:
    i, j = np.triu_indices(k)
    rows, kind = np.arange(len(i)), getattr(interface.PSD_TRIANGLE_KIND, "name", None)
    copies = np.where(i == j, 1.0, np.sqrt(2))
    if kind is None:  # The whole matrix.
        entries = np.tile(copies / 2, 2), (np.tile(rows, 2), np.append(i * k + j, j * k + i))
        return sparse.csr_array(entries, shape=(len(i), k * k))
    columns = rows if kind == "LOWER" else j * (j + 1) // 2 + i
    values = np.ones(len(i)) if interface.PSD_SQRT2_SCALING else copies
    return sparse.csr_array((values, (rows, columns)), shape=(len(i), len(i)))


class Compiler:
    """One CVXPY problem, with its latest compilation and what a solver left in its cache."""

    def __init__(self, problem: cp.Problem) -> None:
        self.problem = faithful(problem)
        self.interfaces: dict[object, Interface | None] = {}
        self.last_run: object = None
        self._latest: tuple[list[bytes], Compiled] | None = None
        self._heard: tuple[list[bytes], Compiled] | None = None

    def parameter_values(self) -> list[bytes]:
        return [np.asarray(each.value).tobytes() for each in self.problem.parameters()]

    def compiled(self, interface: Interface) -> Compiled:
        """At the parameters' present values."""
        values = self.parameter_values()
        if self._latest is None or (self._latest[0], self._latest[1].interface) != (
            values,
            interface,
        ):
            self._latest = values, Compiled.of(self.problem, interface)
        return self._latest[1]

    def in_dialect(self, dialect: tuple[str, ...] | None = None) -> Compiled | None:
        """None if the problem has no form in this dialect. By default, any will do."""
        values = self.parameter_values()
        for known in (self._latest, self._heard):
            if known and known[0] == values and dialect in (None, dialect_of(known[1].interface)):
                return known[1]
        copy = cp.Problem(self.problem.objective, self.problem.constraints)  # With its own cache.
        try:
            self._heard = values, Compiled.of(copy, Listener(dialect) if dialect else EVERY_CONE)
        except cp.SolverError:
            return None
        return self._heard[1]


@dataclass(frozen=True, eq=False)
class Outcome:
    """One run of a CVXPY solver.

    If it ``solved``, the problem's variables and duals hold its answer. If not, ``x`` and ``duals``
    are the ray that it gave as its reason, where it gave one.
    """

    status: str
    n_iter: int
    solved: bool
    compiled: Compiled
    x: Array | None
    duals: Mapping[int, Array]
    y: Array | None = None  # `Compiled.multipliers`, where the duals would round them.

    def evidence(self) -> Named[object] | None:
        """The point and multipliers of the compiled problem, or None if the solver gave none."""
        y = self.compiled.multipliers(self.duals) if self.y is None else self.y
        if y is None:
            return None
        return Named({"x": self.x, "y": y, "dialect": dialect_of(self.compiled.interface)})
