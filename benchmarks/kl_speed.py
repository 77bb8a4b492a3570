"""Time WGLR against one LAPACK solve per query and round, and KLRegressor against HuberRegressor.

python benchmarks/kl_speed.py    (about two minutes, on a quiet machine; needs 4 GB of memory)
"""

import tempfile
import time
from pathlib import Path
from unittest import mock

import kl_data
import numpy as np
import scipy.linalg
import zarr
from sklearn.linear_model import HuberRegressor

import largescale as ls
from largescale.kl.classifiers import descent as kl_descent
from largescale.kl.classifiers import search as kl_search


def timed(function, *arguments):
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def best_of_three(function, *arguments):
    """A first run also pays the operating system for memory that the process has never touched."""
    return min((timed(function, *arguments) for _ in range(3)), key=lambda run: run[1])


def exact_round(basis, code, residuals, weights, alpha):
    """A round by Cholesky, in single precision and with the symmetric product: the fastest direct way."""
    code = code.copy()
    for i, root in enumerate(np.sqrt(weights)):
        scaled = basis.vectors * root
        gram = scaled @ scaled.T
        gram[np.diag_indices_from(gram)] += alpha[i]
        slope = scaled @ (root * residuals[i]) - alpha[i] * code[i]
        code[i] += scipy.linalg.cho_solve(scipy.linalg.cho_factor(gram, check_finite=False), slope)
    return code


def classifier():
    """Both sides have one core, and the same starts, weights, stopping rule and decision."""
    images = kl_data.relit(n_test=8, n_people=35, n_train=20, shape=(100, 80))
    photograph = kl_data.bundled_photograph("china")
    queries = kl_data.cover(images.test, images.shape, 0.5, np.random.default_rng(0), photograph)
    model = ls.WGLR(n_jobs=1, random_state=0).fit(images.train, images.train_labels)
    model.predict(queries[:2])
    ours, our_time = timed(model.predict, queries)
    few = slice(None, None, 7)
    with (
        mock.patch.object(kl_descent, "improve", exact_round),
        mock.patch.object(kl_search, "improve", exact_round),
    ):
        theirs, their_time = timed(model.predict, queries[few])
    rates, truth = (len(ours) / our_time, len(theirs) / their_time), images.test_labels[few]
    print(f"WGLR, 700 x 8,000, half covered; accuracy on the same {len(truth)} queries")
    print(f"  ours    {rates[0]:7.2f} queries/s  accuracy {np.mean(ours[few] == truth):.1%}")
    print(f"  LAPACK  {rates[1]:7.2f} queries/s  accuracy {np.mean(theirs == truth):.1%}")
    print(f"  ratio   {rates[0] / rates[1]:7.1f}")


def regressor(n=1_000_000, d=100):
    rng = np.random.default_rng(0)
    X, coef = rng.normal(size=(n, d)), rng.normal(size=d)
    y = X @ coef + rng.normal(size=n) + (rng.random(n) < 0.3) * rng.normal(20, 50, n)
    ls.KLRegressor().fit(X[:1000], y[:1000])
    print(f"KLRegressor, {n:,} x {d}, 30% outliers")
    peer, peer_time = best_of_three(HuberRegressor().fit, X, y)
    print(f"  HuberRegressor  {peer_time:6.2f} s  error {np.linalg.norm(peer.coef_ - coef):.4f}")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "X.zarr"
        zarr.create_array(path, data=X, chunks=(16384, d))
        for name, rows in (("ours, memory", X), ("ours, zarr", path)):
            model, seconds = best_of_three(ls.KLRegressor().fit, rows, y)
            error = np.linalg.norm(model.coef_ - coef)
            print(f"  {name:14}  {seconds:6.2f} s  error {error:.4f}  ratio {peer_time / seconds:.1f}")
        _, reading = best_of_three(lambda: zarr.open_array(path, mode="r")[:].shape)
        ratio = (peer_time + reading) / seconds
        print(f"  The peer would need {reading:.2f} s to read the zarr array first: ratio {ratio:.1f}")


if __name__ == "__main__":
    classifier()
    regressor()
