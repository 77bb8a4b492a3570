"""Choosing γ's floor, the fusion weight and the sharpness of probabilities, on training rows held out."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax

from largescale.blocks import Array
from largescale.kl.classifiers.decision import ResidualClassifier, fuse
from largescale.kl.classifiers.dictionary import build_dictionary
from largescale.kl.classifiers.representatives import shuffled_classes
from largescale.kl.classifiers.tuning import Tuning

MOST_HELD_OUT = 128
WIDER_FLOORS = (4.0, 12.0, 36.0)
#: The held-out rows that weights may lose, against plain ridge regression, before γ is widened.
TOLERATED_LOSS = 2
#: Held-out rows are clean and queries may not be, so they never switch either fit off.
FUSIONS = np.arange(3, 15) / 20
#: The weight that weak evidence leaves. Class fits suffer more from occlusion, so they get less.
USUAL_FUSION = 0.35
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
    model = ResidualClassifier(dictionary, tuning, USUAL_FUSION if fusion is None else fusion)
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


def _choose_floor(trial: ResidualClassifier, rows: Array, codes: Array) -> tuple[Tuning, Array]:
    """The floor of the automatic γ, and the evidence that it gives on the rows.

    The narrowest is kept if clean rows can bear it. Where classes differ in a minority of features, as digits
    do, it takes those features for damage; then the best on clean and on corrupted rows together is taken.
    """

    def global_evidence(tuning: Tuning, queries: Array) -> Array:
        return ResidualClassifier(trial.dictionary, tuning).evidence(queries)

    def n_right(evidence: Array) -> int:
        return int(np.sum(evidence[:, 0].argmax(axis=1) == codes))

    tuning = trial.tuning
    if tuning.gamma is None:
        evidence = global_evidence(tuning, rows)
        plain = global_evidence(replace(tuning, gamma=np.inf), rows)
        if n_right(evidence) < n_right(plain) - TOLERATED_LOSS:
            both = rows, _corrupted(rows, trial.dictionary.prior > 0)
            wider = (replace(tuning, floor=floor) for floor in WIDER_FLOORS)
            tuning = max(wider, key=lambda each: sum(n_right(global_evidence(each, some)) for some in both))
        elif not trial.fusion:
            return tuning, evidence
    return tuning, replace(trial, tuning=tuning).evidence(rows)


def _corrupted(rows: Array, unmasked: Array) -> Array:
    """A third of the values replaced by uniform noise over the rows' range."""
    rng, values = np.random.default_rng(0), rows[:, unmasked]
    draws = np.asarray(rng.random(rows.shape))
    noise = rng.uniform(values.min(), values.max(), rows.shape)
    # Columns draw their noise by the rank of their mean, so that their order plays no part.
    ranks = np.argsort(np.lexsort((*rows, rows.mean(axis=0, dtype=np.float64))))
    return np.where(draws[:, ranks] < 1 / 3, noise[:, ranks], rows)


def _calibrate(evidence: Array, codes: Array, fusions: Array) -> tuple[float, float]:
    """The likeliest fusion weight and sharpness. An imagined mistake keeps a clean sweep from certainty."""
    n, n_classes = len(codes), evidence.shape[2]
    targets = np.full((n, n_classes), 1 / (n_classes * (n + 1)))
    targets[np.arange(n), codes] += n / (n + 1)
    likelihood = np.empty((len(fusions), len(SHARPNESSES)))
    for i, fusion in enumerate(fusions):
        fused = np.maximum(fuse(evidence, fusion), -30)
        likelihood[i] = [np.vdot(targets, log_softmax(s * fused, axis=1)) for s in SHARPNESSES]
    likelihood -= 50 * np.square(fusions - USUAL_FUSION)[:, None]
    best = np.unravel_index(likelihood.argmax(), likelihood.shape)
    return float(fusions[best[0]]), float(SHARPNESSES[best[1]])
