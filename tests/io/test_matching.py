"""Who is who: whatever is paired with the rows is matched by their names, or refused."""

import warnings

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from click.testing import CliRunner
from sklearn.model_selection import cross_val_score

import largescale as ls
from largescale.cli import fit, predict
from largescale.errors import InputError, ResourceError
from largescale.io.data import training_labels
from largescale.io.row_ids import id_codes
from largescale.kl.inputs import read_prior, read_targets
from largescale.review.run import Run
from largescale.review.truth import read_truth

N = 60
RNG = np.random.default_rng(0)
TRUE = np.array(["fern", "moss", "oak"], object)[np.arange(N) % 3]
X = (8 * np.eye(3)[np.arange(N) % 3] + RNG.normal(size=(N, 3))).round(3)
BARCODES = np.array([f"AC{i:03}-1" for i in RNG.permutation(N)], object)
IDS = {
    "text": BARCODES,
    "integers": RNG.permutation(N) + 1,
    "huge": RNG.permutation(N) + 2**53,
    "padded": np.array([f"{i:04}" for i in RNG.permutation(N)], object),
}
ORDER = RNG.permutation(N)
FRAME = pd.DataFrame(X, columns=list("abc"))


def read(data, y, n_rows=N, **options):
    labels = training_labels(ls.open_data(data, **options), y, n_rows)
    found = np.full(n_rows, None)
    found[labels.rows] = labels.classes[labels.codes]
    return found.tolist()


def saved(frame, path, **options):
    if path.suffix == ".parquet":
        frame.to_parquet(path, **options)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for line in [list(frame), *frame.astype(object).where(frame.notna(), None).to_numpy().tolist()]:
            book.active.append(
                [str(cell) if isinstance(cell, int) and cell > 1e15 else cell for cell in line]
            )
        book.save(path)
    else:
        frame.to_csv(path, sep="\t" if path.suffix == ".tsv" else ",", **options)
    return path


def test_an_id_has_one_code_however_it_is_held():
    for forms in (
        [17, 17.0, "17", " 17.0", "1.7e+01"],
        ["a1", "a1 ", b"a1"],
        [2**63 + 1, str(2**63 + 1)],
        [-5, "-5"],
    ):
        alone = [id_codes(np.array([form]))[0] for form in forms]
        assert len({*alone, *id_codes(np.array([*forms, "é"], object))[:-1]}) == 1
    assert len(set(id_codes(np.array(["7", "07", "7.5", "a", "A"])))) == 5


def cells(order=slice(None)):
    anndata = pytest.importorskip("anndata")
    return anndata.AnnData(X[order], obs=pd.DataFrame({"kind": TRUE[order]}, index=BARCODES[order]))


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("form", [".csv", ".tsv", ".parquet", ".xlsx", "frame", "arrow", "series", "mapping"])
def test_shuffled_rows_and_labels_keep_their_pairs(kind, form, tmp_path):
    rng = np.random.default_rng([len(kind), *form.encode()])
    for n_labels in (N, 20):
        rows, lines = rng.permutation(N), rng.permutation(N)[:n_labels]
        data = FRAME.assign(sku=IDS[kind]).iloc[rows].reset_index(drop=True)
        data = saved(data, tmp_path / f"rows{rng.choice(['.csv', '.parquet'])}", index=False)
        table = pd.DataFrame({"sku": IDS[kind][lines], "note": "seen", "label": TRUE[lines]})
        table = table[rng.permutation(table.columns)]
        y = {
            "frame": lambda table: table,
            "arrow": pa.table,
            "series": lambda table: pd.Series(table.label.to_numpy(), table.sku.to_numpy()),
            "mapping": lambda table: dict(zip(table.sku, table.label, strict=True)),
        }.get(form, lambda table: saved(table, tmp_path / f"labels{form}", index=False))(table)
        expected = np.where(np.isin(rows, lines), TRUE[rows], None).tolist()
        assert read(data, y, id_column="sku") == expected


@pytest.mark.parametrize("heading", ["", "index", "barcode", "Unnamed: 0", "cell_id"])
@pytest.mark.parametrize("id_column", ["obs_names", None])
def test_barcodes_are_found_under_any_heading(heading, id_column, tmp_path):
    table = pd.DataFrame({heading: BARCODES, "batch": "b1", "genes": np.arange(N) * 7, "label": TRUE})
    path = saved(table.iloc[ORDER], tmp_path / "y.csv", index=False)
    assert read(cells(), path, id_column=id_column) == TRUE.tolist()


@pytest.mark.parametrize("header", ["index,kind", ",kind"])
def test_comments_above_the_header_are_passed_over(header, tmp_path):
    lines = [f"{BARCODES[i]},{TRUE[i]}" for i in ORDER]
    (path := tmp_path / "y.csv").write_text("\n".join(["# made by a tool", "# version 2", header, *lines]))
    assert read(cells(), path, id_column="obs_names") == TRUE.tolist()


def test_an_anndata_file_of_labels_is_matched_by_obs_names(tmp_path):
    cells(ORDER).write_h5ad(path := tmp_path / "y.h5ad")
    assert read(cells(), ls.io.data.LabelFiles([path], "kind")) == TRUE.tolist()


@pytest.mark.parametrize("name", ["id", "file"])
def test_a_column_that_both_tables_have_serves_without_being_declared(name, tmp_path):
    data = saved(FRAME.assign(**{name: BARCODES}), tmp_path / "rows.parquet")
    y = saved(pd.DataFrame({name: BARCODES, "label": TRUE}).iloc[ORDER], tmp_path / "y.csv", index=False)
    assert read(data, y) == TRUE.tolist()


def test_integers_under_another_name_are_ids_unless_they_could_be_ranks():
    def table(kind):
        return pd.DataFrame({"code": IDS[kind], "note": "seen", "label": TRUE}).iloc[ORDER].set_axis(range(N))

    assert read(FRAME.assign(sku=IDS["huge"]), table("huge"), id_column="sku") == TRUE.tolist()
    with pytest.raises(InputError, match="call it 'sku'"):
        read(FRAME.assign(sku=IDS["integers"]), table("integers"), id_column="sku")


INDEXES = {
    **IDS,
    "dates": pd.date_range("2020-01-01", periods=N),
    "pairs": pd.MultiIndex.from_arrays([np.arange(N) % 2, BARCODES]),
}


@pytest.mark.parametrize("kind", INDEXES)
def test_a_series_is_matched_to_the_index_of_a_frame(kind):
    frame, y = FRAME.set_axis(INDEXES[kind]), pd.Series(TRUE, INDEXES[kind])
    assert read(frame, y.iloc[ORDER]) == TRUE.tolist()
    assert read(frame, y.iloc[ORDER].to_frame("kind")) == TRUE.tolist()
    assert read(frame, y.iloc[[5, 1, 3]]) == [TRUE[i] if i in (1, 3, 5) else None for i in range(N)]


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        (range(N), ORDER * 2),  # Features made anew from a split.
        (ORDER * 2, range(N)),
        (BARCODES, range(N)),
        (range(N), BARCODES),
        (ORDER, ORDER),
        (np.arange(N) % 30, np.arange(N) % 30),  # Two tables put together.
        (range(N), np.arange(N) % 30),
        (BARCODES[np.arange(N) % 30], BARCODES[np.arange(N) % 30]),
    ],
)
def test_an_index_that_names_no_other_order_leaves_positions_alone(rows, lines):
    with warnings.catch_warnings(action="error"):
        assert read(FRAME.set_axis(rows), pd.Series(TRUE, lines)) == TRUE.tolist()
        assert read(X, pd.Series(TRUE, lines)) == TRUE.tolist()


@pytest.mark.parametrize(
    ("rows", "lines", "cause"),
    [
        (range(N), ORDER, r"y.loc\[X.index\].*y.to_numpy"),
        (ORDER, range(N), r"y.loc\[X.index\].*y.to_numpy"),
        (BARCODES, [code[:-2] for code in BARCODES], "not in the data"),
        (BARCODES[np.arange(N) % 30], BARCODES[ORDER % 30], "on both row"),
    ],
)
def test_an_index_that_could_be_read_two_ways_is_refused(rows, lines, cause):
    with pytest.raises(InputError, match=cause):
        read(FRAME.set_axis(rows), pd.Series(TRUE, lines))


@pytest.mark.parametrize("form", ["frame", ".csv", ".parquet", "float32"])
def test_ids_that_went_through_floats_are_refused(form, tmp_path):
    ids = IDS["integers"] + 2**24 if form == "float32" else IDS["huge"]
    y = pd.DataFrame({"sku": ids.astype(form if form == "float32" else float), "label": TRUE})
    with pytest.raises(InputError, match="floating-point"):
        read(FRAME.assign(sku=ids), saved(y, tmp_path / f"y{form}") if "." in form else y, id_column="sku")


def sheet(ids, rows=range(10, 20)):
    rows = np.array(rows)
    columns = {"row": rows, "sku": ids[rows], "index": rows[::-1], "label": TRUE[rows], "predicted": "oak"}
    return pd.DataFrame(columns | {"confidence": 0.5, "reason": ["random", "unsure"] * (len(rows) // 2)})


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("id_column", ["sku", None])
def test_a_sheet_survives_a_table_that_has_changed(kind, id_column, tmp_path):
    returned = sheet(IDS[kind])
    returned.loc[[0, 1], "label"] = None
    rows = ORDER[ORDER != 12]
    data = ls.open_data(FRAME.assign(sku=IDS[kind]).iloc[rows].reset_index(drop=True), id_column=id_column)
    with pytest.warns(UserWarning, match="1 of its 8 labels, which are set aside"):
        labels = training_labels(data, saved(returned, tmp_path / "sheet.csv", index=False), N - 1)
    assert sorted(rows[labels.rows]) == list(range(13, 20))
    assert labels.classes[labels.codes].tolist() == TRUE[rows[labels.rows]].tolist()
    assert sorted(rows[labels.skipped]) == [10, 11]
    assert sorted(rows[labels.drawn]) == [10, 14, 16, 18]


def test_ids_that_a_spreadsheet_rewrote_still_find_their_rows(tmp_path):
    returned = sheet(IDS["padded"]).astype({"sku": int})
    found = read(FRAME.assign(sku=IDS["padded"])[::-1], returned, id_column="sku")
    assert found[::-1][10:20] == TRUE[10:20].tolist()


def test_a_row_that_another_table_labels_is_not_skipped():
    data = ls.open_data(FRAME.assign(sku=BARCODES), id_column="sku")
    labels = training_labels(data, [sheet(BARCODES).assign(label=None), {BARCODES[10]: "oak"}], N)
    assert labels.skipped.tolist() == list(range(11, 20))


def test_labels_that_are_mostly_for_other_ids_are_refused():
    with pytest.raises(InputError, match="6 of its 10 labels"):
        read(FRAME.assign(sku=BARCODES)[16:], sheet(BARCODES), N - 16, id_column="sku")


@pytest.fixture(scope="module")
def model():
    few = pd.Series(TRUE, BARCODES).iloc[ORDER[:12]]
    return ls.LSR().fit(FRAME.set_axis(BARCODES), few)


def test_fit_score_and_evaluate_match_alike(model):
    truth = pd.Series(TRUE, BARCODES).iloc[ORDER]
    assert model.transduction_.tolist() == TRUE.tolist()
    assert model.score(FRAME.set_axis(BARCODES), truth) == 1
    assert ls.evaluate(model, truth).accuracy == 1


def test_a_shuffled_default_index_is_never_taken_by_position():
    shuffled, adata = pd.Series(TRUE).iloc[ORDER], cells()
    with pytest.raises(InputError, match="another order"):
        ls.evaluate(ls.LSR().fit(FRAME, pd.Series(TRUE).iloc[ORDER[:12]]), shuffled)
    adata.obs_names = list(map(str, range(N)))
    with pytest.raises(InputError, match="another order"):
        read(adata, shuffled.rename(str))


def test_truth_that_does_not_fit_in_memory_comes_in_batches(model, monkeypatch):
    monkeypatch.setattr(ls.io.label_tables, "COLUMN_BATCH", 10)
    run, truth = Run.of(model, ""), pd.Series(TRUE, BARCODES).iloc[[*ORDER, *ORDER[:9]]]
    batches = list(read_truth(run, truth, None, room=2000))
    assert max(len(batch.rows) for batch in batches) <= 20
    rows = np.concatenate([batch.rows for batch in batches])
    assert sorted(rows) == list(range(N))
    assert np.concatenate([batch.classes[batch.codes] for batch in batches]).tolist() == TRUE[rows].tolist()
    truth.iloc[-1] = "ivy"
    with pytest.raises(InputError, match="labelled both"):
        list(read_truth(run, truth, None, room=2000))


def test_more_labels_than_the_limit_holds_are_refused():
    data = ls.io.data.Data(None, None, room=1e6)
    with pytest.raises(ResourceError, match="labels need more memory"):
        training_labels(data, np.arange(100_000) % 3, 100_000)


def test_targets_and_priors_are_matched_as_labels_are():
    data, values = ls.open_data(FRAME.set_axis(BARCODES)), np.linspace(-1, 1, N)
    np.testing.assert_array_equal(read_targets(data, pd.Series(values, BARCODES).iloc[ORDER], N), values)
    weights = pd.Series(values + 1, BARCODES).iloc[ORDER]
    np.testing.assert_array_equal(read_prior(weights, N, "row", data), (values + 1) / 2)
    assert read_prior(pd.Series({"c": 4, "a": 1, "b": 2}), 3, "feature", list("abc")).tolist() == [
        0.25,
        0.5,
        1,
    ]
    assert np.isnan(read_targets(data, np.ma.masked_less(values, 0), N)).sum() == N // 2


def test_cross_validation_takes_aligned_frames_and_refuses_others():
    frame, y = FRAME.set_axis(BARCODES), pd.Series(TRUE, BARCODES).where(np.arange(N) < 18)
    assert cross_val_score(ls.LSR(), frame, y, cv=ls.SemiSupervisedKFold(2)).tolist() == [1, 1]
    with pytest.raises(InputError, match="another order"):
        list(ls.SemiSupervisedKFold(2).split(frame, y.iloc[ORDER]))


def test_a_run_remembers_its_id_column(tmp_path):
    data = saved(FRAME.assign(sku=IDS["integers"]), tmp_path / "rows.csv", index=False)
    y = saved(pd.DataFrame({"sku": IDS["integers"], "label": TRUE})[:12], tmp_path / "y.csv", index=False)
    arguments = [str(data), "--labels", str(y), "--model", "lsr", "--out", str(tmp_path / "run"), "--quiet"]
    for declared in (["--id-column", "sku"], []):
        assert CliRunner().invoke(fit.command, arguments + declared).exit_code == 0
        model = ls.load(tmp_path / "run")
        assert model.feature_names_in_.tolist() == list("abc")
        assert ls.evaluate(model, pd.Series(TRUE, IDS["integers"]).iloc[ORDER]).accuracy == 1


@pytest.mark.parametrize("heading", ["id", "sku"])
@pytest.mark.parametrize("kind", [*IDS, "one repeat"])
def test_ids_that_the_data_lacks_are_never_taken_by_position(kind, heading, tmp_path):
    ids = IDS.get(kind, np.r_[IDS["huge"][1], IDS["huge"][1:]])
    table = pd.DataFrame({heading: ids, "label": TRUE}).iloc[ORDER].reset_index(drop=True)
    for data, y in [(X, table), (FRAME, saved(table, tmp_path / "y.csv", index=False))]:
        with pytest.raises(InputError, match="no such ids"):
            read(data, y)
    with warnings.catch_warnings(action="error"):
        assert read(X, table.set_index(heading).label) == TRUE[ORDER].tolist()
    assert read(X, table.assign(row=ORDER)) == TRUE.tolist()
    assert read(X, table.assign(**{heading: np.arange(N) + 1})) == TRUE[ORDER].tolist()


def test_an_archive_with_ids_is_its_own_truth(tmp_path):
    np.savez(path := tmp_path / "all.npz", X=X, id=BARCODES.astype(str), label=TRUE.astype(str))
    assert ls.evaluate(ls.LSR().fit(path, dict(enumerate(TRUE[:12]))), path).accuracy == 1


def test_class_names_in_an_archive_are_no_ids(tmp_path):
    np.savez(path := tmp_path / "all.npz", X=X, y=np.arange(N) % 12, names=BARCODES[:12].astype(str))
    assert read(X, path) == read(path, path) == (np.arange(N) % 12).tolist()


def test_a_model_remembers_its_key(tmp_path):
    np.savez(both := tmp_path / "both.npz", raw=X[ORDER], scaled=X)
    np.savez(other := tmp_path / "other.npz", rows=X)
    ls.LSR().fit(ls.open_data(both, key="scaled"), TRUE).save(tmp_path / "model")
    model = ls.load(tmp_path / "model")
    for rows in (both, other, X, FRAME):
        assert model.score(rows, TRUE) == 1
    assert np.asarray(model.predict_proba(both)).argmax(axis=1).tolist() == (np.arange(N) % 3).tolist()
    for key, expected in (([], TRUE), (["--key", "raw"], TRUE[ORDER])):
        arguments = [tmp_path / "model", both, "--out", tmp_path / "out.csv", *key]
        assert CliRunner().invoke(predict.command, list(map(str, arguments))).exit_code == 0
        assert pd.read_csv(tmp_path / "out.csv").label.tolist() == expected.tolist()
