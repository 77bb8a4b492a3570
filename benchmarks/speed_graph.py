"""Time the neighbour graph beside pynndescent, evoc, faiss and deglib, each at the recall that ours reached.

    python benchmarks/speed_graph.py DATA --words words.npy [--only words sentences photographs fashion]

Every peer climbs ladders of effort until it passes our recall or falls behind another peer or far
behind us. Its time at our recall is interpolated between two steps. An index's search is timed on at most 20,000 rows, and scaled up.
"""

import argparse
import os
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from measure import best_times
from speed_library import load, recall_judge

import largescale as ls

K, CORES, MOST_QUERIES = 15, os.cpu_count(), 20_000
#: A ladder ends at the first step that takes this many times as long as we do.
FAR_BEHIND = 3.5
#: (list length, most rounds) for NN-descent.
DESCENT = [(16, 1), (16, 2), (16, 3), *((width, None) for width in (16, 18, 20, 24, 30, 38, 48, 60, 80, 110))]


def descents(X):
    return DESCENT if len(X) < 100_000 else DESCENT[4::2]


def timed(function):
    """The time and result of one run, or of the best of three if that is quick."""
    started, result = time.perf_counter(), function()
    seconds = time.perf_counter() - started
    return min(seconds, *(best_times(function, repeats=2)[0] if seconds < 2 else [seconds])), result


def as_bytes(X):
    """Signed 8-bit codes on one scale."""
    return np.rint(X * (127 / np.abs(X[:: 1 + len(X) // 5000]).max())).clip(-127, 127).astype(np.int8)


def reranked(X, rows, candidates):
    import deglib

    space = deglib.FloatSpace.create(X.shape[1], deglib.Metric.FP32_L2)
    lists = np.ascontiguousarray(candidates.clip(0, len(X) - 1), np.uint32)
    return deglib.search.rerank(space, rows, lists, X, K + 1, CORES).astype(np.int64)


def pynndescent(X, sample, metric):
    from pynndescent import NNDescent

    NNDescent(X[:6000], metric, n_neighbors=16, n_iters=1)
    for width, rounds in descents(X):
        seconds, index = timed(partial(NNDescent, X, metric, n_neighbors=width, n_iters=rounds))
        yield seconds, index.neighbor_graph[0][sample, : K + 1]


def evoc(X, sample, coded):
    from evoc.knn_graph import knn_graph

    def descend(rows, width, rounds):
        lists = knn_graph(as_bytes(rows) if coded else rows, width, n_iters=rounds)[0]
        return reranked(rows, rows, lists[:, : K + 6]) if coded else lists[:, : K + 1]

    descend(X[:6000], 16, 2)
    for effort in descents(X):
        seconds, lists = timed(partial(descend, X, *effort))
        yield seconds, lists[sample]


def _searches(X, sample, built, search, efforts):
    """`search(rows, effort)` gives the lists of some row numbers."""
    others = np.setdiff1d(np.arange(min(len(X), MOST_QUERIES)), sample)
    queries = np.r_[sample, others]
    for effort in efforts:
        seconds, lists = timed(partial(search, queries, effort))
        yield built + seconds * len(X) / len(queries), lists[: len(sample)]


def faiss(X, sample, kind, setting, efforts):
    import faiss

    cells = int(len(X) ** 0.5)

    def build():
        index = faiss.index_factory(
            X.shape[1], kind.format(cells=cells, quarter=X.shape[1] // 4, half=X.shape[1] // 2)
        )
        index.train(X[:: max(len(X) // (40 * cells), 1)])
        index.add(X)
        return index

    def search(rows, effort):
        faiss.ParameterSpace().set_index_parameters(index, setting.format(effort))
        return index.search(X[rows], K + 1)[1]

    built, index = timed(build)
    return _searches(X, sample, built, search, efforts)


def deglib(X, sample, edges, target):
    import deglib

    def build():
        target_kind = getattr(deglib.builder.OptimizationTarget, target)
        options = {"optimization_target": target_kind, "extend_k": 2 * edges, "extend_eps": 0.01}
        metric = deglib.Metric.Int8_L2
        return deglib.build_from_data(
            as_bytes(X), edges_per_vertex=edges, metric=metric, thread_count=CORES, **options
        )

    def search(rows, distances):
        lists = graph.explore(
            rows.astype(np.uint32), K + 6, distances, eps=1.0, threads=CORES, return_distances=False
        )
        return reranked(X, X[rows], lists)

    built, graph = timed(build)
    return _searches(X, sample, built, search, [int(100 * 1.6**step) for step in range(13)])


def ladders(unit_length):
    probes = [round(3 * 1.5**step) for step in range(14)]
    yield "pynndescent, euclidean", partial(pynndescent, metric="euclidean")
    if unit_length:
        yield "pynndescent, dot", partial(pynndescent, metric="dot")
        yield "evoc, 8-bit", partial(evoc, coded=True)
        yield "evoc, float32", partial(evoc, coded=False)
    for edges, target in (16, "LowLID"), (30, "HighLID"):
        yield f"deglib, {edges} edges", partial(deglib, edges=edges, target=target)
    yield (
        "faiss IVF, PQ",
        partial(
            faiss, kind="IVF{cells},PQ{half}x4fs,RFlat", setting="k_factor_rf=3,nprobe={}", efforts=probes
        ),
    )
    yield (
        "faiss IVF, RaBitQ",
        partial(faiss, kind="IVF{cells},RaBitQfs,RFlat", setting="k_factor_rf=6,nprobe={}", efforts=probes),
    )
    yield (
        "faiss HNSW",
        partial(faiss, kind="HNSW16,SQfp16", setting="efSearch={}", efforts=[4 * n for n in probes]),
    )
    yield "faiss exact", partial(faiss, kind="Flat", setting="", efforts=[0])


def time_at(recall, steps):
    """log time is taken to be linear in log misses between two (time, recall) steps."""
    for before, after in zip([steps[0], *steps], steps, strict=False):
        if after[1] >= recall:
            misses = np.log([1.0001 - after[1], 1.0001 - recall, 1.0001 - before[1]])
            return (
                after[0]
                if before is after
                else np.exp(np.interp(misses[1], misses[::2], np.log([after[0], before[0]])))
            )
    return np.inf


def compare(name, X, targets, peers):
    (sample, recall), single, ours = recall_judge(X), X.astype(np.float32), []
    ls.knn_graph(X[:6000], K)
    for target in targets:
        (seconds,), (lists,) = best_times(lambda target=target: ls.knn_graph(X, K, recall=target).indices)
        ours.append((seconds, recall(lists[sample])))
    times, best = {}, [np.inf] * len(targets)
    for peer, ladder in ladders(np.allclose(np.linalg.norm(single, axis=1), 1, atol=1e-3)):
        if not peer.startswith(tuple(peers)):
            continue
        steps = []
        for seconds, lists in ladder(single, sample):
            steps.append((seconds, recall(lists)))
            if all(
                steps[-1][1] >= own or seconds > min(limit, FAR_BEHIND * our_time)
                for (our_time, own), limit in zip(ours, best, strict=True)
            ):
                break
        times[peer] = [time_at(own, steps) for _, own in ours]
        best = np.minimum(best, times[peer])
        print(
            f"    {peer}:",
            ", ".join(f"{seconds:.3g} s at {found:.3f}" for seconds, found in steps),
            flush=True,
        )
    for i, (target, (seconds, found)) in enumerate(zip(targets, ours, strict=True)):
        theirs = f"none | | over {FAR_BEHIND}"
        if np.isfinite(best[i]):
            fastest = min(times, key=lambda peer: times[peer][i])
            theirs = f"{fastest} | {best[i]:.3g} s | {best[i] / seconds:.1f}"
        print(f"| {name} | {target} | {found:.3f} | {seconds:.3g} s | {theirs} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--words", help="the table that vectors.py makes")
    parser.add_argument("--only", nargs="+", default=["sentences", "photographs", "fashion", "words"])
    parser.add_argument("--peers", nargs="*", default=["pynndescent", "evoc", "faiss", "deglib"])
    options = parser.parse_args()
    data = options.data
    sets = {
        "sentences": (
            lambda: np.vstack([load(data, path.stem)[0] for path in sorted(data.glob("*_minilm.npz"))]),
            (0.93, 0.98),
        ),
        "photographs": (lambda: load(data, "cifar10_resnet18")[0], (0.93, 0.98)),
        "fashion": (lambda: load(data, "fashion")[0], (0.98,)),
        "mnist": (lambda: load(data, "mnist")[0], (0.98,)),
        "words": (lambda: np.load(options.words), (0.9, 0.98)),
    }
    warnings.simplefilter("ignore")
    print("| Rows | Asked | Recall | Ours | Fastest peer | Its time | Ratio |\n|---|--:|--:|--:|---|--:|--:|")
    for name in options.only:
        compare(name, sets[name][0](), sets[name][1], options.peers)


if __name__ == "__main__":
    main()
