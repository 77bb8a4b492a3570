"""Measure the default model's accuracy against its peers. See docs/default-model.md.

python benchmarks/accuracy.py DATA users panel second wrong unseen mnist merged cora wild
"""

import argparse
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from accuracy_peers import SUPERVISED, Peers
from accuracy_sets import (
    PANEL,
    PANEL_ROWS,
    REGIMES,
    SECOND_PANEL,
    USERS_PANEL,
    USERS_REGIMES,
    USERS_TABLES,
    load,
    load_users,
    reveal,
)
from scipy import sparse

import largescale as ls


def fitted(X, labels, seed, **settings):
    with warnings.catch_warnings(action="ignore", category=ls.GraphWarning):
        return ls.SemiSupervisedClassifier(random_state=seed, **settings).fit(X, labels)


def percent_right(model, truth, labels):
    return 100 * (model.transduction_ == truth)[labels < 0].mean()


def calibration_error(probabilities, right):
    """The gap between confidence and accuracy, averaged over 15 bins of confidence."""
    confidence = probabilities.max(axis=1)
    bins = np.minimum((15 * confidence).astype(int), 14)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


def error_ratio(ours, theirs):
    return np.exp(np.mean(np.log(np.maximum(100 - ours, 0.5) / np.maximum(100 - theirs, 0.5))))


def trial(X, truth, labels, seed):
    model, hidden = fitted(X, labels, seed), labels < 0
    right = (model.transduction_ == truth)[hidden]
    estimate, low, high = model.estimated_accuracy_
    return {
        "ours": 100 * right.mean(),
        "calibration": calibration_error(model.label_distributions_[hidden], right),
        "covered": low <= right.mean() <= high,
        "bias": 100 * (estimate - right.mean()),
        "width": 100 * (high - low),
        "flagged": 100 * model.unreached_.mean(),
    }


def print_row(*cells):
    print(
        "|", " | ".join(cell if isinstance(cell, str) else f"{cell:.1f}" for cell in cells), "|", flush=True
    )


def compare(names, options, users=False):
    print_row("Set", "Labels", "largescale", "Best peer", "Its accuracy", "Better supervised peer")
    cells, regimes = [], USERS_REGIMES if users else REGIMES
    for name in options.sets or names:
        X, truth = (load_users if users else load)(name, options.data)
        peers = Peers(X, truth, options.cache, users, name in USERS_TABLES or options.tables)
        for regime in regimes:
            draws = [reveal(truth, regime, seed) for seed in range(options.seeds)]
            # A random draw from very uneven classes can hold only one, and nobody can learn from that.
            trials = [
                trial(X, truth, labels, seed) | peers.scores(labels)
                for seed, labels in enumerate(draws)
                if np.ptp(labels[labels >= 0])
            ]
            cell = {key: np.mean([one[key] for one in trials]) for key in trials[0]}
            best = max(peers.names, key=cell.get)
            cell |= {"best": cell[best], "supervised": max(cell.get(peer, 0) for peer in SUPERVISED)}
            print_row(name, regime, cell["ours"], best, cell["best"], cell["supervised"])
            cells.append(cell | {"few": regime == regimes[0], "random": "/" not in regime})
    column = {key: np.array([cell[key] for cell in cells]) for key in cells[0]}
    ours = column["ours"]
    print(f"error ratio to the best peer of each cell: {error_ratio(ours, column['best']):.3f}")
    print(
        f"error ratio to the best single peer: {max(error_ratio(ours, column[peer]) for peer in peers.names):.3f}"
    )
    print(f"worst loss to the better supervised peer: {(column['supervised'] - ours).max():.1f} points")
    print(f"cells that lose over 2 points: {(column['supervised'] - ours > 2).sum()} of {len(cells)}")
    print(f"calibration error from 10 labels per class: {column['calibration'][~column['few']].mean():.3f}")
    print(f"90% intervals that cover the accuracy: {100 * column['covered'].mean():.0f}%")
    bias, width = (column[key][column["random"]].mean() for key in ("bias", "width"))
    print(f"on random labels, the estimate's bias: {bias:+.1f} points; its interval's width: {width:.1f}")
    print(
        f"rows flagged as unreached: {column['flagged'].mean():.1f}%, at most {column['flagged'].max():.1f}%"
    )


def wrong(options):
    """Points lost when 10% of the labels are wrong, beside the peer that is best on the right labels."""
    print_row("Set", "largescale", "Loses", "Best peer", "Its accuracy", "Loses")
    losses = []
    for name in options.sets or PANEL:
        X, truth = load(name, options.data)
        peers, scores = Peers(X, truth, options.cache), []
        for share in 0, 0.1:
            draws = [reveal(truth, "10/class", seed, share) for seed in range(options.seeds)]
            trials = [
                trial(X, truth, labels, seed) | peers.scores(labels) for seed, labels in enumerate(draws)
            ]
            scores.append({key: np.mean([one[key] for one in trials]) for key in trials[0]})
        clean, noisy = scores
        best = max(peers.names, key=clean.get)
        losses.append([clean[key] - noisy[key] for key in ("ours", best)])
        print_row(name, noisy["ours"], losses[-1][0], best, noisy[best], losses[-1][1])
    print("mean loss: {:.1f} points, and {:.1f} for the best peer".format(*np.mean(losses, axis=0)))


def unseen(options):
    """Fit on four fifths of the rows, and predict the others."""
    print_row("Set", "Training rows", "Unseen rows")
    for name in options.sets or PANEL + SECOND_PANEL:
        X, truth = load(name, options.data, PANEL_ROWS * 5 // 4)
        scores = []
        for seed in range(options.seeds):
            new = np.arange(len(truth)) % 5 == seed % 5
            labels = reveal(truth[~new], "10/class", seed)
            model = fitted(X[~new], labels, seed)
            scores.append([percent_right(model, truth[~new], labels), 100 * model.score(X[new], truth[new])])
        print_row(name, *np.mean(scores, axis=0))


def mnist(options):
    """All 70,000 rows, over 10 draws of the labels."""
    X, truth = load("mnist", options.data, None)
    for regime in "1/class", "10/class":
        draws = [reveal(truth, regime, seed) for seed in range(10)]
        scores = [percent_right(fitted(X, labels, 0), truth, labels) for labels in draws]
        print(
            f"{regime}: mean {np.mean(scores):.1f}, from {min(scores):.1f} to {max(scores):.1f}", flush=True
        )


def merged(options):
    """What a small top level loses against no merging at all, across several patches."""
    print_row("Set", "Groups", "Merged", "Every row")
    for name, groups in ("mnist", 70_000 // 30), ("letter", 20_000 // 10):
        X, truth = load(name, options.data, None)
        draws, scores = [reveal(truth, "10/class", seed) for seed in range(options.seeds)], []
        for most in groups, len(X):
            with mock.patch("largescale.default.passes.UNMERGED_ROWS", len(X)):
                models = (fitted(X, labels, 0, max_anchors=most, patch_rows=len(X) // 3) for labels in draws)
                scores.append(
                    np.mean(
                        [
                            percent_right(model, truth, labels)
                            for model, labels in zip(models, draws, strict=True)
                        ]
                    )
                )
        print_row(name, str(groups), *scores)


def cora(options):
    """20 labels per class, with and without the citation graph."""
    with np.load(Path(options.data) / "cora.npz") as stored:
        X, truth, edges = stored["X"], stored["y"].astype(np.int32), stored["edges"].reshape(-1, 2)
    graph = sparse.coo_array((np.ones(len(edges)), edges.T), (len(X), len(X)))
    draws = [reveal(truth, "20/class", seed) for seed in range(10)]
    for title, rows, given in ("words", X, None), ("citations", None, graph), ("both", X, graph):
        print_row(
            title,
            np.mean([percent_right(fitted(rows, labels, 0, graph=given), truth, labels) for labels in draws]),
        )


def wild(options):
    """The change in accuracy from reordering the columns, and from one cell of 1e9 in three places."""
    print_row("Set", "Clean", "Reordered", "Unlabelled row", "Labelled row")
    for name in options.sets or ["wine", "letter", "satellite", "htru2", "agnews_minilm"]:
        X, truth = load(name, options.data, 6000)
        scores = []
        for seed in range(options.seeds):
            labels = reveal(truth, "10/class", seed)
            inputs = [
                X.astype(float),
                X[:, np.argsort(-X.std(axis=0, dtype=float))],
                X.astype(float),
                X.astype(float),
            ]
            (
                inputs[2][np.flatnonzero(labels < 0)[seed], seed],
                inputs[3][np.flatnonzero(labels >= 0)[seed], seed],
            ) = 1e9, -1e9
            scores.append([percent_right(fitted(rows, labels, 0), truth, labels) for rows in inputs])
        print_row(name, *np.mean(scores, axis=0))


STUDIES = {
    "users": lambda options: compare(USERS_PANEL, options, users=True),
    "merged": merged,
    "cora": cora,
    "wild": wild,
    "panel": lambda options: compare(PANEL, options),
    "second": lambda options: compare(SECOND_PANEL, options),
    "wrong": wrong,
    "unseen": unseen,
    "mnist": mnist,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder of NAME.npz files that hold X and y")
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--sets", nargs="+", help="only these data sets")
    parser.add_argument("--tables", action="store_true", help="standardise the peers' columns in every set")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", default=Path(tempfile.gettempdir()) / "largescale-peers")
    options = parser.parse_args()
    for study in options.studies:
        print(f"\n{study}")
        STUDIES[study](options)


if __name__ == "__main__":
    main()
