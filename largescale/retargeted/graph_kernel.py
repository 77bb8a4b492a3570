"""kernel="graph": features that vary slowly along the graph, so that a linear rule in them can follow it.

With W the graph of the hierarchy's groups and D its degrees, D^(-½)·W·D^(-½) = V·Λ·Vᵀ. The groups' features
are the leading columns of D^(-½)·V·(1 + ε − Λ)⁻¹. A row's are a mean of its groups', at unit length.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from largescale.blocks import Array, Block, unit_length
from largescale.engine.dataset import Dataset, Survey
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.engine.stage import Stage
from largescale.graph.embedded import Embedded, embedding_needs, planned_features
from largescale.graph.embedding import Embedding
from largescale.graph.hierarchy import Groups, Hierarchy, build_hierarchy, hierarchy_needs
from largescale.graph.interpolation import Interpolation
from largescale.graph.tiles import Edges
from largescale.io.rows import Rows
from largescale.linalg.threads import map_rows
from largescale.neighbours.lists import list_matrix
from largescale.retargeted.predictor import LinearPredictor
from largescale.store import records
from largescale.store.stores import Column, MemoryStore

#: For each of `n_components`: the groups, and the features. An eigenvector needs several groups to be smooth.
GROUPS_PER_COMPONENT, FEATURES_PER_COMPONENT = 2, 0.25
#: ε. Eigenvectors smoother than this count alike, so that the few smoothest do not drown the rest.
FLATNESS = 0.003


@dataclass(frozen=True)
class GraphKernel:
    """The features of new rows, which take them from the nearest groups."""

    embedding: Embedding
    interpolation: Interpolation
    #: (groups, features)
    basis: Array

    @property
    def nbytes(self) -> float:
        """What it takes to hold, and to run on a few thousand rows."""
        return 2 * (self.embedding.axes.nbytes + self.basis.nbytes) + 3e7

    def __call__(self, rows: Block) -> Array:
        points = self.embedding.as_stored(rows)[:, : self.embedding.search_width]
        return _features(self.interpolation(np.ascontiguousarray(points)), self.basis)


@dataclass(frozen=True)
class GraphKernelPredictor:
    kernel: GraphKernel
    linear: LinearPredictor

    def scores(self, rows: Block) -> Array:
        return map_rows(lambda part: self.linear.scores(self.kernel(part)), rows)

    def probabilities(self, rows: Block) -> Array:
        return map_rows(lambda part: self.linear.probabilities(self.kernel(part)), rows)


class GraphFeatureRows(Rows):
    """The features of the training rows, computed as they are read from their links to the groups."""

    dtype = np.dtype(np.float32)

    def __init__(self, hierarchy: Hierarchy, basis: Array) -> None:
        self.groups, self.shares, self.basis = hierarchy.groups, hierarchy.shares, basis
        self.shape = self.groups.shape[0], basis.shape[1]

    def read(self, start: int, stop: int) -> Block:
        groups, shares = self.groups.read(start, stop), self.shares.read(start, stop)
        links = list_matrix(groups.astype(np.int32), shares.astype(np.float32), len(self.basis))
        return _features(links, self.basis)


def _features(links: Block, basis: Array) -> Array:
    return map_rows(lambda part: unit_length(part @ basis).astype(np.float32), links, 1024)


def smoothest_eigenvectors(weights: Block, count: int) -> Array:
    """`count` columns of D^(-½)·V·(1 + ε − Λ)⁻¹, without the constant one, at a mean square of 1."""
    roots = np.sqrt(weights.sum(axis=1, dtype=np.float64)).astype(np.float32)
    inverse = np.divide(1, roots, out=np.zeros_like(roots), where=roots > 0)
    matrix = weights.toarray().astype(np.float32, copy=False) * inverse * inverse[:, None]
    # This moves the constant vector's eigenvalue from 1 to −1, however many components share it.
    matrix -= np.outer(roots, 2 * roots / (roots @ roots or 1))
    values, vectors = scipy.linalg.eigh(matrix, overwrite_a=True, driver="evd")
    leading = slice(None, -count - 1, -1)
    basis = inverse[:, None] * vectors[:, leading] / (1 + FLATNESS - values[leading])
    return np.ascontiguousarray(basis / (np.sqrt(np.mean(basis**2)) or 1), np.float32)


def _sizes(n_rows: int, n_components: int) -> tuple[int, int]:
    """The most groups, and the most features."""
    n_groups = min(GROUPS_PER_COMPONENT * n_components, n_rows)
    return n_groups, int(np.clip(FEATURES_PER_COMPONENT * n_components, 1, n_groups))


def _eigenvector_bytes(n_groups: int) -> float:
    return 20.0 * n_groups**2


def _unit_rows(rows: Rows, name: str) -> Dataset:
    """Rows that need no scaling."""
    return Dataset(rows, Survey(name, "float32", np.zeros(rows.shape[1]), 1.0))


def planned_graph_features(data: Dataset, n_components: int) -> Dataset:
    """Stands for the features in a plan."""
    shape = data.shape[0], _sizes(data.shape[0], n_components)[1]
    return _unit_rows(Column(MemoryStore(), "", shape, np.float32, 1), "")


def graph_kernel_needs(data: Dataset, patch_rows: int, degree: float, n_components: int) -> Needs:
    n_groups = _sizes(data.shape[0], n_components)[0]
    hierarchy = hierarchy_needs(planned_features(data), patch_rows, degree, n_groups)
    return embedding_needs(data) + hierarchy + Needs(task=_eigenvector_bytes(n_groups))


def graph_kernel(
    job: Job, embedded: Embedded, edges: Edges, name: object, n_components: int, seed: int
) -> tuple[GraphKernel, Dataset]:
    """The kernel of the graph of `edges`, which `name` identifies, and the training rows' features."""
    n_groups, width = _sizes(embedded.features.shape[0], n_components)
    searched = embedded.dataset(embedded.embedding.search_width)
    hierarchy = build_hierarchy(job, embedded.dataset(), searched, edges, name, n_groups)

    def build(stage: Stage) -> GraphKernel:
        arguments = stage.share(hierarchy.top), stage.share(embedded.embedding), width, seed
        return stage.call(
            "Finding smooth features", _fit, *arguments, memory=_eigenvector_bytes(n_groups)
        ).get()

    inputs = hierarchy.groups.path, width, seed
    kernel = job.stage("graph-kernel", inputs, build)
    return kernel, _unit_rows(GraphFeatureRows(hierarchy, kernel.basis), records.fingerprint(inputs))


def _fit(top: Groups, embedding: Embedding, width: int, seed: int) -> GraphKernel:
    means = np.ascontiguousarray(top.means[:, : embedding.search_width])
    return GraphKernel(
        embedding, Interpolation.build(means, seed), smoothest_eigenvectors(top.weights, width)
    )
