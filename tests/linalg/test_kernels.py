"""The vector kernels against plain numpy, on this processor and on one with no wide vectors."""

import os
import platform
import subprocess
import sys
import tracemalloc

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba.core.codegen import get_host_cpu_features
from scipy.spatial.distance import cdist

from largescale.engine.dataset import Dataset
from largescale.io.rows import ArrayRows
from largescale.linalg.projection import projected, searchable
from largescale.linalg.scaling import Scaling
from largescale.linalg.vectors import LINE, weighted_sum
from largescale.neighbours.leaf_scan import Leaves
from largescale.neighbours.lists import ranked
from largescale.neighbours.metrics import Metric
from largescale.neighbours.search import Search

sizes, seeds = st.integers(1, 150), st.integers(0, 99)


def test_every_half_precision_value_is_widened():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(256, 256).T
    np.testing.assert_array_equal(searchable(halves), halves.astype(np.float32))


@given(sizes, sizes, sizes, seeds)
def test_kernel_projects_each_row_as_a_product_would(n, d, width, seed):
    rng = np.random.default_rng(seed)
    rows, axes = rng.integers(256, size=(n, d), dtype=np.uint8), rng.standard_normal((d, width), np.float32)
    scaling = Scaling(rng.uniform(0, 255, d).astype(np.float32), 64.0)
    found = projected(rows, scaling, axes)
    np.testing.assert_allclose(found, (rows - scaling.centre.astype(float)) / 64 @ axes, atol=1e-4)
    np.testing.assert_array_equal(projected(rows[-1:], scaling, axes), found[-1:])


@given(st.lists(sizes, min_size=1, max_size=5), st.integers(1, 40), sizes, st.sampled_from([2, 1000]), seeds)
def test_kernel_shortlists_the_nearest_points_even_among_ties(leaves, d, keep, levels, seed):
    rng, bounds = np.random.default_rng(seed), np.r_[0, np.cumsum(leaves)]
    points, queries = (rng.integers(levels, size=(n, d)) / np.float32(levels) for n in (bounds[-1], 29))
    order, probes = rng.permutation(len(points)), np.tile(np.arange(len(leaves)), (29, 1))
    positions, squares = Leaves(points, order, bounds, points[bounds[:-1]]).shortlist(queries, probes, keep)
    table = cdist(queries, points[order], "sqeuclidean")
    for found, stated, true in zip(positions, squares, table, strict=True):
        assert len(set(found) - {-1}) == (found >= 0).sum() == min(keep, len(points))
        np.testing.assert_allclose(stated[found >= 0], true[found[found >= 0]], atol=1e-4)
        np.testing.assert_allclose(np.sort(stated[found >= 0]), np.sort(true)[:keep], atol=1e-4)


@given(sizes, st.sampled_from([1, 3, 24, 50, 384, 3000]), st.sampled_from(["normal", "signs", "one"]), seeds)
def test_kernel_gets_distances_from_codes_without_overflow(n, d, kind, seed):
    rng = np.random.default_rng(seed)
    points = {
        "normal": rng.normal(size=(n, d)) * 10 ** rng.uniform(-3, 3, (n, 1)),
        "signs": rng.choice([-1, 1], (n, 1)) * rng.choice([-1, 1], (n, d), p=[0.02, 0.98]),
        "one": np.eye(d)[rng.integers(d, size=n)],
    }[kind].astype(np.float32)
    leaves = Leaves(points, np.arange(n), np.array([0, n]), np.zeros((1, d)), coded=True)
    queries, lengths = points[:13], np.linalg.norm(points, axis=1)
    positions, squares = leaves.shortlist(queries, np.zeros((len(queries), 1), int), n)
    true = np.take_along_axis(cdist(queries, points, "sqeuclidean"), positions, axis=1)
    scale = (lengths[:13, None] + lengths[positions]) ** 2
    # Each of d values is rounded to a step of at least a 181st of the length.
    assert (np.abs(squares - true) <= (0.02 + d**0.5 / 181) * scale).all()
    assert kind != "normal" or np.mean(np.abs(squares - true) / scale) < 0.005


@given(sizes, st.integers(1, 12), seeds)
def test_kernel_ranks_bytes_by_distance_and_then_by_id(d, k, seed):
    rng = np.random.default_rng(seed)
    rows = rng.choice(np.array([0, 7, 255], np.uint8), (20, d))
    candidates = rng.permuted(np.tile(np.arange(-3, 9), (20, 1)).clip(-1), axis=1)
    found, table = ranked(rows, rows, candidates, k, 1.0), cdist(rows, rows[:9]).astype(np.float32)
    np.testing.assert_array_equal(found.indices[:, :9], table.argsort(axis=1, kind="stable")[:, :k])
    np.testing.assert_array_equal(found.distances[:, :9], np.sort(table)[:, :k])
    assert (found.indices[:, 9:] == -1).all()


@given(sizes, seeds)
def test_kernel_adds_up_weighted_lines(n, seed):
    rng, total = np.random.default_rng(seed), np.ones(LINE, np.float32)
    lines, weights = rng.random((9, LINE), np.float32), rng.random(n, np.float32)
    _weighted_sum(columns := rng.integers(9, size=n, dtype=np.int32), weights, lines, total)
    np.testing.assert_allclose(total, weights[1:] @ lines[columns[1:]], atol=1e-4)


@numba.njit
def _weighted_sum(columns, weights, lines, total):
    weighted_sum(columns, weights, 1, len(columns), lines, total)


@pytest.mark.parametrize(
    ("machine", "feature"), [(platform.machine(), ""), ("x86_64", "+avx2"), ("s390x", "")]
)
def test_narrow_vectors_and_plain_loops_pass_the_same_tests(machine, feature, tmp_path):
    if feature and not {feature, "+avx512f"} <= set(get_host_cpu_features().split(",")):
        pytest.skip("The other tests run this code, or this processor cannot.")
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": feature}
    plain = {**os.environ, **target, "NUMBA_CACHE_DIR": str(tmp_path)}
    program = f"""
import numba, platform, pytest, sys
platform.machine = lambda: {machine!r}
pytest.main(["-q", "-p", "no:cacheprovider", {__file__!r}, "-k", "test_kernel_"])
print("wide" if "largescale.linalg.wide_vectors" in sys.modules else "plain")
"""
    done = subprocess.run([sys.executable, "-c", program], env=plain, capture_output=True, text=True)
    assert "5 passed" in done.stdout and "failed" not in done.stdout, done.stdout
    assert machine != "s390x" or done.stdout.endswith("plain\n")


@pytest.mark.parametrize(("d", "dtype"), [(40, np.float32), (400, np.uint8), (2000, np.uint8)])
def test_rows_that_no_projection_suits_are_searched_within_the_plan(d, dtype):
    rows = np.random.default_rng(0).integers(256, size=(16_000, d)).astype(dtype)
    Metric("euclidean").search(rows[:50], 5, "leaves", 0, 0.5)
    tracemalloc.start()
    Metric("euclidean").search(rows, 5, "leaves", 0, 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.nbytes + peak < Search(5, Metric("euclidean")).patch_bytes(Dataset(ArrayRows(rows)))
