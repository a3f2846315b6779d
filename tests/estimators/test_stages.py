"""Data on which a stage of MetricSVR matters. `ablation` checks that each test fails without it."""

from pathlib import Path

import numpy as np
import pytest

import metricopt as mo
from metricopt.learning.cells import cells
from tests import cases
from tests.estimators.stages import STAGES

# The truth, the rows, the features, the noise, and the mean RMSE to stay under.
CASES = {
    "radial": (lambda X: np.exp(-(X**2).sum(axis=1) / 8), 80, 8, 0.03, 0.037),
    "many-weak-effects": (
        lambda X: np.sin(2 * X[:, 0]) + 0.08 * X[:, 1:].sum(axis=1),
        120,
        12,
        0.3,
        0.245,
    ),
    "smooth": (lambda X: np.sin(X[:, 0]) + 0.5 * X[:, 1] ** 2, 100, 2, 0.001, 0.035),
    "heavy-tails": (lambda X: np.sin(2 * X[:, 0]) + 0.5 * X[:, 1], 100, 3, 0.1, 0.28),
    "few-noisy-rows": (lambda X: np.sin(2 * X[:, 0]) * X[:, 1], 80, 3, 0.5, 0.38),
    "additive": (lambda X: np.sin(1.5 * X).sum(axis=1) + np.sin(3 * X[:, 0]), 120, 5, 0.2, 0.76),
    "fine-detail": (lambda X: X.sum(axis=1) + 0.3 * np.sin(12 * X[:, 0]), 1500, 2, 0.05, 0.065),
}


@pytest.mark.parametrize("name", CASES)
def test_the_error_is_low(name):
    (truth, n, d, noise, most), errors = CASES[name], []
    sizes = {"n_estimators": 1, "max_samples": 60} if n > 1000 else {}
    for seed in range(2 if sizes else 5):
        rng = np.random.default_rng(seed)
        X, new = np.split(rng.normal(size=(n + 1000, d)), [n])
        draws = rng.standard_t(1.5, n) if name == "heavy-tails" else rng.normal(size=n)
        model = mo.MetricSVR(views=None, outliers="keep", random_state=0, **sizes).fit(
            X, truth(X) + noise * draws
        )
        errors.append(cases.rmse(model, new, truth(new)))
    assert np.mean(errors) < most


@pytest.mark.parametrize(
    ("n", "seed", "most"), [(100, 0, 2), (100, 2, 2), (300, 5, 2), (300, 3, 6)]
)
def test_noise_features_do_not_survive(n, seed, most):
    model = mo.MetricSVR(random_state=0).fit(*cases.regression(n, 12, seed=seed))
    assert model.feature_importances_[:2].all()
    assert np.count_nonzero(model.feature_importances_) <= most


def test_wide_data_takes_few_solves_for_each_feature():
    model = mo.MetricSVR(random_state=0).fit(*cases.regression(120, 300, seed=1))
    assert np.flatnonzero(model.feature_importances_).tolist() == [0, 1]
    assert sum(row.count for row in model.solves_) < 7 * 300


def test_cells_are_as_dense_as_the_data():
    X = np.random.default_rng(0).uniform(size=(8000, 2))
    for cell in cells(mo.Training(X, X[:, 0]), np.eye(2)):
        assert len(cell.X) / np.ptp(cell.X, axis=0).prod() > 0.4 * len(X)


@pytest.mark.parametrize("name", STAGES)
def test_each_ablation_still_finds_its_line(name):
    stage = STAGES[name]
    assert (Path(mo.__file__).parent / stage.file).read_text().count(stage.old) == 1
