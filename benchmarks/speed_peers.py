"""The peers' whole jobs, as programs: python benchmarks/speed_peers.py JOB ROWS.zarr LABELS.npy|WORK_DIR OUT.npy"""

import sys
from functools import partial

import numpy as np
import zarr


def poisson(rows, labels):
    import graphlearning
    import pynndescent

    X, y = rows[:], np.load(labels)
    found = pynndescent.NNDescent(X, n_neighbors=11).neighbor_graph
    weights = graphlearning.weightmatrix.knn(None, 10, knn_data=found)
    known = np.flatnonzero(y >= 0)
    return graphlearning.ssl.poisson(weights, solver="gradient_descent").fit_predict(known, y[known])


def spreading(rows, labels):
    from sklearn.semi_supervised import LabelSpreading

    model = LabelSpreading(kernel="knn", n_neighbors=10, alpha=0.99, max_iter=5000, n_jobs=-1)
    return model.fit(rows[:].astype(np.float32), np.load(labels)).transduction_


def out_of_core(rows, work_dir, **effort):
    from pynndescent.out_of_core import build_knn_graph

    budget = {"memory_budget_rows": 100_000, "sample_size": 100_000, **effort}
    return build_knn_graph(
        rows, n_neighbors=15, include_self=False, work_dir=work_dir, random_state=0, **budget
    )[0]


if __name__ == "__main__":
    job, rows, second, out = sys.argv[1:]
    jobs = {"poisson": poisson, "spreading": spreading, "out_of_core": out_of_core}
    # Less effort than its defaults, for a recall near 0.98.
    jobs["out_of_core_light"] = partial(out_of_core, spill=2, build_width=20)
    np.save(out, jobs[job](zarr.open_array(rows, mode="r"), second))
