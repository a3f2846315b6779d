"""MetricSVR's stages and rules: the edit that takes each out, and a test that then fails."""

from typing import NamedTuple


class Stage(NamedTuple):
    file: str
    old: str
    new: str
    test: str
    in_members: bool = False
    on_tables: bool = False  # Whether it is measured on the raw tables, or on the metric alone.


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
    "refine": Stage(FINISH, "if len(data.y) > FEW_ROWS and", "if False and", error("fine-detail")),
    "lower C": Stage(
        FINISH,
        "if learn_C and len(data.y) <= FEW_ROWS",
        "if False",
        MAIN + "C_is_lowered_when_a_wrong_target_spoils_its_neighbours",
    ),
    "mixture": Stage(
        "estimators/table_model.py", "MIXTURE if free", "setup.kernel if free", error("smooth")
    ),
    "cells": Stage(
        "learning/cells.py",
        'np.argsort(keys, kind="stable")',
        "rng.permutation(len(rows))",
        OWN + "cells_are_as_dense_as_the_data",
    ),
    "remembering": Stage("learning/copies.py", "= self.agreement *", "= 0 *", COPIES),
    "full level": Stage(
        LEVELS,
        "return 1 < int(",
        "return 99 < int(",
        MAIN + "an_oblique_direction_gets_a_full_metric_and_leads_the_embedding",
        True,
    ),
    "forwards": Stage(
        LEVELS,
        "len(np.unique(setup.layout.columns[setup.start > 0])) > WIDE",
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
    "copies": Stage("learning/copies.py", "or len(first) < 5", "or True", COPIES, True),
}


def of_tables(file, old, new, test):
    return Stage(f"learning/{file}.py", old, new, f"test_raw_tables.py::test_{test}", True, True)


BOTH, TAILS = '["steps", "ranks"] if', "ranks_and_a_warp_suit_heavy_tails"
STAGES |= {
    "steps": of_tables("view_fit", BOTH, '["ranks"] if', "steps_see_thresholds_in_single_columns"),
    "ranks": of_tables("view_fit", BOTH, '["steps"] if', TAILS),
    "channels": of_tables(
        "view_fit", '["channels"] *', "[] *", "collinear_channels_are_whitened_without_help"
    ),
    "warp": of_tables("warp", "_EVIDENCE = 10.0", "_EVIDENCE = np.inf", TAILS),
    "warped metric": of_tables(
        "blending", "if found and any(", "if False and any(", "a_warped_target_may_be_oblique"
    ),
    "stretches": of_tables(
        "view_fit", "_STRETCHES = 4", "_STRETCHES = 1", "steps_gather_where_the_threshold_is"
    ),
    "calm blend": of_tables(
        "blending", "_CALM = 5.0", "_CALM = np.inf", "one_bad_row_does_not_choose_the_blend"
    ),
    "squares for marks": of_tables(
        "block_loss", "_SQUARES = 10.0", "_SQUARES = 0.02", "marks_are_scored_by_their_chances"
    ),
}
