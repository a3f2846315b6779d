"""The Iris table of Hajiabadi, "Learning a Kernel Matrix Using Some Similar and Dissimilar pairs".

A third of the rows are labelled. Nearest neighbours are scored on the others, and k-means on all.
"""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, load_wine
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import scale

import metricopt as mo
from problems import harness

PUBLISHED = {"paper: raw": (4, 3, 16), "paper: lp": (2, 0, 5)}
MEASURES = ("1-NN", "5-NN", "k-means")


def errors(X, y, formulation, k):
    labelled, rest = np.split(np.random.default_rng(k).permutation(len(y)), [len(y) // 3])
    if formulation != "raw":
        partial = np.where(np.isin(np.arange(len(y)), labelled), y, -1)
        learner = mo.KernelLearner(formulation, metric=None, step=1.0, unlabeled=-1, random_state=k)
        X = learner.fit_transform(X, partial)
    classifiers = (KNeighborsClassifier(n).fit(X[labelled], y[labelled]) for n in (1, 5))
    wrong = [(each.predict(X[rest]) != y[rest]).sum() for each in classifiers]
    counts = confusion_matrix(y, KMeans(3, n_init=10, random_state=k).fit_predict(X))
    return [*wrong, len(y) - counts[linear_sum_assignment(counts, maximize=True)].sum()]


def table(name, formulations=("raw", "lp", "margin_lp", "sdp"), splits=20):
    X, y = (load_iris if name == "Iris" else load_wine)(return_X_y=True)
    X = X if name == "Iris" else scale(X)
    means = {f: np.mean([errors(X, y, f, k) for k in range(splits)], axis=0) for f in formulations}
    return pd.DataFrame(means | (PUBLISHED if name == "Iris" else {}), index=MEASURES).T


if __name__ == "__main__":
    for name in ("Iris", "Wine"):
        harness.show(f"{name}: mean errors over 20 splits", table(name))
