"""Jobs on dask programs and an S3 server that the tests start on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import dask
import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from click.testing import CliRunner
from distributed import Client, LocalCluster
from problems import blobs
from scipy import sparse

import largescale as ls
from largescale.cli.main import cli
from largescale.engine import cluster
from largescale.engine.progress import Watcher, watched_by
from largescale.io.formats import parquet

X, TRUTH, Y = blobs(3000, spread=2)
MODELS = {
    "default": lambda **options: ls.SemiSupervisedClassifier(max_anchors=500, patch_rows=1200, **options),
    "learned graph": lambda **options: ls.SSGLReLSR(n_candidates=8, patch_rows=1200, **options),
    "own graph": lambda **options: ls.SSGReLSR(graph=sparse.eye_array(3000, k=1), patch_rows=1200, **options),
    "streamed": lambda **options: ls.LSR(**options),
}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def program(*arguments, **options):
    process = psutil.Popen(
        [sys.executable, "-m", *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    try:
        yield process
    finally:
        for member in [*process.children(recursive=True), process]:
            member.kill()
        process.wait()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("cluster")
    loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    workers = "--nworkers", "2", "--nthreads", "1", "--memory-limit", "2GB"
    with (
        program("dask", "scheduler", "--port", str(port), *loopback, cwd=folder),
        program("dask", "worker", f"tcp://127.0.0.1:{port}", *workers, *loopback, cwd=folder),
    ):
        yield f"tcp://127.0.0.1:{port}"


@pytest.fixture
def client(address):
    with Client(address, timeout=60) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


def locally(model, rows=X):
    with dask.config.set(scheduler="threads"):
        return model.fit(rows, Y)


@pytest.mark.parametrize("name", MODELS)
def test_a_cluster_gives_the_local_result(name, client, tmp_path):
    stored = zarr.create_array(tmp_path / "rows.zarr", data=X, chunks=(700, 6))
    expected, before = locally(MODELS[name]()), len(client.get_task_stream())
    for rows in (stored, X):
        np.testing.assert_array_equal(
            MODELS[name]().fit(rows, Y).label_distributions_, expected.label_distributions_
        )
    np.testing.assert_array_equal(expected.predict(stored), locally(expected).predict(X))
    assert len(client.get_task_stream()) > before + 4


def test_workers_may_be_killed_in_the_middle_of_steps(client, tmp_path):
    class Killer(Watcher):
        def __init__(self):
            self.seen, self.kills = set(), 0

        def advance(self, title, done, total):
            if done == 1 < total and title not in self.seen:
                self.seen.add(title)
                # dask gives up on a task that was present at more than three deaths.
                if len(self.seen) in (1, 2, 4):
                    while len(alive := client.run(os.getpid, on_error="ignore")) < 2:
                        time.sleep(0.1)
                    psutil.Process(min(alive.values())).kill()
                    self.kills += 1

    with watched_by(killer := Killer()):
        model = MODELS["default"](work_dir=tmp_path).fit(X, Y)
    assert killer.kills == 3
    np.testing.assert_array_equal(
        model.label_distributions_, locally(MODELS["default"]()).label_distributions_
    )


@pytest.fixture
def empty_cluster():
    """Its workers are threads of this process, so they start at once."""
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=0, threads_per_worker=1, processes=False, memory_limit=0, **loopback
    ) as cluster:
        yield cluster


def test_an_adaptive_cluster_may_start_empty_and_lose_every_worker(empty_cluster):
    def adapt():
        return empty_cluster.adapt(minimum=0, maximum=2, interval="50ms")

    class Shrinker(Watcher):
        emptied = False

        def advance(self, title, done, total):
            if title == "Finding neighbours" and done == 1:
                adaptive.stop()
                for _ in range(600):
                    empty_cluster.scale(0)
                    time.sleep(0.05)
                    if not (empty_cluster.workers or empty_cluster.scheduler.workers):
                        self.emptied = True
                        break
                adapt()

    adaptive = adapt()
    with Client(empty_cluster), watched_by(shrinker := Shrinker()):
        model = MODELS["learned graph"]().fit(X, Y)
    assert shrinker.emptied
    np.testing.assert_array_equal(model.coef_, locally(MODELS["learned graph"]()).coef_)


def test_a_task_is_run_again_after_a_worker_s_own_fault_but_not_after_bad_input(empty_cluster, monkeypatch):
    perform, errors = cluster.perform, []

    def faulty(*arguments):
        if errors:
            raise errors.pop()
        perform(*arguments)

    monkeypatch.setattr(cluster, "perform", faulty)
    empty_cluster.scale(1)
    with Client(empty_cluster):
        errors += [MemoryError(), RuntimeError()]
        np.testing.assert_array_equal(ls.LSR().fit(X, Y).coef_, locally(ls.LSR()).coef_)
        assert not errors
        errors += [ls.InputError("bad row")]
        with pytest.raises(ls.InputError, match="bad row"):
            ls.LSR().fit(X, Y)


@pytest.mark.parametrize("moment", [0, 1])
def test_a_lost_scheduler_is_named(moment, empty_cluster):
    class Saboteur(Watcher):
        def advance(self, title, done, total):
            if title == "Finding neighbours" and done == moment:
                empty_cluster.close()

    empty_cluster.scale(1)
    with (
        Client(empty_cluster.scheduler_address, timeout=1),
        watched_by(Saboteur()),
        pytest.raises(ls.ClusterError, match="scheduler was lost"),
    ):
        ls.knn_graph(X, patch_rows=500)


def test_uneven_blocks_of_unknown_size_always_give_the_serial_result(client):
    rows = da.from_array(np.insert(X, np.arange(0, 2000, 7), np.nan, axis=0), chunks=(311, 6))
    model = locally(ls.ReLSR())
    with dask.config.set(scheduler="threads"):
        expected = model.predict_proba(X)
    for _ in range(3):
        np.testing.assert_array_equal(model.predict_proba(rows[~da.isnan(rows[:, 0])]), expected)


def test_parquet_rows_are_read_by_the_workers_alone(client, tmp_path, monkeypatch):
    for number, part in enumerate(np.split(X, [1000, 1000])):
        table = pd.DataFrame(part).add_prefix("x")
        table.to_parquet(tmp_path / f"part-{number}.parquet", row_group_size=300)
    monkeypatch.setattr(parquet, "SHARD_VALUES", 500 * X.shape[1])
    # Workers import their own copy of the class, so this breaks the driver's only.
    monkeypatch.setattr(parquet.Shard, "__call__", lambda _: pytest.fail("The driver read rows."))
    np.testing.assert_array_equal(ls.LSR().fit(tmp_path, Y).confidence_, locally(ls.LSR()).confidence_)


def test_a_few_rows_in_memory_are_predicted_without_the_cluster(client):
    model = locally(ls.LSR()).set_params(work_dir="memory://unseen-by-workers")
    np.testing.assert_array_equal(model.predict(X[:3]), model.transduction_[:3])


def test_dask_s_process_scheduler_gives_the_local_result():
    with dask.config.set(scheduler="processes"):
        model = ls.LSR().fit(X, Y)
    np.testing.assert_array_equal(model.coef_, locally(ls.LSR()).coef_)


def test_a_store_that_workers_cannot_see_is_named_up_front(client):
    with pytest.raises(ls.ClusterError, match=r"cannot see .* work_dir"):
        ls.LSR(work_dir="memory://driver-only").fit(X, Y)


def test_another_version_on_the_workers_is_named_up_front(client, monkeypatch):
    monkeypatch.setattr("largescale.engine.cluster.__version__", "0.0.1")
    with pytest.raises(ls.ClusterError, match=r"Install version 0\.0\.1"):
        ls.LSR().fit(X, Y)


def test_the_plan_on_a_cluster_is_that_of_a_worker(client):
    plan = ls.SemiSupervisedClassifier(memory_limit="600MB").plan(X, Y)
    assert plan.memory < plan.limit == 1.6e9 and "each worker" in str(plan)


def test_tasks_too_large_for_the_workers_are_refused(client, tmp_path):
    wide = zarr.create_array(
        tmp_path / "wide.zarr", shape=(10**6, 4000), chunks=(1000, 4000), dtype="float32"
    )
    with pytest.raises(ls.ResourceError, match="a worker has room"):
        ls.knn_graph(wide, patch_rows=10**6)


@pytest.mark.parametrize("how", ["--scheduler", "--workers"])
def test_the_command_line_on_a_cluster(how, address, tmp_path, run_cli):
    np.save(tmp_path / "rows.npy", X)
    np.save(tmp_path / "labels.npy", Y)
    where = [how, address] if how == "--scheduler" else [how, 2, "--memory", "2GB"]
    settings = "--max-anchors", 500, "--patch-rows", 1200
    run_cli(
        "fit",
        "rows.npy",
        "--labels",
        "labels.npy",
        "--out",
        "run",
        "--predictions",
        "out.npy",
        *settings,
        *where,
    )
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), locally(MODELS["default"]()).transduction_)


def test_local_workers_listen_on_loopback_only():
    from largescale.cli.cluster import LocalWorkers

    with LocalWorkers(1, None, 1).started() as workers, workers.active():
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = {
            c.laddr.ip for member in family for c in member.net_connections() if c.status == "LISTEN"
        }
    assert listening == {"127.0.0.1"}


def test_an_endpoint_that_does_not_answer_ends_in_one_line(tmp_path, monkeypatch):
    pytest.importorskip("s3fs")
    settings = {"endpoint_url": f"http://127.0.0.1:{free_port()}", "key": "dummy", "secret": "dummy"}
    once = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings | once)
    monkeypatch.setattr("largescale.io.failures.PATIENCE", 0)
    done = CliRunner().invoke(cli, ["report", "s3://data/run.zarr", "--out", str(tmp_path / "report.html")])
    assert done.exit_code == 1 and len(done.stderr.splitlines()) == 1 and "connect" in done.stderr


def test_a_run_entirely_on_s3(tmp_path, run_cli):
    s3fs = pytest.importorskip("s3fs")
    pytest.importorskip("moto")
    endpoint, secret = f"http://127.0.0.1:{(port := free_port())}", "dummy-secret-4711"
    environment = {
        **os.environ,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": secret,
    }
    options = {"endpoint_url": endpoint, "key": "dummy", "secret": secret}
    with program("moto.server", "-H", "127.0.0.1", "-p", str(port)):
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        fs = s3fs.S3FileSystem(**options, use_listings_cache=False)
        fs.mkdir("data")
        # An empty folder, as a provider's console makes it.
        fs.call_s3("put_object", Bucket="data", Key="run.zarr/", Body=b"")
        zarr.create_array("s3://data/rows.zarr", data=X, chunks=(700, 6), storage_options=options)
        with fs.open("data/labels.npy", "wb") as file:
            np.save(file, Y)
        fit = "fit s3://data/rows.zarr --labels s3://data/labels.npy --out s3://data/run.zarr"
        fit += " --model lsr"
        done = run_cli(*fit.split(), "--workers", 1, "--predictions", "fitted.npy", "--json", env=environment)
        run_cli("predict", "s3://data/run.zarr", "s3://data/rows.zarr", "--out", "new.npy", env=environment)
        stored = fs.cat([name for name in fs.find("data/run.zarr") if not name.endswith("/")])
    expected = locally(ls.LSR())
    np.testing.assert_array_equal(np.load(tmp_path / "fitted.npy"), expected.transduction_)
    np.testing.assert_array_equal(np.load(tmp_path / "new.npy"), expected.predict(X))
    assert json.loads(done.stdout)["n_rows"] == 3000 and secret not in done.stderr + done.stdout
    assert not any(
        secret.encode() in data or "scratch" in name or ".claim" in name for name, data in stored.items()
    )
