"""Keep a small store of every kind, with its answers, for the tests of later releases to open.

Run it once, when a store format is first released: python scripts/freeze_format.py
"""

import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse

import largescale as ls
from largescale.store.marker import FORMAT

TESTS = Path(__file__).parents[1] / "tests"
sys.path.insert(0, str(TESTS / "store"))
from test_released_formats import answers, as_table  # noqa: E402


def fits():
    rng, truth = np.random.default_rng(0), np.arange(48) % 3
    X = rng.normal(size=(48, 5)) + 3 * np.eye(5)[truth]
    y = np.where(np.arange(48) < 15, np.array(["a", "b", "c"], object)[truth], None)
    wide = sparse.hstack([sparse.csr_array(X * (X > 1)), sparse.csr_array((48, 1100))], format="csr")
    named = ls.open_data(
        pd.DataFrame(X, columns=list("vwxyz")).assign(name=[f"r{i}" for i in range(48)]), id_column="name"
    )
    yield "default", ls.SemiSupervisedClassifier().fit(named, y), X
    yield "default-table", ls.SemiSupervisedClassifier().fit(X * [1, 1, 100, 1, 1], y), X
    yield "default-text", ls.SemiSupervisedClassifier().fit(wide, y), wide.toarray()
    yield "default-merged", ls.SemiSupervisedClassifier(max_anchors=12).fit(X, y), X
    yield "default-own-graph", ls.SemiSupervisedClassifier(graph=sparse.eye_array(48, k=3)).fit(X, y), X
    yield "default-categories", ls.SemiSupervisedClassifier().fit(as_table(X), y), X
    with mock.patch.multiple("largescale.neighbours.leaves", EXACT_ROWS=0, TRIAL_SHORTLIST=0, LEAST_CODED=0):
        coded = ls.SemiSupervisedClassifier().fit(X, y)
    yield "default-coded", coded, X
    yield "graph-kernel", ls.SSGReLSR(kernel="graph", n_components=16).fit(X, y), X
    yield "nystrom", ls.LSR(kernel="rbf", n_components=10).fit(X, y), X
    yield "sparse", ls.ReLSR().fit(wide, y), wide.toarray()
    yield "knn", ls.SSGReLSR().fit(X, y), X
    yield "own-graph", ls.SSGReLSR(graph=sparse.eye_array(48, k=3)).fit(X, y), X
    yield "learned", ls.SSGLReLSR(n_candidates=6).fit(X, y), X
    for name in ("FLR", "WFLR"):
        yield name.lower(), getattr(ls, name)().fit(X, y), X
    yield "regressor", ls.KLRegressor().fit(X, X.sum(axis=1) + rng.normal(size=48)), X
    yield "graph", ls.knn_graph(named, 4, "cosine"), X


if __name__ == "__main__":
    if (archive := TESTS / "released" / f"format-{FORMAT}.zip").exists():
        sys.exit(f"{archive.name} exists. A released format is never frozen again.")
    with tempfile.TemporaryDirectory() as folder:
        for name, fitted, rows in fits():
            forms = {"": {}} if name == "graph" else {"-model": {}, "-run": {"training": True}}
            for form, options in forms.items():
                fitted.save(path := Path(folder, name + form), **options)
                np.savez(path.with_suffix(".npz"), rows=rows, **answers(ls.load(path), rows))
        shutil.make_archive(str(archive.with_suffix("")), "zip", folder)
