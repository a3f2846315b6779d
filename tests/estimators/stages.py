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


SELECTION = "learning/selection.py"
MAIN, OWN = "test_metric_svr.py::test_", "test_stages.py::test_"
NOISE = OWN + "noise_features_do_not_survive"
COPIES = MAIN + "copied_rows_are_remembered_and_do_not_spoil_new_ones"


def without_level(name, test):
    return Stage(CHOICE, EVERY_LEVEL, f"for name in members[0].named if name != {name!r}\n", test)


def error(case):
    return f"{OWN}the_error_is_low[{case}]"


STAGES = {
    "isotropic level": without_level("isotropic", error("radial")),
    "unselected level": without_level("weighted", error("many-weak-effects")),
    "selection": without_level("selected", MAIN + "noise_features_are_removed_exactly"),
    "near tie": Stage(CHOICE, "PARSIMONY = 0.5", "PARSIMONY = 0.0", NOISE),
    "check selected": Stage(CHOICE, "prices = 2 * selection", "prices = 0 * selection", NOISE),
    "check unselected": Stage(CHOICE, "np.ones(len(A))", "np.zeros(len(A))", NOISE),
    "retry": Stage(
        CHOICE,
        "and selected and len(A) <= WIDE",
        "and False",
        MAIN + "an_effect_too_faint_for_a_member_is_found_on_all_rows",
    ),
    "refine": Stage(FINISH, "if len(blocks) > 1 and", "if False and", error("fine-detail")),
    "lower C": Stage(
        FINISH,
        "if learn_C and len(blocks) == 1",
        "if False",
        MAIN + "C_is_lowered_when_a_wrong_target_spoils_its_neighbours",
    ),
    "mixture": Stage(
        "estimators/metric_svr.py", "MIXTURE if free", "setup.kernel if free", error("smooth")
    ),
    "cells": Stage(
        "learning/cells.py",
        'np.argsort(keys, kind="stable")',
        "rng.permutation(len(rows))",
        OWN + "cells_are_as_dense_as_the_data",
    ),
    "remembering": Stage(FINISH, "if self.remembers and", "if False and", COPIES),
    "full level": Stage(
        LEVELS,
        "return 1 < int(",
        "return 99 < int(",
        MAIN + "an_oblique_direction_gets_a_full_metric_and_leads_the_embedding",
        True,
    ),
    "forwards": Stage(
        LEVELS,
        "np.count_nonzero(setup.start) > WIDE",
        "False",
        OWN + "wide_data_takes_few_solves_for_each_feature",
        True,
    ),
    "noisier": Stage(SELECTION, "if noisier < 0.9 * C", "if False", NOISE, True),
    "judge": Stage(SELECTION, "held_out=0.0", "held_out=0.55", NOISE, True),
    "leave-one-out": Stage(LOSS, "HELD_OUT = 0.55", "HELD_OUT = 0.0", error("heavy-tails"), True),
    "evidence": Stage(LOSS, "HELD_OUT = 0.55", "HELD_OUT = 1.0", error("few-noisy-rows"), True),
    "scale prior": Stage(
        DESCENT, "scales: float = 0.5", "scales: float = 0.0", error("many-weak-effects"), True
    ),
    "mixing prior": Stage(
        DESCENT, "mixing: float = 6.0", "mixing: float = 0.0", error("additive"), True
    ),
    "copies": Stage(LOSS, "originals(data.X, data.y)[0]", "slice(None)", COPIES, True),
}
