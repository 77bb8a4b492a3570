"""Choosing γ's floor, the fusion weight and the sharpness of probabilities, on training rows held out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from largescale.blocks import Array, Block
from largescale.numerics.kl_classifier import ResidualClassifier, fuse
from largescale.numerics.kl_dictionary import build_dictionary
from largescale.numerics.kl_representatives import shuffled_classes
from largescale.numerics.kl_search import Tuning

MOST_HELD_OUT = 128
FLOORS = (0.5, 4.0, 16.0, 64.0)
#: The accuracy that weights may cost on clean rows, against plain ridge regression, before γ is widened.
TOLERATED_LOSS = 0.04
#: Held-out rows are clean and queries may not be, so they never switch either fit off.
FUSIONS = np.linspace(0.3, 0.7, 5)
SHARPNESSES = np.geomspace(0.1, 300, 50)


class Labelled(NamedTuple):
    rows: Array
    codes: Array


def fit_classifier(
    kept: Labelled,
    held: Labelled,
    returning: Array,
    tuning: Tuning,
    fusion: float | None,
    prior: Array | None,
) -> tuple[ResidualClassifier, Array]:
    """Try the `kept` rows on the `held` ones, of which those marked `returning` then become atoms too.

    Codes number the classes from 0, and every class has a kept row. A `fusion` of None is chosen.
    Also returns the mean objective of a few of the trial's queries after each round.
    """
    dtype = working_dtype(kept.rows.shape, tuning)
    dictionary = build_dictionary(*kept, prior, dtype)
    model = ResidualClassifier(dictionary, tuning, 0.5 if fusion is None else fusion)
    if not len(held.codes):
        return model, _progress(model, kept.rows)
    tuning, evidence = _choose_floor(model, *held)
    fusion, sharpness = _calibrate(evidence, held.codes, FUSIONS if fusion is None else np.array([fusion]))
    objective = _progress(replace(model, tuning=tuning), held.rows)
    if returning.any():
        del model, dictionary
        rows, codes = (np.concatenate([a, b[returning]]) for a, b in zip(kept, held, strict=True))
        dictionary = build_dictionary(rows, codes, prior, dtype)
    return ResidualClassifier(dictionary, tuning, fusion, sharpness), objective


def _progress(model: ResidualClassifier, rows: Array) -> Array:
    found = model.explain(rows[:: -(-len(rows) // 8)])
    return found.objective[:, 1 : found.n_iter.max() + 1].mean(axis=0)


def working_dtype(shape: tuple[int, int], tuning: Tuning) -> np.dtype:
    """Single precision, which is twice as fast, unless the problem is small or `tol` too fine for it."""
    return np.dtype(np.float64 if shape[0] * shape[1] <= 100_000 or tuning.tol < 1e-4 else np.float32)


def held_out(codes: Array, rng: np.random.Generator) -> Array:
    """Up to a quarter of each class, and one row of a class of two or three."""
    groups = shuffled_classes(codes, rng)
    spare = np.concatenate([members[: max(len(members) // 4, len(members) > 1)] for members in groups])
    return np.sort(rng.permutation(spare)[:MOST_HELD_OUT])


def _choose_floor(trial: ResidualClassifier, rows: Block, codes: Array) -> tuple[Tuning, Array]:
    """The narrowest γ that clean rows can bear, and the evidence that it gives.

    Where classes differ in a minority of features, as digits do, a narrow γ takes those features for damage.
    """
    if trial.tuning.gamma is None:

        def n_right(evidence: Array) -> int:
            return int(np.sum(evidence[:, 0].argmax(axis=1) == codes))

        plain = ResidualClassifier(trial.dictionary, replace(trial.tuning, gamma=np.inf))
        needed = n_right(plain.evidence(rows)) - max(3, TOLERATED_LOSS * len(codes))
        for floor in FLOORS:
            trial = replace(trial, tuning=replace(trial.tuning, floor=floor))
            evidence = replace(trial, fusion=0.0).evidence(rows)
            if n_right(evidence) >= needed:
                break
        if not trial.fusion:
            return trial.tuning, evidence
    return trial.tuning, trial.evidence(rows)


def _calibrate(evidence: Array, codes: Array, fusions: Array) -> tuple[float, float]:
    """The likeliest fusion weight and sharpness. An imagined mistake keeps a clean sweep from certainty."""
    n, n_classes = len(codes), evidence.shape[2]
    targets = np.full((n, n_classes), 1 / (n_classes * (n + 1)))
    targets[np.arange(n), codes] += n / (n + 1)
    likelihood = np.empty((len(fusions), len(SHARPNESSES)))
    for i, fusion in enumerate(fusions):
        fused = np.maximum(fuse(evidence, fusion), -30)
        likelihood[i] = [np.vdot(targets, log_softmax(s * fused, axis=1)) for s in SHARPNESSES]
    # Weak evidence leaves the weight at the middle of its range.
    likelihood -= 50 * np.square(fusions - fusions.mean())[:, None]
    best = np.unravel_index(likelihood.argmax(), likelihood.shape)
    return float(fusions[best[0]]), float(SHARPNESSES[best[1]])
