"""Compare largescale's streaming of each format with that format's own library reading the file whole.

    python benchmarks/import_speed.py --rows 1000000 --columns 64 --folder /big/disk

Each reading runs in a fresh process on one thread, with the file in the page cache and the libraries already
loaded. Memory is the peak resident size above that of the process just before the reading.
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import psutil
import pyarrow as pa
import zarr
from pyarrow import csv, parquet
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from largescale.blocks import slices
from largescale.io.formats import open_rows
from largescale.io.formats.matrix import batch_rows
from largescale.io.rows import Rows


def as_table(X):
    return pa.table({f"x{j}": X[:, j] for j in range(X.shape[1])})


def as_lists(X):
    return pa.table({"embedding": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1])})


def write_hdf5(path, X):
    with h5py.File(path, "w") as file:
        file["X"] = X


def read_arrow(path):
    table = csv.read_csv(path) if path.suffix == ".csv" else parquet.read_table(path)
    if table.num_columns == 1:
        return table.column(0).combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    return np.column_stack([column.to_numpy() for column in table.columns])


#: For each file, how to write it and how its own library reads it into an array.
FORMATS = {
    "rows.npy": (np.save, np.load),
    "rows.npz": (lambda path, X: np.savez(path, X=X), lambda path: np.load(path)["X"]),
    "sparse.npz": (lambda path, X: sparse.save_npz(path, sparse.csr_array(X * (X > 1))), sparse.load_npz),
    "rows.zarr": (
        lambda path, X: zarr.create_array(path, data=X, chunks=(batch_rows(4 * X[0].nbytes), X.shape[1])),
        lambda path: zarr.open(path, mode="r")[...],
    ),
    "rows.h5": (write_hdf5, lambda path: h5py.File(path)["X"][...]),
    "columns.parquet": (lambda path, X: parquet.write_table(as_table(X), path), read_arrow),
    "lists.parquet": (lambda path, X: parquet.write_table(as_lists(X), path), read_arrow),
    "rows.csv": (lambda path, X: csv.write_csv(as_table(X), path), read_arrow),
    "rows.svm": (
        lambda path, X: dump_svmlight_file(X * (X > 1), np.zeros(len(X)), str(path)),
        load_svmlight_file,
    ),
}


def stream(path):
    rows = open_rows(path)
    if isinstance(rows, Rows):
        size = batch_rows(rows.shape[1] * rows.dtype.itemsize)
        parts = slices(rows.shape[0], max(1, size // rows.chunk_rows) * rows.chunk_rows)
        return sum(rows.read(part.start, part.stop).shape[0] for part in parts)
    return sum(block.shape[0] for block in rows.batches())


def measure(path, sample, ours):
    """Seconds and peak megabytes of one reading."""
    pa.set_cpu_count(1)
    zarr.config.set({"threading.max_workers": 1})
    read = stream if ours else FORMATS[path.name][1]
    read(sample)
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    start = time.perf_counter()
    try:
        result = read(path)
        seconds = time.perf_counter() - start
        sizes.append(process.memory_info().rss)
        del result
    finally:
        done.set()
        watcher.join()
    return seconds, (max(sizes) - sizes[0]) / 1e6


def in_fresh_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--columns", type=int, default=64)
    parser.add_argument("--folder", help="where the files are written, one at a time")
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=list(FORMATS))
    options = parser.parse_args()
    X = np.random.default_rng(0).standard_normal((options.rows, options.columns), np.float32)
    print("| File | MB | Ours, s | Library, s | Relative speed | Ours, peak MB | Library, peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in options.only:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            path, sample = Path(folder, name), Path(folder, f"sample-{name}")
            FORMATS[name][0](path, X)
            FORMATS[name][0](sample, X[:10])
            size = sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file()) / 1e6
            (ours, our_peak), (theirs, their_peak) = (
                in_fresh_process(path, sample, x) for x in (True, False)
            )
        times = f"{ours:.2f} | {theirs:.2f} | {theirs / ours:.2f}"
        print(f"| {name} | {size:.0f} | {times} | {our_peak:.0f} | {their_peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
