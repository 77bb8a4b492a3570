"""Measure the advice about labels: which rows to label next, and which labels to doubt.

python benchmarks/accuracy_suggest.py DATA
"""

import argparse
import tempfile
import warnings

import numpy as np
from accuracy import error_ratio, fitted, percent_right, print_row
from accuracy_peers import Peers
from accuracy_sets import USERS_PANEL, USERS_TABLES, load, load_users, reveal
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression

import largescale as ls

ROUNDS, BATCH = 5, 50


def our_loop(X, truth, seed):
    """The model after the rounds, its labels, and the number of classes in the first round."""
    labels, source, found = np.full(len(X), -1), ls.knn_graph(X, random_state=seed), []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(ROUNDS):
            rows = ls.suggest(source, BATCH, random_state=seed).rows
            labels[rows] = truth[rows]
            found.append(len(np.unique(labels[labels >= 0])))
            source = fitted(X, labels, seed, work_dir=folder) if found[-1] > 1 else source
    return source, labels, found[0]


def margin_sampling(X, truth, seed):
    """The usual active learner after each round: it starts from k-means, then takes the smallest margins."""
    rows = np.unique(KMeans(BATCH, n_init=1, random_state=seed).fit_transform(X).argmin(axis=0))
    while True:
        model = LogisticRegression(C=10, max_iter=300).fit(X[rows], truth[rows])
        yield model
        margins = np.ptp(np.sort(model.predict_proba(X), axis=1)[:, -2:], axis=1)
        margins[rows] = np.inf
        rows = np.r_[rows, np.argsort(margins)[:BATCH]]


def loop(name, folder, seed, standardise):
    X, truth = load_users(name, folder)
    test, pool = np.split(np.random.default_rng(seed).permutation(len(X)), [len(X) // 4])
    model, labels, n_found = our_loop(X[pool], truth[pool], seed)
    features = Peers(X, truth, "", True, standardise).X
    learner = margin_sampling(features[pool], truth[pool], seed)
    theirs = [100 * next(learner).score(features[test], truth[test]) for _ in range(2 * ROUNDS)]
    right, (estimate, low, high) = (
        percent_right(model, truth[pool], labels),
        100 * np.array(model.estimated_accuracy_),
    )
    ours = 100 * model.score(X[test], truth[test])
    return (
        ours,
        theirs[ROUNDS - 1],
        theirs[-1],
        n_found,
        estimate - right,
        abs(estimate - right),
        100 * (low <= right <= high),
    )


def flipped_among_suspects(X, truth, seed):
    labels = reveal(truth, "50/class", seed, wrong=0.1)
    flipped = (labels != truth)[labels >= 0]
    return 100 * flipped[np.argsort(-fitted(X, labels, seed).label_doubt_)[:50]].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder of NAME.npz files that hold X and y")
    parser.add_argument("--sets", nargs="+", default=USERS_PANEL)
    parser.add_argument("--tables", action="store_true", help="standardise the peer's columns in every set")
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print_row(
        "Set",
        "Ours at 250",
        "Peer at 250",
        "Peer at 500",
        "Classes in 50",
        "Estimate's bias",
        "Its distance",
        "Covered",
    )
    scores = []
    for name in options.sets:
        standardise = options.tables or name in USERS_TABLES
        scores.append(
            np.mean([loop(name, options.data, seed, standardise) for seed in range(options.seeds)], axis=0)
        )
        print_row(name, *scores[-1])
    ours, same, twice, _, _, distance, covered = np.transpose(scores)
    print(f"our error at 250 labels over the peer's at 500: {error_ratio(ours, twice):.3f}")
    print(f"worst loss to the peer at 250: {(same - ours).max():.1f} points")
    print(f"the estimate is {distance.mean():.1f} points off, and its interval covers {covered.mean():.0f}%")
    found = [flipped_among_suspects(*load("mnist", options.data), seed) for seed in range(options.seeds)]
    print(f"flipped labels among the 50 most suspect of 500 on MNIST: {np.mean(found):.0f}%")


if __name__ == "__main__":
    main()
