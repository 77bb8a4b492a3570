"""The passes that collect the dictionary of a residual classifier."""

from dataclasses import dataclass, replace

import numpy as np

from largescale.base.labelling import labelling_needs
from largescale.blocks import Array, Block, dense
from largescale.engine.dataset import Dataset, joined
from largescale.engine.plan import Needs
from largescale.engine.stage import Stage
from largescale.io.labels import Labels
from largescale.kl.classifiers.decision import ResidualClassifier, batch_size
from largescale.kl.classifiers.representatives import (
    ClassCells,
    class_quota,
    find_cells,
    shuffled_classes,
    sums_by_class_cell,
)
from largescale.kl.classifiers.selection import (
    MOST_HELD_OUT,
    Labelled,
    fit_classifier,
    held_out,
    working_dtype,
)
from largescale.kl.classifiers.tuning import Tuning

#: Rows of a large class that are sampled for each of its representatives, to place the cells.
SAMPLED_PER_ATOM = 4
#: Arrays of a batch's size that are alive at once.
BATCH_ARRAYS = 12


@dataclass(frozen=True)
class Recipe:
    tuning: Tuning
    #: None chooses it.
    fusion: float | None
    prior: Array | None
    max_atoms: int
    seed: int

    def _n_atoms(self, labels: Labels) -> int:
        return min(len(labels.rows), max(self.max_atoms, len(labels.classes)))

    def predictor_bytes(self, data: Dataset, labels: Labels, threads: int) -> float:
        """The dictionary in its three forms, and a batch of queries on each thread."""
        n, d = self._n_atoms(labels), data.shape[1]
        batch = BATCH_ARRAYS * min(batch_size(n, d), data.shape[0] + 256) * (n + d)
        return working_dtype((n, d), self.tuning).itemsize * (3 * n * d + 2 * n * min(n, d) + threads * batch)

    def needs(self, data: Dataset, labels: Labels, threads: int) -> Needs:
        n, d = self._n_atoms(labels), data.shape[1]
        predictor, labelling = (
            self.predictor_bytes(data, labels, threads),
            labelling_needs(data, len(labels.classes)),
        )
        driver = predictor + 16 * (n + MOST_HELD_OUT) * d + 32 * n * min(n, d)
        own = Needs(labelling.task + predictor, driver, labelling.stored)
        if n == len(labels.rows):
            return own
        sums = data.n_blocks * 4 * min(n, data.block_rows) * d
        return own + Needs(driver=4 * SAMPLED_PER_ATOM * n * d + 32 * len(labels.rows), stored=sums)


def fit_predictor(
    stage: Stage, data: Dataset, labels: Labels, recipe: Recipe
) -> tuple[ResidualClassifier, Array]:
    """The classifier, and its mean objective after each round on some training rows."""
    rng, counts = np.random.default_rng(recipe.seed), np.bincount(labels.codes)
    large = counts > (quota := class_quota(counts, recipe.max_atoms))
    held = held_out(labels.codes, rng)
    usable = np.ones(len(labels.codes), bool)
    usable[held] = False
    groups = shuffled_classes(labels.codes, rng)
    sampled = [members[usable[members]][: SAMPLED_PER_ATOM * quota] for members in groups]
    wanted = np.sort(np.concatenate([held, *sampled]))
    rows = joined(data.take(stage, "Reading labelled rows", labels.rows[wanted]))
    codes, free = labels.codes[wanted], usable[wanted]

    def part(chosen: Array) -> Labelled:
        return Labelled(dense(rows[chosen]), codes[chosen])

    kept, trial = part(free & ~large[codes]), part(~free)
    if large.any():
        mask = np.ones(data.shape[1], bool) if recipe.prior is None else recipe.prior > 0
        chosen = free & large[codes]
        cells = find_cells(rows[chosen], codes[chosen], quota, mask, recipe.seed)
        members = usable & large[labels.codes]
        means = _cell_means(
            stage, data, replace(labels, rows=labels.rows[members], codes=labels.codes[members]), cells
        )
        kept = Labelled(*map(np.concatenate, zip(kept, means, strict=True)))
    return fit_classifier(kept, trial, ~large[trial.codes], recipe.tuning, recipe.fusion, recipe.prior)


def _cell_means(stage: Stage, data: Dataset, members: Labels, cells: ClassCells) -> Labelled:
    arguments, extra = (stage.share(cells), stage.share(members)), 4 * cells.centres.nbytes + 3e7
    found = data.map(stage, "Summarising classes", _sums, *arguments, extra=extra, holding=members.rows)
    sums, counts = np.zeros(cells.centres.shape), np.zeros(len(cells.centres), int)
    for used, block_sums, block_counts in found:
        sums[used] += block_sums
        counts[used] += block_counts
    filled = counts > 0
    return Labelled((sums[filled] / counts[filled, None]).astype(np.float32), cells.codes[filled])


def _sums(start: int, block: Block, cells: ClassCells, members: Labels) -> tuple[Array, Array, Array]:
    return sums_by_class_cell(cells, block, *members.within(start, start + block.shape[0]))
