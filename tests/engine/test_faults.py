"""A refit meets a fault at every kind of store operation in turn, on a disk and in an object store."""

import errno
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partialmethod

import fsspec
import numpy as np
import pytest
from problems import blobs

import largescale as ls
from largescale.errors import StorageError, TakenOverError
from largescale.io import failures
from largescale.io.formats.location import Location
from largescale.store import claims, runs
from largescale.store.media import Bucket, Disk

X, _, Y = blobs(300, spread=2)
#: The earlier result, the refit, and a rival's. Each has other classes, so none can pass for another.
EARLIER, REFIT, RIVAL = (np.where(Y < 0, -1, Y + shift) for shift in (0, 10, 20))
OPERATIONS = ("write", "read", "kind", "names", "remove", "rename", "sync")
PLACES = r"\.next|\.beat|\.claim|result-|record|passing|scratch|stages|zarr\.json"


class Killed(BaseException):
    pass


def fit_into(run, y, seed=0):
    model = ls.SSGReLSR(patch_rows=200, work_dir=run, n_jobs=1, random_state=seed)
    with runs.destination(run, "run") as held:
        held.publish(model.fit(X, y)._saved(with_training=True))


def answers(run):
    model = ls.load(run)
    arrays = model.transduction_, model.confidence_, model.graph_.indices
    return [np.asarray(values).tobytes() for values in arrays]


class Rig:
    """A run that holds the earlier result, and a hook that sees each operation of this thread on it."""

    def __init__(self, root, monkeypatch):
        self.run, self.hook, self._thread = f"{root}/run", None, threading.get_ident()
        self.fs, self._path = fsspec.url_to_fs(self.run)
        for medium in Disk, Bucket:
            for name in OPERATIONS:
                watched = partialmethod(lambda *call: self._watched(*call), name, getattr(medium, name))
                monkeypatch.setattr(medium, name, watched)
        # Another seed gives another graph, so the refit builds every stage and has some to clear.
        for seed in 2, 1:
            fit_into(self.run, EARLIER, seed)
        self._files, self.earlier = self.fs.cat(self.fs.find(self._path)), answers(self.run)
        self.trace, self.hook = [], lambda kind: self.trace.append(kind)
        fit_into(self.run, REFIT)
        self.hook = None
        self.refit, self.count = answers(self.run), len(self.fs.find(self._path))

    def _watched(self, medium, name, operation, where, *rest):
        if self.hook and threading.get_ident() == self._thread:
            path = (where[0][0] if name == "read" else where).removeprefix(self._path)
            self.hook((name, min(re.findall(PLACES, path), key=PLACES.replace("\\", "").index, default="")))
        return operation(medium, where, *rest)

    def reset(self):
        self.fs.rm(self._path, recursive=True)
        for path, data in self._files.items():
            if self.fs.protocol != "memory":
                os.makedirs(os.path.dirname(path), exist_ok=True)
            self.fs.pipe_file(path, data)

    def moments(self, seed, operations=OPERATIONS):
        """For each kind of operation, the number of one of its calls, with the run as it was at first."""
        rng, kinds = np.random.default_rng(seed), sorted(set(self.trace))
        assert {name for name, _ in kinds} == set(OPERATIONS) and len(kinds) > 20
        for kind in kinds:
            if kind[0] in operations:
                self.reset()
                yield rng.choice([number for number, seen in enumerate(self.trace) if seen == kind])

    def refit_with(self, fault):
        """Call `fault(number)` before each operation of a refit."""
        numbers = iter(range(10**6))
        self.hook = lambda _: fault(next(numbers))
        try:
            fit_into(self.run, REFIT)
        finally:
            self.hook = None


@pytest.fixture
def rig(request, tmp_path, monkeypatch, small_blocks):
    monkeypatch.setattr("largescale.engine.intake.LONG_JOB_VALUES", 0)
    monkeypatch.setattr(claims, "LAPSE", 0)
    monkeypatch.setattr(failures, "FIRST_PAUSE", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    return Rig(tmp_path if request.param == "disk" else f"memory://{tmp_path.name}", monkeypatch)


@pytest.mark.parametrize(("rig", "fate"), [("disk", "killed"), ("bucket", "failed")], indirect=["rig"])
def test_the_earlier_result_stays_and_a_rerun_gives_the_same_labels(rig, fate):
    stopped = 0
    for moment in rig.moments(seed=0):

        def fault(number, moment=moment):
            if fate == "killed" and number >= moment:
                raise Killed
            if number == moment:
                raise OSError(errno.ENOSPC, "No space left on device")

        try:
            rig.refit_with(fault)
        except (Killed, StorageError):
            stopped += 1
        committed = moment > rig.trace.index(("rename", ".next"))
        found = answers(rig.run)
        # A failure to clean up is no failure of the job.
        assert found == rig.refit if committed else found in (rig.earlier, rig.refit), rig.trace[moment]
        fit_into(rig.run, REFIT)
        assert answers(rig.run) == rig.refit, rig.trace[moment]
        assert len(rig.fs.find(rig.run)) <= rig.count
    assert stopped > 15


@pytest.mark.parametrize("rig", ["disk"], indirect=True)
def test_a_job_that_stalls_before_any_change_never_spoils_its_successor_s_result(rig):
    fit_into(rig.run, RIVAL)
    rival, overtaken = answers(rig.run), 0
    claimed = rig.trace.index(("write", ".claim"))
    for moment in rig.moments(seed=1, operations=("write", "remove", "rename", "sync")):

        def stall(number, moment=moment):
            if number == moment:
                with ThreadPoolExecutor(1) as other:
                    other.submit(fit_into, rig.run, RIVAL).result()

        try:
            rig.refit_with(stall)
        except TakenOverError:
            overtaken += 1
        assert answers(rig.run) == (rival if moment > claimed else rig.refit), rig.trace[moment]
    assert overtaken > 5


@pytest.mark.parametrize("rig", ["disk", "bucket"], indirect=True)
def test_failures_that_pass_go_unnoticed(rig):
    errors = [
        OSError(errno.ESTALE, "stale"),
        OSError(errno.EBUSY, "503"),
        ConnectionResetError(),
        TimeoutError(),
    ]

    def flaky(number):
        if number % 3:
            raise errors[number % 4]

    rig.reset()
    rig.refit_with(flaky)
    assert answers(rig.run) == rig.refit


@pytest.mark.parametrize(
    ("error", "passes"),
    [
        (OSError(errno.EBUSY, "Service Unavailable"), True),
        (PermissionError("The provided token has expired."), True),
        (type("HTTPClientError", (Exception,), {})("closed"), True),
        (FileNotFoundError(), False),
    ],
)
def test_input_that_fails_in_a_later_pass_is_retried_and_the_work_is_kept(
    error, passes, tmp_path, monkeypatch
):
    from click.testing import CliRunner

    from largescale.cli.main import cli

    np.save(tmp_path / "rows.npy", X)
    np.save(tmp_path / "labels.npy", Y)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("largescale.engine.intake.LONG_JOB_VALUES", 0)
    monkeypatch.setattr(failures, "PATIENCE", 0)
    opened, budget = Location.open, [10**6]

    def failing(location, *arguments, **options):
        late = all(list(tmp_path.glob(f"run/{name}")) for name in ("stages/graph-*/record", ".claim*"))
        if late and location.name == "rows.npy" and budget[0]:
            budget[0] -= 1
            raise error
        return opened(location, *arguments, **options)

    monkeypatch.setattr(Location, "open", failing)
    command = ["fit", "rows.npy", "--labels", "labels.npy", "--out", "run", "--model", "ssgrelsr"]
    failed = CliRunner().invoke(cli, [*command, "--quiet"])
    assert failed.exit_code == 1 and len(failed.stderr.splitlines()) == 1 and "is kept" in failed.stderr
    budget[0] = 2 * passes
    again = CliRunner().invoke(cli, command)
    assert again.exit_code == 0 and "Finding neighbours" not in again.stderr and budget == [0], again.stderr


@pytest.mark.parametrize("error", [OSError("not an HDF5 file"), ValueError("bad header"), EOFError()])
def test_a_file_that_cannot_be_understood_is_bad_input(error):
    with pytest.raises(ls.InputError), Location.of("rows.h5").reading():
        raise error
