"""The classic convex learners.

Below, q is a squared distance under A, and LD = tr(A prior^-1) - log det A. The default prior is
the identity. ``weights`` has one for each tuple, with the similar pairs first.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from metricopt._support import checks
from metricopt._support.checks import Array
from metricopt._support.limits import require_matrix
from metricopt.errors import InputError, UnboundedError
from metricopt.geometry.bases import triplet_directions
from metricopt.geometry.psd import NULL, inverse_of_prior
from metricopt.geometry.scatter import fill_null, from_inverse_towards
from metricopt.models.metric_problem import MetricProblem
from metricopt.supervision import sampling
from metricopt.supervision.comparisons import Quadruplets, Triplets
from metricopt.supervision.pairs import Pairs
from metricopt.terms.base import Term
from metricopt.terms.classic_losses import RootHinge, SoftBounds, Spread
from metricopt.terms.distances import differences
from metricopt.terms.losses import Hinge, Pull, supervised_rows
from metricopt.terms.penalties import L1, InverseTrace, Linear, NegLogDet, Trace
from metricopt.terms.structures import Bases, Full, as_structure

_GIVEN_UP = 0.5  # The share of MMC's spread that full rank may cost, at most.


def mmc(
    X: Any,
    pairs: Pairs,
    *,
    diagonal: bool = False,
    full_rank: bool = False,
    weights: ArrayLike | None = None,
) -> MetricProblem:
    """Maximise the sum of sqrt(q) over dissimilar pairs, with that of q over similar ones <= 1.

    A direction in which no similar pair differs would make this unbounded, and is given a small
    cost. So is one in which they differ by under 3e-6 of the spread of the columns that it mixes.

    The optimum has a rank of about two. ``full_rank`` adds (s / 2d) log det A, where s is the
    spread under the matrix that whitens the similar pairs on the same budget.

    References
    ----------
    Xing, Ng, Jordan and Russell, "Distance Metric Learning, with Application to Clustering with
    Side-Information".

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> pairs = mo.Pairs.from_labels(y, 100, random_state=0)
    >>> mo.recipes.mmc(X, pairs, full_rank=True).solve().certificate.ok
    True
    """
    X = supervised_rows(X, pairs, Pairs)
    structure, d = as_structure("diagonal" if diagonal else "full"), X.shape[1]
    structure.require_size(d)
    near, far = _by_kind(pairs, weights, "MMC")
    within = fill_null(_scatter(X, pairs.similar, near), X, near.sum())
    objective: Term = Spread(X, pairs, weights=far, reduction="sum")
    if checks.flag(full_rank, "full_rank"):
        whitening = inverse_of_prior(np.diag(np.diag(within)) if diagonal else within) / d
        objective += (_GIVEN_UP * abs(objective(whitening)) / d or 1.0) * NegLogDet()
    budget = Linear(within).named("similar distances")
    return MetricProblem(d, objective, [budget <= 1], structure=structure)


def gmml(
    X: Any,
    pairs: Pairs,
    *,
    balance: float = 0.5,
    alpha: float = 0.0,
    prior: Any = None,
    weights: ArrayLike | None = None,
) -> MetricProblem:
    """Minimise tr(S A) + tr(D A^-1), where S and D are the similar and dissimilar pairs' scatters.

    ``alpha`` adds alpha * (tr(A prior^-1) + tr(A^-1 prior)). The optimum is the midpoint of the
    geodesic from the inverse of S to D. For another ``balance``, D is first moved along that
    geodesic, so that the optimum lies that share of the way. At ``alpha=0``, a direction that a
    scatter lacks is given a small variance.

    References
    ----------
    Zadeh, Hosseini and Sra, "Geometric Mean Metric Learning".

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> pairs = mo.Pairs.from_labels(y, 100, random_state=0)
    >>> mo.recipes.gmml(X, pairs).solve().certificate.ok
    True
    """
    X = supervised_rows(X, pairs, Pairs)
    inverse = _inverse(prior, d := X.shape[1])
    balance = checks.number(balance, "balance", below=1)
    if not checks.number(alpha, "alpha", zero=True) and prior is not None:
        raise InputError("prior has no effect at alpha=0. Raise alpha, or leave prior out.")
    near, far = _by_kind(pairs, weights, "GMML")
    S, D = _scatter(X, pairs.similar, near), _scatter(X, pairs.dissimilar, far)
    if alpha:
        S, D = S + alpha * inverse, D + alpha * inverse_of_prior(inverse)
    else:
        S, D = fill_null(S, X, near.sum()), fill_null(D, X, far.sum())
    if balance != 0.5:
        D = from_inverse_towards(S, D, 2 * balance)
    pull, push = Linear(S).named("similar distances"), InverseTrace(D)
    return MetricProblem(d, pull + push.named("dissimilar inverse distances"))


def itml(
    X: Any,
    pairs: Pairs,
    *,
    gamma: float = 1.0,
    bounds: Any = None,
    prior: Any = None,
    weights: ArrayLike | None = None,
) -> MetricProblem:
    """Minimise LD + gamma * `SoftBounds`, summed over the pairs.

    ``bounds`` is (upper for similar pairs, lower for dissimilar ones). The default is the 5th and
    95th percentiles of the non-zero squared distances between rows, under the prior.

    References
    ----------
    Davis, Kulis, Jain, Sra and Dhillon, "Information-Theoretic Metric Learning".

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> pairs = mo.Pairs.from_labels(y, 100, random_state=0)
    >>> mo.recipes.itml(X, pairs, bounds=(1, 9)).solve().certificate.ok
    True
    """
    X = supervised_rows(X, pairs, Pairs)
    divergence = _divergence(prior, X.shape[1])
    slack = SoftBounds(X, pairs, *itml_bounds(X, bounds, prior), weights=weights, reduction="sum")
    return MetricProblem(X.shape[1], divergence + checks.number(gamma, "gamma") * slack)


def itml_bounds(X: Array, bounds: ArrayLike | None, prior: ArrayLike | None) -> Array:
    if bounds is None:
        require_matrix(X.shape[1])
        every = Pairs.from_groups(np.zeros(len(X)), 50_000, random_state=0).similar
        V = differences(X, every)
        q = np.einsum("kd,kd->k", V if prior is None else V @ np.asarray(prior, dtype=float), V)
        bounds = np.percentile(q[q > 0], [5, 95]) if q.any() else (1.0, 1.0)
    return checks.array(bounds, "bounds", (2,))


def lsml(
    X: Any, quadruplets: Quadruplets | Triplets, *, weights: Any = None, prior: Any = None
) -> MetricProblem:
    """Minimise LD + the sum of weights * [sqrt(q(near)) - sqrt(q(far))]+^2.

    The default weights are equal and add up to one; given weights are used as they are.

    References
    ----------
    Liu, Guo, Zhang, Jojic and Wang, "Metric Learning from Relative Comparisons by Minimizing
    Squared Residual".

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> triplets = mo.Triplets.from_labels(y, 100, random_state=0)
    >>> mo.recipes.lsml(X, triplets).solve().certificate.ok
    True
    """
    loss = RootHinge(
        X, quadruplets, weights=weights, reduction="mean" if weights is None else "sum"
    )
    return MetricProblem(np.shape(X)[1], _divergence(prior, np.shape(X)[1]) + loss)


def sdml(
    X: Any,
    pairs: Pairs,
    *,
    balance: Any = "auto",
    sparsity: float = 0.01,
    prior: Any = None,
    weights: ArrayLike | None = None,
) -> MetricProblem:
    """Minimise LD + balance * (the sum of q if similar, -q if not) + sparsity * off-diagonal L1.

    A large ``balance`` makes this unbounded. "auto" is half the value at which that would happen
    without the L1 term.

    References
    ----------
    Qi, Tang, Zha, Chua and Zhang, "An Efficient Sparse Metric Learning in High-Dimensional Space
    via l1-Penalized Log-Determinant Regularization".

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> pairs = mo.Pairs.from_labels(y, 100, random_state=0)
    >>> mo.recipes.sdml(X, pairs).solve().certificate.ok
    True
    """
    X = supervised_rows(X, pairs, Pairs)
    inverse = _inverse(prior, d := X.shape[1])
    near, far = _by_kind(pairs, weights, "SDML", both=False)
    contrast = _scatter(X, pairs.similar, near) - _scatter(X, pairs.dissimilar, far)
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
    X: Any,
    triplets: Triplets | Quadruplets,
    *,
    bases: Any = None,
    n_bases: int | None = None,
    beta: float = 1e-5,
    weights: ArrayLike | None = None,
    random_state: Any = None,
) -> MetricProblem:
    """Minimise the mean of [1 + q(near) - q(far)]+ + beta * sum(w), for A = sum(w b b').

    ``bases`` are rows, which are scaled to unit length. By default they are the axes and the
    directions that best satisfy small random batches of the triplets: ``n_bases`` in all, or ten
    for each feature.

    References
    ----------
    Shi, Bellet and Sha, "Sparse Compositional Metric Learning".

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> triplets = mo.Triplets.from_labels(y, 100, random_state=0)
    >>> mo.recipes.scml(X, triplets, random_state=0).solve().certificate.ok
    True
    """
    X = supervised_rows(X, triplets, (Triplets, Quadruplets))
    loss, d = Hinge(X, triplets, weights=weights), X.shape[1]
    if bases is None:
        Full().require_size(d)
        count = 10 * d if n_bases is None else checks.count(n_bases, "n_bases", least=d)
        near, far = differences(X, triplets.near), differences(X, triplets.far)
        bases = triplet_directions(near, far, count, checks.generator(random_state))
    elif n_bases is not None:
        raise InputError("n_bases has no effect on bases of your own. Leave it out.")
    bases = checks.array(bases, "bases", (None, X.shape[1]))
    lengths = np.linalg.norm(bases, axis=1, keepdims=True)
    structure = Bases(bases / np.where(lengths > 0, lengths, 1))
    penalty = checks.number(beta, "beta", zero=True) * Trace()  # The sum of w, for unit bases.
    return MetricProblem(X.shape[1], loss + penalty, structure=structure)


def lmnn(
    X: Any,
    y: Any,
    n_neighbors: int = 3,
    *,
    push: float = 0.5,
    weights: ArrayLike | None = None,
    unlabeled: Any = None,
) -> MetricProblem:
    """Minimise (1 - push) * sum(q(i, j)) + push * sum([1 + q(i, j) - q(i, l)]+).

    Row j is one of i's nearest in its class, and l is any row of another class. In place of the
    labels, ``y`` may be your own triplets or quadruplets. These may have ``weights``, and (i, j) is
    then pulled with the mean weight of its tuples.

    References
    ----------
    Weinberger and Saul, "Distance Metric Learning for Large Margin Nearest Neighbor
    Classification".

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> triplets = mo.Triplets.from_labels(y, 100, random_state=0)
    >>> mo.recipes.lmnn(X, triplets).solve().certificate.ok
    True
    """
    given = isinstance(y, Triplets | Quadruplets)
    triplets: Any = y if given else Triplets.from_neighbors(X, y, n_neighbors, unlabeled=unlabeled)
    if not len(triplets):
        raise InputError("There are no triplets. LMNN needs a class of two rows or more.")
    push, pulls = checks.number(push, "push", below=1), None
    if weights is None:
        implied = hasattr(triplets, "targets")
        near = triplets.targets if implied else np.unique(triplets.near, axis=0)
    elif given:
        near, places = np.unique(triplets.near, axis=0, return_inverse=True)
        weights, places = checks.weights(weights, "weights", len(triplets)), places.ravel()
        pulls = np.bincount(places, weights) / np.bincount(places)
    else:
        raise InputError("weights are for tuples. Pass triplets or quadruplets as y.")
    pull = Pull(X, Pairs(near, n_samples=triplets.n_samples), weights=pulls, reduction="sum")
    hinge = Hinge(X, triplets, weights=weights, reduction="sum")
    return MetricProblem(np.shape(X)[1], (1 - push) * pull + push * hinge)


def rca(X: Any, groups: Any, *, unlabeled: Any = None) -> MetricProblem:
    """Minimise tr(C A) - log det A, where C is the covariance within groups.

    ``groups`` is a label for each row, or `Pairs`, whose similar pairs join rows into groups. A
    direction in which no group varies would make this unbounded, and is given a small variance.

    References
    ----------
    Bar-Hillel, Hertz, Shental and Weinshall, "Learning a Mahalanobis Metric from Equivalence
    Constraints".

    Examples
    --------
    >>> import metricopt as mo
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> pairs = mo.Pairs.from_labels(y, 100, random_state=0)
    >>> mo.recipes.rca(X, pairs).solve().certificate.ok
    True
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
    within = Linear(fill_null(centred.T @ centred / len(centred), X, 1)).named("within groups")
    return MetricProblem(X.shape[1], within + NegLogDet())


def _inverse(prior: Any, d: int) -> Array:
    Full().require_size(d)  # Before any work of that size.
    return np.eye(d) if prior is None else inverse_of_prior(checks.array(prior, "prior", (d, d)))


def _divergence(prior: Any, d: int) -> Term:
    return Linear(_inverse(prior, d)).named("prior trace") + NegLogDet()


def _by_kind(pairs: Pairs, weights: ArrayLike | None, name: str, both: bool = True) -> list[Array]:
    """The weights of the similar pairs, and of the dissimilar ones."""
    if not len(pairs):
        raise InputError(f"{name} needs pairs, and there are none. Add some.")
    sides = np.split(checks.weights(weights, "weights", len(pairs)), [len(pairs.similar)])
    for kind, side in zip(("similar", "dissimilar"), sides, strict=True):
        if both and not side.any():
            raise InputError(f"{name} needs {kind} pairs, and there are none. Add some.")
    return sides


def _scatter(X: Array, pairs: Array, weights: Array) -> Array:
    V = differences(X, pairs) * np.sqrt(weights)[:, None]
    return V.T @ V
