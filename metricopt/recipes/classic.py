"""The classic convex learners.

Below, q is a squared distance under A, and LD = tr(A prior^-1) - log det A. The default prior is
the identity.
"""

from typing import Any, cast

import numpy as np

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt.errors import InputError, UnboundedError
from metricopt.geometry.bases import triplet_directions
from metricopt.geometry.psd import NULL, inverse_of_prior
from metricopt.models.metric_problem import MetricProblem
from metricopt.pieces.affine import Affine
from metricopt.supervision import sampling
from metricopt.supervision.comparisons import Quadruplets, Triplets
from metricopt.supervision.pairs import Pairs
from metricopt.terms.base import Term
from metricopt.terms.classic_losses import RootHinge, SoftBounds, Spread
from metricopt.terms.distances import differences
from metricopt.terms.losses import Hinge, Pull, supervised_rows
from metricopt.terms.penalties import L1, Linear, NegLogDet, Trace
from metricopt.terms.structures import Bases, Full, as_structure


def mmc(X: Any, pairs: Pairs, *, diagonal: bool = False) -> MetricProblem:
    """Maximise the sum of sqrt(q) over dissimilar pairs, with that of q over similar ones <= 1.

    A direction in which no similar pair differs would make this unbounded, and is given a small
    cost. So is one in which they differ by under 3e-6 of the spread of the columns that it mixes.
    """
    X = supervised_rows(X, pairs, Pairs)
    structure = as_structure("diagonal" if diagonal else "full")
    structure.require_size(X.shape[1])
    within = cast(Affine, Pull(X, pairs, reduction="sum").piece(X.shape[1])).G
    budget = Linear(_fill_null(within, X, len(pairs.similar))).named("similar distances")
    objective = Spread(X, pairs, reduction="sum")
    return MetricProblem(X.shape[1], objective, [budget <= 1], structure=structure)


def itml(
    X: Any, pairs: Pairs, *, gamma: float = 1.0, bounds: Any = None, prior: Any = None
) -> MetricProblem:
    """Minimise LD + gamma * `SoftBounds`, summed over the pairs.

    ``bounds`` is (upper for similar pairs, lower for dissimilar ones). The default is the 5th and
    95th percentiles of the non-zero squared distances between rows, under the prior.
    """
    X = supervised_rows(X, pairs, Pairs)
    divergence = _divergence(prior, X.shape[1])
    if bounds is None:
        every = Pairs.from_groups(np.zeros(len(X)), 50_000, random_state=0).similar
        V = differences(X, every)
        q = np.einsum("kd,kd->k", V if prior is None else V @ np.asarray(prior, dtype=float), V)
        bounds = np.percentile(q[q > 0], [5, 95]) if q.any() else (1.0, 1.0)
    slack = SoftBounds(X, pairs, *checks.array(bounds, "bounds", (2,)), reduction="sum")
    return MetricProblem(X.shape[1], divergence + checks.number(gamma, "gamma") * slack)


def lsml(
    X: Any, quadruplets: Quadruplets | Triplets, *, weights: Any = None, prior: Any = None
) -> MetricProblem:
    """Minimise LD + the sum of weights * [sqrt(q(near)) - sqrt(q(far))]+^2.

    The default weights are equal and add up to one; given weights are used as they are.
    """
    loss = RootHinge(
        X, quadruplets, weights=weights, reduction="mean" if weights is None else "sum"
    )
    return MetricProblem(np.shape(X)[1], _divergence(prior, np.shape(X)[1]) + loss)


def sdml(
    X: Any, pairs: Pairs, *, balance: Any = "auto", sparsity: float = 0.01, prior: Any = None
) -> MetricProblem:
    """Minimise LD + balance * (the sum of q if similar, -q if not) + sparsity * off-diagonal L1.

    A large ``balance`` makes this unbounded. "auto" is half the value at which that would happen
    without the L1 term.
    """
    X = supervised_rows(X, pairs, Pairs)
    inverse = _inverse(prior, d := X.shape[1])
    near, far = differences(X, pairs.similar), differences(X, pairs.dissimilar)
    contrast = near.T @ near - far.T @ far
    root = np.linalg.inv(np.linalg.cholesky(inverse))
    spectrum = np.linalg.eigvalsh(root @ contrast @ root.T)
    limit = 1 / (-spectrum[0] if spectrum[0] < -NULL * spectrum[-1] else spectrum[-1] or 1.0)
    automatic = isinstance(balance, str) and balance == "auto"
    balance = limit / 2 if automatic else checks.number(balance, "balance", zero=True)
    sparsity = checks.number(sparsity, "sparsity", zero=True)
    linear = inverse + balance * contrast
    for v in (*np.eye(d), *np.linalg.eigh(linear)[1].T):
        if v @ linear @ v + sparsity * (np.abs(v).sum() ** 2 - 1) <= 0:
            raise UnboundedError(
                f'balance={balance:g} makes SDML unbounded. Use less than {limit:.3g}, or "auto".'
            )
    pull = balance * Linear(contrast).named("balance * pair contrast")
    return MetricProblem(d, _divergence(prior, d) + pull + sparsity * L1(diagonal=False))


def scml(
    X: Any, triplets: Triplets, *, bases: Any = None, beta: float = 1e-5, random_state: Any = None
) -> MetricProblem:
    """Minimise the mean of [1 + q(near) - q(far)]+ + beta * sum(w), for A = sum(w b b').

    ``bases`` are rows, which are scaled to unit length. By default they are the directions that
    best satisfy small random batches of the triplets.
    """
    X = supervised_rows(X, triplets, (Triplets, Quadruplets))
    loss = Hinge(X, triplets)
    if bases is None:
        Full().require_size(X.shape[1])
        near, far = differences(X, triplets.near), differences(X, triplets.far)
        bases = triplet_directions(near, far, 10 * X.shape[1], checks.generator(random_state))
    bases = checks.array(bases, "bases", (None, X.shape[1]))
    lengths = np.linalg.norm(bases, axis=1, keepdims=True)
    structure = Bases(bases / np.where(lengths > 0, lengths, 1))
    penalty = checks.number(beta, "beta", zero=True) * Trace()  # The sum of w, for unit bases.
    return MetricProblem(X.shape[1], loss + penalty, structure=structure)


def lmnn(
    X: Any, y: Any, n_neighbors: int = 3, *, push: float = 0.5, unlabeled: Any = None
) -> MetricProblem:
    """Minimise (1 - push) * sum(q(i, j)) + push * sum([1 + q(i, j) - q(i, l)]+).

    Row j is one of i's nearest in its class, and l is any row of another class. In place of the
    labels, ``y`` may be your own triplets or quadruplets.
    """
    given = isinstance(y, Triplets | Quadruplets)
    triplets: Any = y if given else Triplets.from_neighbors(X, y, n_neighbors, unlabeled=unlabeled)
    if not len(triplets):
        raise InputError("There are no triplets. LMNN needs a class of two rows or more.")
    push = checks.number(push, "push", below=1)
    near = triplets.targets if hasattr(triplets, "targets") else np.unique(triplets.near, axis=0)
    targets = Pairs(near, n_samples=triplets.n_samples)
    pull, hinge = Pull(X, targets, reduction="sum"), Hinge(X, triplets, reduction="sum")
    return MetricProblem(np.shape(X)[1], (1 - push) * pull + push * hinge)


def rca(X: Any, groups: Any, *, unlabeled: Any = None) -> MetricProblem:
    """Minimise tr(C A) - log det A, where C is the covariance within groups.

    ``groups`` is a label for each row, or `Pairs`, whose similar pairs join rows into groups. A
    direction in which no group varies would make this unbounded, and is given a small variance.
    """
    X = checks.array(X, "X", (None, None))
    Full().require_size(X.shape[1])
    if isinstance(groups, Pairs):
        sampling.require_rows(groups, len(X), "pairs", Pairs)
        groups = groups.components()
    codes = sampling.label_codes(groups, unlabeled, "groups")
    checks.array(codes, "groups", (len(X),))
    sizes = np.bincount(codes + 1)[codes + 1]
    rows = (codes >= 0) & (sizes > 1)
    if not rows.any():
        raise InputError("groups has no group of two rows or more. Give at least one.")
    sums = np.zeros((codes.max() + 1, X.shape[1]))
    shifted = X[rows] - X[0]
    np.add.at(sums, codes[rows], shifted)
    centred = shifted - sums[codes[rows]] / sizes[rows, None]
    within = Linear(_fill_null(centred.T @ centred / len(centred), X, 1)).named("within groups")
    return MetricProblem(X.shape[1], within + NegLogDet())


def _inverse(prior: Any, d: int) -> Array:
    Full().require_size(d)  # Before any work of that size.
    return np.eye(d) if prior is None else inverse_of_prior(checks.array(prior, "prior", (d, d)))


def _divergence(prior: Any, d: int) -> Term:
    return Linear(_inverse(prior, d)).named("prior trace") + NegLogDet()


def _fill_null(scatter: Array, X: Array, count: int) -> Array:
    """Add variance to a scatter of ``count`` differences in the directions where it has none.

    That is a millionth of a feature's variance; or all of it where no row of X varies either, so
    that such a direction does not dominate distances to new rows.
    """
    s = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)
    values, vectors = np.linalg.eigh(scatter / np.outer(s, s) / count)
    null = vectors[:, values <= 1e-11 * max(values[-1], 1)]
    spread = ((X - X[0]) / s - ((X - X[0]) / s).mean(axis=0)) @ null
    variances, rotation = np.linalg.eigh(spread.T @ spread / len(X))
    null = null @ rotation * s[:, None]
    return scatter + count * (null * np.where(variances > 1e-9, 1e-6, 1.0)) @ null.T
