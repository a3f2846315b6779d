"""One fit by metric-learn, in its own environment. Takes its name, and a file to refill."""

import sys
import time
import warnings

import metric_learn
import numpy as np


class SCML(metric_learn.SCML):
    def _initialize_basis(self, triplets, X):
        # Its own check of an array of bases fails on this NumPy.
        return given["bases"], len(given["bases"])


name, path = sys.argv[1:]
given = dict(np.load(path))
X = given["X"]
if name in ("MMC", "ITML", "SDML"):
    arguments = X[given["pairs"]], given["signs"]
else:
    arguments = (X[given["tuples"]],) if name in ("LSML", "SCML") else (X, given["y"])
learner = {
    "MMC": metric_learn.MMC,
    "ITML": metric_learn.ITML,
    "SDML": lambda: metric_learn.SDML(balance_param=float(given["balance"])),
    "LSML": metric_learn.LSML,
    "SCML": lambda: SCML(random_state=0),
    "LMNN": lambda: metric_learn.LMNN(n_neighbors=3, random_state=0),
    "RCA": metric_learn.RCA,
    "NCA": lambda: metric_learn.NCA(random_state=0),
    "LFDA": metric_learn.LFDA,
    "MLKR": lambda: metric_learn.MLKR(random_state=0),
    "SCML_Supervised": lambda: metric_learn.SCML_Supervised(random_state=0),
}[name]()
warnings.simplefilter("ignore")
started = time.perf_counter()
learner.fit(*arguments, **{key: given[key] for key in ["bounds"] if key in given})
seconds = time.perf_counter() - started
np.savez(path, A=np.real(learner.get_mahalanobis_matrix()), seconds=seconds)
