"""Published learners, in terms. Each returns a `MetricProblem`, which ``with_terms`` extends."""

from metricopt.recipes.classic import itml, lmnn, lsml, mmc, rca, scml, sdml
from metricopt.recipes.softmax import contrastive

__all__ = ["contrastive", "itml", "lmnn", "lsml", "mmc", "rca", "scml", "sdml"]
