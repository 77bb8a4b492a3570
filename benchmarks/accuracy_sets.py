"""The data sets of the accuracy yardstick, and the labels that it reveals."""

from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import datasets

PANEL = ["mnist", "fashion", "letter", "satellite", "shuttle", "isolet1", "banking77_minilm"]
REGIMES = ["2/class", "10/class", "random"]
PANEL_ROWS = 15_000
#: The users' panel: sentences, photographs, cells, documents and, last, four tables.
USERS_TABLES = ["adult", "credit_default", "gas_drift", "htru2"]
USERS_PANEL = [
    "agnews_minilm",
    "trec_minilm",
    "tweet_emotion_minilm",
    "cifar10_resnet18",
    "cbmc_citeseq",
    "cora",
    *USERS_TABLES,
]
USERS_REGIMES = ["3/class", "10/class", "100", "500"]
USERS_ROWS, SMALLEST_CLASS = 6000, 25


def curved_classes(rng, y, width, latent=6, spread=1.3, modes=2):
    """A few Gaussian modes per class in a small space, bent into `width` columns of unit variance."""
    centres = spread * rng.normal(size=(y.max() + 1, modes, latent))
    z = centres[y, rng.integers(modes, size=len(y))] + 0.7 * rng.normal(size=(len(y), latent))
    X = np.tanh(z @ rng.normal(size=(latent, 32)) / latent**0.5) @ rng.normal(size=(32, width))
    return (X - X.mean(0)) / X.std(0) + 0.15 * rng.normal(size=X.shape)


def mixed_units(rng):
    y = rng.choice(5, 6000, p=[0.35, 0.25, 0.2, 0.12, 0.08])
    X = np.hstack([curved_classes(rng, y, 16), rng.standard_t(2, size=(len(y), 4))])
    X[:, :8] = np.exp(1.5 * X[:, :8])
    X[:, 8:11] = X[:, 8:11] > 0.5
    return X * 10 ** rng.uniform(-2, 4, X.shape[1]), y


def indicators(rng):
    y = rng.integers(8, size=6000)
    odds = -2.2 + rng.normal(size=200) * 0.7 + 1.3 * rng.normal(size=(8, 200)) * (rng.random((8, 200)) < 0.25)
    odds = odds[y] + 0.3 * rng.normal(size=(len(y), 4)) @ rng.normal(size=(4, 200))
    return (rng.logistic(size=odds.shape) < odds).astype(np.uint8), y


def wide_noise(rng):
    y = rng.integers(4, size=3000)
    X = rng.normal(size=(len(y), 1000)) + 0.2 * rng.normal(size=(len(y), 8)) @ rng.normal(size=(8, 1000))
    X[:, :40] += 0.45 * rng.normal(size=(4, 40))[y]
    return X, y


def text_like(rng):
    """Tf-idf of short documents that mix common words with topics; each class favours three topics."""
    y, words = rng.integers(10, size=5000), 8000
    common = 1 / np.arange(5, words + 5)
    topics = common * rng.gamma(0.08, size=(50, words))
    topics /= topics.sum(1, keepdims=True)
    taste = np.full((10, 50), 0.02)
    taste[np.arange(30) // 3, np.arange(30)] = 0.5
    rows = []
    for label in y:
        shares = 0.5 * common / common.sum() + 0.5 * rng.dirichlet(taste[label]) @ topics
        rows.append(sparse.csr_array(rng.multinomial(10 + int(rng.lognormal(3.7, 0.6)), shares)[None]))
    X = sparse.vstack(rows, format="csr").astype(float)
    X = X.multiply(np.log(len(y) / (1 + (X > 0).sum(0)))).tocsr()
    return X.multiply(X.multiply(X).sum(1)[:, None] ** -0.5).tocsr(), y


def moons(rng):
    X, y = datasets.make_moons(4000, noise=0.14, random_state=0)
    return X @ rng.normal(size=(2, 10)) + 0.1 * rng.normal(size=(len(y), 10)), y


def many_classes(rng):
    y = rng.integers(200, size=8000)
    return curved_classes(rng, y, 48, latent=14, spread=0.9, modes=1), y


def uneven(rng):
    y = rng.choice(6, 8000, p=[0.7, 0.17, 0.07, 0.035, 0.017, 0.008])
    return curved_classes(rng, y, 30, latent=8, spread=1.1), y


GENERATED = {
    make.__name__: make
    for make in (mixed_units, indicators, wide_noise, text_like, moons, many_classes, uneven)
}
BUNDLED = {"digits": datasets.load_digits, "wine": datasets.load_wine, "cancer": datasets.load_breast_cancer}
SECOND_PANEL = [*BUNDLED, *GENERATED]


def load(name, folder, limit=PANEL_ROWS):
    """The first `limit` rows of a set in a fixed random order, with their true classes."""
    if name in GENERATED:
        X, y = GENERATED[name](np.random.default_rng(0))
    elif name in BUNDLED:
        X, y = BUNDLED[name](return_X_y=True)
    else:
        with np.load(Path(folder) / f"{name}.npz") as stored:
            X, y = stored["X"], stored["y"]
    order = np.random.default_rng(0).permutation(len(y))[:limit]
    return X[order], y[order].astype(np.int32)


def load_users(name, folder):
    """The rows of the users' protocol, which leaves out the smallest classes."""
    X, y = load(name, folder, USERS_ROWS)
    kept = np.bincount(y)[y] >= SMALLEST_CLASS
    return X[kept], np.unique(y[kept], return_inverse=True)[1].astype(np.int32)


def reveal(truth, regime, seed, wrong=0.0):
    """Labels with -1 for hidden rows. The share `wrong` of the revealed ones is moved to another class."""
    rng = np.random.default_rng(seed)
    order, n_classes = rng.permutation(len(truth)), truth.max() + 1
    if regime == "random":
        shown = order[: 20 * n_classes]
    elif regime.isdigit():
        shown = order[: int(regime)]
    else:
        each = int(regime.split("/")[0])
        shown = np.concatenate([order[truth[order] == label][:each] for label in range(n_classes)])
    labels = np.full(len(truth), -1, np.int32)
    labels[shown] = truth[shown]
    flipped = rng.choice(shown, round(wrong * len(shown)), replace=False)
    labels[flipped] = (labels[flipped] + rng.integers(1, n_classes, len(flipped))) % n_classes
    return labels
