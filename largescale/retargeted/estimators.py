"""The linear models without a graph: LSR, DLSR and ReLSR."""

from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import StrOptions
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
from largescale.graph.components import Components
from largescale.io.labels import Labels
from largescale.retargeted.passes import LinearSettings, fit_without_graph
from largescale.retargeted.predictor import FeatureMap, LinearPredictor, margin_sharpness
from largescale.retargeted.w_step import LinearFit


def _scores(predictor: Any, rows: Block) -> Array:
    return predictor.scores(rows)


def _lead_of_second(scores: Array) -> Array:
    return scores[:, 1] - scores[:, 0]


class LinearModel(Classifier):
    """Scores are linear in the rows or, with kernel="rbf", in their Nystrom features."""

    alpha: float | str
    fit_intercept: bool
    rescale: bool
    kernel: str
    n_components: int
    gamma: float | None
    tol: float
    max_iter: int
    random_state: Any

    #: Which targets the model allows: a key of `passes.RULES`.
    _rule: ClassVar[str]
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Model._parameter_constraints,
        "alpha": [NON_NEGATIVE, AUTO],
        "fit_intercept": ["boolean"],
        "rescale": ["boolean"],
        "kernel": [StrOptions({"linear", "rbf"})],
        "n_components": [POSITIVE_INT],
        "gamma": [POSITIVE, None],
        "tol": [NON_NEGATIVE],
        "max_iter": [POSITIVE_INT],
    }

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        fit_intercept: bool = True,
        rescale: bool = True,
        kernel: str = "linear",
        n_components: int = 1000,
        gamma: float | None = None,
        tol: float = 1e-4,
        max_iter: int = 200,
        random_state: Any = 0,
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def _regression(self, seed: int = 0) -> LinearSettings:
        landmarks = self.n_components if self.kernel == "rbf" else None
        return LinearSettings(
            self._rule,
            number_or_none(self.alpha),
            self.fit_intercept,
            self.rescale,
            self.kernel,
            landmarks,
            self.gamma,
            self.tol,
            self.max_iter,
            seed,
        )

    def _needs(self, data: Dataset, targets: Labels) -> Needs:
        return self._regression().needs(data, targets, graph=False)

    def _fit(self, job: Job, data: Dataset, targets: Labels) -> Fitted:
        model = self._regression(seed_of(self.random_state))
        data = without_wild_cells(job, data, targets) if self.rescale else data

        def build(stage: Stage) -> Fitted:
            features, fit = stage.checkpoint(lambda part: fit_without_graph(part, data, targets, model))
            return self._labelled(stage, data, targets, features, fit, None)

        return job.stage("linear", (data.known.fingerprint, targets, model), build)

    def _labelled(
        self,
        stage: Stage,
        data: Dataset,
        labels: Labels,
        features: FeatureMap,
        fit: LinearFit,
        reach: Components | None,
    ) -> Fitted:
        predictor = LinearPredictor(
            features, fit.weights, fit.intercept, margin_sharpness(len(labels.classes))
        )
        memory = 16 * data.shape[1] * len(labels.classes) + (
            0 if features.nystrom is None else 1e5 * features.width
        )
        attributes = {
            "classes_": labels.classes,
            "alpha_": fit.alpha,
            "n_iter_": len(fit.objective),
            "objective_": np.array(fit.objective),
            "converged_": fit.converged,
        }
        labelling = label_rows(stage, data, predictor, labels, reach, memory)
        return Fitted(predictor, attributes, Training(labels, labelling), memory)

    def _adopt(self, fitted: Fitted, lazy: bool) -> None:
        super()._adopt(fitted, lazy)
        if isinstance(fitted.predictor, LinearPredictor) and fitted.predictor.features.nystrom is None:
            coefficients, self.intercept_ = fitted.predictor.in_input_units()
            self.coef_ = coefficients.T

    def decision_function(self, X: Any) -> Any:
        """(n, c) scores; for two classes, the second's lead over the first."""
        check_is_fitted(self)
        c = len(self.classes_)
        return self._applied(X, _scores, np.float64, c, convert=_lead_of_second if c == 2 else np.array)


class LSR(LinearModel):
    """Least squares regression: minimises ‖XW − Y‖² + alpha·‖W‖² for zero-one targets Y."""

    _rule = "fixed"


class DLSR(LinearModel):
    """Discriminative least squares: targets may go above 1 for a row's class and below 0 for others."""

    _rule = "dragged"


class ReLSR(LinearModel):
    """Retargeted least squares: any targets will do in which a row's class leads every other by 1."""

    _rule = "margin"
