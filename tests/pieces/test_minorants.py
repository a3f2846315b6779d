"""A bound is a sum of minorants, so each must lie below its piece, and touch it when asked."""

import numpy as np
import pytest

import metricopt as mo
from tests import cases
from tests.terms.test_values import PAIRS, TERMS, X

BUILT_IN = [name for name in TERMS if name != "own"]
ONES = np.ones(3)


def height(minorant, A):
    logs = minorant.log_weight * np.linalg.slogdet(A)[1]
    return np.vdot(minorant.slope.matrix(), A) + minorant.constant - logs


def matrices():
    return [10.0 ** (seed % 5 - 2) * cases.definite(seed=seed) for seed in range(15)]


def any_minorants(piece):
    rng = np.random.default_rng(0)
    for size in (1e-3, 1, 1e3):
        for _ in range(5):
            yield piece.minorant(
                piece.admissible(size * rng.normal(size=piece.n_multipliers)), ONES
            )


@pytest.mark.parametrize("name", BUILT_IN)
def test_any_multipliers_give_a_minorant(name):
    term = TERMS[name][0]
    piece = term.piece(3)
    with np.errstate(divide="ignore"):  # A zero slope under a root gives minus infinity.
        minorants = list(any_minorants(piece))
    for minorant in minorants:
        for A in matrices():
            assert not height(minorant, A) + piece.constant > term(A) + 1e-9 * (1 + abs(term(A)))


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_tangent_touches(name):
    term = TERMS[name][0]
    piece = term.piece(3)
    for A in matrices():
        touching = height(piece.minorant(piece.tangent(A), ONES), A) + piece.constant
        assert touching == pytest.approx(term(A), rel=1e-7, abs=1e-9)


@pytest.mark.parametrize(
    "constraint",
    [
        mo.Trace() <= 1e5,
        mo.L1() <= 1e5,
        mo.DistanceBounds(X, PAIRS, upper=1e6, lower=1e-6),
        mo.EigenvalueBounds(1e-5, 1e5),
    ],
    ids=repr,
)
def test_a_constraints_minorant_is_not_positive_where_it_holds(constraint):
    for minorant in any_minorants(constraint.piece(3)):
        assert max(height(minorant, A) for A in matrices()) <= 0
