import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog
from sklearn.metrics.pairwise import rbf_kernel

import metricopt as mo
from tests import cases

X, PAIRS = cases.paired()
K = rbf_kernel(X)


def contrast(gram):
    near, far = (cases.q(gram, np.eye(len(X)), each) for each in (PAIRS.similar, PAIRS.dissimilar))
    return near.sum() - far.sum()


@pytest.mark.parametrize("solver", mo.available_solvers(mo.KernelWeightLP(K, PAIRS)))
@pytest.mark.parametrize("total", [1e-6, 1, 1e6])
def test_every_solver_finds_the_best_eigenvector(solver, total):
    best = min(contrast(np.outer(v, v)) for v in np.linalg.eigh(K)[1].T)
    solution = mo.KernelWeightLP(K, PAIRS, total).solve(solver)
    assert solution.objective == pytest.approx(total * best, rel=1e-6)
    assert contrast(solution.K) == pytest.approx(solution.objective)


def test_the_default_is_highs_which_gives_rank_one_and_null_vectors_are_dropped():
    solution = mo.KernelWeightLP(X @ X.T, PAIRS).solve()
    assert solution.solver == "HIGHS" and len(solution.kernel_weights) == 3
    assert np.linalg.matrix_rank(solution.K) == 1


SOLVERS = ["HIGHS", "OSQP", "SCS", "CLARABEL"]


def base_kernels(seed=0, n=40, scales=(1, 1, 1, 1, 1)):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(n, len(scales)))
    labels = Z[:, 0] + Z[:, 1] + 0.3 * rng.normal(size=n) > 0
    kernels = [s * rbf_kernel(Z[:, [k]], gamma=0.3) for k, s in enumerate(scales)]
    return kernels, mo.Pairs.from_labels(labels, 151, random_state=seed)


def by_linprog(kernels, pairs, total=1.0, margin=None, cap=None):
    """The optimum, from the formula in the docstring."""
    rows = np.eye(pairs.n_samples)
    near, far = (
        np.column_stack([cases.q(each, rows, side) for each in kernels])
        for side in (pairs.similar, pairs.dissimilar)
    )
    m, n = len(kernels), len(pairs)
    if margin is None:
        return linprog(near.sum(0) - far.sum(0), None, None, [[1] * m], total, (0, cap)).fun
    by_threshold = np.r_[-np.ones(len(near)), np.ones(len(far))]
    hinges = np.column_stack([np.vstack([near, -far]), by_threshold, -np.eye(n)])
    bounds = [(0, cap)] * m + [(None, None)] + [(0, None)] * n
    costs, summed = np.r_[np.zeros(m + 1), np.ones(n) / n], [[1] * m + [0] * (n + 1)]
    return linprog(costs, hinges, np.full(n, -margin), summed, total, bounds).fun


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("margin", [None, 0.2, 50.0])
@pytest.mark.parametrize(("total", "cap"), [(1.0, None), (1.0, 0.3), (5.0, 1.0)])
def test_a_list_of_kernels_reaches_an_independent_optimum(solver, margin, total, cap):
    kernels, pairs = base_kernels()
    solution = mo.KernelWeightLP(kernels, pairs, total, margin=margin, cap=cap).solve(solver)
    best = by_linprog(kernels, pairs, total, margin, cap)
    assert solution.certificate.proven and solution.certificate.bound <= best + 1e-9
    assert solution.objective == pytest.approx(best, rel=1e-5)


def test_the_objective_is_that_of_the_kernel_and_threshold_that_it_gives():
    kernels, pairs = base_kernels()
    for margin in (0.2, 50.0):
        solution = mo.KernelWeightLP(kernels, pairs, margin=margin).solve()
        near, far = (
            cases.q(solution.K, np.eye(40), side) - solution.threshold
            for side in (pairs.similar, pairs.dissimilar)
        )
        assert np.maximum(margin + np.r_[near, -far], 0).mean() == pytest.approx(solution.objective)
    assert solution.kernel_weights[:2].sum() > 0.9


@pytest.mark.parametrize("margin", [None, 0.01])
def test_the_papers_case_is_the_list_of_rank_one_kernels(margin):
    paper = mo.KernelWeightLP(K, PAIRS, n_components=6, margin=margin)
    listed = mo.KernelWeightLP([np.outer(v, v) for v in paper.eigenvectors.T], PAIRS, margin=margin)
    assert listed.solve().objective == pytest.approx(paper.solve().objective)
    assert listed.certify(kernel_weights=paper.solve().kernel_weights)


def test_kernels_are_read_only_at_the_pairs():
    kernels, pairs = base_kernels()
    wanted = np.eye(40, dtype=bool)
    for i, j in [*pairs.similar, *pairs.dissimilar]:
        wanted[i, j] = wanted[j, i] = True
    partial = [
        np.where(wanted, kernels[0], np.nan),
        sparse.coo_matrix(kernels[1] * wanted),
        lambda i, j: kernels[2][i, j],
        kernels[3].tolist(),
        pd.DataFrame(kernels[4]),
    ]
    solution = mo.KernelWeightLP(partial, pairs, margin=0.2).solve()
    assert solution.objective == pytest.approx(by_linprog(kernels, pairs, margin=0.2))


@pytest.mark.parametrize("margin", [None, 0.2])
@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_a_factor_on_the_kernels_and_margin_changes_no_weight(margin, factor):
    kernels, pairs = base_kernels()
    plain = mo.KernelWeightLP(kernels, pairs, margin=margin, cap=0.4)
    scaled = plain.with_data(K=factor * np.array(kernels), margin=margin and factor * margin)
    assert plain.certify(kernel_weights=scaled.solve().kernel_weights)
    assert not scaled.certify(kernel_weights=np.full(5, 0.2))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("margin", [None, 0.2])
def test_a_huge_useless_kernel_hides_no_error(solver, margin):
    kernels, pairs = base_kernels()
    pairs = mo.Pairs(pairs.similar, pairs.dissimilar[:70], n_samples=40)
    model = mo.KernelWeightLP([*kernels, np.diag(1e9 + 1e8 * np.arange(40))], pairs, margin=margin)
    assert not model.certify(kernel_weights=[0, 0, 0, 0, 1, 0])
    assert model.solve(solver).objective <= by_linprog(kernels, pairs, margin=margin) + 1e-5


def test_a_margin_far_beyond_the_distances_hides_no_error():
    kernels, pairs = base_kernels()
    model = mo.KernelWeightLP(kernels, pairs, margin=1e9)
    assert not model.certify(kernel_weights=np.full(5, 0.2))
    assert model.with_data(margin=50).certify(kernel_weights=model.solve().kernel_weights)


def test_each_condition_of_the_margin_certificate_can_fail():
    model = mo.KernelWeightLP(*base_kernels(), margin=0.2, cap=0.4)
    answer = model.solve().answer
    w, multipliers = answer.values()
    assert model.certify(**answer).bound_solver == ""
    assert model.certify(kernel_weights=w).bound_solver == "HIGHS"
    for change, condition in [
        (
            {"kernel_weights": model.with_data(cap=None).solve().kernel_weights},
            "primal_feasibility",
        ),
        ({"kernel_weights": np.roll(w, 1)}, "gap"),
        ({"dual": 2 * multipliers}, "dual_feasibility"),
        ({"dual": multipliers * (np.arange(151) < 70)}, "dual_feasibility"),
        ({"dual": multipliers / 2}, "gap"),
        ({"kernel_weights": np.nan * w}, "gap"),
    ]:
        certificate = model.certify(**{**answer, **change})
        assert condition in certificate.failures
        assert certificate.bound <= by_linprog(model.K, model.pairs, margin=0.2, cap=0.4) + 1e-12


def test_a_slightly_negative_weight_on_a_huge_kernel_does_not_pass():
    kernels, pairs = base_kernels()
    model = mo.KernelWeightLP([kernels[4], 1e9 * np.eye(40) - 1e8 * kernels[0]], pairs, margin=0.2)
    # Both weights are feasible to 1e-8, but only a negative one brings in the good kernel.
    assert "gap" in model.certify(kernel_weights=[1, -1e-8]).failures


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"K": []}, "empty list"),
        ({"K": [np.eye(3)]}, r"K\[0\] has shape"),
        ({"K": [K, 1 - K]}, r"K\[1\] gives a negative"),
        ({"K": [np.triu(K)]}, "not symmetric"),
        ({"K": [K * np.nan]}, r"K\[0\] at the pairs"),
        ({"cap": 0.4}, "Raise cap to 0.5"),
        ({"margin": -1}, "margin"),
        ({"n_components": 1}, "not a list"),
        ({"margin": 1, "pairs": mo.Pairs(PAIRS.similar, n_samples=len(X))}, "Give both"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(mo.InputError, match=message):
        mo.KernelWeightLP(**{"K": [K, K], "pairs": PAIRS, **arguments})
