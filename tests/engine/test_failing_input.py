"""The input fails, goes away or is refused at every point of a fit, and no work is lost."""

import errno
import itertools
import os
import shutil

import fsspec
import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner
from fsspec.implementations.memory import MemoryFileSystem
from problems import blobs

import largescale as ls
from largescale.cli.main import cli
from largescale.errors import StorageError
from largescale.io import failures
from largescale.io.tables import check_destination, write_table
from largescale.store import runs
from largescale.store.media import Disk

X, _, Y = blobs(90)
TABLE = pd.DataFrame(X).add_prefix("f").assign(id=[f"r{n}" for n in range(90)])
TABLE["kind"] = [None if code < 0 else f"c{code}" for code in Y]
COLUMNS = "--id-column id --label-column kind"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(failures, "FIRST_PAUSE", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    TABLE.to_csv("rows.csv", index=False)
    TABLE.to_parquet("rows.parquet")
    zarr.save_array("rows.zarr", X)
    np.save("rows.npy", X)
    np.save("labels.npy", Y)


def fit(arguments):
    command = f"fit {arguments} --out run --model lsr --alpha 1 --threads 1"
    return CliRunner().invoke(cli, command.split())


class Server:
    """The test's files at a URL. The requests whose numbers are in `failing` get a 503."""

    def __init__(self, folder, monkeypatch):
        self.url, self.failing, self.count = f"memory://{folder.name}", (), 0
        fsspec.filesystem("memory").put(f"{folder}/", self.url, recursive=True)
        for name in "info", "_open":
            monkeypatch.setattr(MemoryFileSystem, name, self._served(getattr(MemoryFileSystem, name)))
        # As for real servers, these ask `info` and take any failure for a no.
        for name in "isfile", "isdir", "exists":
            monkeypatch.setattr(MemoryFileSystem, name, getattr(fsspec.AbstractFileSystem, name))

    def _served(self, request):
        def serve(*arguments, **options):
            self.count += 1
            if self.count - 1 in self.failing:
                raise OSError(errno.EBUSY, "Service Unavailable")
            return request(*arguments, **options)

        return serve


@pytest.fixture
def server(inputs, tmp_path, monkeypatch):
    return Server(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    "arguments",
    [f"URL/rows.parquet {COLUMNS}", f"URL/rows.csv {COLUMNS}", "URL/rows.zarr --labels URL/labels.npy"],
)
def test_any_request_for_the_input_may_fail(arguments, server):
    def confidence(*failing):
        shutil.rmtree("run", ignore_errors=True)
        server.failing, server.count = failing, 0
        done = fit(arguments.replace("URL", server.url))
        assert done.exit_code == 0, (failing, done.stderr)
        return np.asarray(ls.load("run").confidence_).tolist()

    undisturbed = confidence()
    assert server.count > 5
    for number in range(server.count):
        assert confidence(number) == undisturbed


def test_a_failing_server_does_not_make_a_folder_look_free(server, monkeypatch):
    monkeypatch.setattr(failures, "PATIENCE", 0)
    server.failing, server.count = [0], 0
    with pytest.raises(ls.InputError, match="not part of a table"):
        write_table(f"{server.url}/rows.zarr", [{"label": np.arange(2)}], 2)
    server.failing, server.count = range(100), 0
    with pytest.raises(StorageError):
        check_destination(f"{server.url}/rows.zarr")


@pytest.mark.parametrize("arguments", [f"rows.csv {COLUMNS}", "rows.npy --labels labels.npy"])
def test_data_that_goes_away_is_named_and_the_run_is_kept(arguments, monkeypatch):
    name, write, codes = arguments.split()[0], Disk.write, set()
    for moment in range(1, 12):
        numbers = itertools.count()

        def writing(*call, numbers=numbers, moment=moment):
            if next(numbers) == moment:
                os.rename(name, "away")
            write(*call)

        monkeypatch.setattr(Disk, "write", writing)
        done = fit(arguments)
        codes.add(done.exit_code)
        assert not done.exit_code or f"Cannot read {name}" in done.stderr
        shutil.rmtree("run")
        os.rename("away", name)
    assert 1 in codes and codes <= {0, 1}


def test_a_refusal_keeps_a_large_import_only(monkeypatch):
    refused = "rows.csv --drop-columns id,kind --labels missing-rows.npy"
    np.save("missing-rows.npy", Y[:-1])
    assert fit(refused).exit_code == 2 and not os.path.exists("run")
    monkeypatch.setattr(runs, "WORTH_KEEPING", X.size)
    first, corrected = fit(refused), fit(refused.replace("missing-rows", "labels"))
    assert first.exit_code == 2 and "Importing" in first.stderr
    assert corrected.exit_code == 0 and "Importing" not in corrected.stderr
