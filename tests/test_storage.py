import io
import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_regressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold
from sklearn.svm import SVR

import metricopt as mo
from tests import cases
from tests.estimators.every import ESTIMATORS, FAST, data, each, output

X, y = cases.regression(45)
SAVED = Path(__file__).parent / "saved"
VARIANTS = [
    mo.L2SVR(n_landmarks=10, metric=mo.Metric(cases.definite()), kernel={"rbf": 1, "laplace": 1}),
    mo.L2SVR(kernel=mo.KernelLearner(n_pairs=100)),
    mo.BagSVRML(2, aggregation="prediction", weights=np.array([1, 2]), **FAST),
    mo.SVRML(penalty=lambda A: 0.1 * A[0, 0], constraints=[mo.Trace() <= 9], max_iter=2),
    mo.MetricSVR(2, cv=KFold(3), random_state=np.random.RandomState(0)),
    mo.MetricBagging(mo.recipes.lmnn, 2),
    mo.MetricBagging(mo.KernelLearner("lp"), 2),
    mo.MetricBagging(mo.MLKR(), 2),
]


def reloaded(model, folder):
    mo.save(model, folder / "model")
    return mo.load(folder / "model")


@each(ESTIMATORS + VARIANTS)
def test_a_loaded_model_gives_identical_results_and_saves_again(estimator, tmp_path):
    rows, targets = data(estimator)
    table = pd.DataFrame(rows, columns=["größe", "<b>", "c"])
    model = clone(estimator).fit(table, targets)
    loaded = reloaded(reloaded(model, tmp_path), tmp_path)
    assert_array_equal(output(loaded, table), output(model, table))
    assert type(loaded) is type(model) and vars(loaded).keys() == vars(model).keys()
    assert repr(getattr(loaded, "certificate_", None)) == repr(getattr(model, "certificate_", None))
    assert type(model).__name__ in repr(loaded) and [*tmp_path.iterdir()] == [tmp_path / "model"]
    with pytest.raises(mo.InputError, match="order"):
        output(loaded, table.iloc[:, ::-1])


def test_a_metric_intervals_and_a_warm_start_survive(tmp_path):
    assert_array_equal(reloaded(mo.Metric(cases.definite()), tmp_path).A, cases.definite())
    model = mo.MetricSVR(2, warm_start=True, random_state=0).fit(X, y)
    loaded = reloaded(model, tmp_path)
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    grown = [one.set_params(n_estimators=3).fit(X, y).predict(X) for one in (model, loaded)]
    assert_array_equal(*grown)


def test_a_kernel_function_is_asked_for_and_a_foreign_predictor_is_refused(tmp_path):
    model = mo.L2SVR(kernel=rbf_kernel).fit(X, y)
    loaded = reloaded(model, tmp_path)
    with pytest.raises(mo.InputError, match="set_params"):
        loaded.predict(X)
    assert_array_equal(loaded.set_params(kernel=rbf_kernel).predict(X), model.predict(X))
    with pytest.raises(mo.InputError, match="SVR.*joblib"):
        mo.save(mo.MetricBagging(SVR(), 2).fit(X, y), tmp_path / "model")


@pytest.mark.parametrize("path", sorted(SAVED.glob("v*/*.metricopt")), ids=lambda path: path.stem)
def test_files_of_every_release_open(path):
    """The files and their results are never regenerated. A new format version adds a folder."""
    recorded, model = json.loads((path.parent / "results.json").read_text()), mo.load(path)
    rows = np.array(recorded["X"])
    assert_allclose(
        output(model, rows) if hasattr(model, "fit") else model.A, recorded[path.stem], atol=1e-8
    )
    if isinstance(model, mo.MetricSVR):
        assert_allclose(model.predict_interval(rows), recorded[f"{path.stem} interval"], atol=1e-8)
    if hasattr(model, "fit") and "not saved" not in str(model.get_params()):
        assert clone(model).fit(*data(model)).n_features_in_ == 3
        assert is_regressor(model) == hasattr(model, "predict")


def test_the_first_format_has_a_file_for_every_estimator():
    found = {type(mo.load(path)) for path in SAVED.glob("v1/*.metricopt")}
    assert found == {mo.Metric, *map(type, ESTIMATORS)}


def rewritten(content, name, change):
    result = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return result.getvalue()


def replacing(name, old, new):
    return lambda content: rewritten(content, name, lambda member: member.replace(old, new))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda content: content[:-30], "truncated"),
        (lambda content: b"", "not a metricopt model"),
        (lambda content: pickle.dumps(mo.Metric(np.eye(2))), "not a metricopt model"),
        (
            lambda content: content.replace(np.float64(7).tobytes(), np.float64(8).tobytes()),
            "damaged",
        ),
        (replacing("model.json", b'"version": 1', b'"version": 99'), "Upgrade"),
        (replacing("model.json", b'"Metric"', b'"Popen"'), "not a metricopt model"),
        (replacing("0.npy", b"'<f8'", b"'|O' "), "not a metricopt model"),
        (replacing("0.npy", b"(3, 3), }" + b" " * 10, b"(999999, 999999), }"), "oversized"),
        (lambda content: rewritten(content, "0.npy", lambda _: bytes(10**8)), "oversized"),
    ],
)
def test_a_bad_file_gets_a_clear_error(tmp_path, damage, message):
    mo.save(mo.Metric(7 * np.eye(3)), path := tmp_path / "model")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(mo.FileFormatError, match=message):
        mo.load(path)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    mo.save(mo.Metric(np.eye(2)), path := tmp_path / "model")
    with pytest.raises(mo.InputError, match="not fitted"):
        mo.save(mo.MetricSVR(), path)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        mo.save(mo.Metric(np.eye(3)), path)
    assert mo.load(path).n_features == 2 and [*tmp_path.iterdir()] == [path]
