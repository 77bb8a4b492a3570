"""Time each step of the labelling job through the library, the command line and a cluster of two local workers.

    python benchmarks/interfaces.py adult.csv.gz --copies 1 40

The table is UCI's Adult, with an id and 500 labels. Further copies of its rows get noise in their numbers.
"""

import argparse
import shutil
import tempfile
import time
import warnings
from contextlib import chdir

import numpy as np
import pandas as pd
from measure import LARGESCALE, measure

import largescale as ls

CLUSTER = ["--workers", "2", "--threads", "1"]


def write_inputs(path, copies):
    table, rng = pd.concat([pd.read_csv(path)] * copies, ignore_index=True), np.random.default_rng(0)
    for name in table.select_dtypes("number") if copies > 1 else ():
        table[name] += 0.05 * table[name].std() * rng.normal(size=len(table))
    table["id"] = "person-" + table.index.astype(str)
    truth = table[["id"]].assign(label=table.pop("income")).sample(1100, random_state=0)
    table.to_parquet("rows.parquet")
    for name, part in ("labels", slice(500)), ("more", slice(600)), ("truth", slice(600, None)):
        truth[part].to_csv(f"{name}.csv", index=False)
    return len(table)


def fit(model, labels, run):
    model.fit("rows.parquet", labels).save(run, training=True)


def steps():
    """A title, the command, the same in Python, and whether it uses a cluster."""
    model, kernel = ls.SemiSupervisedClassifier(work_dir="work"), ls.SSGReLSR(kernel="graph")
    fitting = "fit rows.parquet --labels"
    yield "`fit`", f"{fitting} labels.csv --out RUN", lambda: fit(model, "labels.csv", "run"), True
    yield (
        "refit with 100 more labels",
        f"{fitting} more.csv --out RUN",
        lambda: fit(model, "more.csv", "run"),
        True,
    )
    yield (
        '`fit` with `kernel="graph"`',
        f"{fitting} labels.csv --out RUN-kernel --model ssgrelsr --kernel graph",
        lambda: fit(kernel, "labels.csv", "run-kernel"),
        True,
    )
    yield (
        "`predict`, with novelty",
        "predict RUN rows.parquet --out p.parquet",
        lambda: model.predict("rows.parquet", out="p.parquet"),
        True,
    )
    yield (
        "`suggest --show`",
        "suggest RUN --show occupation --out s.csv",
        lambda: ls.suggest("run", show=["occupation"], out="s.csv"),
        False,
    )
    yield (
        "`suggest --random`",
        "suggest RUN --random -n 500 --out a.csv",
        lambda: ls.suggest("run", 500, random=True, out="a.csv"),
        False,
    )
    yield (
        "`evaluate --precision`",
        "evaluate RUN --truth truth.csv --precision 0.9",
        lambda: ls.evaluate("run", "truth.csv", precision=0.9),
        False,
    )
    yield "`why`", "why RUN person-7", lambda: ls.why("run", "person-7"), False
    yield (
        "`export`",
        "export RUN --out e.parquet --runner-up",
        lambda: model.write_labels("e.parquet", runner_up=True),
        False,
    )
    yield "`report`", "report RUN --out r.html", lambda: ls.report("run", "r.html"), False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("--copies", nargs="+", type=int, default=[1, 40])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    table = shutil.copy(options.table, folder := tempfile.mkdtemp())
    for number, copies in enumerate([1, *options.copies]):
        with tempfile.TemporaryDirectory(dir=folder) as work, chdir(work):
            n_rows = write_inputs(table, copies)
            if number:
                print(f"\n| {n_rows:,} rows | Library | Command | Cluster |\n|---|--:|--:|--:|")
            for title, command, call, on_cluster in steps():
                started = time.perf_counter()
                call()
                times = [time.perf_counter() - started]
                if not number:  # The first round loads the libraries and the compiled code.
                    continue
                for run, extra in [("command", []), ("cluster", CLUSTER)][: 1 + on_cluster]:
                    times.append(
                        measure(
                            [*LARGESCALE, *command.replace("RUN", run).split(), *extra, "--quiet"]
                        ).seconds
                    )
                print(
                    f"| {title} |",
                    " | ".join(f"{seconds:.1f} s" for seconds in times),
                    "|" * (4 - len(times)),
                    flush=True,
                )
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
