"""Jobs that are stopped part of the way, in this process and as real programs."""

import errno
import resource
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from problems import blobs

import largescale as ls
from largescale.store import runs
from largescale.store.files import Files

FIT = ["fit", "rows.npy", "--labels", "labels.npy", "--patch-rows", "400", "--max-anchors", "200"]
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
        if state.written >= state.room and ".claim" not in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        state.written += "passing" not in path and ".claim" not in path
        write(self, path, buffers)

    monkeypatch.setattr(Files, "write", limited)
    return state


@pytest.mark.parametrize("name", MODELS)
def test_a_full_disk_at_any_moment_loses_only_the_task_in_hand(name, tmp_path, long_job, disk):
    X, _, y = blobs(900, spread=2)
    expected = MODELS[name](work_dir=tmp_path / "whole", n_jobs=1).fit(X, y).label_distributions_
    whole = disk.written
    for room in np.linspace(2, whole - 1, 6).astype(int):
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
    for room in np.linspace(15, whole - 4, 4).astype(int):
        model, disk.written, disk.room = MODELS[name](work_dir=tmp_path / str(room)), 0, room
        with pytest.raises(OSError, match="No space"):
            model.fit(X, y)
        for path in sorted((tmp_path / str(room)).glob("*/**/*")):
            if path.is_file() and rng.random() < 0.15:
                path.unlink() if how == "delete" else path.write_bytes(bytes(path.stat().st_size))
        disk.room = np.inf
        np.testing.assert_array_equal(model.fit(X, y).label_distributions_, expected)


#: The command line, with small blocks and scratch on disk, sending itself a signal after some tasks.
STOPPED = """
import os, signal, sys
from largescale.cli.main import main
from largescale.engine import dataset, display, intake
dataset.MOST_BLOCK_ROWS, intake.LONG_JOB_VALUES = 256, 0
stop, left, advance = int(sys.argv.pop()), [int(sys.argv.pop())], display.Lines.advance
def counted(*step):
    advance(*step)
    left[0] -= 1
    if not left[0]:
        os.kill(os.getpid(), stop)
display.Lines.advance = counted
# A shell's background jobs, and all that they start, ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


def start(folder, *arguments, after=0, stop=0, **options):
    # Under a cap on file sizes, Python would cache truncated bytecode.
    command = [sys.executable, "-B", "-c", STOPPED, *arguments, str(after), str(int(stop))]
    return subprocess.Popen(
        command, cwd=folder, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True, **options
    )


def test_a_driver_stopped_again_and_again_resumes_to_the_same_labels(tmp_path, long_job):
    def cap_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    X, _, y = blobs(900, spread=2)
    np.save(tmp_path / "rows.npy", X)
    np.save(tmp_path / "labels.npy", y)
    (earlier := ls.LSR().fit(X, y)).save(tmp_path / "run", training=True)
    expected = MODELS["default"](random_state=0).fit(X, y).confidence_
    stops = [
        ({"preexec_fn": cap_files}, 1, "same command again"),
        ({"after": 25, "stop": signal.SIGKILL}, -signal.SIGKILL, ""),
        ({"after": 20, "stop": signal.SIGINT}, 130, "Interrupted"),
        ({}, 0, ""),
    ]
    logs = ""
    for how, code, words in stops:
        np.testing.assert_array_equal(ls.load(tmp_path / "run").confidence_, earlier.confidence_)
        job = start(tmp_path, *FIT, "--out", "run", **how)
        logs += (log := job.communicate()[1])
        assert job.returncode == code and words in log, log
    assert "(resumed)" in logs and "Traceback" not in logs and "Waiting" not in logs
    np.testing.assert_array_equal(ls.load(tmp_path / "run").confidence_, expected)
    assert {path.name for path in (tmp_path / "run").iterdir()} == {"stages", "zarr.json"}


@pytest.mark.parametrize("shared", ["run", "work folder"])
def test_jobs_at_once_in_one_place_each_leave_a_whole_result(shared, tmp_path, long_job):
    X, _, y = blobs(900, spread=3)

    def job(shift):
        model = ls.SSGReLSR(work_dir=tmp_path / "place", patch_rows=400)
        with runs.destination(tmp_path / ("place" if shared == "run" else str(shift)), "run") as held:
            held.publish(model.fit(X, np.where(y < 0, -1, y + shift))._saved(with_training=True))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(job, [0, 10, 20]))
    expected = ls.SSGReLSR(patch_rows=400).fit(X, y)
    for name in ["place"] if shared == "run" else ["0", "10", "20"]:
        run = ls.load(tmp_path / name)
        np.testing.assert_array_equal(np.asarray(run.transduction_) % 10, expected.transduction_)
        np.testing.assert_array_equal(run.graph_.indices, expected.graph_.indices)
