"""The decision rule of the six classifiers, applied to a block of queries."""

from dataclasses import dataclass, fields

import numpy as np
from scipy.special import softmax

from largescale.blocks import Array, Block, slices
from largescale.kl.classifiers.dictionary import Dictionary
from largescale.kl.classifiers.fits import Fit, class_fit, global_fit
from largescale.kl.classifiers.tuning import Tuning
from largescale.linalg.threads import map_rows, parallel_map


@dataclass(frozen=True)
class QueryFits:
    """How each query was fitted, one row for each."""

    #: w, which sums to 1 over the features.
    weights: Array
    #: Aβ in the query's own units, masked features included.
    reconstruction: Array
    #: β, for the query at unit length, with one column for each atom.
    coefficients: Array
    alpha: Array
    gamma: Array
    #: The objective at the start and after each round. A query that has stopped repeats its last value.
    objective: Array
    n_iter: Array


@dataclass(frozen=True)
class ResidualClassifier:
    dictionary: Dictionary
    #: An infinite γ gives the unweighted models.
    tuning: Tuning
    #: 0 uses the global fit alone, and 1 the class fits alone.
    fusion: float = 0.0
    #: Turns evidence into log probability.
    sharpness: float = 1.0

    @property
    def batch_size(self) -> int:
        return batch_size(*self.dictionary.atoms.shape)

    @property
    def least_alpha(self) -> float:
        """α for a query without noise."""
        automatic = self.dictionary.class_alpha if self.fusion == 1 else self.dictionary.alpha
        return self.tuning.alpha or automatic

    @property
    def least_gamma(self) -> float:
        """γ for a query without noise."""
        return self.tuning.gamma or self.tuning.floor * self.dictionary.noise / np.count_nonzero(
            self.dictionary.prior
        )

    def fits(self, rows: Block) -> tuple[Fit | None, Fit | None, Array]:
        """The global fit and the class fit of one batch, where the rule needs them, and the rows' lengths."""
        queries, lengths = self.dictionary.queries(rows)
        weighted = self.tuning.gamma != np.inf
        whole = (
            global_fit(self.dictionary, self.tuning, queries, lengths)
            if weighted or self.fusion < 1
            else None
        )
        guide = whole if weighted else None
        return (
            whole,
            class_fit(self.dictionary, self.tuning, queries, guide) if self.fusion else None,
            lengths,
        )

    def evidence(self, rows: Block) -> Array:
        """(rows, 2, classes): minus the log distance by the global and the class fits, 0 for the nearest."""

        def batch(part: Block) -> Array:
            logs = np.zeros((part.shape[0], 2, len(self.dictionary.classes)))
            for k, fit in enumerate(self.fits(part)[:2]):
                if fit is not None:
                    logs[:, k] = np.log(np.maximum(fit.distances, 1e-100))
            return logs.min(axis=2, keepdims=True) - logs

        return map_rows(batch, rows, self.batch_size)

    def probabilities(self, rows: Block) -> Array:
        return softmax(self.sharpness * fuse(self.evidence(rows), self.fusion), axis=1)

    def explain(self, rows: Block) -> QueryFits:
        """The global fit, or the nearest class's own where the rule uses nothing else."""

        def batch(part: slice) -> QueryFits:
            whole, nearest, lengths = self.fits(rows[part])
            fit = nearest if self.fusion == 1 else whole
            assert fit is not None
            descent, atoms = fit.descent, self.dictionary.atoms
            weights, reconstruction = (
                descent.weights / atoms.shape[1],
                fit.coefficients @ atoms * lengths[:, None],
            )
            return QueryFits(
                weights,
                reconstruction,
                fit.coefficients,
                fit.alpha,
                fit.gamma,
                descent.objective,
                descent.n_iter,
            )

        batches = parallel_map(batch, slices(rows.shape[0], self.batch_size))
        return QueryFits(*(np.concatenate([getattr(b, f.name) for b in batches]) for f in fields(QueryFits)))


def batch_size(n_atoms: int, n_features: int) -> int:
    """Queries solved together: enough to keep matrix products efficient, in a few megabytes an array."""
    return int(np.clip(1_300_000 // max(n_atoms, n_features), 1, 256))


def fuse(evidence: Array, fusion: float) -> Array:
    """A weighted mean of the two kinds of evidence, with the second scaled to the spread of the first.

    Damage adds the same large amount to every class's objective, which would otherwise mute the class fits.
    """
    whole, parts = evidence[:, 0], evidence[:, 1]
    if fusion in (0, 1):
        return parts if fusion else whole
    spreads = -np.median(evidence, axis=2, keepdims=True)
    scale = np.divide(spreads[:, 0], spreads[:, 1], out=np.ones_like(spreads[:, 0]), where=spreads[:, 1] > 0)
    return (1 - fusion) * whole + fusion * scale * parts
