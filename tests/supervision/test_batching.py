from collections import Counter

import numpy as np

import metricopt as mo
from metricopt.supervision.batching import Batching


def listed(dealt):
    first, second = dealt.pairs.similar.T
    assert (dealt.batches[first] == dealt.batches[second]).all()
    return Counter(map(tuple, dealt.rows[dealt.pairs.similar].tolist()))


def test_each_labelled_row_with_a_mate_is_in_one_small_batch():
    codes = np.r_[np.arange(3000) % 7, 7, -1, -1]
    dealt = Batching.of(codes, 200, np.random.default_rng(0))
    assert sorted(dealt.rows) == list(range(3000))
    assert 150 < np.bincount(dealt.batches).min() and np.bincount(dealt.batches).max() < 250
    pairs = listed(dealt)
    assert all(codes[i] == codes[j] and pairs[j, i] == 1 for i, j in pairs)
    assert 20 * 3000 < len(pairs) < 32 * 3000


def test_each_given_pair_counts_once_in_each_order_even_around_a_hub():
    similar = [(0, k) for k in range(1, 300)] + [(k, k + 1) for k in range(300, 900, 2)]
    dealt = Batching.of(mo.Pairs(similar, n_samples=1000), 100, np.random.default_rng(0))
    assert listed(dealt) == Counter(similar + [pair[::-1] for pair in similar])
    assert np.bincount(dealt.batches).max() < 130
