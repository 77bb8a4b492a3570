"""Other columns of the data beside a run's rows: found again, checked, and kept as text."""

import gc
import os
import shutil

import fsspec
import numpy as np
import pandas as pd
import pytest
from problems import blobs

import largescale as ls

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, TRUTH, Y = blobs(90, 4, spread=3)
TEXTS = np.array([f'=note {row}, "quoted"\n<b>é</b>' for row in range(90)], object)


def table(**more):
    return pd.DataFrame(X).add_prefix("x").assign(sku=[f"s{row}" for row in range(90)], text=TEXTS, **more)


def save(frame, path):
    if path.endswith(".h5ad"):
        anndata = pytest.importorskip("anndata")
        obs = frame[["sku", "text"]].set_axis(frame["sku"].to_numpy())
        anndata.AnnData(frame.filter(like="x").drop(columns="text").to_numpy(), obs).write_h5ad(path)
    else:
        getattr(frame, "to_csv" if path.endswith(".csv") else "to_parquet")(path, index=False)


def fitted(source, **options):
    return ls.LSR(n_jobs=1).fit(ls.open_data(source, **options), Y)


def check(model, **options):
    sheet = ls.suggest(model, 9, random=True, show=["text"], **options)
    assert sheet["text"].tolist() == TEXTS[sheet.rows].tolist()


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.h5ad"])
@pytest.mark.parametrize("id_column", ["sku", None])
def test_the_data_is_found_from_anywhere_and_must_hold_the_same_rows(name, id_column, tmp_path, monkeypatch):
    save(table(), name)
    fitted(name, id_column=id_column).save("run", training=True)
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    run, path = tmp_path / "run", str(tmp_path / name)
    check(run)
    os.utime(path, (0, 0))
    check(run)
    shutil.move(path, name)
    with pytest.raises(ls.InputError, match="has moved, name it with --data"):
        check(run)
    check(run, data=name)
    assert len(ls.suggest(run, 3)) == 3
    for changed in (table().iloc[np.r_[0:40, 41, 40, 42:90]], table().iloc[:-1]):
        save(changed, path)
        with pytest.raises(ls.InputError, match="has changed"):
            check(run)
        with pytest.raises(ls.InputError, match=r"differ|has 89 rows"):
            check(run, data=path)


def test_a_graph_knows_its_data_and_a_model_alone_does_not(tmp_path):
    save(table(), "private-name.parquet")
    ls.knn_graph("private-name.parquet", n_jobs=1).save("graph")
    check("graph")
    fitted("private-name.parquet").save("model")
    stored = {
        name: b"".join(p.read_bytes() for p in (tmp_path / name).rglob("*") if p.is_file())
        for name in ("graph", "model")
    }
    assert str(tmp_path).encode() in stored["graph"] and str(tmp_path).encode() not in stored["model"]


def test_credentials_are_not_recorded(tmp_path):
    with fsspec.open(url := "memory://ann:hunter2@bucket/a.parquet", "wb") as file:
        table().to_parquet(file)
    fitted(url).save("run", training=True)
    assert not any(b"hunter2" in p.read_bytes() for p in (tmp_path / "run").rglob("*") if p.is_file())
    check("run", data=url)


def test_a_table_in_memory_serves_while_it_lasts():
    frame = table()
    model = fitted(frame)
    check(model)
    frame.sort_values("x0", inplace=True)
    with pytest.raises(ls.InputError, match="has changed"):
        check(model)
    del frame
    gc.collect()
    with pytest.raises(ls.InputError, match="is gone"):
        check(model)
    check(model, data=table())


def test_an_array_takes_its_columns_from_another_table():
    model = fitted(X)
    with pytest.raises(ls.InputError, match="no named columns"):
        check(model)
    table()[["sku", "text"]].to_csv("texts.csv", index=False)
    for data in (table(), table()["text"], {"text": TEXTS}, "texts.csv"):
        check(model, data=data)
    with pytest.raises(ls.InputError, match="has 89 rows"):
        check(model, data={"text": TEXTS[1:]})
    with pytest.raises(ls.InputError, match="ids differ"):
        check(fitted(table(), id_column="sku"), data=table()[["sku", "text"]][::-1])


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.xlsx", "sheet.parquet"])
def test_shown_columns_are_text_and_are_never_read_back_as_labels(name):
    when = pd.date_range("2024-05-01 09:30", periods=90, freq="D")
    save(table(Label="old", reason="random", row=7, when=when), "a.parquet")
    data = ls.open_data("a.parquet", id_column="sku", columns=["x0", "x1", "x2", "x3"])
    model = ls.LSR().fit(data, Y)
    sheet = ls.suggest(model, 5, random=True, show="text,label,reason,row,sku,when", out=name)
    shown = ["text", "data_Label", "data_reason", "data_row", "when"]
    assert list(sheet.columns) == ["row", "sku", *shown, "label", "predicted", "confidence", "reason"]
    assert sheet["when"].tolist() == when[sheet.rows].strftime("%Y-%m-%d %H:%M").tolist()
    read = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}[name[6:]]
    assert read(name)["text"].tolist() == ["'" * name.endswith("csv") + text for text in TEXTS[sheet.rows]]
    ls.suggest(model, 5, out=name)
    with pytest.raises(ls.InputError, match="no column 'txet'"):
        ls.suggest(model, 5, show=["txet"])


def test_a_sheet_is_not_written_among_the_data():
    os.mkdir("parts")
    save(table(), "parts/0.parquet")
    with pytest.raises(ls.InputError, match="lies inside"):
        ls.suggest(fitted("parts"), 3, out="parts/sheet.parquet")
