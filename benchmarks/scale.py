"""Run largescale on data larger than its memory limit, measured from outside.

    python benchmarks/scale.py FASHION.npz WORK                     every study
    python benchmarks/scale.py FASHION.npz WORK --only workers-2m   one study, or several
    python benchmarks/scale.py FASHION.npz WORK --only images-800k  one default fit of any input: KIND-ROWS

The inputs that a study needs are made in WORK by grow.py, once. All of them take about 35 GB, and
the run of 100 million rows needs 70 GB more.
"""

import argparse
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import zarr
from grow import grow
from measure import LARGESCALE, measure

import largescale as ls

SIZES = {"k": 1000, "m": 1_000_000}


class Bench:
    def __init__(self, fashion, work):
        self.work = work
        self.kinds = {
            "images": ("images", fashion),
            "embedding": ("embedding", 384),
            "narrow": ("embedding", 16),
            "gaussian": ("gaussian", 16),
            "clusters": ("clusters", 16),
        }

    def folder(self, name):
        kind, size, *order = name.split("-")
        if not ((folder := self.work / name) / "labels.npy").exists():
            grow(*self.kinds[kind], int(size[:-1]) * SIZES[size[-1]], folder, by_class=bool(order))
        return folder

    def run(self, name, *options, command="fit", fresh=True, labels="labels.npy", **how):
        """Run one job and print its row. Returns its measurements and its labels."""
        folder = self.folder(name)
        if fresh:
            shutil.rmtree(self.work / "run", ignore_errors=True)
        given = ["--labels", labels] if command == "fit" else []
        line = [
            *LARGESCALE,
            command,
            "rows.zarr",
            *given,
            "--out",
            self.work / "run",
            "--json",
            "--quiet",
            *options,
        ]
        done, truth, found, accuracy = (
            measure(line, watch=self.work / "run", cwd=folder, **how),
            np.load(folder / "truth.npy"),
            None,
            "",
        )
        if how:
            return done, None
        if command == "fit":
            found = np.asarray(ls.load(self.work / "run").transduction_)
            accuracy = f"{(found == truth).mean():.1%}"
        recall = f"{done.facts['recall']:.3f}"
        per_row = " | ".join(
            f"{amount / len(truth):,.0f}" for amount in (done.peak_disk, done.read, done.written)
        )
        print(
            f"| {name} | `{command} {' '.join(options)}` | {done.seconds:.0f} s | {done.peak_memory / 1e9:.2f} GB | {per_row} | {recall} | {accuracy} |",
            flush=True,
        )
        slowest = sorted(done.facts.get("steps", {}).items(), key=lambda step: -step[1]["seconds"])[:7]
        print("   ", "; ".join(f"{title} {cost['seconds']:.1f} s" for title, cost in slowest), flush=True)
        return done, found

    def labels_alone(self, name):
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import SVC

        folder = self.folder(name)
        rows, y = zarr.open_array(folder / "rows.zarr", mode="r"), np.load(folder / "labels.npy")
        known, test = np.flatnonzero(y >= 0), rows[:20_000]
        centre, scale = test.mean(axis=0), np.sqrt(test.var(axis=0).sum())
        models = (
            model.fit((rows[known] - centre) / scale, y[known])
            for model in (LogisticRegression(C=100, max_iter=2000), SVC(C=10))
        )
        best = max(
            model.score((test - centre) / scale, np.load(folder / "truth.npy")[:20_000]) for model in models
        )
        print(f"    The better of logistic regression and SVC on the labels alone: {best:.1%}", flush=True)

    def tenfold(self, small, large, memory):
        first, second = (self.run(name, "--memory", memory)[0] for name in (small, large))
        print(f"    Ten times the rows took {second.seconds / first.seconds:.1f} times as long.", flush=True)
        if "sorted" not in small:
            self.labels_alone(small)


def images(bench):
    bench.tenfold("images-800k", "images-8m", "2GB")


def embedding(bench):
    bench.tenfold("embedding-800k", "embedding-8m", "2GB")


def narrow(bench):
    bench.tenfold("narrow-3m", "narrow-30m", "1.5GB")


def full_rank(bench):
    bench.tenfold("clusters-10m", "clusters-100m", "4GB")


def sorted_rows(bench):
    bench.tenfold("narrow-1m-sorted", "narrow-10m-sorted", "1.5GB")


def learned_graph(bench):
    bench.run("images-2m", "--model", "ssglrelsr", "--memory", "1.5GB")


def gaussian(bench):
    bench.run("gaussian-2m", "--memory", "1.5GB", command="graph")


def tight_limit(bench):
    (roomy, expected), (tight, found) = (
        bench.run("images-800k", "--memory", memory) for memory in ("16GB", "1.2GB")
    )
    print(
        f"    The limit cost {tight.seconds / roomy.seconds:.2f} times the time; {(found != expected).sum()} labels differ."
    )


def workers(bench, name):
    (one, expected), (two, found) = (
        bench.run(name, "--workers", n, "--threads", "1", "--memory", "2GB") for n in "12"
    )
    # Amdahl: one = serial + rest, and two = serial + rest / 2.
    print(
        f"    Two workers were {one.seconds / two.seconds:.2f} times as fast, so {2 * two.seconds - one.seconds:.1f} s "
        f"were serial; {(found != expected).sum()} labels differ."
    )


def workers_on_a_graph(bench):
    one, two = (
        bench.run("images-800k", "--workers", n, "--threads", "1", "--memory", "3GB", command="graph")[0]
        for n in "12"
    )
    print(f"    Two workers were {one.seconds / two.seconds:.2f} times as fast.")


def resume_and_refit(bench, name):
    options = "--memory", "2GB"
    whole, expected = bench.run(name, *options)
    y, truth = (np.load(bench.folder(name) / file) for file in ("labels.npy", "truth.npy"))
    y[-100:] = truth[-100:]
    np.save(bench.work / "more.npy", y)
    refit = bench.run(name, *options, fresh=False, labels=bench.work / "more.npy")[0]
    bench.run(name, *options, kill_after=0.7 * whole.seconds)
    rest, found = bench.run(name, *options, fresh=False)
    print(f"    A refit with 100 more labels took {refit.seconds / whole.seconds:.2f} of the first fit.")
    print(
        f"    Killed at 70%, it needed {rest.seconds / whole.seconds:.2f} of a run; {(found != expected).sum()} labels differ."
    )


STUDIES = {
    **{
        study.__name__: study
        for study in (images, embedding, narrow, full_rank, sorted_rows, learned_graph, gaussian)
    },
    "tight_limit": tight_limit,
    **{f"workers-{size}": partial(workers, name=f"images-{size}") for size in ("2m", "8m")},
    "workers_on_a_graph": workers_on_a_graph,
    **{f"resume-{size}": partial(resume_and_refit, name=f"images-{size}") for size in ("2m", "8m")},
}


def study(name):
    if name in STUDIES:
        return STUDIES[name]
    if not re.fullmatch(r"(images|embedding|narrow|gaussian|clusters)-\d+[km](-sorted)?", name):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(STUDIES)}, or an input such as narrow-3m")
    return lambda bench: bench.run(name, "--memory", "2GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("fashion")
    parser.add_argument("work", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", type=study, default=STUDIES.values(), help=", ".join(STUDIES))
    arguments = parser.parse_args()
    print(
        "| Input | Command | Time | Peak memory | Disk, B/row | Read, B/row | Written, B/row | Recall | Accuracy |"
    )
    print("|---" * 9 + "|")
    for chosen in arguments.only:
        chosen(Bench(arguments.fashion, arguments.work))
    shutil.rmtree(arguments.work / "run", ignore_errors=True)
