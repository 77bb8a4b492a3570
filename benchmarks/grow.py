"""Make the large inputs of the scale benchmark, as zarr arrays with their true classes beside them.

    python benchmarks/grow.py images fashion.npz 8000000 out/images-8m
    python benchmarks/grow.py embedding 16 30000000 out/narrow-30m
    python benchmarks/grow.py gaussian 16 2000000 out/gaussian-2m

A smaller set is a prefix of a larger one, and has the same labels, unless it is --sorted by class or
of `clusters`, whose number grows with the rows.
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import zarr

N_CLASSES = 10


def images(path):
    """Copies of real images, each rotated by up to 12 degrees, shifted by up to 2 pixels and given noise."""
    with np.load(path) as file:
        X, y = file["X"], file["y"]
    side, rng = round(X.shape[1] ** 0.5), np.random.default_rng(0)
    grid = np.indices((side, side)).reshape(2, -1) - (side - 1) / 2
    warps = []
    for angle, shift in zip(rng.uniform(-0.21, 0.21, 4096), rng.uniform(-2, 2, (4096, 2, 1)), strict=True):
        rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        row, column = np.rint(rotation @ grid + shift + (side - 1) / 2).clip(0, side - 1).astype(int)
        warps.append(row * side + column)
    members = np.array([np.resize(np.flatnonzero(y == label), len(y)) for label in range(N_CLASSES)])

    def draw(classes, rng):
        rows = X[members[classes, rng.integers(len(y), size=len(classes))]]
        for part in np.array_split(rng.permutation(len(rows)), 256):
            rows[part] = rows[part][:, warps[rng.integers(len(warps))]]
        return rows ^ (rng.integers(8, size=rows.shape, dtype=np.uint8) * (rows > 0))

    return draw, X.shape[1], np.uint8


def embedding(width):
    """Each class is four overlapping clusters, each a flat patch of 6 dimensions with a little noise."""
    width, rng = int(width), np.random.default_rng(0)
    centres = rng.normal(size=(4 * N_CLASSES, 16)) @ np.linalg.qr(rng.normal(size=(width, 16)))[0].T
    axes = (rng.normal(size=(4 * N_CLASSES, 6, width)) * 1.6 / width**0.5).astype(np.float32)

    def draw(classes, rng):
        clusters = 4 * classes + rng.integers(4, size=len(classes))
        rows = rng.standard_normal((len(classes), width), np.float32) * np.float32(0.6 / width**0.5)
        for cluster in np.unique(clusters):
            own = np.flatnonzero(clusters == cluster)
            rows[own] += rng.standard_normal((len(own), 6), np.float32) @ axes[cluster] + centres[cluster]
        return rows

    return draw, width, np.float32


def gaussian(width):
    return (
        lambda classes, rng: rng.standard_normal((len(classes), int(width)), np.float32),
        int(width),
        np.float32,
    )


def clusters(width, n_rows):
    """Round Gaussian clusters of full rank, about 250,000 rows each, scattered around their class's centre."""
    width, rng, each = int(width), np.random.default_rng(0), max(n_rows // (250_000 * N_CLASSES), 1)
    centres = 1.5 * (rng.normal(size=(N_CLASSES, 1, width)) + rng.normal(size=(N_CLASSES, each, width)))

    def draw(classes, rng):
        noise = rng.standard_normal((len(classes), width), np.float32)
        return centres[classes, rng.integers(each, size=len(classes))] + noise

    return draw, width, np.float32


KINDS = {kind.__name__: kind for kind in (images, embedding, gaussian, clusters)}


def grow(kind, source, n_rows, out, by_class=False):
    draw, width, dtype = clusters(source, n_rows) if kind == "clusters" else KINDS[kind](source)
    out, chunk = Path(out), 8192 if width > 64 else 131072
    truth = np.random.default_rng(1).integers(N_CLASSES, size=n_rows, dtype=np.int8)
    truth = np.sort(truth) if by_class else truth
    compressors = "auto" if dtype is np.uint8 else None
    stored = zarr.create_array(
        out / "rows.zarr", shape=(n_rows, width), chunks=(chunk, width), dtype=dtype, compressors=compressors
    )

    def fill(start):
        stored[start : start + chunk] = draw(
            truth[start : start + chunk].astype(int), np.random.default_rng(start)
        )

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, n_rows, chunk)))
    labels = np.full(n_rows, -1, np.int8)
    for label in range(N_CLASSES):
        labels[np.flatnonzero(truth == label)[:10]] = label
    np.save(out / "truth.npy", truth)
    np.save(out / "labels.npy", labels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("source", help="an .npz of square images X and classes y, or the number of columns")
    parser.add_argument("n_rows", type=int)
    parser.add_argument("out")
    parser.add_argument("--sorted", action="store_true", dest="by_class")
    grow(**vars(parser.parse_args()))
