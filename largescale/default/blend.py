"""Weighing experts by how well they explain labels that they did not see."""

from dataclasses import dataclass

import numpy as np

from largescale.blocks import Array
from largescale.default.shares import softmax


def combine(weights: Array, evidence: Array) -> Array:
    return np.tensordot(weights.astype(np.float32), evidence, 1)


@dataclass(frozen=True)
class Blend:
    weights: Array
    #: The share of labels that no expert can explain: wrong labels, and rows that look like another class.
    noise: float

    def soften(self, probabilities: Array, shares: Array) -> Array:
        probabilities *= np.float32(1 - self.noise)
        probabilities += (self.noise * shares).astype(np.float32)
        return probabilities


def fit_blend(evidence: Array, labels: Array, shares: Array, usual: Array, stiffness: float) -> Blend:
    """The most probable non-negative weights near `usual`, and the noise, by EM with Newton steps.

    `evidence` is (experts, rows, classes), and `shares` are those that the `labels` were drawn with.
    """
    # A few labels can speak against every expert by chance, so it takes many to silence one.
    least = usual * 3 / (3 + len(labels))
    weights, noise, own = usual.astype(np.float64), 1 / (len(labels) + 4), (np.arange(len(labels)), labels)
    flat, base = evidence.reshape(len(usual), -1), np.log(shares, dtype=np.float32)
    penalty = 2 * stiffness * np.eye(len(usual))

    def posterior(weights: Array) -> tuple[Array, Array, float]:
        p = softmax(combine(weights, evidence) + base)
        explained = (1 - noise) * p[own].astype(np.float64)
        total = explained + noise * shares[labels]
        return p, explained / total, np.log(total).sum() - stiffness * ((weights - usual) ** 2).sum()

    for _ in range(25 if len(labels) else 0):
        p, genuine, fit = posterior(weights)
        expected = np.einsum("kic,ic->ki", evidence, p).astype(np.float64)
        slope = (evidence[:, own[0], labels] - expected) @ genuine - penalty @ (weights - usual)
        curvature = (flat * (p * genuine[:, None].astype(np.float32)).ravel()) @ flat.T
        curvature = curvature - (expected * genuine) @ expected.T + penalty
        free, step = (weights > least) | (slope > 0), np.zeros(len(usual))
        step[free] = np.linalg.lstsq(curvature[free][:, free], slope[free])[0]
        while np.abs(step).max() > 1e-3 and posterior(np.maximum(weights + step, least))[2] < fit:
            step /= 2
        weights, before = np.maximum(weights + step, least), noise
        noise = float(((1 - genuine).sum() + 1) / (len(labels) + 4))
        if np.abs(step).max() < 5e-3 and abs(noise - before) < 5e-4:
            break
    return Blend(weights, noise)
