"""Matrix variables, and the one matrix that holds all of a problem's variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.unary_operators import NegExpression
from cvxpy.atoms.affine.wraps import Wrap

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.tables import unique_names
from metricopt.geometry.distances import Distances
from metricopt.geometry.lift import Lift
from metricopt.pieces.affine import Affine, Constant
from metricopt.pieces.base import Piece
from metricopt.pieces.total import Total
from metricopt.terms.quantities import Quantity, present, slopes_of
from metricopt.terms.structures import Bases, Diagonal, Full, Stacked, Structure, as_structure


class MetricVariable(cp.Variable):
    """A square matrix to learn, for ``term.on(...)`` and `Problem`. It is a CVXPY variable.

    Parameters
    ----------
    n_features : int
        Its order. For a Gram matrix that is the number of points.
    structure : "full", "diagonal", `BlockDiagonal`, `Bases` or "general"
        All are positive semidefinite but "general", which need not even be symmetric.
    name : str
        The key in ``solution.variables``.

    Examples
    --------
    >>> import metricopt as mo
    >>> W = mo.MetricVariable(2, structure="diagonal", name="W")
    >>> solution = mo.Problem(mo.Frobenius([[2, 1], [1, 3]]).on(W)).solve()
    >>> print(solution.variables["W"].round(1))
    [[2. 0.]
     [0. 3.]]
    """

    structure: Structure | None  # None if general.

    def __init__(
        self, n_features: int, *, structure: str | Structure = "full", name: str = "A"
    ) -> None:
        d, general = checks.count(n_features, "n_features"), structure == "general"
        self.structure = None if general else as_structure(structure)
        if self.structure is not None:
            self.structure.require_size(d)
        super().__init__((d, d), name=str(name), **({} if general else {"PSD": True}))


@dataclass(frozen=True, eq=False)
class Slot:
    """variable = left A right', for the stacked matrix A. ``rows`` are those of A that it uses."""

    variable: cp.Variable
    rows: Array
    left: Array
    right: Array
    bases: Bases | None  # Its structure, if its rows hold the weights of those.

    @property
    def free(self) -> bool:
        return self.left is not self.right


class Stack:
    """Each PSD variable is a diagonal block of one matrix, and each free one is a corner.

    A lone PSD matrix is that matrix itself.
    """

    def __init__(self, variables: Sequence[cp.Variable]) -> None:
        structures = list(map(_structure_of, variables))
        self.plain = len(variables) == 1 and variables[0].ndim == 2 and structures[0] is not None
        orders = [(each.shape or (1,))[0] for each in variables]
        weighted = [type(each) is Bases and not self.plain for each in structures]
        sizes = [
            2 * d if each is None else len(each.vectors) if bases else d  # type: ignore[attr-defined]
            for d, each, bases in zip(orders, structures, weighted, strict=True)
        ]
        self.d, slots, blocks, corners = sum(sizes), [], list[Array](), []
        spans, identity = np.split(np.arange(self.d), np.cumsum(sizes)), np.eye(self.d)
        for variable, structure, rows, bases in zip(
            variables, structures, spans, weighted, strict=False
        ):
            left = right = structure.vectors.T @ identity[rows] if bases else identity[rows]  # type: ignore[union-attr]
            if structure is None:
                corners.append(tuple(np.split(rows, 2)))
                left, right = np.split(left, 2)
            elif isinstance(structure, Full):
                blocks += [rows[group] for group in structure.groups(len(rows))]
            else:
                blocks += list(rows[:, None])
            slots.append(Slot(variable, rows, left, right, structure if bases else None))  # type: ignore[arg-type]
        names = ("var" if v.name() == f"var{v.id}" else v.name() for v in variables)
        self.slots = dict(zip(unique_names(names), slots, strict=True))
        self._by_id = {slot.variable.id: slot for slot in slots}
        self.structure: Structure = Stacked(blocks, corners, self.d)  # type: ignore[arg-type]
        if self.plain:
            self.structure = structures[0]  # type: ignore[assignment]

    def substitutes(self, A: cp.Expression) -> dict[int, cp.Expression]:
        """Each variable as an expression of the stacked matrix, for ``tree_copy``."""
        found = {}
        for slot in self.slots.values():
            first, last, half = slot.rows[0], slot.rows[-1] + 1, len(slot.left)
            if self.plain:
                part = A
            elif slot.bases:
                part = cp.symmetric_wrap(slot.left @ A @ slot.left.T)
            else:
                part = A[first : first + half, last - half : last]
                part = part if slot.free else cp.symmetric_wrap(part)
            scalar = slot.variable.ndim < 2
            found[id(slot.variable)] = part[0, 0] if scalar else part
        return found

    def split(self, A: Array) -> dict[str, Array]:
        return {
            name: (slot.left @ A @ slot.right.T).reshape(slot.variable.shape)
            for name, slot in self.slots.items()
        }

    def joined(self, values: Mapping[str, Array]) -> Array:
        """From each variable's value or, if it is over `Bases`, its weights."""
        A = np.zeros((self.d, self.d))
        for name, slot in self.slots.items():
            value, half = np.atleast_2d(values[name]), len(slot.left)
            if slot.bases:
                A[slot.rows, slot.rows] = value
            else:
                A[np.ix_(slot.rows[-half:], slot.rows[:half])] = value.T
                A[np.ix_(slot.rows[:half], slot.rows[-half:])] = value
        return A

    def place(self, matrices: Sequence[cp.Expression]) -> "Place | None":
        """Of these matrices as the blocks of one. None if they are no sums of congruences."""
        slot = self._by_id.get(matrices[0].id) if isinstance(matrices[0], cp.Variable) else None
        if slot and slot.free and len(matrices) == 1:
            return Place(self, Lift([(1.0, np.vstack([slot.left, slot.right]))]), True)
        parts, d = [], matrices[0].shape[0]
        for position, matrix in enumerate(matrices):
            if (own := self._congruences(matrix)) is None:
                return None
            padding = (position * d, (len(matrices) - 1 - position) * d), (0, 0)
            parts += [(weight, np.pad(T, padding)) for weight, T in own]
        return Place(self, Lift(parts))

    def _congruences(self, matrix: cp.Expression) -> list[tuple[float, Array]] | None:
        if isinstance(matrix, cp.Variable):
            slot = self._by_id.get(matrix.id)
            return [(1.0, slot.left)] if slot and not slot.free and matrix.ndim == 2 else None
        if isinstance(matrix, AddExpression):
            found = list(map(self._congruences, matrix.args))
            return None if None in found else [part for each in found for part in each]  # type: ignore[union-attr]
        inner, weight, T = _outermost(matrix)
        own = None if inner is None else self._congruences(inner)
        return own and [(weight * w, each if T is None else T @ each) for w, each in own]

    def scalars(self, value: Quantity) -> Distances | None:
        """The map to what its variables add to a quantity. None unless all are stacked scalars."""
        slots = [self._by_id.get(each.id) for each in value.variables()]  # type: ignore[union-attr]
        if not all(slot and slot.variable.ndim < 2 for slot in slots):
            return None
        maps = [
            (Distances.products(s.left, s.right) if s.free else Distances.of(s.left)).mixed(  # type: ignore[union-attr]
                slopes[:, None]
            )
            for s, (_, slopes) in zip(slots, slopes_of(value), strict=True)
        ]
        return Distances.sum(maps)

    def linear(self, value: cp.Expression) -> Piece | None:
        """A scalar CVXPY expression, if it is affine in stacked variables and has no parameter."""
        variables = value.variables()
        known = all(each.id in self._by_id for each in variables)
        if not (known and value.is_scalar() and value.is_affine()) or value.parameters():
            return None
        plain = {
            id(each): cp.Variable(each.shape, value=np.zeros(each.shape)) for each in variables
        }
        gradients, G = value.tree_copy(plain).grad, np.zeros((self.d, self.d))
        for each in variables:
            slot, own = self._by_id[each.id], gradients[plain[id(each)]]
            own = own.toarray() if hasattr(own, "toarray") else own
            G += slot.left.T @ np.reshape(own, (len(slot.left), -1), order="F") @ slot.right
        return Total.of(Affine(G), Constant(present(value).item()))


@dataclass(frozen=True, eq=False)
class Place:
    """Where a term's matrix lies in a stack.

    If it is ``general``, the lift gives [[., W], [W', .]] for the matrix W.
    """

    stack: Stack
    lift: Lift | None
    general: bool = False

    @property
    def d(self) -> int:
        return self.lift.shape[0] // (1 + self.general) if self.lift else 1

    def embed(self, piece: Piece | None) -> Piece | None:
        if piece is None or self.lift is None:
            return piece if isinstance(piece, Constant) else None
        return piece if self.lift.is_identity else piece.through(self.lift)

    def rows(self, distances: Distances, offset: Quantity) -> tuple[Distances, Array] | None:
        """A map of the stack and an offset, whose sum is ``distances`` plus ``offset``."""
        if self.lift is None:
            return None
        if not self.lift.is_identity:
            distances = self.lift.of_distances(distances)
        if not isinstance(offset, cp.Expression) or not offset.variables():
            return distances, present(offset)
        scalars = self.stack.scalars(offset)
        return None if scalars is None else (Distances.sum([distances, scalars]), present(offset))


def is_stackable(variable: cp.Variable) -> bool:
    """Whether it is a `MetricVariable`, or a scalar with no attribute but its sign."""
    attributes = {key for key, value in variable.attributes.items() if value not in (None, False)}
    return isinstance(variable, MetricVariable) or not variable.shape and attributes <= {"nonneg"}


def _structure_of(variable: cp.Variable) -> Structure | None:
    if isinstance(variable, MetricVariable):
        return variable.structure
    return Diagonal() if variable.is_nonneg() else None


def _outermost(matrix: cp.Expression) -> tuple[cp.Expression | None, float, Array | None]:
    """``inner, w, T`` if the matrix is w T inner T', where T may be missing."""

    def numbers(item: cp.Expression) -> Array | None:
        fixed = not item.variables() and not item.parameters()
        return checks.array(item.value, "A factor", item.shape) if fixed else None

    if isinstance(matrix, Wrap | NegExpression):
        return matrix.args[0], 1.0 if isinstance(matrix, Wrap) else -1.0, None
    if not isinstance(matrix, MulExpression | DivExpression):
        return None, 0.0, None
    inner, other = sorted(matrix.args, key=lambda each: not each.variables())
    factor = numbers(other)
    if factor is not None and isinstance(matrix, cp.multiply | DivExpression):
        weight = float(factor.flat[0]) ** (-1 if isinstance(matrix, DivExpression) else 1)
        return inner if np.ptp(factor) == 0 and inner.shape == matrix.shape else None, weight, None
    if factor is not None and type(inner) is MulExpression:
        on_right = other is matrix.args[1]
        centre, mirror = inner.args[on_right], numbers(inner.args[not on_right])
        if mirror is not None and np.array_equal(mirror, factor.T):
            return centre, 1.0, mirror if on_right else factor
    return None, 0.0, None
