"""MetricSVR's stages and rules: the edit that takes each out, and a test that then fails."""

from typing import NamedTuple


class Stage(NamedTuple):
    file: str
    old: str
    new: str
    test: str
    in_members: bool = False


CHOICE, FINISH, LEVELS = (f"learning/{name}.py" for name in ("level_choice", "finishing", "levels"))
LOSS, DESCENT = "learning/block_loss.py", "learning/quasi_newton.py"
EVERY_LEVEL = "for name in members[0].named\n"


def without_level(name, test):
    return Stage(CHOICE, EVERY_LEVEL, f"for name in members[0].named if name != {name!r}\n", test)


STAGES = {
    "isotropic level": without_level("isotropic", ""),
    "unselected level": without_level("weighted", ""),
    "selection": without_level("selected", ""),
    "near tie": Stage(CHOICE, "PARSIMONY = 0.5", "PARSIMONY = 0.0", ""),
    "check selected": Stage(CHOICE, "prices = 2 * selection", "prices = 0 * selection", ""),
    "check unselected": Stage(CHOICE, "np.ones(len(A))", "np.zeros(len(A))", ""),
    "retry": Stage(CHOICE, "and selected and len(A) <= WIDE", "and False", ""),
    "refine": Stage(FINISH, "if len(blocks) > 1 and", "if False and", ""),
    "lower C": Stage(FINISH, "if learn_C and len(blocks) == 1", "if False", ""),
    "mixture": Stage("estimators/metric_svr.py", "MIXTURE if free", "setup.kernel if free", ""),
    "cells": Stage(
        "learning/cells.py", 'np.argsort(keys, kind="stable")', "rng.permutation(len(rows))", ""
    ),
    "remembering": Stage(FINISH, "if self.remembers and", "if False and", ""),
    "full level": Stage(LEVELS, "if 1 < np.count_nonzero(weights) <=", "if 99 <", "", True),
    "pilot": Stage(
        LEVELS, "return setup.starting_at(np.diag(run.A), run.C)", "return setup", "", True
    ),
    "forwards": Stage(LEVELS, "np.count_nonzero(setup.start) > WIDE", "False", "", True),
    "rounds": Stage(LEVELS, "PRUNING_ROUNDS = 3", "PRUNING_ROUNDS = 1", "", True),
    "noisier": Stage("learning/selection.py", "if noisier < 0.9 * C", "if False", "", True),
    "judge": Stage("learning/selection.py", "held_out=0.0", "held_out=0.55", "", True),
    "leave-one-out": Stage(LOSS, "HELD_OUT = 0.55", "HELD_OUT = 0.0", "", True),
    "evidence": Stage(LOSS, "HELD_OUT = 0.55", "HELD_OUT = 1.0", "", True),
    "scale prior": Stage(DESCENT, "scales: float = 0.5", "scales: float = 0.0", "", True),
    "mixing prior": Stage(DESCENT, "mixing: float = 6.0", "mixing: float = 0.0", "", True),
    "copies": Stage(LOSS, "originals(data.X, data.y)[0]", "slice(None)", "", True),
}
