import json

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner
from problems import blobs

import largescale as ls
from largescale.cli.main import cli
from largescale.cli.settings import HELP, setting_options

FIT = "fit rows.zarr --labels labels.npy --out run.zarr"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, truth, y = blobs(400, spread=2)
    zarr.create_array("rows.zarr", data=X, chunks=(90, 6))
    np.save("labels.npy", y)
    return X, truth, y


def invoke(line, code=0):
    result = CliRunner().invoke(cli, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line", ["evaluate run.zarr --truth truth.npy", "suggest run.zarr", "report run.zarr"]
)
def test_a_review_refuses_a_limit_that_it_would_pass(line, files):
    np.save("truth.npy", files[1])
    invoke(FIT)
    assert "Raise --memory" in invoke(f"{line} --memory 300MB", 2).stderr
    invoke(f"{line} --memory 1GB")


def test_the_demo_beats_its_baseline(run_cli):
    done = run_cli("demo", "--json")
    facts = json.loads(done.stdout)
    assert (
        facts["accuracy"] > max(facts["labels_only_accuracy"], 0.85) and "Finding neighbours" in done.stderr
    )


@pytest.mark.parametrize(
    "name", ["SemiSupervisedClassifier", "LSR", "DLSR", "ReLSR", "SSGReLSR", "SSGLReLSR"]
)
def test_fit_and_predict_agree_with_the_library(name, files, tmp_path):
    X, _, y = files
    result = invoke(f"{FIT} --model {name.lower()} --predictions fitted.csv --json --quiet")
    assert json.loads(result.stdout)["n_rows"] == 400 and not result.stderr
    invoke("predict run.zarr rows.zarr --out new.parquet")
    model, table = getattr(ls, name)().fit(X, y), pd.read_csv("fitted.csv")
    assert list(table.columns)[:4] == ["row", "label", "confidence", "source"]
    np.testing.assert_array_equal(table["label"], model.transduction_)
    np.testing.assert_array_equal(table["source"], np.where(y < 0, "inferred", "given"))
    np.testing.assert_array_equal(pd.read_parquet("new.parquet")["label"], model.predict(X))
    assert not (tmp_path / "run.zarr" / "scratch").exists()


def test_fit_says_what_it_read_and_leaves_doubtful_rows_empty(files):
    printed = invoke(f"{FIT} --model lsr --predictions sure.csv --min-confidence 0.9").stdout
    assert printed.startswith("Read 400 rows of 6 features.")
    table = pd.read_csv("sure.csv")
    assert table["label"].isna().any() and table["label"].isna().equals(table["confidence"] < 0.9)


def test_settings_are_options(files):
    invoke(f"{FIT} --model ssglrelsr --alpha 2 --no-rescale --n-candidates none --graph-weight 1e-2 --seed 4")
    params = ls.load("run.zarr").get_params()
    assert [
        params[name] for name in ("alpha", "rescale", "n_candidates", "graph_weight", "random_state")
    ] == [2, False, None, 0.01, 4]
    invoke(f"{FIT} --class-prior 1,1,2")
    assert ls.load("run.zarr").class_prior == [1, 1, 2]
    assert {option.name for option in setting_options()} == set(HELP)


@pytest.mark.parametrize("model", ["ssgrelsr", "semisupervisedclassifier"])
def test_a_graph_is_reused_and_the_run_outlives_it(model, files, tmp_path):
    assert json.loads(invoke("graph rows.zarr --out graph.zarr -k 12 --json").stdout)["recall"] == 1
    assert "Finding neighbours" not in invoke(f"{FIT} --model {model} --graph graph.zarr").stderr
    (tmp_path / "graph.zarr").rename(tmp_path / "moved.zarr")
    np.testing.assert_array_equal(ls.load("run.zarr").graph_.indices, ls.load("moved.zarr").indices)


@pytest.mark.parametrize("extra", ["", " --work-dir cache"])
def test_a_refit_reuses_the_graph_and_leaves_nothing_stale(extra, files, tmp_path):
    _, truth, y = files
    assert "Finding neighbours" in invoke(FIT + extra).stderr
    stages = len(list((tmp_path / "run.zarr" / "stages").iterdir()))
    (tmp_path / "more.csv").write_text(f"row,label\n{np.argmin(y)},{truth[np.argmin(y)]}\n")
    result = invoke(f"{FIT}{extra} --labels more.csv --json")
    assert "Finding neighbours" not in result.stderr and json.loads(result.stdout)["n_labelled"] == 13
    invoke(f"{FIT}{extra} --labels more.csv")
    assert len(list((tmp_path / "run.zarr" / "stages").iterdir())) == stages


def test_fit_prints_its_rounds_and_unreached_rows_in_words(files):
    X, truth, _ = files
    np.save("apart.npy", np.r_[X[:340], X[340:] + 500])
    for name, rows in (("few.csv", np.arange(20)), ("more.csv", np.arange(20, 50))):
        pd.DataFrame({"row": rows, "label": truth[rows]}).to_csv(name, index=False)
    fit = "fit apart.npy --out run --labels few.csv"
    first = invoke(fit).stdout
    assert f"Unreached: {ls.load('run').unreached_.sum()} of" in first and "Rows changed" not in first
    before = np.asarray(ls.load("run").transduction_)
    for _ in range(2):
        printed = invoke(f"{fit} --labels more.csv").stdout
        model = ls.load("run")
        curve = [line.split()[:4] for line in printed.partition("Rows changed\n")[2].splitlines()]
        changed = np.mean(before != model.transduction_)
        assert curve[1] == ["2", "50", f"{model.estimated_accuracy_[0]:.1%}", f"{changed:.1%}"]
        assert len(model.rounds_) == 2 and not set("{}[]") & set(printed)


def test_fit_takes_column_choices_and_class_names_and_remembers_its_ids(files):
    X, _, y = files
    table = pd.DataFrame(X, columns=list("uvwxyz")).assign(sku=np.arange(400) * 7)
    table.assign(kind=np.array(["a", "b", "c", "todo"])[y]).to_parquet("table.parquet")
    fit = "fit table.parquet --label-column kind --unlabelled todo --rename c=a --model lsr --out run --json"
    for options, used in (("--id-column sku --columns u,v", "uv"), ("--drop-columns w", "uvxyz")):
        understood = json.loads(invoke(f"{fit} {options}").stdout)["understood"]
        assert (understood["columns"], understood["labels_per_class"]) == (list(used), {"a": 8, "b": 4})


def test_a_graph_alone_is_fitted_and_reviewed(files):
    X, truth, _ = files
    nearest = np.asarray(ls.knn_graph(X, 5).indices)
    pd.DataFrame({"source": np.arange(400).repeat(5), "target": nearest.ravel()}).to_csv(
        "edges.csv", index=False
    )
    invoke("fit --graph edges.csv --labels labels.npy --out run")
    assert ls.evaluate("run", truth).accuracy > 0.9
    for line in ("suggest run -n 3", "suggest run --suspect", "why run 1", "report run"):
        invoke(line)


def test_ids_and_labels_in_the_data_stay_out_of_the_features(files, tmp_path):
    X, truth, y = files
    ids = [f"{i:04}" for i in range(400)]
    table = pd.DataFrame(X, columns=list("uvwxyz")).assign(sku=ids, kind=np.array(["a", "b", "=c", ""])[y])
    table.to_csv("table.csv", index=False)
    (tmp_path / "more.csv").write_text(
        f"sku,kind\n{ids[np.argmin(y)]},{['a', 'b', '=c'][truth[np.argmin(y)]]}\n"
    )
    columns = "--id-column sku --label-column kind"
    facts = json.loads(
        invoke(
            f"fit table.csv {columns} --labels more.csv --out run.zarr --predictions out.parquet --json"
        ).stdout
    )
    assert (facts["n_features"], facts["n_labelled"]) == (6, 13)
    invoke(f"predict run.zarr table.csv {columns} --out new.parquet")
    for name in ("out.parquet", "new.parquet"):
        written = pd.read_parquet(name)
        assert list(written["sku"]) == ids and set(written["label"]) == {"a", "b", "=c"}


@pytest.mark.parametrize("command", [FIT, "graph rows.zarr --out run.zarr"])
def test_a_dry_run_states_its_needs_and_writes_nothing(command, files, tmp_path):
    plan = json.loads(invoke(f"{command} --dry-run --memory 2GB --json").stdout)
    assert plan["memory"] < plan["limit"] == 2e9 and plan["disk"] > 0
    assert not (tmp_path / "run.zarr").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit nowhere.zarr --labels labels.npy --out run.zarr", "no such file"),
        ("fit rows.zarr --labels nowhere.npy --out fresh.zarr", "no such file"),
        ("fit --labels labels.npy --out run.zarr", "Give DATA"),
        ("fit rows.zarr --out run.zarr", "Give labels"),
        ("fit rows.zarr --labels short.npy --out run.zarr", "399 labels for 400 rows"),
        ("fit holes.npy --labels labels.npy --out run.zarr", "Row 77 holds NaN"),
        ("fit holes.npy --labels labels.npy --out fresh.zarr", "Row 77 holds NaN"),
        ("fit rows.zarr --labels labels.npy --out rows.zarr", "also the input"),
        ("fit rows.zarr --labels labels.npy --out rows.zarr/run", "inside the input"),
        ("fit rows.zarr --labels labels.npy --out holes.npy", "already holds"),
        (f"{FIT} --predictions labels.npy", "also the input"),
        (f"{FIT} --predictions labels.xyz", "extension"),
        (f"{FIT} --min-confidence 0.5", "goes with --predictions"),
        (f"{FIT} --predictions new.csv --min-confidence 95", "from 0 to 1"),
        (f"{FIT} --work-dir .", "contains the input"),
        (f"{FIT} --memory 100MB", "limit is 100 MB"),
        (f"{FIT} --model lsr --n-neighbors 3", "not a setting"),
        (f"{FIT} --model lsr --alpha much", "'alpha'"),
        (f"{FIT} --workers 9 --memory 1GB", "fewer --workers"),
        ("graph rows.zarr --out fresh.zarr -k 400", "below the 400 rows"),
        ("graph rows.zarr --out run.zarr", "holds a run"),
        ("predict run.zarr narrow.npy --out new.csv", "X has 5 features"),
        ("predict rows.zarr rows.zarr --out new.csv", "not a largescale run"),
    ],
)
def test_bad_input_gets_one_message_and_destroys_nothing(line, message, files, tmp_path):
    X, _, y = files
    invoke(f"{FIT} --model lsr")
    np.save("short.npy", y[1:])
    np.save("narrow.npy", X[:, 1:])
    np.save("holes.npy", np.where(np.arange(400)[:, None] == 77, np.nan, X))
    before = snapshot(tmp_path)
    result = invoke(line + " --quiet", code=2)
    assert message in result.stderr and len(result.stderr.splitlines()) == 1 and not result.stdout
    assert snapshot(tmp_path) == before


def test_a_job_too_large_for_the_disk_is_refused_before_it_starts(files, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    result = invoke(FIT, code=2)
    assert "of disk" in result.stderr and "Checking rows" not in result.stderr


@pytest.mark.parametrize(("n_rows", "level", "said"), [(40, 0.4, True), (40, 0.2, False), (8, 0.4, False)])
def test_fit_mentions_a_group_that_falls_just_short_of_unreached(files, monkeypatch, n_rows, level, said):
    novelty = np.where(np.arange(400) < n_rows, level, 0)
    monkeypatch.setattr("largescale.cli.summary.LazyArray", lambda column: novelty)
    assert ("Nearly unreached" in invoke(FIT).stdout) == said
