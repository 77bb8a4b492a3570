import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from problems import laplacian, optimality_gap, targets
from scipy import sparse
from scipy.spatial.distance import cdist

from largescale.graph.laplacian import quadratic_form
from largescale.graph.step import graph_step
from largescale.linalg.cg import conjugate_gradients
from largescale.linalg.moments import Moments, narrowest_dtype
from largescale.linalg.nnls import reconstruction_weights
from largescale.linalg.nystrom import Nystrom
from largescale.linalg.renumber import renumbered
from largescale.linalg.threads import parallel_map, thread_count, using_threads
from largescale.neighbours.partition import Partition
from largescale.retargeted import t_step as retarget
from largescale.retargeted.s_step import Costs, represent_exactly

seeds = st.integers(0, 10_000)
RULES = {"LSR": retarget.fixed_targets, "DLSR": retarget.dragged_targets, "ReLSR": retarget.margin_targets}


@given(seeds, st.integers(1, 20), st.integers(1, 4), st.booleans())
def test_cg_solves_every_column(seed, d, c, preconditioned):
    rng = np.random.default_rng(seed)
    root, b = rng.normal(size=(d, d)), rng.normal(size=(d, c))
    A, b[:, 0] = root @ root.T + np.eye(d), b[:, 0] * (c == 1)
    precondition = (lambda r: r / np.diag(A)[:, None]) if preconditioned else None
    solution = conjugate_gradients(lambda x: A @ x, b, precondition=precondition, tol=1e-12)
    assert solution.converged
    np.testing.assert_allclose(solution.x, np.linalg.solve(A, b), atol=1e-9)


def test_cg_says_when_it_ran_out_of_steps():
    solution = conjugate_gradients(lambda x: np.arange(1.0, 51)[:, None] * x, np.ones((50, 1)), max_iter=3)
    assert (solution.converged, solution.n_iter) == (False, 3)


@given(seeds, st.sampled_from(list(RULES)), st.integers(2, 7), st.sampled_from([0.1, 1, 10]))
def test_the_t_step_is_the_projection_and_knows_its_curvature(seed, model, c, size):
    rng = np.random.default_rng(seed)
    scores, labels, change = size * rng.normal(size=(9, c)), rng.integers(c, size=9), rng.normal(size=(9, c))
    found = RULES[model](scores, labels)
    np.testing.assert_allclose(found.values, targets(model, scores, labels), atol=1e-9)
    moved = targets(model, scores + 1e-7 * change, labels)
    np.testing.assert_allclose(found.curvature(change), change - (moved - found.values) / 1e-7, atol=1e-5)


@given(seeds, st.sampled_from([1, 2, 5, 40]), st.booleans(), st.booleans(), st.sampled_from([0, 0.01, 1]))
def test_the_s_step_is_optimal_with_few_features_repeats_and_warm_starts(seed, d, repeats, as_sparse, cost):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(30, d)) * (rng.random((30, d)) < 0.8)
    rows = np.repeat(rows[:10], 3, axis=0) if repeats else rows
    candidates = np.array([rng.permutation(np.delete(np.arange(30), i))[:12] for i in range(30)])
    centre, weights = rows.mean(axis=0) * as_sparse, None
    for _ in range(2):
        penalties = cost * rng.random(candidates.shape)
        given_rows = sparse.csr_array(rows) if as_sparse else rows
        weights, errors = reconstruction_weights(
            given_rows, np.arange(30), candidates, penalties, weights, centre
        )
        z = rows - centre
        for i in range(30):
            scale = max(1, weights[i].sum())
            assert optimality_gap(z[i], z[candidates[i]], penalties[i], weights[i]) < 1e-8 * scale
            assert errors[i] == pytest.approx(
                ((z[i] - weights[i] @ z[candidates[i]]) ** 2).sum(), abs=1e-8 * scale
            )


@pytest.mark.parametrize("d", [2, 30])
@pytest.mark.parametrize("as_sparse", [False, True])
def test_the_exact_s_step_is_optimal_over_all_rows(d, as_sparse):
    rng = np.random.default_rng(0)
    rows, scores = rng.normal(size=(90, d)), rng.normal(size=(90, 3)) / 5
    shift, first = rows.mean(axis=0) * as_sparse, (np.arange(90)[:, None] + [1, 2]) % 90
    found = represent_exactly(
        sparse.csr_array(rows) if as_sparse else rows, shift, first, Costs(0.01, scores), None
    )
    for i in range(90):
        weights = np.bincount(found.candidates[i].clip(0), found.weights[i], 90)
        others, penalties = np.arange(90) != i, 0.01 + ((scores - scores[i]) ** 2).sum(axis=1)
        assert weights[i] == 0
        assert (
            optimality_gap(rows[i] - shift, rows[others] - shift, penalties[others], weights[others]) < 1e-8
        )


@given(seeds, st.booleans())
def test_the_quadratic_form_matches_a_dense_laplacian(seed, as_sparse):
    rng = np.random.default_rng(seed)
    edges, rows = rng.random((20, 20)) * (rng.random((20, 20)) < 0.2), rng.normal(size=(20, 4))
    found = quadratic_form(sparse.csr_array(edges), sparse.csr_array(rows) if as_sparse else rows)
    np.testing.assert_allclose(found, rows.T @ laplacian(edges + edges.T) @ rows, atol=1e-10)


@given(seeds, st.sampled_from([0, 1e6]), st.integers(1, 29))
def test_moments_add_up_far_from_the_origin(seed, offset, cut):
    rows = np.random.default_rng(seed).normal(size=(30, 3)) + offset
    both = Moments.of(rows[:cut]) + Moments.of(rows[cut:])
    assert both.scatter == pytest.approx(30 * rows.var(axis=0).sum())
    np.testing.assert_allclose(both.total[0] / 30, rows.mean(axis=0))


@pytest.mark.parametrize(
    ("last", "dtype"), [(255, "uint8"), (256, "float32"), (-1, "float32"), (0.1, "float64")]
)
def test_rows_are_narrowed_only_without_loss(last, dtype):
    rows = np.ones((5000, 2))
    rows[-1, -1] = last
    assert narrowest_dtype(rows) == dtype


def test_nystrom_features_reproduce_the_kernel_on_their_landmarks():
    rows = np.random.default_rng(0).normal(size=(40, 5))
    features = Nystrom.fit(rows, 0.3)(rows)
    np.testing.assert_allclose(
        features @ features.T, np.exp(-0.3 * cdist(rows, rows, "sqeuclidean")), atol=1e-5
    )


@pytest.mark.parametrize("crowd", [0, 15_000])
def test_no_patch_outgrows_its_bound_even_with_a_crowd_of_duplicates(crowd):
    rows = np.random.default_rng(0).standard_t(3, size=(30_000, 5))
    rows[:crowd] = 1
    partition = Partition.fit(rows[::3], (rows[-500:], rows[-500:] + 0.1), 0.97, len(rows), 2000, 12, 0)
    homes, positions, patches = partition.assign(rows, np.arange(len(rows)))
    assert np.bincount(patches).max() <= 2000
    assert set(zip(range(len(rows)), homes, strict=True)) <= set(zip(positions, patches, strict=True))


@given(st.lists(st.integers(0, 300), min_size=1))
def test_renumbering_matches_unique(values):
    expected = np.unique(values, return_inverse=True)
    for found, wanted in zip(renumbered(np.array(values, np.int32), 301), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


@given(seeds, st.integers(1, 40))
def test_a_graph_step_matches_a_dense_one(seed, width):
    matrix, rng = (
        sparse.random_array((30, 30), density=0.1, rng=seed, format="csr"),
        np.random.default_rng(seed),
    )
    x, factors = rng.random((30, width)), rng.random(30)
    np.testing.assert_allclose(
        graph_step(matrix, x, factors), x + factors[:, None] * (matrix.toarray() @ x), rtol=1e-5
    )


@pytest.mark.parametrize("threads", [1, 3])
def test_parallel_map_keeps_order_nests_and_raises(threads):
    with using_threads(threads):
        assert parallel_map(lambda i: parallel_map(abs, [-i, i]), range(50)) == [[i, i] for i in range(50)]
        with pytest.raises(ZeroDivisionError):
            parallel_map(lambda i: 1 / (i - 20), range(50))
        assert thread_count() == threads
