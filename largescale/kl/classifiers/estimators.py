"""Classifiers that write a query as a combination of training rows, and ask which class's rows explain it."""

from dataclasses import fields
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from dask.system import CPU_COUNT
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from largescale.base.classifier import Classifier
from largescale.base.fitted import Fitted, Training
from largescale.base.labelling import label_rows
from largescale.base.model import AUTO, NON_NEGATIVE, POSITIVE, POSITIVE_INT, Model, number_or_none
from largescale.blocks import Array, Block
from largescale.engine.dataset import Dataset
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.engine.running import seed_of
from largescale.engine.stage import Stage
from largescale.engine.wild import without_wild_cells
from largescale.io.labels import Labels
from largescale.kl.classifiers.decision import QueryFits, ResidualClassifier
from largescale.kl.classifiers.passes import Recipe, fit_predictor
from largescale.kl.classifiers.tuning import Tuning
from largescale.kl.inputs import read_prior
from largescale.store.lazy import LazyArray

FIELDS = [field.name for field in fields(QueryFits)]


def _packed_explanation(predictor: ResidualClassifier, rows: Block) -> Array:
    found = predictor.explain(rows)
    return np.column_stack([getattr(found, name) for name in FIELDS])


def _unpacked(place: slice | int, dtype: type, packed: Array) -> Array:
    return packed[:, place].astype(dtype)


class ResidualModel(Classifier):
    """What the six share. One without `gamma` is unweighted; one without `fusion_weight` uses one fit."""

    alpha: float | str
    prior: Any
    max_atoms: int
    random_state: Any

    #: The share of the class fits in the decision, where it is not a setting.
    _fusion: ClassVar[float] = 0.0
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Model._parameter_constraints,
        "alpha": [POSITIVE, AUTO],
        "gamma": [POSITIVE, AUTO],
        "fusion_weight": [Interval(Real, 0, 1, closed="both"), AUTO],
        "prior": "no_validation",
        "max_atoms": [POSITIVE_INT],
        "tol": [NON_NEGATIVE],
        "max_iter": [POSITIVE_INT],
    }

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        prior: Any = None,
        max_atoms: int = 2000,
        random_state: Any = 0,
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _tuning(self) -> Tuning:
        return Tuning(number_or_none(self.alpha), np.inf)

    def _recipe(self, data: Dataset, seed: int = 0) -> Recipe:
        fusion = number_or_none(getattr(self, "fusion_weight", self._fusion))
        return Recipe(
            self._tuning(),
            fusion,
            read_prior(self.prior, data.shape[1], "feature", data.rows.columns),
            self.max_atoms,
            seed,
        )

    def _threads(self) -> int:
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else CPU_COUNT

    def _needs(self, data: Dataset, targets: Labels) -> Needs:
        return self._recipe(data).needs(data, targets, self._threads())

    def _fit(self, job: Job, data: Dataset, targets: Labels) -> Fitted:
        recipe = self._recipe(data, seed_of(self.random_state))
        memory = recipe.predictor_bytes(data, targets, self._threads())

        def build(stage: Stage) -> Fitted:
            predictor, objective = stage.checkpoint(
                lambda part: fit_predictor(part, without_wild_cells(job, data, targets), targets, recipe)
            )
            attributes = {"classes_": targets.classes, "alpha_": predictor.least_alpha}
            if hasattr(self, "gamma"):
                attributes |= {
                    "gamma_": predictor.least_gamma,
                    "objective_": objective,
                    "n_iter_": len(objective),
                }
            if hasattr(self, "fusion_weight"):
                attributes["fusion_weight_"] = predictor.fusion
            labelling = label_rows(stage, data, predictor, targets, memory=memory)
            return Fitted(predictor, attributes, Training(targets, labelling), memory)

        return job.stage("residual", (type(self).__name__, data.known.fingerprint, targets, recipe), build)

    def _adopt(self, fitted: Fitted, lazy: bool) -> None:
        super()._adopt(fitted, lazy)
        dictionary = fitted.predictor.dictionary
        self.atoms_, self.atom_labels_ = dictionary.atoms, self.classes_.repeat(np.diff(dictionary.bounds))

    def explain(self, X: Any) -> QueryFits:
        """Each row's feature weights, reconstruction and coefficients, and its own alpha and gamma."""
        check_is_fitted(self)
        (n, d), rounds = self.atoms_.shape, self._fitted.predictor.tuning.rounds
        widths = {"weights": d, "reconstruction": d, "coefficients": n, "objective": rounds + 1}
        column, lazy = self._apply(
            X, _packed_explanation, np.float64, sum(widths.get(name, 1) for name in FIELDS)
        )
        parts: list[Any] = []
        start = 0
        for name in FIELDS:
            place = slice(start, start + widths[name]) if name in widths else start
            part = LazyArray(column, convert=partial(_unpacked, place, int if name == "n_iter" else float))
            parts.append(part if lazy else np.asarray(part))
            start += widths.get(name, 1)
        return QueryFits(*parts)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        # The checks' rows have two features, and any two rows of any class span that plane.
        tags.classifier_tags.poor_score = True
        return tags


class WeightedModel(ResidualModel):
    gamma: float | str
    tol: float
    max_iter: int

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        gamma: float | str = "auto",
        prior: Any = None,
        max_atoms: int = 2000,
        tol: float = 1e-2,
        max_iter: int = 8,
        random_state: Any = 0,
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _tuning(self) -> Tuning:
        return Tuning(
            number_or_none(self.alpha), number_or_none(self.gamma), tol=self.tol, max_iter=self.max_iter
        )


class GLR(ResidualModel):
    """Global linear regression: one ridge fit of each query on all training rows."""


class COLR(ResidualModel):
    """Class-oriented linear regression: one ridge fit of each query on each class's rows."""

    _fusion = 1.0


class FLR(ResidualModel):
    """The fusion of GLR and COLR. `fusion_weight` is COLR's share."""

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        fusion_weight: float | str = "auto",
        prior: Any = None,
        max_atoms: int = 2000,
        random_state: Any = 0,
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())


class WGLR(WeightedModel):
    """GLR with a learned weight for each feature of each query, so that damaged features stop counting."""


class WCOLR(WeightedModel):
    """COLR with learned feature weights. Classes are compared by their whole objective, KL term included."""

    _fusion = 1.0


class WFLR(WeightedModel):
    """The fusion of WGLR and WCOLR. `fusion_weight` is WCOLR's share."""

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        gamma: float | str = "auto",
        fusion_weight: float | str = "auto",
        prior: Any = None,
        max_atoms: int = 2000,
        tol: float = 1e-2,
        max_iter: int = 8,
        random_state: Any = 0,
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())
