"""The regressors that ours are compared with."""

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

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
