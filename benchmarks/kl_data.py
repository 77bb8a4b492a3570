"""Image sets for the KL-weighted benchmarks, and the damage done to their test rows."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_sample_image


@dataclass(frozen=True)
class Images:
    train: np.ndarray
    train_labels: np.ndarray
    test: np.ndarray
    test_labels: np.ndarray
    shape: tuple[int, int]


def resize(image, shape):
    factors = np.divide(shape, image.shape)
    return ndimage.zoom(ndimage.gaussian_filter(image.astype(float), 0.4 / factors), factors, order=1)


def bundled_photograph(name):
    """The central square, in grey, of "china" or "flower", which come with scikit-learn."""
    grey = load_sample_image(f"{name}.jpg").mean(axis=2)
    left = (grey.shape[1] - len(grey)) // 2
    return grey[:, left : left + len(grey)]


def cover(rows, shape, share, rng, photograph):
    """Hide `share` of each image, at a random place, behind a square of a grey `photograph`."""
    side = min(round(np.sqrt(share * shape[0] * shape[1])), *shape)
    patch = resize(photograph, (side, side))
    images = rows.reshape(-1, *shape).copy()
    for image in images:
        top, left = rng.integers(np.subtract(shape, side) + 1)
        image[top : top + side, left : left + side] = patch
    return images.reshape(rows.shape)


def scramble(rows, share, rng):
    """Replace `share` of each row's pixels by uniform noise."""
    chosen = rng.random(rows.shape).argsort(axis=1) < share * rows.shape[1]
    return np.where(chosen, rng.integers(256, size=rows.shape), rows).astype(rows.dtype)


def orl(folder):
    """The ORL faces (AT&T Laboratories Cambridge): each person's first five images train."""
    with np.load(folder / "orl_112x92.npz") as file:
        X, y = file["X"], file["y"]
    first = np.arange(len(y)) % 10 < 5
    return Images(X[first], y[first], X[~first], y[~first], (112, 92))


def mnist(folder, n_train=500, n_test=300):
    """The first rows of MNIST's own training and test sets (LeCun, Cortes and Burges)."""
    with np.load(folder / "mnist.npz") as file:
        X, y, split = file["X"], file["y"], int(file["n_train"])
    test = slice(split, split + n_test)
    return Images(X[:n_train], y[:n_train], X[test], y[test], (28, 28))


def relit(n_test=4, n_people=38, n_train=19, shape=(96, 84), seed=0):
    """Rendered, aligned faces: lit from within 25° of the camera to train, and from 30° to 50° to test.

    All share one head and one set of markings, and differ by small random fields in relief and in colour.
    """
    rng = np.random.default_rng(seed)
    down, across = np.meshgrid(*(np.linspace(-1, 1, n) for n in shape), indexing="ij")

    def spot(x, y, width, height):
        return np.exp(-(((np.abs(across) - x) / width) ** 2) - ((down - y) / height) ** 2)

    def field(width):
        noise = ndimage.gaussian_filter(rng.normal(size=shape), width)
        return noise / noise.std()

    head = 45 * np.sqrt(1.6 - across**2 - 0.45 * down**2) + 14 * spot(0, 0.1, 0.17, 0.3)
    head -= 6 * spot(0.45, -0.4, 0.25, 0.16)
    marks = 1 - 0.7 * spot(0.45, -0.4, 0.18, 0.07) - 0.6 * spot(0.45, -0.68, 0.3, 0.07)
    marks -= 0.4 * spot(0, 0.62, 0.4, 0.08)
    train, test = [], []
    for _ in range(n_people):
        warp = np.indices(shape) + 1.5 * np.stack([field(14), field(14)])
        relief, colour = (ndimage.map_coordinates(a, warp, order=3, mode="nearest") for a in (head, marks))
        relief += 0.8 * field(8)
        colour *= rng.uniform(80, 150) * (1 + 0.05 * field(6) + 0.03 * field(1.2))
        train += [_photograph(relief, colour, rng.uniform(0, 25), rng) for _ in range(n_train)]
        test += [_photograph(relief, colour, rng.uniform(30, 50), rng) for _ in range(n_test)]
    people = np.arange(n_people)
    return Images(np.array(train), people.repeat(n_train), np.array(test), people.repeat(n_test), shape)


def _photograph(relief, colour, degrees, rng):
    """Matte shading, a highlight, cast shadows, a slight movement and sensor noise."""
    tilt, turn = np.radians(degrees), rng.uniform(0, 2 * np.pi)
    bearing = np.array([np.sin(turn), np.cos(turn)])
    light = np.append(np.sin(tilt) * bearing, np.cos(tilt))
    normal = np.stack([*np.negative(np.gradient(relief)), np.ones_like(relief)], axis=-1)
    normal /= np.linalg.norm(normal, axis=-1, keepdims=True)
    lit = np.ones_like(relief)
    for step in range(2, 20, 3):
        ahead = ndimage.shift(relief, -step * bearing, order=0)
        lit *= (ahead - relief - 0.5) * np.tan(tilt) <= step
    halfway = np.add(light, [0, 0, 1])
    shine = 25 * np.maximum(normal @ halfway / np.linalg.norm(halfway), 0) ** 30
    image = ndimage.gaussian_filter(lit, 1) * (colour * np.maximum(normal @ light, 0) + shine) + 0.05 * colour
    image = ndimage.shift(image, rng.normal(0, 0.8, 2), order=1, mode="nearest") * rng.uniform(0.8, 1.2)
    return np.clip(image + rng.normal(0, 2, image.shape), 0, 255).astype(np.uint8).ravel()
