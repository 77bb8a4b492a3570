"""Measure how the default model treats rows that are unlike its labels. See docs/novelty.md.

python benchmarks/novelty.py DATA unknown batches
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from accuracy import fitted, print_row
from accuracy_sets import load_users
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

SETS = ["mnist", "fashion", "banking77_minilm", "agnews_minilm", "cbmc_citeseq", "clinc_oos_minilm"]


def labels_among(truth, allowed, n, rng):
    labels, rows = np.full(len(truth), -1), rng.permutation(np.flatnonzero(allowed))[:n]
    labels[rows] = truth[rows]
    return labels


def is_too_high(model, truth, labels):
    return 100 * (model.estimated_accuracy_[1] > (model.transduction_ == truth)[labels < 0].mean())


def unknown(options):
    """A fifth of the classes have no label."""
    print_row(
        "Set", "AUROC, %", "Theirs at 0.9 or more", "Theirs flagged", "Others flagged", "Interval too high"
    )
    means = []
    for name in options.sets or SETS:
        (X, truth), scores = load_users(name, options.data), []
        for seed in range(options.seeds):
            rng, c = np.random.default_rng(100 + seed), truth.max() + 1
            new = np.isin(truth, rng.choice(c, max(round(c / 5), 1), replace=False))
            model = fitted(X, labels := labels_among(truth, ~new, max(300, 10 * c), rng), seed)
            shares = (
                (model.confidence_[new] >= 0.9).mean(),
                model.unreached_[new].mean(),
                model.unreached_[~new].mean(),
            )
            area = roc_auc_score(new[labels < 0], model.novelty_[labels < 0])
            scores.append([100 * area, *(100 * share for share in shares), is_too_high(model, truth, labels)])
        means.append(np.mean(scores, axis=0))
        print_row(name, *means[-1])
    print_row("mean", *np.mean(means, axis=0))


def shifted_cells(folder, rng):
    """Half the cells get a factor for each gene, as from another laboratory."""
    X, truth = load_users("cbmc_citeseq", folder)
    X, later = X.astype(np.float64), rng.random(len(X)) < 0.5
    X[later] = np.log1p(np.expm1(20 * X[later]) * np.exp(rng.normal(size=X.shape[1]))) / 20
    return PCA(50, random_state=0).fit_transform(normalize(X)), truth, later, 400


def drifting_sensors(folder, _):
    with np.load(Path(folder) / "gas_drift.npz") as stored:
        return stored["X"], stored["y"].astype(int), stored["batch"] > np.median(stored["batch"]), 300


def batches(options):
    """Labels in one batch only: the other's accuracy, beside that of fitting the first and predicting it."""
    print_row("Set", "Fitted together", "Predicted", "Flagged", "Flagged by predict", "Interval too high")
    for make in shifted_cells, drifting_sensors:
        scores = []
        for seed in range(options.seeds):
            X, truth, later, n = make(options.data, rng := np.random.default_rng(seed))
            labels = labels_among(truth, ~later, n, rng)
            model, alone = fitted(X, labels, seed), fitted(X[~later], labels[~later], seed)
            shares = [(model.transduction_ == truth)[later].mean(), alone.score(X[later], truth[later])]
            shares += [model.unreached_[later].mean(), (alone.predict_novelty(X[later]) > 0.5).mean()]
            scores.append([*(100 * share for share in shares), is_too_high(model, truth, labels)])
        print_row(make.__name__, *np.mean(scores, axis=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder of NAME.npz files that hold X and y")
    parser.add_argument("studies", nargs="+", choices=["unknown", "batches"])
    parser.add_argument("--sets", nargs="+", help="only these data sets")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for study in options.studies:
        {"unknown": unknown, "batches": batches}[study](options)


if __name__ == "__main__":
    main()
