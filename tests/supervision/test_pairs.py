from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import metricopt as mo
from tests import cases


def listed(indices):
    return sorted(map(tuple, indices.tolist()))


@pytest.mark.parametrize("missing", [-1, float("nan"), "?"])
def test_labels_give_every_pair_of_labelled_rows(missing):
    y = ["a", "b", missing, "a", "b", "a"]
    pairs, every = (
        mo.Pairs.from_labels(y, None, unlabeled=missing),
        combinations([0, 1, 3, 4, 5], 2),
    )
    assert listed(pairs.similar) == [(0, 3), (0, 5), (1, 4), (3, 5)]
    assert listed(pairs.dissimilar) == [(i, j) for i, j in every if y[i] != y[j]]


def test_minus_one_is_a_class_unless_told():
    assert listed(mo.Pairs.from_labels([-1, 1, -1]).similar) == [(0, 2)]
    with pytest.raises(mo.InputError, match="unlabeled="):
        mo.Pairs.from_labels([0, np.nan, 0])


def test_sampling_is_seeded_and_never_lists_all_pairs():
    y = np.arange(300_000) % 7
    first, again, other = (mo.Pairs.from_labels(y, 1000, random_state=seed) for seed in (0, 0, 1))
    assert_array_equal(first.similar, again.similar)
    assert listed(first.similar) != listed(other.similar)
    assert len(set(listed(first.similar))) == len(set(listed(first.dissimilar))) == 500
    assert not np.diff(y[first.similar]).any() and np.diff(y[first.dissimilar]).all()
    with pytest.raises(mo.TooLargeError, match="n_pairs"):
        mo.Pairs.from_labels(y, None)


def test_targets_groups_and_neighbours():
    X, y = cases.regression(25)
    pairs, every = (
        mo.Pairs.from_targets(y, None, within=0.2, beyond=1),
        list(combinations(range(25), 2)),
    )
    assert listed(pairs.similar) == [(i, j) for i, j in every if abs(y[i] - y[j]) <= 0.2]
    assert listed(pairs.dissimilar) == [(i, j) for i, j in every if abs(y[i] - y[j]) > 1]
    grouped = mo.Pairs.from_groups([5, 6, 5, 7])
    assert listed(grouped.similar) == [(0, 2)] and len(grouped) == 1
    nearest = cdist(X, X).argsort()[:, 1]
    expected = {tuple(sorted(pair)) for pair in enumerate(nearest)}
    assert set(listed(mo.Pairs.from_neighbors(X, n_neighbors=1).similar)) == expected


def test_the_graph_round_trips_and_its_laplacians_sum_squared_differences():
    X, pairs = cases.paired()
    again = mo.Pairs.from_graph(pairs.to_graph())
    assert listed(again.dissimilar) == listed(pairs.dissimilar)
    for laplacian, edges in zip(pairs.laplacians(), (again.similar, again.dissimilar), strict=True):
        assert_allclose(np.trace(X.T @ laplacian @ X), cases.q(np.eye(3), X, edges).sum())
    assert len(mo.Pairs.from_graph(nx.path_graph(4)).similar) == 3


def test_the_closure_adds_what_is_implied_and_reports_a_broken_chain():
    closed = mo.Pairs([(0, 1), (1, 2)], [(2, 3)], n_samples=5).transitive_closure()
    assert listed(closed.similar) == [(0, 1), (0, 2), (1, 2)]
    assert listed(closed.dissimilar) == [(0, 3), (1, 3), (2, 3)]
    broken = mo.Pairs([(0, 1), (1, 2), (2, 4)], [(0, 4)], n_samples=5)
    assert broken.contradictions() == [[0, 1, 2, 4]]
    with pytest.raises(mo.ContradictionError, match="0 - 1 - 2 - 4"):
        broken.transitive_closure()


def test_a_subset_is_renumbered():
    part = mo.Pairs([(0, 1), (1, 3)], [(2, 3)], n_samples=4).subset([3, 1])
    assert (listed(part.similar), len(part), part.n_samples) == ([(1, 0)], 1, 2)


@pytest.mark.parametrize("similar", [[(0, 4)], [(-1, 2)], [(0.5, 1)], [(0, 1, 2)]])
def test_bad_indices_name_the_argument(similar):
    with pytest.raises(mo.InputError, match="similar"):
        mo.Pairs(similar, n_samples=4)
