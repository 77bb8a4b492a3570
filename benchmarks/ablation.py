"""Switch off each part of the default model in turn. See docs/default-model.md.

python benchmarks/ablation.py DATA NAME ...
"""

import argparse
from contextlib import nullcontext
from unittest import mock

import numpy as np
from accuracy import error_ratio, fitted, percent_right, print_row
from accuracy_sets import load_users, reveal

from largescale.default import experts, fit
from largescale.default.class_prior import FIRM, ClassPrior
from largescale.default.stacking import Stack

REGIMES = ["3/class", "10/class", "100"]


def without(expert):
    """A weight that starts at zero, on evidence that held-out labels never see, stays there."""
    usual_weights, fit_stack = fit.usual_weights, fit.fit_stack

    def usual(asked, *others):
        return usual_weights(asked, *others) * (np.array(asked) != expert)

    def stack(evidence, codes, shares, start, **options):
        return fit_stack(evidence * (start > 0)[:, None, None], codes, shares, start, **options)

    return mock.patch.multiple(fit, usual_weights=usual, fit_stack=stack)


def even_shares(_, labels):
    return ClassPrior(np.full(labels.n_classes, 1 / labels.n_classes), FIRM, labels.shares)


def plain_metric(_, gram):
    return np.eye(len(gram), dtype=np.float32)[:, :48].copy()


def switches():
    yield "nothing", nullcontext()
    for name in "HARMONIC", "CUT", "QUADRATIC", "LINEAR", "KERNEL_RIDGE", "RIDGE", "FOREST":
        yield getattr(experts, name), without(getattr(experts, name))
    yield "the learned metric", mock.patch.object(experts.ClassMoments, "metric", plain_metric)
    yield (
        "stacking",
        mock.patch.object(fit, "fit_stack", lambda *given, **_: Stack(given[3], 0.01, np.zeros(1))),
    )
    with mock.patch("largescale.default.first_guess.estimated_prior", even_shares):
        yield (
            "the estimate of the class prior",
            mock.patch.object(fit, "refined_prior", lambda prior, *_: prior),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="a folder of NAME.npz files that hold X and y")
    parser.add_argument("sets", nargs="+")
    parser.add_argument("--rows", type=int, default=3000)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    sets = [[values[: options.rows] for values in load_users(name, options.data)] for name in options.sets]
    cells = [
        (X, truth, reveal(truth, regime, seed))
        for X, truth in sets
        for regime in REGIMES
        for seed in range(options.seeds)
    ]
    print_row("Without", "Error ratio", "Worst loss")
    whole = None
    for title, switch in switches():
        with switch:
            scores = np.array(
                [percent_right(fitted(X, labels, 0), truth, labels) for X, truth, labels in cells]
            )
        whole = scores if whole is None else whole
        print_row(title, f"{error_ratio(scores, whole):.2f}", (whole - scores).max())


if __name__ == "__main__":
    main()
