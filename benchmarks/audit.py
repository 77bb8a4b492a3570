"""How often an audit's promise holds, and how many rows it accepts, by resampling audits of real fits.

python benchmarks/audit.py DATA_FOLDER [--pairs FILE.npz] [--checks 500] [--precision 0.95] [--audits 1000]
"""

import argparse
from pathlib import Path

import numpy as np
from accuracy_sets import load, reveal

import largescale as ls

SETS = ["mnist", "fashion", "letter", "satellite", "shuttle", "isolet1", "banking77_minilm", "agnews_minilm"]
SETS += ["cbmc_citeseq", "cifar10_resnet18", "htru2", "gas_drift", "clinc_oos_minilm", "adult"]
MODELS = ["SemiSupervisedClassifier", "ReLSR"]


def fit_pairs(folder, rows):
    """For each set and model, the confidence of each unlabelled row and whether its label is right."""
    pairs = {}
    for name in SETS:
        X, truth = load(name, folder, rows)
        y = reveal(truth, "random", 0)
        for model in MODELS:
            fitted = getattr(ls, model)().fit(X, y)
            pairs[f"{name}, {model}"] = np.stack([fitted.confidence_, fitted.transduction_ == truth])[
                :, y < 0
            ]
    return pairs


def most_possible(confidence, right, precision):
    """The most rows that any threshold accepts at this precision, knowing every true label."""
    order = np.argsort(-confidence)
    ends = np.flatnonzero(np.append(np.diff(confidence[order]) != 0, True))
    return (ends + 1)[np.cumsum(right[order])[ends] >= precision * (ends + 1)].max(initial=0)


def resample(confidence, right, checks, precision, audits):
    """The share of audits whose promise holds, and the mean number of rows accepted."""
    from largescale.review.audit import Tally, promise

    rng, kept, accepted = np.random.default_rng(0), [], []
    rows = Tally.count(confidence)
    for _ in range(audits):
        drawn = rng.choice(len(right), checks, replace=False)
        tally = Tally(rows, Tally.count(confidence[drawn]), Tally.count(confidence[drawn][~right[drawn]]))
        chosen = right[confidence >= promise(tally, precision).threshold]
        kept.append(chosen.sum() >= precision * len(chosen))
        accepted.append(len(chosen))
    return np.mean(kept), np.mean(accepted)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--pairs", type=Path, help="keeps the fits' results, and is reused if it exists")
    parser.add_argument("--rows", type=int, default=15_000)
    parser.add_argument("--checks", type=int, default=500)
    parser.add_argument("--precision", type=float, default=0.95)
    parser.add_argument("--audits", type=int, default=1000)
    given = parser.parse_args()
    if given.pairs and given.pairs.exists():
        pairs = dict(np.load(given.pairs))
    else:
        pairs = fit_pairs(given.folder, given.rows)
        if given.pairs:
            np.savez(given.pairs, **pairs)
    print(
        "| Set, model | Accuracy | Most possible | Promise kept | Accepted, of the most possible |\n|---|--:|--:|--:|--:|"
    )
    least_kept, shares = 1.0, []
    for name, (confidence, right) in pairs.items():
        right = right.astype(bool)
        most = most_possible(confidence, right, given.precision)
        kept, accepted = resample(confidence, right, given.checks, given.precision, given.audits)
        share = f"{accepted / most:.1%}" if most else "-"
        print(f"| {name} | {right.mean():.1%} | {most / len(right):.1%} | {kept:.1%} | {share} |")
        least_kept = min(least_kept, kept)
        shares += [accepted / most] if most > 0.75 * len(right) else []
    print(f"\nThe promise held in at least {least_kept:.1%} of each fit's audits.")
    print(
        f"Where over three quarters could be accepted ({len(shares)} fits): mean {np.mean(shares):.1%}, least {min(shares):.1%}."
    )


if __name__ == "__main__":
    main()
