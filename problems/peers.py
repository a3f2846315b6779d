"""The regressors and classifiers that ours are compared with."""

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR

SEARCH_ROWS = 1000


class GridSVR:
    """scikit-learn's SVR on standardised data, by a 5-fold search on at most 1,000 rows."""

    def fit(self, X, y):
        model = TransformedTargetRegressor(
            make_pipeline(StandardScaler(), SVR(epsilon=0.05)), transformer=StandardScaler()
        )
        grid = {
            "regressor__svr__C": [1, 10, 100, 1000],
            "regressor__svr__gamma": np.array([0.03, 0.1, 0.3, 1, 3]) / X.shape[1],
        }
        search = GridSearchCV(model, grid, scoring="neg_mean_squared_error", refit=False)
        search.fit(X[:SEARCH_ROWS], y[:SEARCH_ROWS])
        self.predict = model.set_params(**search.best_params_).fit(X, y).predict
        return self


def gaussian_process(n_features):
    """Matern 3/2 with a length scale for each feature, from one start."""
    scales = np.full(n_features, np.sqrt(n_features))
    kernel = ConstantKernel() * Matern(scales, nu=1.5) + WhiteKernel(0.1)
    return make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, normalize_y=True))


def _text_columns(X):
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


class CatBoost:
    """With its defaults and its own handling of categories, on one thread."""

    def __init__(self, classifies):
        import catboost

        kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        self.model = kind(verbose=0, thread_count=1, allow_writing_files=False)

    def _spelled(self, X):
        return X.assign(**{name: X[name].fillna("gap").astype(str) for name in self.text})

    def fit(self, X, y):
        self.text = _text_columns(X)
        self.classes_ = self.model.fit(self._spelled(X), y, cat_features=self.text).classes_
        return self

    def predict(self, X):
        return self.model.predict(self._spelled(X))

    def predict_proba(self, X):
        return self.model.predict_proba(self._spelled(X))


def on_tables(name, classifies):
    """A peer behind one-hot coding, median imputation with indicators, and standardisation."""
    if name == "CatBoost":
        return CatBoost(classifies)
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    text = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    encoder = ColumnTransformer([("text", text, _text_columns)], remainder=numbers)
    grid = {"C": [0.3, 3, 30, 300], "gamma": [0.001, 0.01, 0.1, 1]}
    regressor, classifier = {
        "boosting": (
            HistGradientBoostingRegressor(random_state=0),
            HistGradientBoostingClassifier(random_state=0),
        ),
        "forest": (RandomForestRegressor(random_state=0), RandomForestClassifier(random_state=0)),
        "SVM": (
            TransformedTargetRegressor(GridSearchCV(SVR(), grid), transformer=StandardScaler()),
            CalibratedClassifierCV(GridSearchCV(SVC(), grid, cv=3), cv=3, ensemble=False),
        ),
        "linear": (RidgeCV(np.logspace(-3, 3, 13)), LogisticRegression(max_iter=2000)),
    }[name]
    return make_pipeline(encoder, classifier if classifies else regressor)
