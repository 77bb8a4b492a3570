"""Peak memory of reading large label tables, true labels and edge lists, beside the limit.

python benchmarks/label_memory.py FOLDER [--rows 3000000]
"""

import argparse
import resource
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from measure import LARGESCALE, measure
from pyarrow import csv, parquet

READ_GRAPH = """
import sys, largescale as ls
from largescale.engine.running import running
from largescale.graph.setting import graph_rows, open_graph
data = graph_rows(sys.argv[1])
with running("650MB", None, None, False, data) as job:
    open_graph(job, sys.argv[1], data, data.source.shape[0]).edges(job, 65536)
"""


def write_inputs(folder, m):
    rng = np.random.default_rng(0)
    codes, order = rng.integers(3, size=m), rng.permutation(m)
    ids = pc.binary_join_element_wise("customer-record", pa.array(rng.permutation(m)).cast("string"), "-")
    X = (4 * np.eye(3)[codes] + rng.normal(size=(m, 3))).astype(np.float32)
    parquet.write_table(pa.table({"key": ids, **dict(zip("abc", X.T, strict=True))}), folder / "rows.parquet")
    truth = pa.table({"key": ids, "label": pa.array(["fern", "moss", "oak"]).take(codes)}).take(order)
    csv.write_csv(truth, folder / "truth.csv")
    csv.write_csv(truth[:300], folder / "few.csv")
    long = pa.array([letter * 1000 for letter in "xyz"]).take(codes[: m // 10])
    csv.write_csv(pa.table({"row": np.arange(m // 10), "label": long}), folder / "long.csv")
    sources = rng.integers(m // 10, size=m)
    targets = (sources + rng.integers(1, 100, m)) % (m // 10)
    csv.write_csv(pa.table({"source": ids.take(sources), "target": ids.take(targets)}), folder / "edges.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=3_000_000)
    arguments = parser.parse_args()
    folder, m = arguments.folder, arguments.rows
    folder.mkdir(exist_ok=True)
    write_inputs(folder, m)
    limit = ["--memory", "650MB", "--quiet"]
    fit = [*LARGESCALE, "fit", "rows.parquet", "--id-column", "key", "--model", "lsr", "--out", "run", *limit]
    commands = {
        "fit, 300 labels": [*fit, "--labels", "few.csv"],
        f"evaluate, {m:,} shuffled ids": [*LARGESCALE, "evaluate", "run", "--truth", "truth.csv", *limit],
        f"fit --dry-run, {m:,} shuffled ids": [
            *fit,
            "--labels",
            "truth.csv",
            "--dry-run",
            "--memory",
            "900MB",
        ],
        f"fit --dry-run, {m // 10:,} long labels": [*fit, "--labels", "long.csv", "--dry-run"],
        f"reading {m:,} edges by id": [LARGESCALE[0], "-c", READ_GRAPH, "edges.csv"],
    }
    for title, command in commands.items():
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        peak = measure(command, cwd=folder).peak_memory
        seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        print(f"{title}: {peak / 1e6:.0f} MB, {seconds:.1f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
