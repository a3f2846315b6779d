"""Learning a view's weights, the mix of its kernel's shapes, and C."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from metricopt._support.checks import Array
from metricopt._support.limits import row_blocks
from metricopt.data.layout import Layout
from metricopt.geometry.kernels import Kernel, spreads, squared_euclidean
from metricopt.geometry.views import Channels, Ranks, Steps, View, ViewKernel
from metricopt.learning.block_loss import Block
from metricopt.learning.descent import Limits
from metricopt.learning.kernel_fit import minimise
from metricopt.learning.training import Training

VIEWS = ("steps", "ranks", "channels")
_MOST_COLUMNS = 200  # Beyond that, a few hundred rows cannot weigh them all.
# So wide an RBF is a linear kernel, up to a constant that the intercept takes.
_SMOOTH = Kernel(("matern", "laplace", "rbf"), (1.0, 0.2, 50.0), (1.0, 3.0, 0.01))
_STEPPED = Kernel(("rbf", "rbf", "rbf"), (1.0, 0.2, 50.0), (1.0, 4.0, 0.01))
_FIRST_C = 3.0
_STRETCHES = 4  # A feature's ramps fall into this many stretches, each with a weight of its own.
# What a squared unit of each logarithm costs, in n * log(loss).
_SHAPE_PRIOR, _TIE_PRIOR, _STRETCH_PRIOR = 0.05, 0.35, 2.0
_LARGEST = 1e7  # C times the kernel's diagonal, past which rounding would fail certificates.


@dataclass(frozen=True, eq=False)
class ViewFit:
    kernel: ViewKernel
    C: float

    def without(self, features: Array) -> "ViewFit":
        """``features`` is a mask over those that the view is of."""
        sources = self.kernel.view.sources
        weights = self.kernel.weights * ~(features[sources] & (sources >= 0))
        return replace(self, kernel=replace(self.kernel, weights=weights))

    def embedded(self, X: Array) -> Array:
        return self.kernel.features(np.asarray(X, dtype=float))

    def gram(self, X: Array, Z: Array | None = None) -> Array:
        return self.kernel(self.embedded(X), None if Z is None else self.embedded(Z))

    def matrix(self, spread: Array) -> Array:
        """A diagonal metric that is roughly like it, to place landmarks by."""
        sources, weights = self.kernel.view.sources, self.kernel.weights
        totals = np.bincount(sources[sources >= 0], weights[sources >= 0], len(spread))
        if (sources < 0).any():
            totals = np.maximum(totals, weights.mean())
        return np.diag(totals / np.where(spread > 0, spread, np.inf) ** 2)


def mean_fit(fits: list[ViewFit]) -> ViewFit:
    """Of fits of one view. Geometric means keep the weights, the shapes and C in step."""

    def mean(values: list[Array]) -> Array:
        with np.errstate(divide="ignore"):
            return np.exp(np.log(values).mean(axis=0))

    first, mix = fits[0].kernel, mean([np.array(fit.kernel.shapes.weights) for fit in fits])
    shapes = replace(first.shapes, weights=tuple(mix.tolist()))
    kernel = ViewKernel(first.view, mean([fit.kernel.weights for fit in fits]), shapes)
    return ViewFit(kernel, float(mean([np.array(fit.C) for fit in fits])))


@dataclass(frozen=True, eq=False)
class ViewLearner:
    """A view, the first weights of its features, and the groups of those that move together."""

    view: View
    start: Array
    ties: Array
    stretches: Array

    @classmethod
    def of(cls, view: View, X: Array, layout: Layout) -> "ViewLearner":
        """Each tie starts with an equal part of a mean squared distance of one half."""
        sources, order = view.sources, np.arange(len(view.sources))
        ties = np.unique(np.where(sources < 0, -1 - order, layout.ties[sources]), False, True)[1]
        totals = np.bincount(ties, view.shares * view(X).var(axis=0))
        start = view.shares / (4 * len(totals) * totals[ties])
        stretches = np.zeros(len(sources), int)
        if isinstance(view, Steps):
            _, first, inverse, counts = np.unique(sources, True, True, True)
            stretch = (order - first[inverse]) * _STRETCHES // counts[inverse]
            stretches = np.unique(ties * _STRETCHES + stretch, return_inverse=True)[1]
        return cls(view, start, ties, stretches)

    def first(self) -> ViewFit:
        shapes = _STEPPED if isinstance(self.view, Steps) else _SMOOTH
        return ViewFit(ViewKernel(self.view, self.start, shapes), _FIRST_C)

    def fit(self, data: Training, limits: Limits, held_out: float = 0.5) -> ViewFit:
        """From raw features, and targets of about unit variance."""
        block = Block.of(replace(data, X=self.view(np.asarray(data.X, dtype=float))), held_out)
        shapes, n = self.first().kernel.shapes, len(block.y)
        n_ties, n_stretches = self.ties.max() + 1, self.stretches.max() + 1
        # x holds the moves in log C, the shapes' log-weights, a common log-scale, then the groups'.
        priors = np.repeat([_SHAPE_PRIOR, _TIE_PRIOR, _STRETCH_PRIOR], [5, n_ties, n_stretches])
        units = np.repeat([0.2, 0.5, 1.0, 0.5], [1, 4, n_ties, n_stretches])

        def read(x: Array) -> ViewFit:
            logs = x[4] + x[5 : 5 + n_ties][self.ties] + x[5 + n_ties :][self.stretches]
            mix = np.exp(x[1:4]) * shapes.weights
            C = min(_FIRST_C * np.exp(x[0]), _LARGEST / mix.sum())
            mixed = replace(shapes, weights=tuple(mix.tolist()))
            return ViewFit(ViewKernel(self.view, self.start * np.exp(logs), mixed), float(C))

        def evaluate(z: Array) -> tuple[float, Array]:
            x = z * units
            value, by_C, by_shape, by_feature = _slopes(read(x), block)
            grouped = (np.bincount(groups, by_feature) for groups in (self.ties, self.stretches))
            gradient = np.concatenate([[by_C], by_shape, [by_feature.sum()], *grouped])
            return value + priors * x @ x / n, (gradient + 2 * priors * x / n) * units

        # One side is left open: with every variable boxed, the first step is tiny.
        bounds = [(-40.0, 70.0), *[(-20.0, 16.0)] * 4, *[(None, 8.0)] * (len(units) - 5)]
        return read(minimise(evaluate, 0 * units, bounds, limits, scale=n) * units)


def view_learners(names: list[str] | None, X: Array, layout: Layout) -> dict[str, ViewLearner]:
    """Those that are named; or with None, those that suit these rows."""
    if names is None:
        names = ["steps", "ranks"] if layout.columns.max() < _MOST_COLUMNS else []
        names += ["channels"] * Channels.suit(X[:500, layout.measured])
    makers: dict[str, Callable[[Array], View]] = {
        "steps": Steps.of,
        "ranks": Ranks.of,
        "channels": lambda X: Channels.of(X[:2000], layout.measured),
    }
    views = {name: makers[name](X) for name in names} if np.ptp(X[:2000], axis=0).any() else {}
    return {name: ViewLearner.of(view, X, layout) for name, view in views.items()}


def _slopes(fit: ViewFit, block: Block) -> tuple[float, float, Array, Array]:
    """The criterion, and its slopes in the logs of C, the shapes' weights and the features'."""
    X, weights, shapes = block.X, fit.kernel.weights, fit.kernel.shapes
    E = X * np.sqrt(weights)
    D = squared_euclidean(E, E)
    each = [
        Kernel((shape,), (weight,), (width,))
        for shape, weight, width in zip(shapes.shapes, shapes.weights, shapes.widths, strict=True)
    ]
    K, P, strips = np.empty_like(D), np.empty_like(D), []
    for rows in row_blocks(len(D), len(D), 2**14):  # Each strip starts at the diagonal.
        values, slopes = zip(*(k.profile(D[rows, rows.start :], True) for k in each), strict=True)
        for whole, parts in ((K, values), (P, slopes)):
            whole[rows, rows.start :] = parts[0] + parts[1] + parts[2]
            whole[rows.stop :, rows] = whole[rows, rows.stop :].T
        strips.append((rows, values))
    value, W, by_C, _ = block.criterion(K, block.y, fit.C)
    W, by_shape = W + W.T, np.zeros(len(each))
    for rows, values in strips:
        folded = W[rows, rows.start :].copy()
        folded[:, : rows.stop - rows.start] /= 2
        by_shape += [np.vdot(folded, part) for part in values]
    W *= P
    return value, by_C, by_shape, -spreads(E, W) / 2
