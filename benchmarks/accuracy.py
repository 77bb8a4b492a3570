"""Measure the default model's accuracy against its peers. See docs/default-model.md.

python benchmarks/accuracy.py DATA panel second wrong unseen mnist
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from accuracy_peers import PEERS, SUPERVISED, Peers
from accuracy_sets import PANEL, PANEL_ROWS, REGIMES, SECOND_PANEL, load, reveal

import largescale as ls


def fitted(X, labels, seed):
    with warnings.catch_warnings(action="ignore", category=ls.GraphWarning):
        return ls.SemiSupervisedClassifier(random_state=seed).fit(X, labels)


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
    _, low, high = model.estimated_accuracy_
    return {
        "ours": 100 * right.mean(),
        "calibration": calibration_error(model.label_distributions_[hidden], right),
        "covered": low <= right.mean() <= high,
    }


def print_row(*cells):
    print(
        "|", " | ".join(cell if isinstance(cell, str) else f"{cell:.1f}" for cell in cells), "|", flush=True
    )


def compare(names, options):
    print_row("Set", "Labels", "largescale", "Best peer", "Its accuracy", "Better supervised peer")
    cells = []
    for name in options.sets or names:
        X, truth = load(name, options.data)
        peers = Peers(X, truth, options.cache)
        for regime in REGIMES:
            draws = [reveal(truth, regime, seed) for seed in range(options.seeds)]
            # A random draw from very uneven classes can hold only one, and nobody can learn from that.
            trials = [
                trial(X, truth, labels, seed) | peers.scores(labels)
                for seed, labels in enumerate(draws)
                if np.ptp(labels[labels >= 0])
            ]
            cell = {key: np.mean([one[key] for one in trials]) for key in trials[0]}
            best = max(PEERS, key=cell.get)
            cell |= {"best": cell[best], "supervised": max(cell[peer] for peer in SUPERVISED)}
            print_row(name, regime, cell["ours"], best, cell["best"], cell["supervised"])
            cells.append(cell | {"few": regime == REGIMES[0]})
    column = {key: np.array([cell[key] for cell in cells]) for key in cells[0]}
    ours = column["ours"]
    print(f"error ratio to the best peer of each cell: {error_ratio(ours, column['best']):.3f}")
    print(
        f"error ratio to the best single peer: {max(error_ratio(ours, column[peer]) for peer in PEERS):.3f}"
    )
    print(f"worst loss to the better supervised peer: {(column['supervised'] - ours).max():.1f} points")
    print(f"cells that lose over 2 points: {(column['supervised'] - ours > 2).sum()} of {len(cells)}")
    print(f"calibration error from 10 labels per class: {column['calibration'][~column['few']].mean():.3f}")
    print(f"90% intervals that cover the accuracy: {100 * column['covered'].mean():.0f}%")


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
        best = max(PEERS, key=clean.get)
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


STUDIES = {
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
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cache", default=Path(tempfile.gettempdir()) / "largescale-peers")
    options = parser.parse_args()
    for study in options.studies:
        print(f"\n{study}")
        STUDIES[study](options)


if __name__ == "__main__":
    main()
