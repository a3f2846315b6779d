"""Losses on pairs, triplets and quadruplets. Below, q is a squared distance under A.

Every loss takes ``weights``, one for each pair or tuple that it uses, and ``reduction``: "mean"
(weighted) or "sum".
"""

import numpy as np
from numpy.typing import ArrayLike

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_memory
from metricopt.errors import InputError
from metricopt.geometry.linear_map import Distances
from metricopt.pieces import profiles
from metricopt.pieces.affine import Scatter
from metricopt.pieces.base import Piece
from metricopt.pieces.hinges import AnyHinges, Hinges, ImpliedHinges
from metricopt.pieces.separable import Separable
from metricopt.supervision.comparisons import ImpliedTriplets, Quadruplets, Triplets
from metricopt.supervision.pairs import Pairs
from metricopt.supervision.sampling import require_rows
from metricopt.terms.base import Term
from metricopt.terms.distances import differences
from metricopt.terms.penalties import Linear

Supervision = Pairs | Triplets | Quadruplets


def supervised_rows(
    X: ArrayLike,
    supervision: Supervision,
    kinds: type | tuple[type, ...] = (Pairs, Triplets, Quadruplets),
) -> Array:
    X = checks.array(X, "X", (None, None))
    require_rows(supervision, len(X), "pairs" if kinds is Pairs else "supervision", kinds)
    if not isinstance(supervision, ImpliedTriplets):
        size = len(supervision)
        require_memory(32.0 * size * X.shape[1], f"A term on {size:,} pairs", "Lower n_pairs.")
    return X


def loss_weights(weights: ArrayLike | None, size: int, reduction: str, needs: str) -> Array:
    if not size:
        raise InputError(f"{needs}, and there are none. Add some, or leave the term out.")
    weights = checks.weights(weights, "weights", size)
    mean = checks.choice(reduction, "reduction", ("mean", "sum")) == "mean"
    return weights / weights.sum() if mean else weights


def near_pairs(supervision: Supervision) -> Array:
    return supervision.similar if isinstance(supervision, Pairs) else supervision.near


def far_pairs(supervision: Supervision) -> Array:
    return supervision.dissimilar if isinstance(supervision, Pairs) else supervision.far


class Pull(Linear):
    """The mean of q over similar pairs, or over the near pairs of triplets or quadruplets."""

    def __init__(
        self,
        X: ArrayLike,
        supervision: Supervision,
        *,
        weights: ArrayLike | None = None,
        reduction: str = "mean",
    ) -> None:
        V = differences(supervised_rows(X, supervision), near_pairs(supervision))
        weights = loss_weights(weights, len(V), reduction, "Pull needs similar pairs")
        self.name, self.n_features = "pull", V.shape[1]
        self._piece = Scatter(V * np.sqrt(weights)[:, None])


class Push(Term):
    """The mean of [margin - q]+ over dissimilar pairs, or far pairs."""

    def __init__(
        self,
        X: ArrayLike,
        supervision: Supervision,
        margin: float = 1.0,
        *,
        weights: ArrayLike | None = None,
        reduction: str = "mean",
    ) -> None:
        V = differences(supervised_rows(X, supervision), far_pairs(supervision))
        weights = loss_weights(weights, len(V), reduction, "Push needs dissimilar pairs")
        offset = np.full(len(V), checks.number(margin, "margin", zero=True))
        self.name, self.n_features = "push", V.shape[1]
        self._piece = Hinges(Distances.of(V, -1.0), offset, weights)

    def piece(self, d: int) -> Piece:
        return self._piece


class _MarginLoss(Term):
    """A function of the violation z of each pair or tuple."""

    profile: profiles.Profile

    def __init__(
        self,
        X: ArrayLike,
        supervision: Supervision,
        margin: float = 1.0,
        *,
        threshold: float = 2.0,
        weights: ArrayLike | None = None,
        reduction: str = "mean",
    ) -> None:
        X = supervised_rows(X, supervision)
        self.n_features = X.shape[1]
        margin = checks.number(margin, "margin", zero=True)
        needs, size = f"{type(self).__name__} needs pairs or tuples", len(supervision)
        self._hinges: AnyHinges
        if isinstance(supervision, ImpliedTriplets) and weights is None:
            loss_weights(None, min(size, 1), reduction, needs)
            weight = 1 / size if reduction == "mean" else 1.0
            self._hinges = ImpliedHinges(X - X.mean(axis=0), supervision, margin, weight)
            return
        weights = loss_weights(weights, size, reduction, needs)
        if isinstance(supervision, Pairs):
            both = supervision.similar, supervision.dissimilar
            signs = np.repeat([1.0, -1.0], list(map(len, both)))
            violations = Distances.of(differences(X, np.vstack(both)), signs)
            offset = margin - signs * checks.number(threshold, "threshold", zero=True)
        else:
            violations = Distances.contrasts(X, supervision.near, supervision.far)
            offset = np.full(size, margin)
        self._hinges = Hinges(violations, offset, weights)

    def piece(self, d: int) -> Piece:
        if self.profile is profiles.HINGE:
            return self._hinges
        listed = self._hinges.listed
        return Separable(self.profile, listed.map, listed.offset, listed.weights)


class Hinge(_MarginLoss):
    """The mean of [z]+.

    For triplets and quadruplets, z = margin + q(near) - q(far). For a similar pair,
    z = margin + q - threshold, and for a dissimilar one, z = margin - q + threshold; ``weights``
    lists the similar pairs first.
    """

    name, profile = "hinge", profiles.HINGE


class SquaredHinge(_MarginLoss):
    """The mean of [z]+^2, with z as in `Hinge`."""

    name, profile = "squared hinge", profiles.SQUARED_HINGE


class Logistic(_MarginLoss):
    """The mean of log(1 + exp(z)), with z as in `Hinge`."""

    name, profile = "logistic", profiles.LOGISTIC
