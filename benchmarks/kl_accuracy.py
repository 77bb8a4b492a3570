"""Print the accuracy of the six residual classifiers and their peers on damaged images, as Markdown.

python benchmarks/kl_accuracy.py DATA_FOLDER [--sets orl mnist relit] [--methods WGLR WFLR]
"""

import argparse
from functools import partial
from pathlib import Path

import kl_data
import kl_peers
import numpy as np

import largescale as ls

OURS = ("GLR", "COLR", "FLR", "WGLR", "WCOLR", "WFLR")
PEERS = ("Nearest neighbour", "Huber regression", "Maximum correntropy", "Sparse representation")


def damaged(images, covers, noises):
    """The test rows by name of damage. `covers` are (share, photograph) and `noises` are shares."""
    rng = np.random.default_rng(0)
    rows = {"clean": images.test}
    for share, name in covers:
        photograph = kl_data.bundled_photograph(name)
        rows[f"{share:.0%} {name}"] = kl_data.cover(images.test, images.shape, share, rng, photograph)
    return rows | {f"{share:.0%} random": kl_data.scramble(images.test, share, rng) for share in noises}


def load(name, folder):
    if name == "mnist":
        images = kl_data.mnist(folder)
        return images, damaged(images, [(0.15, "china")], [0.3, 0.6])
    images = kl_data.orl(folder) if name == "orl" else kl_data.relit()
    return images, damaged(images, [(0.3, "china"), (0.5, "china"), (0.5, "flower")], [0.8])


def predictor(method, images):
    train = images.train, images.train_labels
    if method in OURS:
        return getattr(ls, method)(random_state=0).fit(*train).predict
    # The two regressions get the penalty that ours chooses for these rows.
    alpha = ls.GLR(random_state=0).fit(*train).alpha_
    peers = (
        kl_peers.nearest_neighbour,
        partial(kl_peers.huber, alpha=alpha),
        partial(kl_peers.correntropy, alpha=alpha),
        kl_peers.sparse_representation,
    )
    return partial(peers[PEERS.index(method)], *train)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds orl_112x92.npz and mnist.npz")
    parser.add_argument("--sets", nargs="+", choices=("orl", "mnist", "relit"), default=("orl", "mnist"))
    parser.add_argument("--methods", nargs="+", choices=OURS + PEERS, default=OURS + PEERS)
    options = parser.parse_args()
    for name in options.sets:
        images, queries = load(name, options.folder)
        print(f"\n| {name} | {' | '.join(queries)} | mean |\n|---|{'--:|' * (len(queries) + 1)}")
        for method in options.methods:
            predict = predictor(method, images)
            scores = [100 * np.mean(predict(rows) == images.test_labels) for rows in queries.values()]
            cells = " | ".join(f"{score:.1f}" for score in [*scores, np.mean(scores)])
            print(f"| {f'`{method}`' if method in OURS else method} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
