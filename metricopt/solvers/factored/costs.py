"""How long the solver takes. It is rough, but orders the solvers as their measured times do."""

from metricopt.forms.composite import Composite
from metricopt.geometry.distances import Distances
from metricopt.pieces.affine import Affine, Constant
from metricopt.pieces.base import Piece
from metricopt.pieces.hinges import ImpliedHinges
from metricopt.pieces.restrictions import Inequalities, Limit
from metricopt.pieces.softmax import SoftmaxSum

_FLOPS = 3e10


def estimated_seconds(form: Composite) -> float:
    pieces, frame = [part.piece for part in form.total.active], form.frame
    full = form.total.needs_full_rank or form.ridge is not None or frame.pattern is None
    rank = frame.order if full else min(frame.order, 30)
    if form.total.smooth:
        steps = 60
    elif any(isinstance(each, Inequalities) for each in pieces):
        steps = 4000 if any(getattr(each, "equality", False) for each in pieces) else 800
    else:
        steps = 400
    step = 1.5e-4 + sum(_step(each, form.cone.d, rank, frame.pattern is None) for each in pieces)
    return 0.04 + steps * step + 300 * form.cone.d**3 / _FLOPS


def _step(piece: Piece, d: int, rank: int, diagonal: bool) -> float:
    if isinstance(piece, Limit):
        return sum(_step(part.piece, d, rank, diagonal) for part in piece.excess.active)
    if isinstance(piece, Affine | Constant):
        return 2 * d * d * rank / _FLOPS
    if isinstance(piece, SoftmaxSum):
        return 3e-4 + piece.n_cells * (5e-9 + 2 * d / _FLOPS) + 12 * d * d * rank / _FLOPS
    if isinstance(piece, ImpliedHinges):
        n, pairs = len(piece.rows), min(len(piece), 30 * len(piece.triplets.targets))
        return 2e-4 + 4 * n * d * rank / _FLOPS + 3e-10 * n * n + pairs * (4e-8 + 2e-9 * rank)
    if isinstance(map := getattr(piece, "map", getattr(piece, "near", None)), Distances):
        each = 4e-8 + (5e-10 if diagonal else 2e-9) * rank
        return 1e-4 + 4 * len(map.points) * d * rank / _FLOPS + map.mix.shape[1] * each
    return 1e-4 + 2e-8 * piece.n_multipliers + 12 * d * d * rank / _FLOPS
