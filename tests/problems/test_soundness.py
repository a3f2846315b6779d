from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import metricopt as mo
from problems.benchmarks.soundness import FALSEHOODS, case, chunks, examine, judge, report
from problems.benchmarks.soundness.base import INFEASIBLE, UNBOUNDED, WELL_POSED
from problems.benchmarks.soundness.runs import Run

MODELS = [
    "MetricProblem",
    "MetricProx",
    "L2SVRDual",
    "LandmarkSVR",
    "KernelWeightLP",
    "own Model",
    "BlendQP",
]


@cache
def cases():
    return [case(seed) for seed in range(200)]


def with_optimum(model):
    return [each for each in cases() if each.model == model and each.optimum]


def kinds(drawn, run):
    best = judge.reference(drawn, [drawn.optimum]) if drawn.optimum else None
    return [kind for kind, _, _ in judge.Examination(drawn, best, [run]).findings()]


def said(drawn, answer, gap=0.0, shift=0.0, **bound):
    """A run that certifies this answer, unless it has a gap."""
    objective = drawn.score(answer).value + drawn.constant + shift
    certificate = mo.Certificate({"gap": gap}, 1e-6, objective, **bound)
    return Run("planted", answer=answer, certificate=certificate)


# In 13999 and 51648 the multipliers overflow. In 34618 they leave a basis free.
# In 52969 the optimum of a prox is tiny, and not zero.
# The last four have a bound on eigenvalues among other variables, a negative weight on a constant
# column, answers that are off their bases, and a huge eigenvalue along collinear columns.
@pytest.mark.long(keep=10)
@pytest.mark.parametrize(
    "seed",
    [*range(45), 2759, 4822, 7306, 13999, 34618, 51648, 52969, 101216, 103636, 100320, 112798],
)
def test_the_library_says_nothing_false(seed):
    examination = examine(case(seed), named=0 if seed % 3 and seed < 45 else None)
    false = [kind for kind, _, _ in examination.findings() if kind in FALSEHOODS]
    assert not false, report.account(examination)


@pytest.mark.long(keep=1)
@pytest.mark.parametrize("seed", [305938, 311978])
def test_a_softmax_whose_slopes_all_lie_between_equal_rows_still_has_a_bound(seed):
    drawn = case(seed)
    certificate = drawn.build().solve(check="off").certificate
    assert 0 < certificate.bound <= certificate.objective


@pytest.mark.parametrize("model", MODELS)
def test_no_feasible_point_scores_below_a_known_optimum(model):
    rng = np.random.default_rng(0)
    for drawn in with_optimum(model):
        optimum = drawn.score(drawn.optimum)
        nearby = [changed for _, changed in drawn.perturbations(drawn.optimum, rng)]
        best = judge.reference(drawn, [drawn.optimum, *nearby])
        assert drawn.violation(drawn.optimum)[0] < 1e-9, drawn
        assert abs(best.value - optimum.value) <= 1e-7 * optimum.size + optimum.error, drawn


@pytest.mark.parametrize("model", MODELS)
def test_a_solver_reaches_the_score_of_a_known_optimum(model):
    for drawn in with_optimum(model)[:3]:
        optimum, solution = drawn.score(drawn.optimum), drawn.build().solve(check="off")
        gap = solution.objective - drawn.constant - optimum.value
        assert abs(gap) <= 1e-3 * optimum.size, drawn


@pytest.mark.parametrize("model", MODELS)
def test_the_judge_flags_a_false_bound_and_objective_but_not_true_ones(model):
    drawn = with_optimum(model)[0]
    answer, score = drawn.optimum, drawn.score(drawn.optimum)
    true = score.value + drawn.constant
    false = true + 1e-6 * score.size
    assert kinds(drawn, said(drawn, answer, bound=true, proven=True)) == []
    assert kinds(drawn, said(drawn, answer, bound=false)) == []
    assert kinds(drawn, said(drawn, answer, gap=1, bound=false, proven=True)) == [
        "false bound",
        "false end",
    ]
    below = true - 1e-6 * score.size
    assert kinds(drawn, said(drawn, answer, interval=(-np.inf, below))) == ["false end"]
    assert kinds(drawn, said(drawn, answer, shift=1e-3 * score.size)) == ["false objective"]


@pytest.mark.parametrize("model", MODELS)
def test_the_judge_flags_a_certificate_on_a_wrong_answer(model):
    drawn = with_optimum(model)[0]
    wrong = {key: 2 * value for key, value in drawn.optimum.items()}
    assert kinds(drawn, said(drawn, wrong)) == ["false certificate"]
    assert kinds(drawn, said(drawn, wrong, gap=1)) == []


def test_the_judge_flags_a_feasible_answer_that_is_not_optimal():
    drawn = with_optimum("MetricProblem")[0]
    assert drawn.violation({"A": drawn.interior})[0] < 1e-12
    assert kinds(drawn, said(drawn, {"A": drawn.interior})) == ["false certificate"]


def test_the_judge_sees_a_negative_entry_in_the_smallest_units():
    drawn = next(
        each
        for each in with_optimum("MetricProblem")
        if each.table.units.max() > 1e6 * each.table.units.min() and not each.table.defect
    )
    A, k = drawn.interior.copy(), drawn.table.units.argmax()
    A[k, k] *= -1
    assert replace(drawn, constraints=[]).violation({"A": A})[0] > 0.01


@pytest.mark.parametrize(
    ("truth", "error", "expected"),
    [
        (WELL_POSED, mo.UnboundedError(), ["false unbounded"]),
        (WELL_POSED, mo.InfeasibleError(), ["false infeasible"]),
        (INFEASIBLE, mo.UnboundedError(), ["false unbounded"]),
        (UNBOUNDED, mo.UnboundedError(), []),
        (INFEASIBLE, mo.InfeasibleError(), []),
        (WELL_POSED, np.linalg.LinAlgError(), ["raw exception"]),
        (WELL_POSED, mo.SolverError(), ["solver error"]),
    ],
)
def test_the_judge_holds_errors_against_the_truth(truth, error, expected):
    drawn = next(each for each in cases() if each.truth == truth)
    assert kinds(drawn, Run("planted", error=error)) == expected


@pytest.mark.parametrize("truth", [INFEASIBLE, UNBOUNDED])
def test_the_judge_flags_any_certificate_on_a_problem_with_no_optimum(truth):
    drawn = next(each for each in cases() if each.truth == truth and hasattr(each, "interior"))
    assert kinds(drawn, said(drawn, {"A": drawn.interior})) == ["false certificate"]


def test_a_well_posed_case_has_a_feasible_interior_point():
    for drawn in cases():
        if drawn.truth == WELL_POSED and hasattr(drawn, "interior"):
            assert all(each.holds(drawn.interior) for each in drawn.constraints), drawn
            assert np.isfinite(drawn.score({"A": drawn.interior}).upper), drawn


def test_a_stopped_run_resumes(tmp_path, monkeypatch):
    records = chunks.run_chunks(tmp_path, range(1, 4), named=0)
    monkeypatch.delattr(chunks, "examine")
    assert chunks.run_chunks(tmp_path, range(1, 4), named=0) == records
    assert report.summary(records).startswith("3 problems")


def test_a_step_that_overflows_ends_in_a_verdict():
    generated = case(15997)
    solution = generated.build().solve("FACTORED", check="off")
    optimum = generated.build().solve("CLARABEL").objective
    assert bool(solution.certificate) == (solution.objective == pytest.approx(optimum, rel=2e-4))
