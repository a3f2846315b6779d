"""Which numeric shortcuts may stand in for a term's CVXPY expression without being checked."""

from metricopt.geometry.lift import Lifted
from metricopt.pieces.oracle import Oracle
from metricopt.pieces.separable import Separable
from metricopt.pieces.total import Total


def is_ours(item: object) -> bool:
    """Whether all of this piece or function is the library's code, which the library tests."""
    if isinstance(item, Total) and not all(is_ours(part.piece) for part in item.parts):
        return False
    if isinstance(item, Lifted):
        return is_ours(item.inner)
    if isinstance(item, Oracle):
        return False
    if isinstance(item, Separable) and not (is_ours(item.profile) and is_ours(item.map)):
        return False
    return getattr(item, "__module__", "").startswith("metricopt.")


def inherits_piece(item: object, definition: str) -> bool:
    """Whether the method ``definition`` is overridden below the class that defines ``piece``."""
    for owner in (item, *type(item).__mro__):
        if "piece" in vars(owner) or definition in vars(owner):
            return "piece" not in vars(owner)
    return True
