"""The default model out of core: embed every row, label the anchors in memory, then sweep over the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from largescale.base.labelling import Labelling, Top, kept_classes, labelling_needs
from largescale.blocks import Array, Block, dense
from largescale.default.fit import AnchorFit, fit_anchors
from largescale.default.predictor import AnchorPredictor
from largescale.default.ridge import LANDMARKS
from largescale.engine.dataset import Dataset, joined
from largescale.engine.plan import Needs
from largescale.engine.regroup import Regroup
from largescale.engine.stage import Ref, Results, Stage
from largescale.graph.components import Components, find_components
from largescale.graph.edges import ListEdges
from largescale.graph.embedded import Embedded, _half_precision, embedding_bytes
from largescale.graph.embedding import WIDTH, Embedding
from largescale.graph.propagation import N_NEIGHBORS
from largescale.graph.tiles import Tile, Tiles, cut_into_tiles, cutting_bytes, in_row_order, tile_rows
from largescale.graph.weights import heat_weights
from largescale.io.labels import Labels
from largescale.linalg.projection import searchable
from largescale.neighbours.lists import list_matrix
from largescale.neighbours.metrics import Metric
from largescale.neighbours.search import RECALL_ALONE, NeighbourLists, Search
from largescale.store.stores import Column

MOST_ANCHOR_SCORES = 10_000_000
SWEEPS = 2
#: Planning bounds on the embedding, which is fitted only once the job has begun.
MOST_WIDTH, MOST_SEARCH_WIDTH = WIDTH, 64


@dataclass(frozen=True)
class EmbeddedPredictor:
    embedding: Embedding
    anchors: AnchorPredictor

    def probabilities(self, rows: Block) -> Array:
        # Rounded as the training rows were.
        return self.anchors.probabilities(
            self.embedding.transform(rows).astype(np.float16).astype(np.float32)
        )


@dataclass(frozen=True)
class TwoLevels:
    max_anchors: int
    class_prior: Array | None
    max_iter: int | None
    seed: int

    def _n_others(self, n_classes: int) -> int:
        return min(self.max_anchors, MOST_ANCHOR_SCORES // n_classes)

    def _anchor_bytes(self, n_rows: int, labels: Labels, width: int) -> float:
        c = len(labels.classes)
        anchors = min(n_rows, len(labels.rows) + self._n_others(c))
        kernel_ridge = 120 * min(len(labels.rows), LANDMARKS) ** 2
        return anchors * (1400 + 10 * width + 68 * c) + 48 * c * len(labels.rows) + kernel_ridge + 2e7

    def needs(self, data: Dataset, labels: Labels, search: Search | None) -> Needs:
        """With `search`, the neighbours are to be found among the embedded rows."""
        (m, d), c = data.shape, len(labels.classes)

        def shaped(width: int) -> Dataset:
            return _half_precision(Column(None, "", (m, min(d, width)), np.float16, data.block_rows), "")  # type: ignore[arg-type]

        features, searched, scores = shaped(MOST_WIDTH), shaped(MOST_SEARCH_WIDTH), 6 * kept_classes(m, c)
        patch_rows, anchors = (
            (search or Search(1, Metric(""))).patch_size(searched),
            self._anchor_bytes(m, labels, features.shape[1]),
        )
        tiles = max(
            cutting_bytes(m, patch_rows, N_NEIGHBORS),
            tile_rows(m, patch_rows) * (24 + 6 * scores) + min(m, patch_rows) * 20 * N_NEIGHBORS,
        )
        own = Needs(
            task=max(embedding_bytes(data), data.pass_bytes(6 * MOST_WIDTH) + 3e7, anchors, tiles),
            driver=anchors / 4,
            stored=m * (features.row_bytes + 8 * N_NEIGHBORS),
        )
        return own + labelling_needs(features, c) + (search.needs(searched) if search else Needs())

    def fit(
        self, stage: Stage, embedded: Embedded, lists: NeighbourLists, labels: Labels
    ) -> tuple[AnchorFit, Labelling, int]:
        """The anchors' fit, every row's label, and the number of the graph's components."""
        data, c = embedded.dataset(), len(labels.classes)
        m, n_others = data.shape[0], self._n_others(c)
        everyone = m <= len(labels.rows) + n_others
        anchors = np.arange(m) if everyone else np.union1d(labels.rows, data.sample(n_others, self.seed + 2))
        memory = self._anchor_bytes(m, labels, data.shape[1])
        given = stage.share(Labels(np.searchsorted(anchors, labels.rows), labels.codes, labels.classes))
        arguments = data.take(stage, "Reading anchors", anchors), lists if everyone else None, given
        fitted = stage.call(
            "Labelling anchors", self._fit_anchors, *arguments, embedded.embedding.search_width, memory=memory
        )
        fit: AnchorFit = fitted.get()

        tiles = cut_into_tiles(stage, data, ListEdges(lists, min(N_NEIGHBORS, lists.indices.shape[1])))
        reach = find_components(stage, tiles, None, labels.rows)
        labelling = Labelling.start(stage, data, c)
        sweeps = 0 if everyone or not fit.predictor.smoothing else SWEEPS
        outputs = [_Scores.like(stage, labelling) for _ in range(sweeps)]
        outputs.append(_Final(labelling, stage.share(labels), reach))
        shared = stage.share(anchors)
        extra = labelling_needs(data, c).task - data.read_bytes + memory / 4
        written = data.map(
            stage, "Labelling rows", _first_scores, fitted, shared, outputs[0], labelling, extra=extra
        )
        for number in range(sweeps):
            written = _sweep(
                stage, tiles, outputs[number], outputs[number + 1], shared, fit.predictor.smoothing, c
            )
        return fit, labelling.finished(written), reach.n_components

    def _fit_anchors(
        self, taken: Results, lists: NeighbourLists | None, labels: Labels, search_width: int
    ) -> AnchorFit:
        features = searchable(joined(taken))
        n = len(features)
        if lists is None:
            k = min(N_NEIGHBORS, n - 1)
            found = Metric("euclidean").search(
                features[:, :search_width], k, "leaves", self.seed, RECALL_ALONE
            )
        else:
            found = tuple(np.array(c.read(0, n)[:, :N_NEIGHBORS]) for c in (lists.indices, lists.distances))  # type: ignore[assignment]
        return fit_anchors(
            features,
            *found,
            labels.codes,
            labels.rows,
            len(labels.classes),
            class_prior=self.class_prior,
            max_iter=self.max_iter,
            seed=self.seed,
        )


@dataclass(frozen=True)
class _Scores:
    """Every row's likeliest classes between sweeps."""

    classes: Column
    probabilities: Column

    @classmethod
    def like(cls, stage: Stage, final: Labelling) -> Any:
        return cls(
            *(
                stage.scratch_column(c.shape, c.dtype, c.chunk_rows)
                for c in (final.classes, final.probabilities)
            )
        )

    def write(self, start: int, top: Top) -> None:
        self.classes.write(start, top.classes)
        self.probabilities.write(start, top.probabilities)


@dataclass(frozen=True)
class _Final:
    labelling: Labelling
    labels: Labels | Ref
    reach: Components

    def write(self, start: int, top: Top) -> Any:
        labels = self.labels.get() if isinstance(self.labels, Ref) else self.labels
        return self.labelling.write(start, top, labels, self.reach)


def _first_scores(
    start: int, block: Array, fit: AnchorFit, anchors: Array, out: Any, final: Labelling
) -> Any:
    def probabilities(part: slice) -> Array:
        first, last = np.searchsorted(anchors, (start + part.start, start + part.stop))
        if last - first == part.stop - part.start:
            return fit.probabilities[first:last]
        found = fit.predictor.probabilities(searchable(block[part]))
        found[anchors[first:last] - start - part.start] = fit.probabilities[first:last]
        return found

    return out.write(start, Top.of(probabilities, len(block), len(final.sizes), final.classes.shape[1]))


def _sweep(
    stage: Stage, tiles: Tiles, scores: _Scores, out: Any, anchors: Any, smoothing: float, n_classes: int
) -> Results:
    """Move each row that is not an anchor towards the mean of its neighbours."""
    title, per_row = "Smoothing over the graph", 36 * scores.classes.shape[1]
    gathered, returned = (
        tiles.gather_columns(stage, title, scores.classes, scores.probabilities),
        tiles.homeward(stage),
    )
    tiles.map(
        stage,
        title,
        _blend,
        gathered,
        returned,
        smoothing,
        n_classes,
        tiles.block_rows,
        per_row=per_row,
    )
    gathered.discard()
    returned.deliver(stage)
    written = stage.map(
        title, _collect, returned.n_keys, returned, scores, anchors, out, memory=per_row * tiles.block_rows
    )
    returned.discard()
    for column in (scores.classes, scores.probabilities):
        column.store.remove(column.path)
    return written


def _blend(
    number: int,
    tile: Tile,
    gathered: Regroup,
    returned: Regroup,
    smoothing: float,
    n_classes: int,
    block_rows: int,
) -> None:
    top = Top(*gathered.receive(number))
    scores, kept = list_matrix(*top, n_classes), top.classes.shape[1]
    # Sparse times dense is the faster product, unless most classes have been dropped.
    scores = scores.toarray() if n_classes <= 2 * kept else scores
    targets, distances = tile.lists(tile.targets), tile.lists(tile.values)

    def blended(part: slice) -> Array:
        weights = heat_weights(distances[part]) + np.float32(1e-30)
        weights *= smoothing / weights.sum(axis=1, keepdims=True)
        own = np.full((len(weights), 1), 1 - smoothing, np.float32)
        mixing: sparse.csr_array = list_matrix(
            np.hstack([tile.home[part, None], targets[part]]), np.hstack([own, weights]), len(tile.ids)
        )
        return dense(mixing @ scores)

    ids = tile.ids[tile.home]
    returned.send(number, ids // block_rows, ids, *Top.of(blended, len(ids), n_classes, kept))


def _collect(number: int, returned: Regroup, before: _Scores, anchors: Array, out: Any) -> Any:
    start, stop = before.classes.span(number)
    top, fixed = Top(*in_row_order(returned, number)), anchors[(anchors >= start) & (anchors < stop)] - start
    top.classes[fixed], top.probabilities[fixed] = (
        before.classes[number][fixed],
        before.probabilities[number][fixed],
    )
    return out.write(start, top)
