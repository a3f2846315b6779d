"""Published learners, in terms. Each returns a `MetricProblem`, which ``with_terms`` extends."""

from metricopt.recipes.classic import gmml, itml, lmnn, lsml, mmc, rca, scml, sdml
from metricopt.recipes.softmax import contrastive

__all__ = ["contrastive", "gmml", "itml", "lmnn", "lsml", "mmc", "rca", "scml", "sdml"]
