"""The retargeted models with a graph term: a fixed graph (SSGReLSR) or a learned one (SSGLReLSR)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from largescale.blocks import Array, Block
from largescale.engine.dataset import Dataset
from largescale.engine.plan import Needs
from largescale.engine.regroup import Regroup
from largescale.engine.stage import Results, Stage
from largescale.graph.edges import LearnedLists
from largescale.graph.tiles import Edges, Tile, cut_into_tiles, cutting_bytes, in_row_order, tile_rows
from largescale.graph.weights import Heat
from largescale.io.labels import Labels
from largescale.linalg.threads import map_rows, matmul
from largescale.retargeted.cross_validation import Penalties
from largescale.retargeted.graph_term import GraphTerm, TileTerm, tile_term
from largescale.retargeted.passes import LinearSettings, labelled_rows
from largescale.retargeted.predictor import FeatureMap
from largescale.retargeted.s_step import Costs, represent, represent_exactly
from largescale.retargeted.w_step import ASSEMBLED_WIDTH, LinearFit
from largescale.store.stores import Column

#: By default the reconstruction term weighs this many times the graph term. Less lets the scores cut the
#: edges that they disagree with, which rbf features would use to confirm their own mistakes.
RECONSTRUCTION_RATIOS = {"linear": 0.3, "rbf": 10.0, "graph": 0.3}
#: With weights="mutual", an edge that only one of its rows lists keeps this share of its weight. Such edges
#: lead to hubs and across gaps, and the share keeps every row attached.
ONE_SIDED_SHARE = 0.05
#: The tolerance of the W step inside a round of SSGLReLSR, as a share of the rounds' own, and its most steps.
INNER_TOLERANCE, INNER_ROUNDS = 0.1, 200


@dataclass(frozen=True)
class GraphFit:
    features: FeatureMap
    fit: LinearFit
    graph_weight: float
    reconstruction_weight: float | None = None
    learned: LearnedLists | None = None


def _tile_row_bytes(data: Dataset, model: LinearSettings, degree: float, n_classes: int) -> float:
    return (
        data.row_bytes
        + max(data.row_bytes, model.row_bytes(data) * (3 if data.sparse else 1))
        + 44 * degree
        + 24 * n_classes
    )


def _term_bytes(data: Dataset, model: LinearSettings, n_classes: int) -> float:
    d = model.width(data)
    return 32 * d * d + 3 * 4096 * model.row_bytes(data) if d <= ASSEMBLED_WIDTH else 24 * d * n_classes


def graph_needs(
    data: Dataset, model: LinearSettings, patch_rows: int, degree: float, n_classes: int
) -> Needs:
    m = data.shape[0]
    per_row, term = (
        _tile_row_bytes(data, model, degree, n_classes) + 8 * degree,
        _term_bytes(data, model, n_classes),
    )
    task = max(tile_rows(m, patch_rows) * per_row + term, cutting_bytes(m, patch_rows, degree))
    operands = model.row_bytes(data) + 24 * degree if model.width(data) > ASSEMBLED_WIDTH else 0
    copies = 1 if m <= patch_rows else 3
    stored = (
        m * (copies * (data.row_bytes + operands + 30) + 24 * degree)
        + copies * (1 + m / patch_rows) * term / 4
    )
    return Needs(task=max(task, data.pass_bytes(6 * data.row_bytes)), stored=stored)


class GraphRegression:
    """The tiles, features and labelled rows that both models work on."""

    def __init__(
        self,
        stage: Stage,
        data: Dataset,
        labels: Labels,
        model: LinearSettings,
        edges: Edges,
        matrix_free: bool,
        graph_weight: float | None,
    ) -> None:
        self.stage, self.data, self.model, self.graph_weight = stage, data, model, graph_weight
        # A landmark on a labelled row lets the fit meet that label with a spike, which costs little along
        # the graph. The label then reaches no other row.
        few = graph_weight != 0 and 2 * len(labels.rows) <= data.shape[0]
        self.features = model.feature_map(stage, data, shunned=labels.rows if few else None)
        self.problem, self.validation = model.problem(
            labelled_rows(stage, data, labels), self.features, labels
        )
        self.tiles = cut_into_tiles(stage, data, edges)
        rows = self.tiles.gather(stage, "Gathering neighbouring rows", data)
        #: Whether ZᵀLZ can be formed, and whether the W step is given it so.
        self.formable = self.features.width <= ASSEMBLED_WIDTH
        self.assembled = self.formable and not matrix_free
        #: What every task on a tile is given.
        self.common = rows, stage.share(self.features)
        self.term_bytes = _term_bytes(data, model, len(labels.classes))
        self.per_row = (
            _tile_row_bytes(data, model, edges.degree, len(labels.classes))
            + self.term_bytes / self.tiles.most_rows
        )

    def _term(self, stage: Stage, title: str, assembled: bool, function: Any, *arguments: Any) -> GraphTerm:
        terms = self.tiles.map(
            stage, title, function, *self.common, assembled, *arguments, per_row=self.per_row
        )
        return GraphTerm.of(
            stage, terms, self.term_bytes if assembled else self.tiles.most_rows * self.per_row
        )

    def _given_penalties(self) -> Penalties | None:
        alpha, weight = self.model.alpha, self.graph_weight
        return None if alpha is None or weight is None else Penalties(alpha, weight)

    def _chosen_penalties(self, term: GraphTerm) -> Penalties:
        return self.validation.penalties(term.summed, self.model.alpha, self.graph_weight, self.model.kernel)

    def _solve(
        self,
        stage: Stage,
        term: GraphTerm,
        penalties: Penalties,
        start: LinearFit | None,
        tol: float,
        max_iter: int,
    ) -> LinearFit:
        weighted = term.weighted(stage, penalties.graph_weight, self.tiles.most_rows * self.per_row)
        return replace(self.problem, alpha=penalties.alpha).solve(weighted, start, tol, max_iter)

    def _fit_fixed(self, function: Any, *arguments: Any) -> tuple[GraphFit, int]:
        def solve(part: Stage) -> tuple[GraphFit, int]:
            title = "Weighing the links between rows"
            term = formed = self._term(part, title, self.assembled, function, *arguments)
            if (penalties := self._given_penalties()) is None:
                # The solver must not change the model, so the choice always sees ZᵀLZ if it can be formed.
                if self.formable and not self.assembled:
                    formed = self._term(part, title, True, function, *arguments)
                penalties = self._chosen_penalties(formed)
            fit = self._solve(part, term, penalties, None, self.model.tol, self.model.max_iter)
            return GraphFit(self.features, fit, penalties.graph_weight), term.list_width

        return self.stage.checkpoint(solve)

    def fit_heat(self, indices: Column, heat: Heat, mutual: bool) -> GraphFit:
        """On the graph with an edge wherever either row lists the other. `mutual` favours two-way edges."""
        lists = self.tiles.gather_columns(self.stage, "Finding mutual neighbours", indices)
        out = self.stage.results() if mutual else None
        result, width = self._fit_fixed(_heat_term, lists, heat, out)
        return result if out is None else replace(result, learned=self._in_row_order(out, width))

    def fit_given(self) -> GraphFit:
        """On the edges' own weights, which are symmetric."""
        return self._fit_fixed(_given_term)[0]

    def fit_sparse(self, sparsity: float, exact: bool) -> GraphFit:
        """On (A + Aᵀ) / 2, where A rebuilds each row from few others."""
        lists = self.stage.results()
        result, width = self._fit_fixed(_learned_term, None, _SStep(sparsity, exact, 0.5, None, lists))
        return replace(result, learned=self._in_row_order(lists, width))

    def fit_learned(self, exact: bool, reconstruction_weight: float | None) -> GraphFit:
        """Alternate S and W steps, from the model that has no graph."""
        model, stage, earlier = self.model, self.stage, None
        if (penalties := self._given_penalties()) is None:
            # The S of W = 0 knows nothing of the labels. A later one would give the held-out labels away.
            first = _SStep(0.0, exact, 1.0, None, earlier := stage.results())
            arguments = "Learning the first graph", self.formable, _learned_term, None, first
            penalties = stage.checkpoint(lambda part: self._chosen_penalties(self._term(part, *arguments)))
        g, tol = penalties.graph_weight, INNER_TOLERANCE * model.tol
        r = reconstruction_weight or RECONSTRUCTION_RATIOS[model.kernel] * g or 1.0
        fit = replace(self.problem, alpha=penalties.alpha).solve(None, None, tol, INNER_ROUNDS)
        objective = list[float]()
        while len(objective) < model.max_iter:
            step = _SStep(0.0, exact, 1.0, earlier, stage.results())

            def one_round(
                part: Stage, step: _SStep = step, fit: LinearFit = fit
            ) -> tuple[LinearFit, float, int]:
                title, weights = (
                    f"Learning the graph, round {len(objective) + 1}",
                    np.sqrt(g / r) * fit.weights,
                )
                term = self._term(part, title, self.assembled, _learned_term, part.share(weights), step)
                fit = self._solve(part, term, penalties, fit, tol, INNER_ROUNDS)
                return fit, term.reconstruction_error, term.list_width

            before, (fit, error, width) = fit, stage.checkpoint(one_round)
            objective.append(fit.objective[-1] + r * error)
            if earlier is not None:
                earlier.discard()
            earlier = step.out
            settled = np.linalg.norm(fit.weights - before.weights) <= model.tol * np.linalg.norm(fit.weights)
            if settled:
                break
        fit = replace(fit, objective=objective, converged=bool(settled) and fit.converged)
        return GraphFit(self.features, fit, g, r, self._in_row_order(step.out, width))

    def _in_row_order(self, lists: Results, width: int) -> LearnedLists:
        stage, data, tiles, title = self.stage, self.data, self.tiles, "Storing the graph"
        returned = tiles.homeward(stage)
        tiles.map(stage, title, _send_lists, lists, returned, data.block_rows, per_row=40 * width)
        returned.deliver(stage)
        out = LearnedLists(
            data.column(stage, "graph_indices", np.int32, width),
            data.column(stage, "graph_weights", self.features.dtype, width),
        )
        stage.map(title, _store_lists, data.n_blocks, returned, out, memory=40 * width * data.block_rows)
        return out


@dataclass(frozen=True)
class _SStep:
    sparsity: float
    #: Whether every row is a candidate for every other.
    exact: bool
    #: What the learned weights are multiplied by, as edges.
    share: float
    #: Each tile's lists from the round before, and where the new ones go.
    earlier: Results | None
    out: Results


def _heat_term(
    number: int,
    tile: Tile,
    rows: Regroup,
    features: FeatureMap,
    assembled: bool,
    lists: Regroup,
    heat: Heat,
    out: Results | None,
) -> TileTerm:
    """With `out`, one-sided edges are weakened, and the lists A of the graph (A + Aᵀ) / 2 are kept there."""
    targets = tile.lists(tile.targets)
    listed, own = np.ascontiguousarray(lists.receive(number)[0][:, : targets.shape[1]]), tile.ids[tile.home]

    def is_mutual(part: Array) -> Array:
        return (np.take(listed, targets[part], axis=0) == own[part, None, None]).any(axis=2)

    # An edge that both rows list is met twice.
    mutual = map_rows(is_mutual, np.arange(len(own)), 1024).ravel()
    weights = heat(tile.values) * np.where(mutual, 0.5, 1 if out is None else ONE_SIDED_SHARE)
    if out is not None:
        out.put(number, (None, tile.lists(2 * weights).astype(features.dtype)))
    return tile_term(
        tile.matrix(weights), features(rows.receive(number)[0]), assembled, 0.0, targets.shape[1]
    )


def _given_term(number: int, tile: Tile, rows: Regroup, features: FeatureMap, assembled: bool) -> TileTerm:
    return tile_term(tile.matrix(tile.values / 2), features(rows.receive(number)[0]), assembled)


def _learned_term(
    number: int,
    tile: Tile,
    rows: Regroup,
    features: FeatureMap,
    assembled: bool,
    weights: Array | None,
    step: _SStep,
) -> TileTerm:
    z: Block = features(rows.receive(number)[0])
    costs = Costs(step.sparsity, None if weights is None else matmul(z, weights.astype(z.dtype)))
    candidates, start = (None, None) if step.earlier is None else step.earlier[number]
    candidates = tile.lists(tile.targets) if candidates is None else candidates
    if step.exact:
        found = represent_exactly(z, features.shift, candidates, costs, start)
    else:
        found = represent(z, features.shift, tile.home, candidates, costs, start)
    step.out.put(number, (found.candidates if step.exact else None, found.weights.astype(z.dtype)))
    width = found.candidates.shape[1]
    learned = tile._replace(
        starts=np.arange(len(tile.home) + 1) * width, targets=found.candidates.clip(0).ravel()
    )
    return tile_term(learned.matrix(step.share * found.weights.ravel()), z, assembled, found.error, width)


def _send_lists(number: int, tile: Tile, lists: Results, returned: Regroup, block_rows: int) -> None:
    candidates, weights = lists[number]
    candidates, ids = tile.lists(tile.targets) if candidates is None else candidates, tile.ids[tile.home]
    returned.send(
        number, ids // block_rows, ids, np.where(weights > 0, tile.ids[candidates], np.int32(-1)), weights
    )


def _store_lists(number: int, returned: Regroup, out: LearnedLists) -> None:
    for column, values in zip((out.indices, out.weights), in_row_order(returned, number), strict=True):
        column.write(column.span(number)[0], values)
