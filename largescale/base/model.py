"""What every estimator shares: running a fit as a job, applying the result to rows, and saving it."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral, Real
from os import PathLike
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils._param_validation import Interval, InvalidParameterError, StrOptions
from sklearn.utils.validation import check_is_fitted

from largescale.base import rounds
from largescale.base.fitted import Fitted, Saved, Training
from largescale.base.partitions import by_partition
from largescale.base.prediction import apply_to_rows
from largescale.blocks import Array, Block
from largescale.engine import intake
from largescale.engine.dataset import Dataset
from largescale.engine.ids import store_ids
from largescale.engine.job import Job
from largescale.engine.origin import Origin
from largescale.engine.plan import Needs, Plan
from largescale.engine.running import running
from largescale.errors import InputError
from largescale.io.data import Data, open_data
from largescale.io.formats.columns import Tabular, find
from largescale.store import runs
from largescale.store.lazy import LazyArray
from largescale.store.pickling import portable
from largescale.store.stores import Column

POSITIVE_INT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
AUTO = StrOptions({"auto"})
#: The settings that say where and how a job runs. They never change its result, and are not saved.
RUNNING = ("memory_limit", "work_dir", "n_jobs", "verbose")


def number_or_none(setting: float | str) -> float | None:
    return None if isinstance(setting, str) else float(setting)


class Model(BaseEstimator):
    """Subclasses supply `_targets`, `_needs` and `_fit`, and take the RUNNING settings."""

    memory_limit: Any
    work_dir: Any
    n_jobs: int | None
    verbose: bool
    n_features_in_: int
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "memory_limit": [str, POSITIVE, None],
        "work_dir": [str, PathLike, None],
        "n_jobs": [Integral, None],
        "verbose": ["verbose"],
        "random_state": [Integral, np.random.RandomState, np.random.Generator, None],
    }

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's arguments as they are, given its `locals()`."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def _targets(self, given: Data, y: Any, n_rows: int) -> Any:
        """What is to be learned, read and checked."""
        raise NotImplementedError

    def _needs(self, data: Dataset, targets: Any) -> Needs:
        """The job's needs, from sizes alone. Settings that do not suit the data are refused here."""
        raise NotImplementedError

    def _fit(self, job: Job, data: Dataset, targets: Any) -> Fitted:
        raise NotImplementedError

    def _warn(self) -> None:
        """Warn of anything in a new fit that the user should know."""
        if not getattr(self, "converged_", True):
            message = f"{type(self).__name__} stopped before it converged. Raise max_iter (--max-iter)."
            warnings.warn(message, ConvergenceWarning, stacklevel=4)

    def _job(self, given: Data) -> Any:
        return running(self.memory_limit, self.work_dir, self.n_jobs, self.verbose, given)

    def _opened(self, X: Any, y: Any) -> Data:
        try:
            self._validate_params()
        except InvalidParameterError as error:
            raise InputError(str(error)) from None
        given = open_data(X)
        if y is None and given.label_column is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return given

    def _planned(self, job: Job, given: Data, y: Any) -> tuple[Dataset, Any, Plan]:
        data = intake.readable(job, given.source)
        targets = self._targets(given, y, data.shape[0])
        plan = intake.plan(job, data, self._needs(data, targets))
        job.announce(plan)
        return data, targets, plan

    def plan(self, X: Any, y: Any = None) -> Plan:
        """The memory and disk that `fit` would need. A job that cannot fit is refused."""
        given = self._opened(X, y)
        with self._job(given) as job:
            job.dry = True
            return self._planned(job, given, y)[2]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the rows of X. Both X and y may be in memory, lazy or paths."""
        given = self._opened(X, y)
        with self._job(given) as job:
            data, targets, _ = self._planned(job, given, y)
            ids = store_ids(job, given)
            surveyed = intake.surveyed(job, data)
            origin = Origin.of(given, surveyed)
            fitted = self._fit(job, surveyed, targets)
        attributes = {**fitted.attributes, "n_features_in_": data.shape[1]}
        if data.rows.columns is not None:
            attributes["feature_names_in_"] = np.array(data.rows.columns, object)
        training = replace(fitted.training or Training(), ids=ids, costs=job.meter.costs, origin=origin)
        fitted = replace(fitted, attributes=attributes, training=training, id_column=given.id_column)
        self._adopt(rounds.after(getattr(self, "_fitted", None), fitted), lazy=not data.rows.in_memory)
        self._warn()
        return self

    def _adopt(self, fitted: Fitted, lazy: bool) -> None:
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self._fitted, self._lazy = fitted, lazy
        self.__dict__.update(fitted.attributes)
        if (training := fitted.training) is not None:
            self.__dict__.update(training.attributes)
            self.__dict__.update({name: self._result(column) for name, column in training.columns.items()})
            if training.graph is not None:
                self.graph_ = replace(training.graph, lazy=lazy, ids=training.ids)

    def _result(self, *columns: Column, convert: Callable[..., Array] = np.array) -> Any:
        """Values for the training rows: lazy if the input was."""
        result = LazyArray(*columns, convert=convert)
        return result if self._lazy else np.asarray(result)

    def _opened_new(self, X: Any) -> Data:
        """New rows, named by the fit's id column if they have it and no other was given."""
        check_is_fitted(self)
        given, training = open_data(X), self._fitted.training
        name = self._fitted.id_column or (training.ids.name if training and training.ids else None)
        if given.id_column is None and isinstance(given.source, Tabular):
            return replace(given, id_column=find(name, given.source.named_columns()))
        return given

    def _check_width(self, data: Dataset) -> None:
        if data.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {data.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        names = getattr(self, "feature_names_in_", None)
        if names is not None and data.rows.columns is not None:
            for place, (expected, found) in enumerate(zip(names, data.rows.columns, strict=True)):
                if expected.strip().casefold() != found.strip().casefold():
                    raise InputError(
                        "The feature names should match those that were passed during fit, in the same "
                        f"order: column {place} is {found!r} and was {expected!r}."
                    )

    def _apply(
        self, X: Any, function: Callable[[Any, Block], Array], dtype: Any, *width: int, returned: int = 0
    ) -> tuple[Column, bool]:
        """Store `function(predictor, block)` for all the rows of X. Also says whether X is lazy.

        `function` must be importable, and gives `width` values of `dtype` for each row. The caller will
        make `returned` bytes of each row's result.
        """
        check_is_fitted(self)
        given = open_data(X)
        with self._job(given) as job:
            data = intake.readable(job, given.source, self.n_features_in_)
            self._check_width(data)
            column = apply_to_rows(
                job,
                data,
                function,
                self._fitted.predictor,
                self._fitted.memory,
                dtype,
                width,
                len(getattr(self, "classes_", ())),
                returned,
            )
        return column, not data.rows.in_memory

    def _applied(self, X: Any, function: Any, dtype: Any, *width: int, convert: Any = np.array) -> Any:
        """The same as an array: numpy for input in memory, a dask collection for one, and otherwise lazy."""
        check_is_fitted(self)
        empty = np.empty((0, *width), dtype)
        if hasattr(X, "__dask_graph__"):
            return by_partition(self, X, function, empty, convert)
        converted = convert(empty)
        returned = converted.itemsize * math.prod(converted.shape[1:])
        column, lazy = self._apply(X, function, dtype, *width, returned=returned)
        result = LazyArray(column, convert=convert)
        return result if lazy else np.asarray(result)

    def _saved_params(self) -> dict[str, Any]:
        params = {name: value for name, value in self.get_params(deep=False).items() if name not in RUNNING}
        # A generator or a graph is not a setting that can be kept, and a path may hold a password.
        if not isinstance(params.get("random_state"), Integral):
            params.pop("random_state", None)
        if not (isinstance(params.get("graph"), str) and params["graph"] in ("knn", "sparse")):
            params.pop("graph", None)
        return {
            name: np.asarray(value) if hasattr(value, "iloc") else value for name, value in params.items()
        }

    def _saved(self, with_training: bool) -> Saved:
        check_is_fitted(self)
        fitted = self._fitted if with_training else replace(self._fitted, training=None)
        return Saved(type(self).__name__, self._saved_params(), fitted)

    def save(self, path: runs.Location, *, training: bool = False) -> None:
        """Store the predictor for `largescale.load`. With `training`, the labels and graph too: a run."""
        saved = self._saved(training)
        with runs.destination(path, "run" if training else "model") as destination:
            destination.publish(replace(saved, fitted=rounds.after(rounds.current_fit(path), saved.fitted)))

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "_fitted" not in state:
            return state
        # The public attributes are rebuilt from the record.
        return {
            name: portable(value) if name == "_fitted" else value
            for name, value in state.items()
            if not name.endswith("_")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_fitted" in state:
            self._adopt(self._fitted, self._lazy)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
