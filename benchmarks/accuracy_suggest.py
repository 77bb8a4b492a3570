"""Measure the advice about labels: which rows to label next, and which labels to doubt.

python benchmarks/accuracy_suggest.py DATA
"""

import argparse

import numpy as np
from accuracy import error_ratio, fitted, percent_right, print_row
from accuracy_sets import PANEL, load, reveal

import largescale as ls

ROUNDS = 5


def chosen_and_random(X, truth, seed):
    """From 2 labels per class, the accuracy after five rounds of as many more, chosen or at random."""
    start = reveal(truth, "2/class", seed)
    batch, labels, random = np.count_nonzero(start >= 0), start.copy(), start.copy()
    model = fitted(X, labels, seed)
    for _ in range(ROUNDS):
        rows = ls.suggest(model, batch, random_state=seed)["row"]
        labels[rows] = truth[rows]
        model = fitted(X, labels, seed)
    rows = np.random.default_rng([seed, 1]).choice(np.flatnonzero(start < 0), ROUNDS * batch, replace=False)
    random[rows] = truth[rows]
    return percent_right(model, truth, labels), percent_right(fitted(X, random, seed), truth, random)


def flipped_among_suspects(X, truth, seed):
    labels = reveal(truth, "50/class", seed, wrong=0.1)
    flipped = (labels != truth)[labels >= 0]
    return 100 * flipped[np.argsort(-fitted(X, labels, seed).label_doubt_)[:50]].mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder of NAME.npz files that hold X and y")
    parser.add_argument("--sets", nargs="+", default=PANEL)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    found = [flipped_among_suspects(*load("mnist", options.data), seed) for seed in range(3)]
    print(f"flipped labels among the 50 most suspect of 500 on MNIST: {np.mean(found):.0f}%")
    print_row("Set", "Chosen", "Random")
    scores = []
    for name in options.sets:
        X, truth = load(name, options.data)
        scores.append(np.mean([chosen_and_random(X, truth, seed) for seed in range(options.seeds)], axis=0))
        print_row(name, *scores[-1])
    print(f"error ratio of chosen to random labels: {error_ratio(*np.transpose(scores)):.2f}")


if __name__ == "__main__":
    main()
