"""Generated problems in awkward units, and a judge of what the library says about them."""

from problems.benchmarks.soundness.generator import case
from problems.benchmarks.soundness.judge import FALSEHOODS, examine

__all__ = ["FALSEHOODS", "case", "examine"]
