import tempfile
from pathlib import Path
from typing import Any

import click
import numpy as np

from largescale.cli.common import Common, common_options
from largescale.cli.fit import fit_into, model_option
from largescale.cli.settings import configured
from largescale.cli.summary import summarise
from largescale.errors import InputError


@click.command("demo")
@model_option
@click.option("--labels-per-class", type=click.IntRange(1, 100), default=3, show_default=True)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep the files in this new folder.",
)
@common_options
def command(model: str, labels_per_class: int, out: Path | None, common: Common) -> None:
    """Label scikit-learn's 1,797 digits from a few labels each, through zarr. Needs no download."""
    import zarr
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression

    estimator = configured(model, {}, common.seed)
    if not hasattr(estimator, "predict_proba"):
        raise InputError(f"The demo needs a classifier, and {model} is not one.")
    if out is not None and out.exists() and any(out.iterdir()):
        raise InputError(f"{out} already holds files. Choose a new folder.")
    X, truth = load_digits(return_X_y=True)
    order = np.random.default_rng(common.seed % 2**31).permutation(len(X))
    shown = np.concatenate([order[truth[order] == digit][:labels_per_class] for digit in range(10)])
    y = np.full(len(X), -1)
    y[shown] = truth[shown]

    with tempfile.TemporaryDirectory() as temporary, common.running() as running:
        folder = out or Path(temporary)
        zarr.create_array(folder / "digits.zarr", data=X.astype(np.uint8), chunks=(500, X.shape[1]))
        np.save(folder / "labels.npy", y)
        np.save(folder / "truth.npy", truth)
        fit_into(
            str(folder / "run.zarr"),
            estimator.set_params(**running),
            folder / "digits.zarr",
            folder / "labels.npy",
        )
        facts, lines = summarise(estimator)
        predicted: Any = np.asarray(estimator.transduction_)
    baseline = LogisticRegression(max_iter=1000).fit(X[shown], truth[shown]).predict(X)
    accuracy, alone = (float((labels == truth)[y < 0].mean()) for labels in (predicted, baseline))
    common.show(
        facts | {"accuracy": accuracy, "labels_only_accuracy": alone},
        lines[0],
        f"Accuracy on the {(y < 0).sum():,} hidden labels: {accuracy:.1%}",
        f"Labels-only baseline (logistic regression): {alone:.1%}",
        f"The data, labels and run are in {out}." if out else "",
    )
