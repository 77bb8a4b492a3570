"""How large each class is, and probabilities that respect those sizes."""

import numpy as np

from largescale.blocks import Array
from largescale.linalg.jit import kernel

#: Below 1, strong evidence can leave a class larger or smaller than its share.
FIRMNESS = 0.8
#: How far the logarithm of a first estimate of a share is thought to be off, as a variance.
SHARE_VARIANCE = 0.7
#: The error of a model that has not been checked yet, as a part of the error of guessing.
USUAL_ERROR = 0.3


@kernel
def _subtract_largest(scores: Array, out: Array) -> None:
    for row in range(len(scores)):
        largest = scores[row, 0]
        for j in range(scores.shape[1]):
            largest = max(largest, scores[row, j])
        for j in range(scores.shape[1]):
            out[row, j] = max(scores[row, j] - largest, -25)


def _odds(scores: Array) -> Array:
    odds = np.empty(scores.shape, np.float32)
    _subtract_largest(np.require(scores, np.float32, ["C", "W"]), odds)
    return np.exp(odds, out=odds)


def _normalised(odds: Array, factors: Array) -> Array:
    totals = odds @ factors
    odds *= factors
    odds /= totals[:, None]
    return odds


def softmax(scores: Array) -> Array:
    odds = _odds(scores)
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


def balanced(scores: Array, shares: Array) -> Array:
    """Probabilities from log likelihoods, with a factor per class that pulls its total towards its share."""
    odds = _odds(scores)
    factors = shares = shares.astype(np.float32)
    for _ in range(12):
        totals = (1 / (odds @ factors)) @ odds
        factors = shares * (totals / totals.min()) ** np.float32(-FIRMNESS)
        factors /= factors.max()
    return _normalised(odds, factors)


def refine_shares(shares: Array, held_scores: Array, labels: Array, row_scores: Array) -> Array:
    """The shares near `shares` under which the held-out `labels` are most likely.

    A label drawn from class y lands on row x in proportion to P(y | x) / share(y), however many labels each
    class was given. So a class shrinks for as long as it keeps its held-out labels. `row_scores` are for
    random rows, and the unknowns are one offset per class.
    """
    from scipy.optimize import minimize

    held, rows, c = _odds(held_scores), _odds(row_scores).astype(np.float64), len(shares)
    own = held[np.arange(len(labels)), labels]

    def divide(offsets: Array) -> tuple[Array, Array]:
        probabilities = _normalised(rows.copy(), np.exp(offsets))
        return probabilities, probabilities.mean(axis=0) + 1e-5

    def loss(offsets: Array) -> tuple[float, Array]:
        factors, (probabilities, sizes) = np.exp(offsets), divide(offsets)
        totals = held @ factors.astype(np.float32)
        likelihoods = own * factors[labels] / totals / sizes[labels]
        # One label in twenty may land anywhere.
        genuine = likelihoods / (likelihoods + 0.05)
        moved = np.log(sizes / shares)
        moved -= moved.mean()
        kept = np.bincount(labels, genuine, c)
        pull = (kept + moved / SHARE_VARIANCE) / sizes
        slope = pull * sizes - (probabilities @ pull) @ probabilities / len(rows)
        slope += factors * ((genuine / totals).astype(np.float32) @ held) - kept
        return moved @ moved / (2 * SHARE_VARIANCE) - np.log(likelihoods + 0.05).sum(), slope

    start = np.log(shares)
    for _ in range(10):
        start += 0.8 * np.log(shares / divide(start)[1])
        start = np.clip(start - start.mean(), -12, 12)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=[(-15, 15)] * c, options={"maxiter": 20})
    sizes = divide(best.x)[1]
    return sizes / sizes.sum()


def _centred_logs(values: Array) -> Array:
    logs = np.log(values)
    return logs - logs.mean()


def counted_shares(counts: Array) -> Array | None:
    """The shares that the numbers of labels suggest, or None if those were chosen: most classes have as many.

    Differences that chance would give even classes are dropped.
    """
    if np.mean(counts == counts.max()) > 0.5:
        return None
    unevenness = counts.var(ddof=1) / counts.mean()
    shares = (counts + 0.5) ** max(1 - 1.3 / unevenness, 0)
    return shares / shares.sum()


def denoise_shares(shares: Array, counts: Array, error: float = USUAL_ERROR) -> Array:
    """The counted shares, or else even ones, unless `shares` differ from them by more than their noise.

    The noise falls with the `counts` of labels, and rises with the `error` of the model that gave `shares`,
    as a part of the error of guessing.
    """
    counted = counted_shares(counts)
    start = 0 if counted is None else _centred_logs(counted)
    gaps = _centred_logs(shares) - start
    noise = (1.5 if counted is None else 5.0) * (error / USUAL_ERROR) ** 0.6 / counts.mean() ** 0.8
    signal = gaps.var(ddof=1) ** 3 if len(shares) > 1 else 0.0
    shares = np.exp(start + gaps * signal / (signal + noise**3))
    return shares / shares.sum()
