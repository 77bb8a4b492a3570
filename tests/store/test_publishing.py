"""A store beside power cuts, other jobs, open readers and the remains of killed processes."""

import multiprocessing
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from problems import blobs

import largescale as ls
from largescale.errors import ReplacedError, TakenOverError
from largescale.io import failures, leftovers
from largescale.io.atomic import whole_file
from largescale.store import claims, pickling, runs
from largescale.store.files import Files
from largescale.store.media import Bucket

X, _, Y = blobs(spread=2)


def refit(run, shift=0, work_dir=None):
    model = ls.LSR(work_dir=work_dir or run)
    with runs.destination(run, "run") as held:
        held.publish(model.fit(X, np.where(Y < 0, -1, Y + shift))._saved(with_training=True))
    return model.transduction_


@pytest.fixture
def rows(tmp_path):
    np.save(tmp_path / "rows.npy", X)
    return tmp_path / "rows.npy"


@pytest.fixture
def on_disk(monkeypatch, tmp_path):
    """Jobs without a work folder use a temporary one, as large ones do."""
    monkeypatch.setattr(
        "largescale.engine.job.Job.small", property(lambda _: False, lambda *_: None), raising=False
    )
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("work_dir", [None, "cache"])
def test_a_result_is_on_the_disk_before_it_is_named_and_scratch_never_is(
    work_dir, tmp_path, monkeypatch, on_disk
):
    refit(run := tmp_path / "run")
    before, synced, replace, checked = {p for p in run.glob("stages/*")}, set(), os.replace, []

    def identity(status):
        return status.st_ino, status.st_mtime_ns

    def replacing(source, target):
        if Path(target) == run / "zarr.json":
            new = [p for stage in set(run.glob("stages/*")) - before for p in (stage, *stage.rglob("*"))]
            checked.extend(identity(os.stat(p)) in synced for p in (source, run / "stages", *new))
            assert all(path.exists() for path in before)
        elif "scratch" in target:
            assert identity(os.stat(source)) not in synced
        replace(source, target)

    def syncing(descriptor):
        synced.add(identity(os.fstat(descriptor)))
        if checked and all(path.exists() for path in before):
            checked.append("named" if os.path.samestat(os.fstat(descriptor), run.stat()) else True)

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "replace", replacing)
    refit(run, 1, work_dir and tmp_path / work_dir)
    assert len(checked) > 10 and all(checked) and "named" in checked


def test_an_open_reader_outlives_one_refit_and_is_told_of_the_next(tmp_path):
    expected, reader = refit(run := tmp_path / "run"), ls.load(run)
    refit(run, 1)
    np.testing.assert_array_equal(reader.transduction_, expected)
    refit(run, 2)
    for use in lambda: reader.transduction_[:], lambda: reader.save(run, training=True):
        with pytest.raises(ReplacedError, match="refitted since"):
            use()
    reader = ls.load(run)
    np.testing.assert_array_equal(reader.transduction_, expected + 2)
    run.rename(tmp_path / "moved")
    with pytest.raises(ReplacedError, match="moved or deleted"):
        reader.transduction_[:]


def test_refits_spare_what_a_job_that_borrows_the_run_has_made(tmp_path, rows, on_disk):
    expected = refit(run := tmp_path / "run")
    guest = ls.LSR(work_dir=run).fit(rows, np.where(Y < 0, -1, Y + 7))
    predicted = guest.predict(rows)
    for shift in 1, 2, 3:
        refit(run, shift)
    np.testing.assert_array_equal(guest.transduction_, expected + 7)
    np.testing.assert_array_equal(predicted, expected + 7)
    assert len(list(run.glob("stages/linear-*"))) == 3


@pytest.mark.parametrize("content", [None, b"", b'{"zarr_fo'])
def test_a_run_whose_marker_is_lost_is_rebuilt(content, tmp_path):
    expected = refit(run := tmp_path / "run")
    (run / "zarr.json").unlink() if content is None else (run / "zarr.json").write_bytes(content)
    with pytest.raises(ls.DamagedStoreError, match=r"zarr\.json"):
        ls.load(run)
    refit(run)
    np.testing.assert_array_equal(ls.load(run).transduction_, expected)


@pytest.mark.parametrize("name", ["scratch/thesis.txt", "stages/one/plan.txt", "scratch", "zarr.json"])
def test_a_folder_that_only_resembles_a_run_is_refused(name, tmp_path):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(ls.InputError, match="Choose a new path"):
        refit(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


@pytest.fixture
def quick_claims(monkeypatch, tmp_path):
    monkeypatch.setattr(claims, "BEAT", 0.01)
    monkeypatch.setattr(claims, "LAPSE", 30)
    return Files(f"memory://{tmp_path.name}")


def test_jobs_that_claim_at_once_take_turns(quick_claims):
    inside, most, start = [], [], threading.Barrier(5)

    def job():
        start.wait()
        with claims.claimed(quick_claims, "run", lambda: None):
            inside.append(1)
            time.sleep(0.02)
            most.append(len(inside))
            inside.pop()

    for thread in (threads := [threading.Thread(target=job) for _ in range(5)]):
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1] * 5 and not quick_claims.names()


def test_a_beat_survives_an_outage_and_only_silence_ends_a_claim(quick_claims, monkeypatch):
    monkeypatch.setattr(failures, "PATIENCE", 0)
    monkeypatch.setattr(failures, "FIRST_PAUSE", 0)
    write, refused, beaten = Bucket.write, [], threading.Event()

    def flaky(medium, path, *rest):
        if path.endswith(claims.BEATS) and len(refused) < 9:
            refused.append(path)
            raise type("EndpointConnectionError", (Exception,), {})("down")
        write(medium, path, *rest)
        if path.endswith(claims.BEATS):
            beaten.set()

    monkeypatch.setattr(Bucket, "write", flaky)
    with claims.claimed(quick_claims, "run", lambda: None) as first:
        assert beaten.wait(30)
        first.stop_beating()
        monkeypatch.setattr(claims, "LAPSE", 0.05)
        with claims.claimed(quick_claims, "run", lambda: refused.append("waited")) as second:
            with pytest.raises(TakenOverError):
                first.commit("result", b"first")
            first.release()
            second.commit("result", b"second")
    assert refused[-1] == "waited" and quick_claims.read("result") == b"second"


def test_what_a_killed_process_left_is_cleared_and_a_live_one_s_is_not(tmp_path, on_disk):
    refit(run := tmp_path / "run")
    live = leftovers.owned_name()
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as gone:
        dead = live.replace(f"_{os.getpid()}_", f"_{gone.pid}_")
    elsewhere, long_ago = "0" * 8 + dead[8:], "00000000_1_0000000001_00000000"
    places = "temporary/largescale-{}-x/a", "run/borrowed/passing-{}/1", ".out.csv.{}.partial"
    left = {
        tmp_path / place.format(owner): owner
        for place in places
        for owner in (live, dead, elsewhere, long_ago)
    }
    left[run / f".claim.result.{dead}"] = left[run / f".zarr.json.{dead}.partial"] = dead
    for path in left:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with runs.destination(run, "run", lambda: pytest.fail("It waited for a dead job.")):
        ls.LSR(work_dir=run).fit(X, Y)
    ls.LSR().fit(X, Y)
    with whole_file(tmp_path / "out.csv"):
        pass
    assert {path for path in left if path.exists()} == {p for p in left if left[p] in (live, elsewhere)}


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("work_dir", [None, "work"])
def test_a_forked_child_leaves_its_parent_s_results_alone(work_dir, tmp_path, rows, on_disk):
    model = ls.LSR(work_dir=work_dir and tmp_path / work_dir, n_jobs=1).fit(rows, Y)
    held = [model.predict(rows)]

    def child():
        held.clear()
        model.fit(rows, np.where(Y < 0, -1, Y + 1))

    (process := multiprocessing.get_context("fork").Process(target=child)).start()
    process.join()
    assert process.exitcode == 0
    np.testing.assert_array_equal(held[0], model.transduction_[:])


def test_pickled_results_need_neither_their_process_nor_their_folder(tmp_path, rows, on_disk):
    model = ls.SSGReLSR().fit(rows, Y)
    model.save(tmp_path / "run", training=True)
    run, expected = ls.load(tmp_path / "run"), model.transduction_[:]
    values = model, run, run.graph_, run.transduction_, model.transduction_, model.predict_proba(rows)
    data, probabilities = pickle.dumps(values), np.asarray(values[-1])
    for folder in on_disk, tmp_path / "run":
        shutil.rmtree(folder)
    model, run, graph, *labels, predicted = pickle.loads(data)
    for found in model.transduction_, run.transduction_, *labels:
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(predicted, probabilities)
    run.save(tmp_path / "again", training=True)
    np.testing.assert_array_equal(ls.load(tmp_path / "again").graph_.indices, graph.indices)


def test_a_run_too_large_to_pickle_says_so_at_once(tmp_path, monkeypatch):
    expected = refit(tmp_path / "run")
    monkeypatch.setattr(pickling, "LARGEST_COPY", 100)
    with pytest.warns(UserWarning, match="only refers to .*run"):
        data = pickle.dumps(ls.load(tmp_path / "run"))
    np.testing.assert_array_equal(pickle.loads(data).transduction_, expected)
