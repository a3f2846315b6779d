"""Pictures. Each function draws on ``ax``, or on a new figure, and returns the axes.

They need matplotlib, which the ``plot`` extra installs.
"""

from metricopt.plot.curves import convergence
from metricopt.plot.learners import embedding, importances, metric, pairs
from metricopt.plot.timings import comparison, profile

__all__ = ["comparison", "convergence", "embedding", "importances", "metric", "pairs", "profile"]
