"""Jobs that are stopped part of the way, in this process and as real programs."""

import errno
import itertools
import resource
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from problems import blobs

import largescale as ls
from largescale.store.files import Files

FIT = ["fit", "rows.npy", "--labels", "labels.npy", "--patch-rows", "4000", "--max-anchors", "3000"]
MODELS = {
    "default": lambda **options: ls.SemiSupervisedClassifier(max_anchors=200, patch_rows=400, **options),
    "learned graph": lambda **options: ls.SSGLReLSR(n_candidates=8, patch_rows=400, **options),
    "matrix-free": lambda **options: ls.SSGReLSR(solver="matrix_free", tol=0.1, patch_rows=400, **options),
}


@pytest.fixture
def long_job(monkeypatch, small_blocks):
    monkeypatch.setattr("largescale.engine.intake.LONG_JOB_VALUES", 0)


@pytest.fixture
def disk(monkeypatch):
    """Counts the files written, and is full after `disk.room` of them."""
    write, state = Files.write, type("Disk", (), {"room": np.inf, "written": 0})

    def limited(self, path, buffers):
        if state.written >= state.room:
            raise OSError(errno.ENOSPC, "No space left on device")
        state.written += "passing" not in path
        write(self, path, buffers)

    monkeypatch.setattr(Files, "write", limited)
    return state


@pytest.mark.parametrize("name", MODELS)
def test_a_full_disk_at_any_moment_loses_only_the_task_in_hand(name, tmp_path, long_job, disk):
    X, _, y = blobs(900, spread=2)
    expected = MODELS[name](work_dir=tmp_path / "whole", n_jobs=1).fit(X, y).label_distributions_
    whole = disk.written
    for room in np.linspace(2, whole - 1, 14).astype(int):
        model, disk.written, disk.room = MODELS[name](work_dir=tmp_path / str(room), n_jobs=1), 0, room
        with pytest.raises(OSError, match="No space"):
            model.fit(X, y)
        disk.room = np.inf
        np.testing.assert_array_equal(model.fit(X, y).label_distributions_, expected)
        assert disk.written < whole + 25


@pytest.mark.parametrize("name", ["default", "learned graph"])
@pytest.mark.parametrize("how", ["zero", "delete"])
def test_damaged_scratch_is_made_again(name, how, tmp_path, long_job, disk):
    X, _, y = blobs(900, spread=2)
    expected = MODELS[name](work_dir=tmp_path / "whole").fit(X, y).label_distributions_
    whole, rng = disk.written, np.random.default_rng(0)
    for room in np.linspace(15, whole - 4, 8).astype(int):
        model, disk.written, disk.room = MODELS[name](work_dir=tmp_path / str(room)), 0, room
        with pytest.raises(OSError, match="No space"):
            model.fit(X, y)
        for path in sorted((tmp_path / str(room)).glob("*/**/*")):
            if path.is_file() and rng.random() < 0.15:
                path.unlink() if how == "delete" else path.write_bytes(bytes(path.stat().st_size))
        disk.room = np.inf
        np.testing.assert_array_equal(model.fit(X, y).label_distributions_, expected)


@pytest.fixture
def job_files(tmp_path):
    X, _, y = blobs(270_000, 3, spread=2)
    np.save(tmp_path / "rows.npy", X.astype(np.float32))
    np.save(tmp_path / "labels.npy", y)
    return (
        ls.SemiSupervisedClassifier(patch_rows=4000, max_anchors=3000)
        .fit(X.astype(np.float32), y)
        .transduction_
    )


def start(folder, *arguments):
    def heed_interrupts():
        # A shell's background jobs, and all that they start, ignore Ctrl-C.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    streams = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    command = [sys.executable, "-m", "largescale", *arguments]
    return subprocess.Popen(command, cwd=folder, preexec_fn=heed_interrupts, **streams)


def test_a_driver_killed_again_and_again_resumes_to_the_same_labels(job_files, tmp_path, run_cli):
    run_cli("fit", "rows.npy", "--labels", "labels.npy", "--out", "run", "--model", "lsr")
    earlier, logs = np.asarray(ls.load(tmp_path / "run").transduction_), ""
    steps = [
        "Embedding rows",
        "Planning patches",
        "Sorting rows",
        "Finding neighbours",
        "Finding neighbours",
        "Merging",
    ]
    steps += ["Labelling anchors", "Tiling", "Following", "Labelling rows", "Smoothing"]
    for step, stop in zip(steps, itertools.cycle([signal.SIGKILL, signal.SIGKILL, signal.SIGINT])):
        with start(tmp_path, *FIT, "--out", "run") as job:
            for line in job.stderr:
                logs += line
                if step in line or any(later in line for later in steps[steps.index(step) :]):
                    threading.Event().wait(0.1 * (step == "Finding neighbours"))
                    job.send_signal(stop)
                    break
            logs += job.stderr.read()
        assert job.returncode in (-signal.SIGKILL, 130), logs
        np.testing.assert_array_equal(ls.load(tmp_path / "run").transduction_, earlier)
    logs += run_cli(*FIT, "--out", "run").stderr
    assert "(resumed)" in logs and "Traceback" not in logs
    np.testing.assert_array_equal(ls.load(tmp_path / "run").transduction_, job_files)


def test_a_write_that_fails_is_reported_and_can_be_resumed(job_files, tmp_path, run_cli):
    def cap_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5_000_000, 5_000_000))

    assert "same command again" in run_cli(*FIT, "--out", "run", code=1, preexec_fn=cap_files).stderr
    run_cli(*FIT, "--out", "run")
    np.testing.assert_array_equal(ls.load(tmp_path / "run").transduction_, job_files)


def test_two_jobs_on_one_run_leave_one_whole_result(tmp_path):
    X, _, y = blobs(20_000, spread=3)
    np.save(tmp_path / "rows.npy", X)
    versions = [y, np.where(y < 0, -1, y + 10)]
    for number, labels in enumerate(versions):
        np.save(tmp_path / f"{number}.npy", labels)
    jobs = [
        start(tmp_path, "fit", "rows.npy", "--labels", f"{n}.npy", "--out", "run", "--model", "ssgrelsr")
        for n in (0, 1)
    ]
    logs = [job.communicate()[1] for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0], logs
    run, expected = ls.load(tmp_path / "run"), ls.SSGReLSR().fit(X, y)
    np.testing.assert_array_equal(np.asarray(run.transduction_) % 10, expected.transduction_)
    np.testing.assert_array_equal(run.graph_.indices, expected.graph_.indices)


def test_narrow_rows_with_a_rare_class_stay_within_the_least_limit(tmp_path):
    rng = np.random.default_rng(0)
    truth = (rng.random(1_500_000) < 0.02).astype(int)
    np.save(tmp_path / "rows.npy", (rng.normal(size=(len(truth), 2)) + 7 * truth[:, None]).astype(np.float32))
    np.save(tmp_path / "labels.npy", np.where(rng.random(len(truth)) < 0.002, truth, -1))
    # The least limit that the job accepts is the hardest to keep.
    peak, limit = (
        0,
        ls.SemiSupervisedClassifier().plan(tmp_path / "rows.npy", tmp_path / "labels.npy").memory + 1000,
    )
    with start(tmp_path, *FIT[:4], "--out", "run", "--memory", str(limit), "--quiet") as job:
        process = psutil.Process(job.pid)
        while job.poll() is None:
            peak = max(peak, process.memory_info().rss)
            threading.Event().wait(0.01)
        assert job.returncode == 0, job.stderr.read()
    run = ls.load(tmp_path / "run")
    assert 200e6 < peak < limit < 900e6 and np.isfinite(run.confidence_).all()
    assert (np.asarray(run.transduction_)[truth == 1] == 1).mean() > 0.99
