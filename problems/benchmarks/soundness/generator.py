"""From a seed to a case."""

import numpy as np

from problems.benchmarks.soundness import composed, planted, programs, prox, recipes, simplex, svr

DISGUISED = {
    composed.well_posed: 24,
    planted.planted: 10,
    composed.with_own: 5.5,
    composed.infeasible: 3,
    composed.unbounded: 3,
}
PERCENT = {
    **DISGUISED,
    recipes.recipe: 9.5,
    prox.closed_form: 3.5,
    prox.planted_rows: 3.5,
    prox.composed: 7.5,
    prox.infeasible: 0.5,
    svr.dual: 13,
    svr.landmark: 10,
    simplex.simplex: 7,
}


def case(seed):
    rng = np.random.default_rng(seed)
    draw = rng.choice(list(PERCENT), p=np.array(list(PERCENT.values())) / 100)
    if seed % 20 == 19:
        draw = programs.program
    with np.errstate(all="ignore"):
        drawn = draw(rng)
    if draw in DISGUISED:
        drawn = composed.disguised(rng, drawn)
    drawn.seed = seed
    return drawn
