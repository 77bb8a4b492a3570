"""Every command's peak memory, measured at the least limit that it accepts, which is the hardest to keep."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from dask.utils import parse_bytes
from problems import blobs

import largescale as ls
from largescale.cli.main import COMMANDS, cli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The peak is read from /proc")

N_ROWS = 300_000
#: The kernel's records of the peak, which no short spike escapes: this process's, and its largest child's.
MEASURED = """
import atexit, pathlib, resource
@atexit.register
def record():
    own = pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    pathlib.Path("peaks").write_text(f"{own} {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")
from largescale.cli.main import main
main()
"""
FIT = "fit rows.parquet --id-column id --labels labels.csv --out run"
CASES = [
    FIT,
    "fit wide.npy --labels wide-labels.npy --out learned --model ssglrelsr --n-candidates 8 --max-iter 2",
    "fit wide.npy --labels wide-labels.npy --out residual --model flr",
    "fit rows.parquet --id-column id --labels long.csv --out linear --model relsr --predictions long.parquet",
    "graph wide.npy --out graph --workers 2",
    "predict many-classes wide.npy --out classes.csv",
    "predict run rows.parquet --id-column id --out new.parquet --probabilities",
    "evaluate run --truth truth.csv",
    "suggest run -n 500",
    "why run cell-0000000000000007",
    "export run --out all.csv --probabilities --runner-up",
    "report run",
]


def peak_and_limit(folder, command):
    limit = 1_000_000
    # A refusal comes before the work, and names a size rounded to its last digit.
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        refusal = CliRunner().invoke(cli, [*command.split(), "--memory", str(limit)]).stderr
    for _ in range(4):
        needed = re.search(r"needs? ([\d.]+ [MG]B) of memory", refusal)
        assert needed, refusal
        limit = parse_bytes(needed[1]) + (5_000_001 if "G" in needed[1] else 500_001)
        line = [sys.executable, "-c", MEASURED, *command.split(), "--memory", str(limit), "--quiet"]
        done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
        if not done.returncode:
            own, child = map(int, (folder / "peaks").read_text().split())
            return 1024 * (own + 2 * child * ("--workers 2" in command)), limit
        refusal = done.stderr
    pytest.fail(f"It asks for more again and again: {refusal}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Many narrow rows with long ids and a rare class; long class names; and wide rows of many classes."""
    folder, rng = tmp_path_factory.mktemp("peaks"), np.random.default_rng(0)
    rare = rng.random(N_ROWS) < 0.02
    rows = pd.DataFrame(
        (rng.normal(size=(N_ROWS, 2)) + 7 * rare[:, None]).astype(np.float32), columns=["x", "y"]
    )
    truth = pd.DataFrame(
        {"id": [f"cell-{n:016}" for n in range(N_ROWS)], "label": np.where(rare, "rare", "usual")}
    )
    rows.assign(id=truth.id).to_parquet(folder / "rows.parquet")
    truth.to_csv(folder / "truth.csv", index=False)
    truth[:1200].to_csv(folder / "labels.csv", index=False)
    truth[:1200].assign(label=truth.label[:1200].str.ljust(1000, "x")).to_csv(
        folder / "long.csv", index=False
    )
    X, _, y = blobs(9000, 128, c=10)
    np.save(folder / "wide.npy", X.astype(np.float32))
    np.save(folder / "wide-labels.npy", y)
    ls.LSR().fit(X[:9000], np.arange(9000) % 3000).save(folder / "many-classes")
    return folder


@pytest.fixture(scope="module")
def first_fit(folder):
    return peak_and_limit(folder, FIT)


@pytest.mark.parametrize("command", CASES, ids=lambda case: "-".join(case.split()[:2]))
def test_the_peak_is_within_the_least_limit(command, folder, first_fit):
    peak, limit = first_fit if command == FIT else peak_and_limit(folder, command)
    print(f"peak {peak / 1e6:.0f} MB, limit {limit / 1e6:.0f} MB")
    assert 100e6 < peak < limit < 1.5e9


def test_the_least_limit_still_finds_a_rare_class(folder, first_fit):
    rare = pd.read_csv(folder / "truth.csv").label.to_numpy() == "rare"
    assert (np.asarray(ls.load(folder / "run").transduction_)[rare] == "rare").mean() > 0.99


def test_no_command_is_left_out():
    # The demo is `fit` and `report` on a small set.
    assert {case.split()[0] for case in CASES} == set(COMMANDS) - {"demo"}
