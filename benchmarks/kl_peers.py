"""The methods that Liang, Li and Xia compare with. Each maps (train, labels, queries) to predicted labels.

Rows have unit length. The regressions solve one weighted least-squares problem for each query and round,
and give a query the class whose share of the fit leaves the least weighted residual.
"""

import numpy as np
import scipy.linalg


def unit(rows):
    rows = rows.astype(np.float32)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def nearest_neighbour(train, labels, queries):
    return labels[(unit(queries) @ unit(train).T).argmax(axis=1)]


def _nearest_class(atoms, labels, query, beta, weights):
    classes = np.unique(labels)
    return classes[
        np.argmin([weights @ (query - beta[labels == k] @ atoms[labels == k]) ** 2 for k in classes])
    ]


def _reweighted(train, labels, queries, weigh, alpha, rounds=10):
    atoms, found = unit(train), []
    ridge = alpha * np.eye(len(atoms), dtype=np.float32)
    for query in unit(queries):
        beta = np.full(len(atoms), 1 / len(atoms), np.float32)
        for _ in range(rounds):
            weights = weigh(query - beta @ atoms)
            scaled = atoms * np.sqrt(weights)
            factor = scipy.linalg.cho_factor(scaled @ scaled.T + ridge, check_finite=False)
            beta = scipy.linalg.cho_solve(factor, atoms @ (weights * query), check_finite=False)
        found.append(_nearest_class(atoms, labels, query, beta, weights))
    return np.array(found)


def huber(train, labels, queries, alpha):
    """Huber's loss, with its corner at 1.345 robust standard deviations."""

    def weigh(residuals):
        corner = 1.345 * 1.4826 * np.median(np.abs(residuals)) + 1e-9
        return corner / np.maximum(np.abs(residuals), corner)

    return _reweighted(train, labels, queries, weigh, alpha)


def correntropy(train, labels, queries, alpha):
    """A Gaussian kernel on the residuals, whose variance is half their mean square."""

    def weigh(residuals):
        return np.exp(-np.minimum(residuals**2 / np.mean(residuals**2), 30))

    return _reweighted(train, labels, queries, weigh, alpha)


def sparse_representation(train, labels, queries, rounds=300):
    """Minimise ‖β‖₁ + ‖e‖₁ with y = Aβ + e, by the alternating direction method on all queries at once."""
    atoms, queries = unit(train), unit(queries)
    inverse = np.linalg.inv(atoms @ atoms.T + np.eye(len(atoms))).astype(np.float32)
    step = np.abs(queries).mean()

    def shrink(values):
        return values - np.clip(values, -step, step)

    copy, copy_dual = np.zeros((2, len(queries), len(atoms)), np.float32)
    error, error_dual = np.zeros((2, *queries.shape), np.float32)
    for _ in range(rounds):
        beta = ((queries - error + error_dual) @ atoms.T + copy - copy_dual) @ inverse
        error_dual += queries - beta @ atoms
        copy_dual += beta
        error, copy = shrink(error_dual), shrink(copy_dual)
        error_dual -= error
        copy_dual -= copy
    flat = np.ones(atoms.shape[1], np.float32)
    return np.array(
        [_nearest_class(atoms, labels, y, b, flat) for y, b in zip(queries - error, beta, strict=True)]
    )
