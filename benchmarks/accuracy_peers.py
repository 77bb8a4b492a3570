"""The methods that the default model is measured against, with their scores cached on disk."""

import hashlib
import json
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier
from sklearn.svm import SVC

PEERS = ["logistic", "SVC", "self-training", "spreading", "Laplace", "Poisson"]
SUPERVISED = ["logistic", "SVC", "forest"]


class Peers:
    """All peers on one set: rows centred (unless sparse) and scaled to unit mean square norm."""

    def __init__(self, X, truth, cache, users=False, standardise=False):
        """The `users` protocol adds a forest, and penalises logistic regression more."""
        self.names, self.C, self.standardise = PEERS + ["forest"] * users, 10 if users else 100, standardise
        self.raw, self.truth, self.cache = X, truth, Path(cache)
        self.digest = hashlib.sha1(
            (X.data if sparse.issparse(X) else X).tobytes() + truth.tobytes() + bytes([users, standardise])
        )

    @cached_property
    def X(self):
        X = self.raw.astype(float)
        if sparse.issparse(X):
            X = sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
            return X / np.sqrt((X.data**2).sum() / X.shape[0])
        X -= X.mean(0)
        if self.standardise:
            X /= np.where(X.std(0) > 0, X.std(0), 1)
        return X / np.sqrt((X**2).sum() / len(X))

    @cached_property
    def graph(self):
        from graphlearning import weightmatrix

        distances, indices = NearestNeighbors(n_neighbors=11).fit(self.X).kneighbors(self.X)
        return weightmatrix.knn(None, 10, knn_data=(indices, np.maximum(distances, 1e-12)))

    def predict(self, peer, labels):
        from graphlearning import ssl

        shown = np.flatnonzero(labels >= 0)
        classes, codes = np.unique(labels[shown], return_inverse=True)
        logistic = LogisticRegression(C=self.C, max_iter=300)
        if peer in SUPERVISED:
            model = {
                "logistic": logistic,
                "SVC": SVC(C=10),
                "forest": RandomForestClassifier(200, random_state=0),
            }[peer]
            return model.fit(self.X[shown], labels[shown]).predict(self.X)
        if peer == "self-training":
            return SelfTrainingClassifier(logistic).fit(self.X, labels).predict(self.X)
        if peer == "spreading":
            model = LabelSpreading(kernel=lambda *_: self.graph.copy(), alpha=0.99, max_iter=1000)
            return model.fit(self.X, labels).transduction_
        if peer == "Laplace":
            return classes[ssl.laplace(self.graph).fit_predict(shown, codes)]
        return classes[ssl.poisson(self.graph, solver="gradient_descent").fit_predict(shown, codes)]

    def scores(self, labels):
        """Each peer's accuracy on the hidden rows, in percent."""
        digest = self.digest.copy()
        digest.update(labels.tobytes())
        path = self.cache / f"{digest.hexdigest()}.json"
        if not path.exists():
            with warnings.catch_warnings(action="ignore"):
                right = {peer: self.predict(peer, labels) == self.truth for peer in self.names}
            self.cache.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps({peer: 100 * right[peer][labels < 0].mean() for peer in self.names}))
        return json.loads(path.read_text())
