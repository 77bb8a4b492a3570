"""Linear regression that learns to ignore the rows whose targets are wrong."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from largescale.base.fitted import Fitted, Training
from largescale.base.model import AUTO, NON_NEGATIVE, POSITIVE, POSITIVE_INT, Model, number_or_none
from largescale.engine.dataset import Dataset
from largescale.engine.job import Job
from largescale.engine.plan import Needs
from largescale.engine.running import seed_of
from largescale.engine.stage import Stage
from largescale.errors import InputError
from largescale.io.data import Data
from largescale.io.result_tables import with_ids
from largescale.io.row_values import numbers_for
from largescale.io.tables import check_destination, write_table
from largescale.kl.inputs import read_prior, read_targets
from largescale.kl.regressor.moments import fitted_values
from largescale.kl.regressor.passes import StoredTargets, fit_in_passes, regression_needs
from largescale.kl.regressor.regression import Settings
from largescale.store.lazy import LazyArray
from largescale.store.runs import Location
from largescale.store.stores import Column


@dataclass(frozen=True)
class _WithPrior:
    y: Any
    prior: Any


def _write(out: Location, columns: dict[str, Column], id_name: Any, ids: Any) -> None:
    first = next(iter(columns.values()))
    batches = (
        {"row": np.arange(*first.span(number)), **{name: column[number] for name, column in columns.items()}}
        for number in range(first.n_chunks)
    )
    write_table(out, with_ids(batches, id_name, ids), first.shape[0])


class KLRegressor(RegressorMixin, Model):
    """Robust regression: minimises n·[Σ wᵢeᵢ² + gamma·KL(w‖u)] + alpha·‖coef‖² over coef and weights w."""

    alpha: float | str
    gamma: float | str
    fit_intercept: bool
    tol: float
    max_iter: int
    random_state: Any
    converged_: bool

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Model._parameter_constraints,
        "alpha": [NON_NEGATIVE, AUTO],
        "gamma": [POSITIVE, AUTO],
        "fit_intercept": ["boolean"],
        "tol": [NON_NEGATIVE],
        "max_iter": [POSITIVE_INT],
    }

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        gamma: float | str = "auto",
        fit_intercept: bool = True,
        tol: float = 1e-3,
        max_iter: int = 200,
        random_state: Any = 0,
        memory_limit: str | int | None = None,
        work_dir: Any = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self._keep(locals())

    def fit(self, X: Any, y: Any = None, prior: Any = None) -> Self:
        """Learn from the rows whose target is not NaN. `prior` is u: a number per row, 0 to leave it out."""
        given = self._opened(X, y)
        return super().fit(given, _WithPrior(y, prior))

    def _targets(self, given: Data, y: Any, n_rows: int) -> StoredTargets:
        y, prior = (
            (y.y, read_prior(y.prior, n_rows, "row", given)) if isinstance(y, _WithPrior) else (y, None)
        )
        values = read_targets(given, y, n_rows)
        prior = np.where(np.isnan(values), 0, 1.0 if prior is None else prior)
        if not prior.any():
            raise InputError("No row has a target: every value of y is NaN or empty, or has a prior of 0.")
        return StoredTargets(np.where(prior > 0, values, 0), prior)

    def _needs(self, data: Dataset, targets: StoredTargets) -> Needs:
        return regression_needs(data)

    def _fit(self, job: Job, data: Dataset, targets: StoredTargets) -> Fitted:
        penalties = number_or_none(self.alpha), number_or_none(self.gamma)
        settings, seed = (
            Settings(*penalties, self.fit_intercept, self.tol, self.max_iter),
            seed_of(self.random_state),
        )

        def build(stage: Stage) -> Fitted:
            fit, fitted, weights = fit_in_passes(stage, data, targets, settings, seed)
            attributes = {
                "coef_": fit.coef,
                "intercept_": fit.intercept,
                "alpha_": fit.alpha,
                "gamma_": fit.line.gamma,
                "n_iter_": len(fit.objective) - 1,
                "objective_": fit.objective[1:],
                "converged_": fit.converged,
            }
            training = Training(columns={"fitted_values_": fitted, "sample_weights_": weights})
            return Fitted(fit.line, attributes, training, 4 * fit.coef.nbytes)

        return job.stage("robust", (data.known.fingerprint, targets, settings, seed), build)

    def predict(self, X: Any, out: Location | None = None) -> Any:
        """Each row's predicted value. With `out`, also write a table there, in the extension's format."""
        if out is None:
            return self._applied(X, fitted_values, np.float64)
        given = self._opened_new(X)
        check_destination(out, inputs=[given.origin])
        column, lazy = self._apply(given, fitted_values, np.float64)
        _write(out, {"prediction": column}, given.id_column, given.ids)
        return LazyArray(column) if lazy else np.asarray(LazyArray(column))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on the rows that have a target."""
        from sklearn.metrics import r2_score

        given = self._opened_new(X)
        predicted = np.asarray(self.predict(given))
        known = ~np.isnan(
            truth := read_targets(
                given if y is None else replace(given, label_column=None), y, len(predicted)
            )
        )
        weights = None
        if sample_weight is not None:
            weights = numbers_for(sample_weight, given.row_names(len(known)), "sample_weight")[known]
        return float(r2_score(truth[known], predicted[known], sample_weight=weights))

    def write_labels(self, out: Location, *, probabilities: bool = False) -> None:
        """Write a table of the training rows' fitted values and weights, in the extension's format."""
        check_is_fitted(self)
        if probabilities:
            raise InputError("KLRegressor predicts numbers, so it has no probabilities.")
        if (training := self._fitted.training) is None:
            raise InputError("This is a saved model alone, without its training rows. Open the run instead.")
        check_destination(out)
        columns = {
            "prediction": training.columns["fitted_values_"],
            "weight": training.columns["sample_weights_"],
        }
        _write(out, columns, training.ids and training.ids.name, training.ids)
