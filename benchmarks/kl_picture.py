"""Draw queries, their weights and their reconstructions, from the digits that come with scikit-learn.

python benchmarks/kl_picture.py docs/images/kl-weights.png
"""

import sys

import kl_data
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import largescale as ls

SHAPE = (32, 32)


def main(path):
    digits = load_digits()
    X = np.array([kl_data.resize(16 * image, SHAPE).ravel() for image in digits.images])
    model = ls.WGLR(random_state=0).fit(X[:1500], digits.target[:1500])
    rng, clean = np.random.default_rng(0), X[1500:1508]
    covered = kl_data.cover(clean[:4], SHAPE, 0.2, rng, kl_data.bundled_photograph("china"))
    queries = np.vstack([covered, kl_data.scramble(clean[4:], 0.5, rng)])
    found = model.explain(queries)
    rows = {
        "original": clean,
        "query": queries,
        "weights": found.weights,
        "reconstruction": found.reconstruction,
    }
    figure, grid = plt.subplots(4, 8, figsize=(8, 4.3), layout="constrained")
    for axes, (name, images) in zip(grid, rows.items(), strict=True):
        axes[0].set_ylabel(name, fontsize=9)
        for axis, image in zip(axes, images, strict=True):
            colours = {"cmap": "viridis"} if name == "weights" else {"cmap": "gray", "vmax": 255}
            axis.imshow(image.reshape(SHAPE), vmin=0, interpolation="nearest", **colours)
            axis.set(xticks=[], yticks=[])
    for axis, truth in zip(grid[0], digits.target[1500:], strict=False):
        axis.set_title(f"a {truth}", fontsize=9)
    for axis, label in zip(grid[-1], model.predict(queries), strict=True):
        axis.set_xlabel(f"read as {label}", fontsize=9)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(sys.argv[1])
