import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_circles
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import metricopt as mo
from tests import cases

X, PAIRS = cases.paired()


def test_the_lp_formulation_is_the_papers_lp_and_has_rank_one():
    K = mo.KernelLearner("lp", gamma=0.5).fit(X, pairs=PAIRS).gram(X)
    assert_allclose(K, mo.KernelWeightLP(rbf_kernel(X, gamma=0.5), PAIRS).solve().K, atol=1e-8)
    assert np.linalg.matrix_rank(K) == 1


def test_the_sdp_contains_the_margin_lp_and_its_terms_hold_for_the_transform():
    full, diagonal = (mo.KernelLearner(form).fit(X, pairs=PAIRS) for form in ("sdp", "margin_lp"))
    assert full.solution_.objective < diagonal.solution_.objective
    pull = (full.pair_distance(X[PAIRS.similar]) ** 2).mean()
    assert pull == pytest.approx(full.solution_.term_values["pull"])


@pytest.mark.parametrize(
    "options", [{}, {"formulation": "margin_lp"}, {"n_landmarks": 40}, {"kernel": rbf_kernel}]
)
def test_the_kernel_separates_unseen_rows(options):
    rows, labels = make_circles(200, noise=0.05, factor=0.4, random_state=0)
    partial = np.where(np.arange(100) < 40, labels[:100], -1)
    learner = mo.KernelLearner(unlabeled=-1, random_state=0, **options).fit(rows[:100], partial)
    svc = SVC(kernel="precomputed").fit(learner.gram(rows[:40]), labels[:40])
    assert svc.score(learner.gram(rows[100:], rows[:40]), labels[100:]) == 1


def test_many_rows_go_through_landmarks(monkeypatch):
    monkeypatch.setenv("METRICOPT_MAX_GB", "0.3")
    rows, labels = cases.classes(20_000)
    assert mo.KernelLearner(n_pairs=200, random_state=0).fit(rows, labels).n_landmarks_ == 2000
    with pytest.raises(mo.TooLargeError, match="n_landmarks"):
        mo.KernelLearner(n_landmarks=None).fit(rows, labels)


def test_pairs_of_other_rows_are_refused():
    with pytest.raises(mo.InputError, match="subset"):
        mo.KernelLearner().fit(X[:20], pairs=PAIRS)
