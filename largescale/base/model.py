"""What every estimator shares: running a fit as a job, applying the result to rows, and saving it."""

import math
import warnings
from collections.abc import Callable
from contextlib import suppress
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
from largescale.base.blank_rows import with_blank_rows
from largescale.base.fitted import Fitted, Saved, Training
from largescale.base.moved_rows import Witnesses
from largescale.base.partitions import by_partition
from largescale.base.prediction import apply_to_rows
from largescale.base.understood import FitPlan, Understood
from largescale.blocks import Array, Block
from largescale.engine import intake
from largescale.engine.dataset import Dataset
from largescale.engine.ids import store_ids
from largescale.engine.intake import Intake
from largescale.engine.job import Job
from largescale.engine.origin import Origin
from largescale.engine.plan import Needs
from largescale.engine.running import running
from largescale.errors import InputError, ResourceError
from largescale.graph.setting import NoFeatures, graph_rows, is_given, open_graph
from largescale.io.data import Data, label_sources, open_data
from largescale.io.failures import retried
from largescale.io.formats.label_columns import check_label_file
from largescale.io.formats.matrix import UnknownKeyError
from largescale.io.label_parts import LABEL_BYTES
from largescale.io.labels import Labels
from largescale.io.numbering import check_by_features
from largescale.io.restating import RESTATES, KnownTargets
from largescale.io.rows import Rows, RowStream
from largescale.io.schema import Schema
from largescale.store import runs
from largescale.store.lazy import LazyArray
from largescale.store.pickling import portable
from largescale.store.stores import Column

POSITIVE_INT = Interval(Integral, 1, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
AUTO = StrOptions({"auto"})
#: With more classes than this, they are the likely reason why a job does not fit.
MANY_CLASSES = 1000
#: The settings that say where and how a job runs. They never change its result, and are not saved.
RUNNING = ("memory_limit", "work_dir", "n_jobs", "verbose")


def number_or_none(setting: float | str) -> float | None:
    return None if isinstance(setting, str) else float(setting)


def _known(targets: Any) -> KnownTargets:
    """From classes, or from a regression's value and prior for each row."""
    if isinstance(targets, Labels):
        return KnownTargets(targets.rows, targets.codes, list(map(str, targets.classes.tolist())))
    return KnownTargets(rows := np.flatnonzero(targets.prior), targets.values[rows])


def _origin(given: Data, data: Dataset, found: Intake) -> Origin:
    """Its options must give the same features again, without the labels."""
    origin = Origin.of(given, data)
    if not (restating := [name for name, why in found.left_out.items() if why == RESTATES]):
        return origin
    dropped = [*given.source.choice.dropped, *restating]
    return replace(origin, options=origin.options | {"drop_columns": dropped})


def _column_attributes(found: Intake, understood: Understood) -> dict[str, Any]:
    if (schema := found.schema) is None:
        return {"n_features_in_": understood.features}
    attributes: dict[str, Any] = {"n_features_in_": len(schema.names)}
    if schema.named:
        attributes["feature_names_in_"] = np.array(schema.names, object)
    if schema.makes_indicators:
        attributes["encoded_features_"] = np.array(schema.feature_names, object)
    return attributes


class Model(BaseEstimator):
    """Subclasses supply `_targets`, `_needs` and `_fit`, and take the RUNNING settings."""

    memory_limit: Any
    work_dir: Any
    n_jobs: int | None
    verbose: bool
    n_features_in_: int
    #: The given graph, while a fit is under way.
    _graph: Any = None
    #: The fit in the run that this one is to replace.
    _replaced: Fitted | None = None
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
        graph = getattr(self, "graph", None)
        given = graph_rows(graph, y) if X is None and is_given(graph) else open_data(X)
        if y is None and given.label_column is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        for path in label_sources(y)[0]:
            if isinstance(path, str | PathLike):
                check_label_file(path)
        return given

    def _planned(self, job: Job, given: Data, y: Any) -> tuple[Intake, Any, FitPlan, Witnesses | None]:
        source, rows, tally = intake.read(job, given.source)
        room = job.budget
        targets = retried(self._targets, replace(given, room=room), y, rows.shape[0])
        job.exit.callback(self.__dict__.pop, "_graph", None)
        self._graph = retried(open_graph, job, getattr(self, "graph", None), given, rows.shape[0])
        known = _known(targets)
        found = Intake.of(source, rows, tally, known)
        found = replace(
            found, data=replace(found.data, blank=intake.blank_rows(rows, found.data.rows, tally.gaps))
        )
        found.warn()
        try:
            plan = intake.plan(job, found.data, self._needs(found.data, targets))
        except ResourceError as error:
            if not isinstance(targets, Labels) or len(targets.classes) <= MANY_CLASSES:
                raise
            raise ResourceError(
                f"There are {len(targets.classes):,} classes (amounts need a regression). {error}"
            ) from None
        witnesses = None
        if isinstance(targets, Labels) and targets.numbered:
            if not isinstance(source, NoFeatures):
                witnesses = retried(self._checked_numbers, targets, rows, found.data.rows)
            targets = replace(targets, numbered=[])
        if not plan.per_worker:  # Reading the labels had a peak of its own, before any task.
            reading = plan.limit - room + LABEL_BYTES * len(known.rows)
            plan = replace(plan, memory=max(plan.memory, int(reading)))
        job.announce(plan)
        understood = Understood.of(found, len(known.rows), targets if isinstance(targets, Labels) else None)
        if isinstance(source, NoFeatures):
            understood = replace(understood, features=0)
        return found, targets, FitPlan(**vars(plan), understood=understood), witnesses

    def _checked_numbers(self, labels: Labels, rows: Rows, features: Rows) -> Witnesses:
        """Refuse row numbers that are clearly not these rows'. Returns what the next fit checks them by."""
        earlier = self._replaced or getattr(self, "_fitted", None)
        if earlier and earlier.training and earlier.training.witnesses:
            earlier.training.witnesses.check(labels, rows)
        check_by_features(labels, features)
        return Witnesses.of(labels, rows)

    def plan(self, X: Any, y: Any = None) -> FitPlan:
        """What `fit` would make of its input, and the memory and disk that it would need.

        A job that cannot fit is refused.
        """
        given = self._opened(X, y)
        with self._job(given) as job:
            job.dry = True
            return self._planned(job, given, y)[2]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the rows of X. Both X and y may be in memory, lazy or paths."""
        given = self._opened(X, y)
        with self._job(given) as job:
            found, targets, plan, witnesses = self._planned(job, given, y)
            ids = store_ids(job, given)
            if isinstance(given.source, RowStream):  # Its rows, labels and ids were read in turn.
                given.source.check_unchanged()
            data = intake.surveyed(job, found.data)
            origin = _origin(given, data, found)
            fitted = with_blank_rows(job, self._fit(job, data, targets), found.data.blank)
        attributes = fitted.attributes | _column_attributes(found, plan.understood)
        training = fitted.training or Training()
        training = replace(training, attributes=training.attributes | {"understood_": plan.understood})
        training = replace(training, ids=ids, costs=job.meter.costs, origin=origin, witnesses=witnesses)
        fitted = replace(
            fitted,
            attributes=attributes,
            training=training,
            id_column=given.id_column if given.ids_declared else None,
            schema=found.schema,
            key=given.options.get("key"),
        )
        self._adopt(rounds.after(getattr(self, "_fitted", None), fitted), lazy=not found.data.rows.in_memory)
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
                self.graph_ = replace(training.graph, lazy=lazy, ids=training.ids, origin=training.origin)

    def _result(self, *columns: Column, convert: Callable[..., Array] = np.array) -> Any:
        """Values for the training rows: lazy if the input was."""
        result = LazyArray(*columns, convert=convert)
        return result if self._lazy else np.asarray(result)

    def _opened_new(self, X: Any, key: str | None = None, **options: Any) -> Data:
        """New rows, with the fit's key and id column if they have them and no others were given."""
        check_is_fitted(self)
        ids = self._fitted.training.ids if self._fitted.training else None
        options["usual_id"] = self._fitted.id_column or (ids.name if ids and ids.declared else None)
        if key is None and self._fitted.key is not None:
            with suppress(UnknownKeyError):
                return open_data(X, key=self._fitted.key, **options)
        return open_data(X, key=key, **options)

    @property
    def _schema(self) -> Schema | None:
        """Format 1 kept only the names of the columns."""
        names = getattr(self, "feature_names_in_", None)
        return self._fitted.schema or (None if names is None else Schema(list(names)))

    def _apply(
        self, X: Any, function: Callable[[Any, Block], Array], dtype: Any, *width: int, returned: int = 0
    ) -> tuple[Column, bool]:
        """Store `function(predictor, block)` for all the rows of X. Also says whether X is lazy.

        `function` must be importable, and gives `width` values of `dtype` for each row. The caller will
        make `returned` bytes of each row's result.
        """
        given = self._opened_new(X)
        with self._job(given) as job:
            data = intake.as_fitted(job, given.source, self._schema, self.n_features_in_, type(self).__name__)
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
