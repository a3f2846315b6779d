from itertools import permutations

import numpy as np
import pytest

import metricopt as mo
from tests import cases

KINDS = [mo.Triplets, mo.Quadruplets]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("source", ["labels", "groups", "graph", "neighbours"])
def test_near_pairs_share_a_class_and_far_pairs_do_not(kind, source):
    X, y = cases.classes()
    y[:5] = -1
    found = {
        "labels": lambda: kind.from_labels(y, 50, unlabeled=-1, random_state=0),
        "groups": lambda: kind.from_groups(y, 50, unlabeled=-1, random_state=0),
        "graph": lambda: kind.from_graph(mo.Pairs.from_labels(y, unlabeled=-1).to_graph(), 50),
        "neighbours": lambda: kind.from_neighbors(X, y, unlabeled=-1),
    }[source]()
    assert len(found) == len(found.indices) >= 50 and found.indices.min() >= 5
    assert not np.diff(y[found.near]).any() and np.diff(y[found.far]).all()
    rows = np.arange(10, 36)
    assert len(found.subset(rows)) == (found.indices >= 10).all(axis=1).sum()


@pytest.mark.parametrize("kind", KINDS)
def test_near_pairs_have_the_closer_targets(kind):
    y = cases.regression()[1]
    found = kind.from_targets(y, 200, random_state=0)
    assert len(found) == 200
    assert (abs(np.diff(y[found.near])) < abs(np.diff(y[found.far]))).all()


def test_a_large_sample_is_every_triplet():
    y = [0, 1, 0, 1, 1, 2]
    expected = {t for t in permutations(range(6), 3) if y[t[0]] == y[t[1]] != y[t[2]]}
    assert set(map(tuple, mo.Triplets.from_labels(y).indices.tolist())) == expected


def test_a_class_of_three_uses_the_two_neighbours_that_it_has():
    X, y = cases.classes(13)[0], np.repeat([0, 1], [3, 10])
    near = np.unique(mo.Triplets.from_neighbors(X, y, 3).near, axis=0)
    assert np.bincount(near[:, 0]).tolist() == [2] * 3 + [3] * 10
    assert np.diff(near).all()


def test_tied_neighbours_do_not_depend_on_units():
    X = np.indices((5, 5, 5)).reshape(3, -1).T.astype(float)
    y = X.sum(axis=1) > 6
    plain, moved = (mo.Triplets.from_neighbors(each, y, 3, 2) for each in (X, 0.1 * X + 0.7))
    assert plain.indices.tolist() == moved.indices.tolist()
