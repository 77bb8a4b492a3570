"""What a classifier delivers: tables, novelty, AnnData and dask collections, within the memory limit."""

import json
import pickle
import tracemalloc
import warnings
from dataclasses import replace

import anndata
import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner
from problems import blobs

import largescale as ls
from largescale.base.labelling import GIVEN, INFERRED, UNREACHED
from largescale.cli.main import cli
from largescale.io.formats import writers
from largescale.io.tables import write_table
from largescale.store.stores import MemoryStore

X, TRUTH, Y = blobs(600, spread=0.8)
NAMES = np.array(["ant", "bee", "cat"])
FRAME = pd.DataFrame(X, columns=list("abcdef"))
IDS = np.array([f"r{row}" for row in range(600)], object)
NAMED = {row: NAMES[Y[row]] for row in np.flatnonzero(Y >= 0)}


@pytest.fixture(scope="module")
def model():
    return ls.LSR(n_jobs=1).fit(ls.open_data(FRAME.assign(sku=IDS), id_column="sku"), NAMED)


@pytest.mark.filterwarnings("ignore")
def test_export_writes_a_run_with_the_runner_up_and_the_data(tmp_path, monkeypatch, small_blocks):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("largescale.base.label_table.BATCH_ROWS", 70)
    notes = [f"note {row}" for row in range(600)]
    FRAME.assign(sku=IDS, note=notes, source=notes[::-1]).to_parquet("data.parquet")
    model = ls.LSR(n_jobs=1).fit(ls.open_data("data.parquet", id_column="sku"), NAMED)
    model.save("run", training=True)
    command = "export run --out out.csv --runner-up --probabilities --show note,source --min-confidence 0.6"
    facts, table = json.loads(CliRunner().invoke(cli, f"{command} --json").stdout), pd.read_csv("out.csv")
    every = np.asarray(model.label_distributions_)
    assert list(table) == [
        *("row", "sku", "label", "confidence", "source", "predicted", "runner_up", "runner_up_confidence"),
        *("note", "data_source", "p_ant", "p_bee", "p_cat"),
    ]
    assert (table["sku"] == IDS).all() and table["note"].tolist() == table["data_source"].tolist()[
        ::-1
    ] == notes
    assert (table["predicted"] == NAMES[every.argmax(axis=1)]).all()
    assert table["label"].equals(table["predicted"].where(every.max(axis=1) >= 0.6))
    assert 0 < facts["n_withheld"] == table["label"].isna().sum()
    assert table["runner_up"].equals(pd.Series(NAMES[every.argsort(axis=1)[:, -2]]).where(Y < 0))
    np.testing.assert_allclose(table["runner_up_confidence"], np.sort(every)[:, -2], atol=1e-6)
    np.testing.assert_allclose(table.iloc[:, -3:], every, atol=1e-6)
    assert "is also the input" in CliRunner().invoke(cli, "export run --out data.parquet").stderr


def test_a_regressor_exports_its_values_and_refuses_what_needs_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ls.KLRegressor(n_jobs=1).fit(X, X[:, 0] + TRUTH).save("run", training=True)
    assert "Wrote 600 rows" in CliRunner().invoke(cli, "export run --out out.csv").stdout
    assert (
        "has no --min-confidence"
        in CliRunner().invoke(cli, "export run --out o.csv --min-confidence 0").stderr
    )


def test_guesses_do_not_come_back_as_labels_but_corrections_do(model, tmp_path):
    model.write_labels(tmp_path / "out.csv")
    table, row = (
        pd.read_csv(tmp_path / "out.csv"),
        np.flatnonzero((Y < 0) & (model.transduction_ != "cat"))[0],
    )
    table.loc[row, "label"] = "cat"
    table.to_csv(tmp_path / "out.csv", index=False)
    again = ls.LSR(n_jobs=1).fit(ls.open_data(FRAME.assign(sku=IDS), id_column="sku"), tmp_path / "out.csv")
    assert set(np.flatnonzero(again.confidence_ == 1)) == {*NAMED, row}


@pytest.mark.parametrize(
    ("classes", "blank"), [(NAMES, ""), (np.uint8([3, 5, 200]), -1), (np.array([False, True, True]), -1)]
)
def test_unsure_rows_are_left_empty_for_any_kind_of_class(classes, blank, tmp_path, monkeypatch):
    for name in ("PIECE_CELLS", "LEAST_PIECE_ROWS"):
        monkeypatch.setattr(writers, name, 200)
    model = ls.LSR(n_jobs=1).fit(X, {row: classes[Y[row]] for row in NAMED})
    rows = X[np.argsort(-model.predict_proba(X).max(axis=1))]  # The first gap is in a later piece.
    level = float(str(model.predict_proba(rows)[300].max().astype(np.float32)))
    expected = [*model.predict(rows)[:301].tolist(), *[blank] * 299]
    assert model.predict(rows, min_confidence=level).tolist() == expected
    for name in ("out.npy", "out.zarr"):
        assert model.predict(rows, out=tmp_path / name, min_confidence=level).tolist() == expected
    assert (
        np.load(tmp_path / "out.npy").tolist()
        == zarr.open(tmp_path / "out.zarr")["label"][:].tolist()
        == expected
    )
    model.write_labels(tmp_path / "none.parquet", min_confidence=np.inf)
    assert (pd.read_parquet(tmp_path / "none.parquet")["label"].notna() == (Y >= 0)).all()
    for bad in (95, -0.1, np.nan, "0.5"):
        with pytest.raises(ls.InputError, match="from 0 to 1"):
            model.predict(X, min_confidence=bad)


def test_new_rows_are_named_and_scored_by_the_id_column_of_the_fit(model, tmp_path):
    new = FRAME.assign(sku=IDS)[::-1].reset_index(drop=True)
    model.predict(new, out=tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["sku"].tolist() == IDS[::-1].tolist()
    truth = pd.Series(NAMES[TRUTH], IDS).sample(frac=1, random_state=0)
    assert model.score(new, truth) == (model.predict(FRAME) == NAMES[TRUTH]).mean()


class FarIsNovel:
    """A predictor for which a row is novel if its first feature is far out."""

    knows_novelty = True

    def __init__(self, inner):
        vars(self).update(features=inner.features, in_input_units=inner.in_input_units)
        self.probabilities, self.n_rows_seen = inner.probabilities, 0

    def probabilities_and_novelty(self, rows):
        self.n_rows_seen += len(rows)
        return self.probabilities(rows), self.novelty(rows)

    @staticmethod
    def novelty(rows):
        return np.minimum(np.abs(rows[:, 0]) / 8, 1).astype(np.float32)


def with_novelty(rows):
    model, store = ls.LSR(n_jobs=1).fit(rows, Y), MemoryStore()
    fitted, novelty = model._fitted, FarIsNovel.novelty(rows)
    source = np.where(Y >= 0, GIVEN, np.where(novelty > 0.5, UNREACHED, INFERRED))
    columns = {}
    for name, values in {"novelty": novelty, "source": source}.items():
        columns[name] = store.column(name, (600,), values.dtype, 600)
        columns[name].write(0, values)
    labelling = replace(fitted.training.labelling, **columns, n_unreached=int((source == UNREACHED).sum()))
    training = replace(fitted.training, labelling=labelling)
    model._adopt(replace(fitted, predictor=FarIsNovel(fitted.predictor), training=training), lazy=False)
    return model


SHIFTED = X + 9 * (np.arange(600) % 3 == 0)[:, None]


def test_novelty_reaches_the_tables_in_one_pass(tmp_path):
    model, expected = with_novelty(X), FarIsNovel.novelty(SHIFTED)
    with pytest.warns(ls.GraphWarning, match="unlike the training rows"):
        model.predict(SHIFTED, out=tmp_path / "new.parquet", probabilities=True)
    assert model._fitted.predictor.n_rows_seen == 600
    table = pd.read_parquet(tmp_path / "new.parquet")
    assert (table["novelty"] == expected).all() and (model.predict_novelty(SHIFTED) == expected).all()
    assert (table["source"] == np.where(expected > 0.5, "unreached", "inferred")).all()
    model.write_labels(tmp_path / "own.parquet")
    assert (pd.read_parquet(tmp_path / "own.parquet")["novelty"] == model.novelty_).all()
    assert (model.novelty_ == FarIsNovel.novelty(X)).all()


def test_only_a_batch_unlike_the_training_rows_is_warned_of():
    with warnings.catch_warnings(action="error"):
        with_novelty(X).predict(X)
        with_novelty(X).predict(SHIFTED[:3])
        with_novelty(SHIFTED).predict(SHIFTED)
    with pytest.warns(ls.GraphWarning, match="no labelled row is like 10 of the 10"):
        with_novelty(SHIFTED).predict(X[:10] + 20)


@pytest.mark.filterwarnings("ignore")
def test_new_rows_that_their_store_does_not_hold_are_unreached(model, tmp_path):
    zarr.create_array(path := tmp_path / "rows.zarr", shape=X.shape, chunks=(100, 6), dtype=float)[:500] = X[
        :500
    ]
    model.predict(path, out=tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["source"].tolist() == 500 * ["inferred"] + 100 * ["unreached"]
    assert (with_novelty(X).predict_novelty(path)[500:] == 1).all()


def test_other_models_have_no_novelty(model):
    assert not hasattr(model, "novelty_")
    with pytest.raises(ls.InputError, match="does not measure novelty"):
        model.predict_novelty(FRAME)


def test_an_anndata_is_annotated_by_name(model, tmp_path):
    order = np.random.default_rng(0).permutation(600)[:500]
    adata = anndata.AnnData(obs=pd.DataFrame({"mine": 1}, [*IDS[order], "stranger"]))
    with pytest.warns(UserWarning, match="1 of the 501 observations"):
        ls.annotate(adata, model, "kind", min_confidence=0.6)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    obs = anndata.read_h5ad(tmp_path / "cells.h5ad").obs
    assert obs.iloc[-1, 1:].isna().all()
    assert (obs["kind_predicted"][:-1] == model.transduction_[order]).all()
    assert (obs["kind_confidence"][:-1] == model.confidence_[order]).all()
    assert obs["kind"].equals(obs["kind_predicted"].where(obs["kind_confidence"] >= 0.6))
    with pytest.raises(ls.InputError, match="would be lost"):
        ls.annotate(adata, model, "mine")
    with pytest.raises(ls.InputError, match="None of the"):
        ls.annotate(anndata.AnnData(X), model)


def test_without_ids_an_anndata_is_annotated_by_position_and_gets_the_graph():
    adata, model = anndata.AnnData(X), ls.SSGReLSR(n_jobs=1).fit(X, Y)
    ls.annotate(adata, model, graph=True)
    assert (adata.obs["largescale"] == model.transduction_).all()
    assert (adata.obsp["connectivities"] != 0).nnz == model.graph_.to_scipy().count_nonzero()
    ls.annotate(adata, novel := with_novelty(X))
    assert (adata.obs["largescale_novelty"] == novel.novelty_).all()
    with pytest.raises(ls.InputError, match="no ids"):
        ls.annotate(adata[:5].copy(), model)


def refuse_to_compute(*_, **__):
    raise AssertionError("Something was computed.")


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
def test_dask_input_gives_a_dask_result_with_the_same_partitions(model, method):
    expected, call = getattr(model, method)(FRAME), getattr(model, method)
    array = da.from_array(X, chunks=((250, 0, 350), (4, 2)))
    table = FRAME[list("fedcba")].assign(note=np.arange(600)).set_axis(np.arange(600) * 2)
    frame = dd.from_pandas(table, npartitions=3)
    with dask.config.set(scheduler=refuse_to_compute):
        of_array, of_unknown = call(array), call(array[array[:, 0] > 0])
        of_frame, of_some = call(frame), call(frame[frame["note"] >= 200])
    assert of_array.chunks[0] == (250, 0, 350) and of_array.dtype == expected.dtype
    assert of_frame.divisions == frame.divisions and of_frame.compute().index.equals(table.index)
    for found, rows in [
        (of_array, ...),
        (of_unknown, X[:, 0] > 0),
        (of_frame, ...),
        (of_some, slice(200, None)),
    ]:
        compare = np.testing.assert_array_equal if method == "predict" else np.testing.assert_allclose
        compare(np.asarray(pickle.loads(pickle.dumps(found))), expected[rows])
    assert method == "predict" or list(of_frame.columns) == NAMES.tolist()


def test_a_dask_result_outlasts_a_refit_and_out_writes_at_once(tmp_path):
    model, array = with_novelty(X), da.from_array(X, chunks=(250, 6))
    expected, later = model.predict(X, min_confidence=0.6), model.predict(array, min_confidence=0.6)
    written = model.predict(array, out=tmp_path / "out.npy", min_confidence=0.6)
    model.fit(X, np.where(Y < 0, -1, 2 - Y))
    assert later.compute().tolist() == np.asarray(written).tolist() == expected.tolist()
    assert np.load(tmp_path / "out.npy").tolist() == expected.tolist()
    with pytest.raises(ls.InputError, match="expecting 6 features"):
        model.predict(array[:, :5])


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_does_not_grow_with_the_classes_or_their_names(tmp_path):
    rows = np.random.default_rng(0).normal(size=(8192, 4))
    many = ls.LSR(n_jobs=1).fit(rows[:1500], np.arange(1500))
    assert peak_of(lambda: many.predict(rows, out=tmp_path / "out.csv")) < 4e7
    with pytest.raises(ls.ResourceError, match="would take 98 MB as an array"):
        many.set_params(memory_limit="600MB").predict_proba(rows)
    wide = {str(column): np.zeros(4096, np.float32) for column in range(300)}
    with pytest.raises(ls.ResourceError, match="index of a Parquet file"):
        write_table(tmp_path / "out.parquet", [wide], 10_000_000, room=2e8)

    np.save(tmp_path / "rows.npy", np.tile(rows, (3, 1)))
    long = ls.LSR(n_jobs=1).fit(tmp_path / "rows.npy", {0: "a" * 1000, 1: "b" * 1000})
    assert peak_of(lambda: long.write_labels(tmp_path / "out.parquet")) < 2e7
    batch = {"label": np.full(1000, "a" * 1000, object)}
    assert max(piece.nbytes for piece in writers.pieces([batch] * 50, 50_000)) < 2e7
