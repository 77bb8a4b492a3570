"""Small model problems, and dense restatements of the maths that share no code with the package."""

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.spatial.distance import cdist


def blobs(m=300, d=6, c=3, per_class=4, spread=1.0, seed=0):
    """Rows, their true classes, and labels that show a few of them."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(m) % c
    X = rng.normal(size=(c, d))[truth] * spread + rng.normal(size=(m, d))
    return X, truth, reveal(truth, per_class, seed)


def reveal(truth, per_class, seed=0):
    order, y = np.random.default_rng(seed).permutation(len(truth)), np.full(len(truth), -1)
    for label in np.unique(truth):
        y[order[truth[order] == label][:per_class]] = label
    return y


def true_distances(X, k, metric="euclidean"):
    table = cdist(X, X, metric)
    np.fill_diagonal(table, np.inf)
    return table, np.sort(table, axis=1)[:, :k]


def margin_projection(scores, label):
    """The nearest targets in which `label` leads by 1, from the dual problem."""
    rivals = np.delete(np.eye(len(scores)), label, axis=0)
    constraints = np.eye(len(scores))[label] - rivals
    feasible = np.eye(len(scores))[label]
    return scores + constraints.T @ nnls(constraints.T, feasible - scores)[0]


def targets(model, scores, labels):
    zero_one = np.eye(scores.shape[1])[labels]
    if model == "LSR":
        return zero_one
    if model == "DLSR":
        return np.where(zero_one == 1, np.maximum(scores, 1), np.minimum(scores, 0))
    return np.array([margin_projection(row, label) for row, label in zip(scores, labels, strict=True)])


def laplacian(S):
    return np.diag(S.sum(axis=1)) - S


def objective(model, W, b, X, labels, M):
    """The objective with the best targets, and its gradients."""
    residual = X @ W + b - targets(model, X @ W + b, labels)
    return (residual**2).sum() + np.sum(W * (M @ W)), 2 * (X.T @ residual + M @ W), 2 * residual.sum(axis=0)


def optimum(model, X, labels, M, intercept):
    """The least objective that a general-purpose optimiser finds."""
    shape = X.shape[1] + 1, labels.max() + 1

    def flat(values):
        unknowns = values.reshape(shape)
        value, by_W, by_b = objective(model, unknowns[:-1], unknowns[-1] * intercept, X, labels, M)
        return value, np.vstack([by_W, by_b * intercept]).ravel()

    options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 5000}
    return minimize(flat, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", options=options).fun


def optimality_gap(row, candidates, penalties, weights):
    """How far weights are from the optimality conditions of min ‖row − sᵀC‖² + pᵀs over s ≥ 0."""
    gradient = 2 * candidates @ (weights @ candidates - row) + penalties
    return max(-weights.min(), -gradient.min(), np.abs(gradient[weights > 0]).max(initial=0))
