"""Time largescale beside its peers, print the table and draw time and memory against rows.

    python benchmarks/speed.py DATA [--only fit large_graph ...] [--picture FILE.png]

DATA holds fashion.npz and mnist.npz, each with arrays X and y, and words.npy and tokens.npy from vectors.py.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import speed_library as library
import zarr
from grow import grow
from measure import LARGESCALE, measure

import largescale as ls

PEERS = [sys.executable, Path(__file__).with_name("speed_peers.py")]
POISSON = "pynndescent + Poisson"


def _fashion(data, work):
    if not (folder := work / "fashion").exists():
        X, truth = library.load(data, "fashion")
        zarr.create_array(folder / "rows.zarr", data=X, chunks=(8192, X.shape[1]))
        np.save(folder / "labels.npy", library.few_labels(truth))
        np.save(folder / "truth.npy", truth)
    return folder


def _label(folder, how, **options):
    """One whole process that labels a folder's rows. Returns its measurements and its accuracy."""
    shutil.rmtree(folder / "run", ignore_errors=True)
    command = [*PEERS, how, "rows.zarr", "labels.npy", "out.npy"]
    if how not in ("poisson", "spreading"):
        files = ["rows.zarr", "--labels", "labels.npy", "--out", "run", "--predictions", "out.npy"]
        command = [*LARGESCALE, "fit", *files, "--model", how, "--quiet"]
    return measure(command, cwd=folder, **options), (
        np.load(folder / "out.npy") == np.load(folder / "truth.npy")
    ).mean()


def fit(data, work):
    folder, models = _fashion(data, work), ("ssgrelsr", "ssglrelsr", "semisupervisedclassifier")
    runs = [{how: _label(folder, how) for how in (*models, "poisson")} for _ in range(4)]
    best = {how: min((run[how] for run in runs), key=lambda result: result[0].seconds) for how in runs[0]}
    best["spreading"] = _label(folder, "spreading")
    for model, peer in [*((model, "poisson") for model in models), (models[-1], "spreading")]:
        (ours, accuracy), (theirs, their_accuracy) = best[model], best[peer]
        name = POISSON if peer == "poisson" else "LabelSpreading"
        yield (
            f"`fit --model {model}`, Fashion-MNIST",
            ours.seconds,
            name,
            theirs.seconds,
            f"accuracy {accuracy:.1%} and {their_accuracy:.1%}",
        )


def fit_words(data, work):
    """The classes are 20 k-means clusters, with 10 labels each."""
    from sklearn.cluster import KMeans

    X, folder = np.load(data / "words.npy"), work / "words"
    truth = KMeans(20, n_init=1, max_iter=20, random_state=0).fit_predict(X)
    zarr.create_array(folder / "rows.zarr", data=X, chunks=(8192, X.shape[1]), compressors=None)
    np.save(folder / "labels.npy", library.few_labels(truth))
    np.save(folder / "truth.npy", truth)
    (ours, accuracy), (theirs, their_accuracy) = (
        min((_label(folder, how) for _ in range(2)), key=lambda result: result[0].seconds)
        for how in ("semisupervisedclassifier", "poisson")
    )
    yield (
        "`fit`, the word table",
        ours.seconds,
        POISSON,
        theirs.seconds,
        f"accuracy {accuracy:.1%} and {their_accuracy:.1%}",
    )


def first_fit(data, work):
    cold = {"env": {**os.environ, "NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=work)}}
    ours, theirs = (
        _label(_fashion(data, work), how, **cold)[0] for how in ("semisupervisedclassifier", "poisson")
    )
    yield "first `fit`, nothing compiled yet", ours.seconds, POISSON, theirs.seconds, ""


def large_graph(data, work, job="out_of_core_light"):
    """We ask for the recall that the peer reached, under a limit of its peak memory."""
    X, folder = np.load(data / "tokens.npy"), work / job
    zarr.create_array(folder / "rows.zarr", data=X, chunks=(8192, X.shape[1]), compressors=None)
    sample, recall = library.recall_judge(X)
    theirs = measure([*PEERS, job, "rows.zarr", job, "out.npy"], watch=folder / job, cwd=folder)
    target = round(recall(np.load(folder / "out.npy")[sample]), 3)
    shutil.rmtree(folder / job)
    command = [
        "graph",
        "rows.zarr",
        "--out",
        job,
        "--memory",
        theirs.peak_memory,
        "--recall",
        target,
        "--quiet",
    ]
    ours = measure([*LARGESCALE, *command], watch=folder / job, cwd=folder)
    recalls = [
        recall(lists[sample]) for lists in (ls.load(folder / job).indices, np.load(folder / "out.npy"))
    ]
    sizes = [
        f"{getattr(ours, name) / 1e9:.1f} and {getattr(theirs, name) / 1e9:.1f} GB"
        for name in ("peak_memory", "peak_disk")
    ]
    note = f"recall {recalls[0]:.3f} and {recalls[1]:.3f}; memory {sizes[0]}; scratch {sizes[1]}"
    yield (
        f"`graph --recall {target}`, {len(X):,} token vectors from zarr",
        ours.seconds,
        f"pynndescent {job}",
        theirs.seconds,
        note,
    )


def large_graph_at_high_recall(data, work):
    return large_graph(data, work, "out_of_core")


def draw_growth(data, work, picture):
    import matplotlib.pyplot as plt

    sizes, lines = (
        [3000, 30_000, 300_000],
        {"semisupervisedclassifier": "largescale", "poisson": POISSON, "spreading": "LabelSpreading"},
    )
    results = {how: [] for how in lines}
    for size in sizes:
        grow("images", data / "fashion.npz", size, folder := work / f"grown-{size}")
        for how in lines:
            if how != "spreading" or size <= 30_000:
                results[how].append((run := _label(folder, how))[0])
                print(
                    f"{size:,} rows, {lines[how]}: {run[0].seconds:.1f} s, {run[0].peak_memory / 1e9:.2f} GB, {run[1]:.1%}",
                    flush=True,
                )
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    for how, runs in results.items():
        left.loglog(sizes[: len(runs)], [run.seconds for run in runs], "o-", label=lines[how])
        right.loglog(sizes[: len(runs)], [run.peak_memory / 1e9 for run in runs], "o-")
    left.set(xlabel="rows (grown Fashion-MNIST)", ylabel="whole process, seconds")
    right.set(xlabel="rows (grown Fashion-MNIST)", ylabel="peak memory, GB")
    left.legend(frameon=False)
    figure.savefig(picture, dpi=100)


ROWS = [
    large_graph, large_graph_at_high_recall, fit, fit_words, first_fit, library.s_step, library.multi_class_cg, library.least_squares,
    library.retargeting, library.prediction, library.small_jobs, library.other_shapes, library.sparse_rows, library.machine_rates,
]  # fmt: skip

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=[*(row.__name__ for row in ROWS), "growth"])
    parser.add_argument("--picture", default="growth.png")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        print("| Work | Ours | Peer | Its time | Ratio | Ours and the peer's |\n|---|---|---|---|---|---|")
        for row in ROWS:
            if not arguments.only or row.__name__ in arguments.only:
                for name, ours, peer, theirs, note in row(arguments.data, Path(temporary)):
                    print(
                        f"| {name} | {ours:.3g} s | {peer} | {theirs:.3g} s | {theirs / ours:.2f} | {note} |",
                        flush=True,
                    )
        if not arguments.only or "growth" in arguments.only:
            draw_growth(arguments.data, Path(temporary), arguments.picture)
