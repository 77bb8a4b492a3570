"""The retargeted family's accuracy on the hidden rows: python benchmarks/accuracy_linear.py DATA [options]

The first column is ReLSR with the same kernel (linear, for kernel="graph") at the alpha that does best on the
hidden rows themselves, which no user could choose.
"""

import argparse
import tempfile
import warnings

import numpy as np
from accuracy_sets import PANEL, PANEL_ROWS, REGIMES, load, reveal

import largescale as ls

ALPHAS = [1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]
FIRST_SEED = 100


def at_best_alpha(X, truth, draws, kernel):
    # The features depend on neither the labels nor alpha, so they are made once.
    features = ls.LSR(1.0, kernel=kernel).fit(X, draws[0][0])._fitted.predictor.features(X)

    def right(alpha, y):
        model = ls.ReLSR(alpha, rescale=False, tol=1e-2).fit(features[y >= 0], y[y >= 0])
        return (model.classes_[(features @ model.coef_.T + model.intercept_).argmax(axis=1)] == truth)[
            y < 0
        ].mean()

    return [max(np.mean([right(alpha, y) for y in some]) for alpha in ALPHAS) for some in draws]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--sets", nargs="+", default=PANEL)
    parser.add_argument("--regimes", nargs="+", choices=REGIMES, default=["10/class"])
    parser.add_argument("--kernel", choices=["linear", "rbf", "graph"], default="linear")
    parser.add_argument("--models", nargs="+", default=["ReLSR", "SSGReLSR", "SSGLReLSR"])
    parser.add_argument("--rows", type=int, default=PANEL_ROWS)
    parser.add_argument("--draws", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ls.GraphWarning)
    names = [name for name in options.models if options.kernel != "graph" or name.startswith("SSG")]
    print(f"| Set | Labels | `ReLSR` at its best | {' | '.join(f'`{name}`' for name in names)} |")
    for name in options.sets:
        X, truth = load(name, options.folder, options.rows)
        draws = [
            [reveal(truth, regime, FIRST_SEED + i) for i in range(options.draws)]
            for regime in options.regimes
        ]
        best = at_best_alpha(X, truth, draws, "rbf" if options.kernel == "rbf" else "linear")
        with tempfile.TemporaryDirectory() as work:
            models = [getattr(ls, model)(kernel=options.kernel, work_dir=work) for model in names]
            for regime, some, first in zip(options.regimes, draws, best, strict=True):
                scores = [
                    np.mean([(model.fit(X, y).transduction_ == truth)[y < 0].mean() for y in some])
                    for model in models
                ]
                print(
                    f"| {name} | {regime} | {' | '.join(f'{100 * s:.1f}' for s in [first, *scores])} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
