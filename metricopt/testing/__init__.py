"""Assertions for your own tests."""

from metricopt.testing.models import check_model
from metricopt.testing.optimality import assert_optimal
from metricopt.testing.solvers import check_solver
from metricopt.testing.terms import check_term

__all__ = ["assert_optimal", "check_model", "check_solver", "check_term"]
