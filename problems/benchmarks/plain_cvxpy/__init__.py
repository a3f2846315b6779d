"""``mo.certify`` on what plain CVXPY returns for badly scaled problems with planted optima."""

from problems.benchmarks.plain_cvxpy.judge import examine, tally

__all__ = ["examine", "tally"]
