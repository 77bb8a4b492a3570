"""What the order of columns and wild cells cost the papers' models, in points on the other rows.

python benchmarks/accuracy_robust.py DATA [ROWS]
"""

import sys
import warnings

import numpy as np
from accuracy_sets import PANEL_ROWS, load, reveal

import largescale as ls

FAMILY = [ls.LSR, ls.DLSR, ls.ReLSR, ls.SSGReLSR, ls.SSGLReLSR]
MODELS = [model() for model in (*FAMILY, ls.GLR, ls.WGLR, ls.WFLR)]
MODELS += [model(kernel="rbf", n_components=300) for model in FAMILY[2:]]
MODELS += [model(kernel="graph") for model in FAMILY[3:]]


def variants(X, labels, rng):
    """The rows as they are, reordered, and with ±1e9 in an unlabelled row, a labelled one, and five of each."""
    yield X
    yield X[:, rng.permutation(X.shape[1])]
    hidden, shown = np.flatnonzero(labels < 0), np.flatnonzero(labels >= 0)
    for rows in (hidden[:1], shown[:1], np.r_[hidden[:5], shown[:5]]):
        spoilt = X.astype(np.float64)
        spoilt[rows, rng.integers(X.shape[1], size=len(rows))] = rng.choice([-1e9, 1e9], len(rows))
        yield spoilt


if __name__ == "__main__":
    warnings.simplefilter("ignore", ls.GraphWarning)
    print("| Set | Model | Clean | Reordered | Unlabelled cell | Labelled cell | Ten cells |")
    for name in ("letter", "satellite"):
        X, truth = load(name, sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else PANEL_ROWS)
        labels = reveal(truth, "10/class", 0)
        others = np.flatnonzero(labels < 0)[5:]
        for model in MODELS:
            clean, *rest = (
                100 * (model.fit(rows, labels).transduction_ == truth)[others].mean()
                for rows in variants(X, labels, np.random.default_rng(0))
            )
            print(
                f"| {name} | `{model}` | {clean:.1f} | {' | '.join(f'{x - clean:+.1f}' for x in rest)} |",
                flush=True,
            )
