"""Choosing γ's floor, the fusion weight and the sharpness of probabilities, on training rows held out."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from largescale.blocks import Array, Block
from largescale.numerics.kl_classifier import ResidualClassifier, fuse
from largescale.numerics.kl_dictionary import build_dictionary
from largescale.numerics.kl_search import Tuning

MOST_HELD_OUT = 128
FLOORS = (0.5, 4.0, 16.0, 64.0)
#: The accuracy that weights may cost on clean rows, against plain ridge regression, before γ is widened.
TOLERATED_LOSS = 0.04
#: Held-out rows are clean and queries may not be, so they never switch either fit off.
FUSIONS = np.linspace(0.3, 0.7, 5)
SHARPNESSES = np.geomspace(0.1, 300, 50)


def fit_classifier(
    rows: Block, codes: Array, tuning: Tuning, fusion: float | None, prior: Array | None, seed: int
) -> ResidualClassifier:
    """A classifier whose atoms are `rows`. `codes` number the classes from 0; a `fusion` of None is chosen."""
    dtype = working_dtype(rows.shape, tuning)
    held = _held_out(codes, np.random.default_rng(seed))
    chosen, sharpness = 0.5 if fusion is None else fusion, 1.0
    if len(held):
        rest = np.delete(np.arange(len(codes)), held)
        trial = ResidualClassifier(build_dictionary(rows[rest], codes[rest], prior, dtype), tuning, chosen)
        tuning, evidence = _choose_floor(trial, rows[held], codes[held])
        chosen, sharpness = _calibrate(
            evidence, codes[held], FUSIONS if fusion is None else np.array([fusion])
        )
        del trial
    return ResidualClassifier(build_dictionary(rows, codes, prior, dtype), tuning, chosen, sharpness)


def working_dtype(shape: tuple[int, int], tuning: Tuning) -> np.dtype:
    """Single precision, which is twice as fast, unless speed is no concern or `tol` is finer than it resolves."""
    return np.dtype(np.float64 if shape[0] * shape[1] <= 100_000 or tuning.tol < 1e-4 else np.float32)


def _held_out(codes: Array, rng: np.random.Generator) -> Array:
    """Up to a quarter of each class, and one row of a class of two or three."""
    groups = (rng.permutation(np.flatnonzero(codes == k)) for k in range(codes.max() + 1))
    spare = np.concatenate([members[: max(len(members) // 4, len(members) > 1)] for members in groups])
    return np.sort(rng.permutation(spare)[:MOST_HELD_OUT])


def _choose_floor(trial: ResidualClassifier, rows: Block, codes: Array) -> tuple[Tuning, Array]:
    """The narrowest γ that clean rows can bear, and the evidence that it gives.

    Where classes differ in a minority of features, as digits do, a narrow γ takes those features for damage.
    """
    if trial.tuning.gamma is None:

        def n_right(evidence: Array) -> int:
            return np.count_nonzero(evidence[:, 0].argmax(axis=1) == codes)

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
    """The most likely fusion weight and sharpness. One imagined mistake keeps a flawless trial from certainty."""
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
