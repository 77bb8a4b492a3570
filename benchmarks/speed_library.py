"""The rows of the speed table that run inside one warm process. Each yields (work, ours, peer, peer's time, note)."""

import os

import numpy as np
import scipy.optimize
import scipy.sparse.linalg
import zarr
from accuracy_sets import reveal
from grow import embedding
from measure import best_times
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

import largescale as ls
from largescale.graph.step import graph_step
from largescale.linalg.cg import conjugate_gradients
from largescale.linalg.nnls import reconstruction_weights
from largescale.linalg.threads import using_threads
from largescale.retargeted import t_step as retarget

CORES = os.cpu_count()


def load(data, name):
    with np.load(data / f"{name}.npz") as file:
        return file["X"], file["y"]


def few_labels(truth, seed=0):
    return reveal(truth, "10/class", seed)


def recall_judge(X, k=15, n=1000):
    """The sampled rows, and a function that gives the recall of their lists, by scikit-learn's exact search."""
    from sklearn.metrics import pairwise_distances

    sample, nearest = np.sort(np.random.default_rng(1).choice(X.shape[0], n, replace=False)), []
    queries = X[sample].astype(np.float64)
    for start in range(0, X.shape[0], 20_000):
        table = pairwise_distances(queries, X[start : start + 20_000].astype(np.float64))
        nearest.append(np.partition(table, k, axis=1)[:, : k + 1])
    furthest = np.sort(np.hstack(nearest), axis=1)[:, k, None]

    def recall(lists):
        distances = np.linalg.norm(X[lists].astype(np.float64) - queries[:, None], axis=2)
        return ((distances <= furthest * (1 + 1e-6)) & (lists != sample[:, None]) & (lists >= 0)).sum() / (
            n * k
        )

    return sample, recall


def s_step(data, work):
    X = load(data, "fashion")[0]
    candidates, Z = ls.knn_graph(X, 32).indices[:20_000], (X - X.mean(axis=0, dtype=np.float32)) / 255
    rows = np.arange(len(candidates))

    def per_column():
        return [scipy.optimize.nnls(Z[candidates[i]].T, Z[i])[1] ** 2 for i in rows]

    def on_gram():
        errors = []
        for i in rows:
            near = Z[candidates[i]].astype(np.float64)
            factor = np.linalg.cholesky(near @ near.T + 1e-9 * np.eye(32))
            right = scipy.linalg.solve_triangular(factor, near @ Z[i], lower=True, check_finite=False)
            errors.append(scipy.optimize.nnls(factor.T, right)[1] ** 2 + Z[i] @ Z[i] - right @ right)
        return errors

    with using_threads(1):
        (ours, *theirs), (own, other, _) = best_times(
            lambda: reconstruction_weights(Z, rows, candidates)[1], per_column, on_gram, repeats=2
        )
    note = f"errors differ by {abs(own.sum() / np.sum(other) - 1):.0e}; nnls on the rows {theirs[0]:.2f} s, on their Gram factor {theirs[1]:.2f} s"
    yield "S step, 20,000 rows, 32 candidates, one thread", ours, "scipy nnls", min(theirs), note


def multi_class_cg(data, work):
    X, truth = load(data, "fashion")
    S, y = ls.knn_graph(X, 10).to_scipy(), few_labels(truth)
    scale = sparse.diags_array(S.sum(axis=1) ** -0.5)
    walk, factors = (scale @ S @ scale).tocsr().astype(np.float32), np.full(len(y), -0.99, np.float32)
    A = (sparse.eye_array(len(y)) - 0.99 * walk).tocsr().astype(np.float32)
    b = (y[:, None] == np.arange(10)).astype(np.float32)

    def per_class():
        return np.column_stack([scipy.sparse.linalg.cg(A, column, rtol=1e-4)[0] for column in b.T.copy()])

    def together():
        with using_threads(CORES):
            return conjugate_gradients(lambda x: graph_step(walk, x, factors), b, tol=1e-4, coupled=True).x

    (ours, theirs), results = best_times(together, per_class)
    residuals = " and ".join(f"{np.linalg.norm(A @ x - b) / np.linalg.norm(b):.0e}" for x in results)
    yield (
        "CG on Fashion-MNIST's graph, 10 classes",
        ours,
        "scipy cg per class",
        theirs,
        f"residuals {residuals}",
    )


def _embeddings(m=1_000_000, d=384):
    rng = np.random.default_rng(0)
    y, X = rng.integers(10, size=m), rng.standard_normal((m, d), np.float32)
    X[np.arange(m), y] += 2
    return X, y


def least_squares(data, work):
    from sklearn.linear_model import RidgeClassifier

    X, y = _embeddings()
    (ours, theirs), (own, other) = best_times(
        lambda: ls.LSR().fit(X, y), lambda: RidgeClassifier(solver="cholesky").fit(X, y)
    )
    same = (own.predict(X[:50_000]) == other.predict(X[:50_000])).mean()
    yield (
        "LSR on 1,000,000 x 384",
        ours,
        "RidgeClassifier",
        theirs,
        f"{same:.2%} of labels agree; ours also labels every row",
    )


def retargeting(data, work):
    X, y = (part[:2000] for part in load(data, "fashion"))
    Z = X - X.mean(axis=0)
    Z /= np.sqrt((Z**2).sum(axis=1).mean())
    goal = ls.ReLSR(0.1).fit(X, y).objective_[-1] * (1 + 1e-4)

    def alternate():
        solve = np.linalg.solve(Z.T @ Z + 0.1 * np.eye(Z.shape[1]), Z.T)
        targets, rounds = np.eye(10)[y], 0
        while True:
            W, rounds = solve @ targets, rounds + 1
            scores = Z @ W + targets.mean(axis=0)
            targets = retarget.margin_targets(scores, y).values
            if ((scores - targets) ** 2).sum() + 0.1 * (W**2).sum() <= goal:
                return rounds

    (ours, theirs), (own, rounds) = best_times(lambda: ls.ReLSR(0.1).fit(X, y), alternate)
    yield (
        "ReLSR, 2,000 labels, to within 1e-4 of the optimum",
        ours,
        "W/T alternation",
        theirs,
        f"{own.n_iter_} and {rounds} rounds",
    )


def prediction(data, work):
    X, y = _embeddings()
    pixels, digits = load(data, "fashion")
    cases = {"1,000,000 x 384 float32": (X, y), "700,000 x 784 uint8": (np.tile(pixels, (10, 1)), digits)}
    for name, (rows, labels) in cases.items():
        stored = zarr.create_array(
            work / "predict.zarr", data=rows, chunks=(8192, rows.shape[1]), overwrite=True
        )
        model = ls.ReLSR().fit(rows[:20_000], few_labels(labels[:20_000]))

        def read(stored=stored):
            for start in range(0, stored.shape[0], 65536):
                stored[start : start + 65536]

        (ours, theirs), _ = best_times(
            lambda model=model, stored=stored: np.asarray(model.predict(stored)), read
        )
        yield f"linear predict from zarr, {name}", ours, "reading the store", theirs, ""


def small_jobs(data, work):
    from sklearn.semi_supervised import LabelSpreading

    X, truth = (part[:1000] for part in load(data, "mnist"))
    y, peer = few_labels(truth), LabelSpreading(kernel="knn", alpha=0.99, max_iter=5000)
    for model in (ls.SemiSupervisedClassifier(), ls.SSGReLSR()):
        name = type(model).__name__
        (ours, theirs), _ = best_times(lambda model=model: model.fit(X, y), lambda: peer.fit(X, y))
        yield f"{name}, fit of 1,000 x 784", ours, "LabelSpreading", theirs, ""
        (ours, theirs), _ = best_times(
            lambda model=model: model.predict(X[:1]), lambda: peer.predict(X[:1]), repeats=20
        )
        yield f"{name}, predict of one row", ours, "LabelSpreading", theirs, ""


def other_shapes(data, work):
    """Generated clusters in other widths and dtypes."""
    from pynndescent import NNDescent

    for m, d, dtype in ((200_000, 16, np.float32), (50_000, 384, np.float16), (20_000, 4096, np.float32)):
        rng = np.random.default_rng(0)
        X = embedding(d)[0](truth := rng.integers(10, size=m), rng).astype(dtype)
        (sample, recall), y = recall_judge(X, n=300), few_labels(truth)
        (ours, theirs, fit), (found, lists, _) = best_times(
            lambda X=X: ls.knn_graph(X, 15).indices,
            lambda X=X: NNDescent(X.astype(np.float32, copy=False), n_neighbors=16).neighbor_graph[0],
            lambda X=X, y=y: ls.SemiSupervisedClassifier().fit(X, y),
            repeats=2,
        )
        note = f"recall {recall(found[sample]):.3f} and {recall(lists[sample]):.3f}; the default model fits in {fit:.1f} s"
        yield f"15 neighbours, {m:,} x {d:,} {np.dtype(dtype)}", ours, "pynndescent", theirs, note


def documents(m, words=100_000):
    """Tf-idf rows of unit length: 80 words each, half of them common and half from one of 200 topics."""
    rng, odds = np.random.default_rng(0), 1 / np.arange(5, words + 5)
    common, own = rng.choice(words, (2, m, 40), p=odds / odds.sum())
    topics = rng.integers(200, size=m)
    used = np.hstack([common, (own + 499 * topics[:, None]) % words]).astype(np.int32)
    X = sparse.csr_array(
        (np.ones(used.size, np.float32), used.ravel(), 80 * np.arange(m + 1, dtype=np.int32))
    )
    X.sum_duplicates()
    return sparse.csr_matrix(TfidfTransformer().fit_transform(X)), topics % 10


def sparse_rows(data, work):
    from pynndescent import NNDescent
    from sklearn.neighbors import NearestNeighbors

    X, truth = documents(50_000)
    NNDescent(X[:2000], n_neighbors=16)
    (ours, exact, descent, fit), (found, true, lists, _) = best_times(
        lambda: ls.knn_graph(X, 15).indices,
        lambda: NearestNeighbors(n_neighbors=15, n_jobs=-1).fit(X).kneighbors(return_distance=False),
        lambda: NNDescent(X, n_neighbors=16).neighbor_graph[0],
        lambda: ls.SemiSupervisedClassifier().fit(X, few_labels(truth)),
        repeats=1,
    )
    own, other = ((true[:, :, None] == some[:, None]).any(axis=2).mean() for some in (found, lists))
    note = f"recall {own:.3f} and 1; pynndescent {descent:.1f} s at {other:.3f}; the default model fits in {fit:.1f} s"
    yield "15 neighbours, 50,000 generated documents", ours, "scikit-learn, exact", exact, note


def machine_rates(data, work):
    """Each heavy step's rate beside the machine's own, in place of a peer."""
    from largescale.graph.laplacian import quadratic_form
    from largescale.linalg.moments import Moments
    from largescale.linalg.scaling import Scaling
    from largescale.linalg.threads import parallel_map
    from largescale.neighbours.leaves import LeafIndex
    from largescale.retargeted.predictor import FeatureMap, LinearPredictor

    X = load(data, "fashion")[0]
    Z, square, large = (
        X / np.float32(255),
        np.ones((1024, 1024), np.float32),
        np.ones((1 << 19, 512), np.float32),
    )
    lists = ls.knn_graph(X, 32)
    edges, parts = ls.knn_graph(X, 10).to_scipy(), np.split(large, 32)
    with using_threads(CORES):
        index = LeafIndex.build(X, 15, 0)
        compared = 2 * len(X) * index.n_probes * np.mean(np.diff(index.bounds)) * (index.centres.shape[1] + 1)
        linear = LinearPredictor(
            FeatureMap(Scaling(np.zeros(512), 1.0), "float32"), np.ones((512, 10)), np.zeros(10), 1.0
        )
        steps = {
            "matrix product": (
                lambda: parallel_map(lambda _: (square @ square)[0, 0], range(64)),
                128 * 1024**3,
                "flops",
            ),
            "memory": (lambda: parallel_map(np.max, parts), large.nbytes, "bytes"),
            "neighbour search": (lambda: index.self_query(15), compared, "flops"),
            "assembling ZᵀLZ": (
                lambda: quadratic_form(sparse.triu(edges).tocsr(), Z),
                2 * Z.size * 784,
                "flops",
            ),
            "S step": (
                lambda: reconstruction_weights(Z, np.arange(len(Z)), lists.indices),
                33 * Z.nbytes,
                "bytes",
            ),
            "checking rows": (lambda: parallel_map(Moments.of, parts), large.nbytes, "bytes"),
            "linear scores": (lambda: parallel_map(linear.scores, parts), large.nbytes, "bytes"),
        }
        times, _ = best_times(*(step[0] for step in steps.values()))
    best = {}
    for (name, (_, amount, unit)), seconds in zip(steps.items(), times, strict=True):
        rate = best.setdefault(unit, amount / seconds)
        yield (
            f"rate of {name}",
            seconds,
            "the machine's rate",
            amount / rate,
            f"{amount / seconds / 1e9:.0f} G{unit}/s",
        )
