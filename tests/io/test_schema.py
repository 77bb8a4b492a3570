"""Tables as they come: categories, gaps and columns that are not features, in every format."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import largescale as ls
from largescale.engine import intake
from largescale.engine.running import running
from largescale.io.formats import open_rows, parquet, text_table

pd = pytest.importorskip("pandas")
pytestmark = pytest.mark.filterwarnings("ignore:Left out of the features")
N = 300
TRUTH = np.arange(N) * 7 % 11 % 3
Y = np.where(np.arange(N) < 45, TRUTH, -1)


def business(seed=0):
    """Only the category tells the classes apart, and the numbers are in units that would drown it."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": np.where(rng.random(N) < 0.1, np.nan, rng.integers(8_000, 90_000, N) + 0.5),
            "plan": np.array([["a", "b"], ["c", "d"], ["é, f", None]])[TRUTH, rng.integers(2, size=N)],
            "age": rng.integers(18, 80, N),
            "member": rng.random(N) < 0.5,
        }
    )


def saved(method, name, **options):
    def save(frame, folder):
        getattr(frame, method)(folder / name, **options)
        return folder / name

    return save


FORMATS = {
    "pandas": lambda frame, _: frame,
    "nullable": lambda frame, _: frame.convert_dtypes(),
    "categorical": lambda frame, _: frame.astype(
        {name: "category" for name in frame if frame[name].dtype.kind == "O"}
    ),
    "arrow": lambda frame, _: pa.Table.from_pandas(frame),
    "polars": lambda frame, _: pytest.importorskip("polars").from_pandas(frame),
    "dask": lambda frame, _: pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=3),
    "csv": saved("to_csv", "t.csv"),
    "european": saved("to_csv", "e.csv", sep=";", decimal=",", na_rep="NA", index=False, encoding="cp1252"),
    "parquet": saved("to_parquet", "t.parquet", row_group_size=70),
}


def features(source, **options):
    given = ls.open_data(source, **options)
    with running(None, None, 1, False, given) as job:
        rows = intake.readable(job, given.source).rows
        return rows.read(0, rows.shape[0])


def left_out(source, y=Y, **options):
    return ls.LSR().plan(ls.open_data(source, **options), y).understood.left_out


def dummies(frame):
    """The encoding, written out with pandas."""

    def scaled(column):
        ordered = np.sort(column.dropna())
        return (column - ordered[(len(ordered) - 1) // 2]).fillna(0) / ordered.clip(*ordered[[3, -4]]).std()

    parts = scaled(frame.income), scaled(frame.age), frame.member, frame.income.isna()
    return np.column_stack([*parts, pd.get_dummies(frame.plan.fillna(""))]).astype(float)


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_features(kind, tmp_path):
    np.testing.assert_allclose(features(FORMATS[kind](business(), tmp_path)), dummies(business()), atol=1e-6)


def test_shards_and_spooled_row_groups_give_the_same_features(tmp_path, monkeypatch):
    monkeypatch.setattr(text_table, "SPAN_BYTES", 501)
    monkeypatch.setattr(parquet, "SIDE_BY_SIDE_BYTES", 0)
    monkeypatch.setattr(parquet, "SHARD_VALUES", 100)
    for kind in ("csv", "european", "parquet"):
        path = FORMATS[kind](business(), tmp_path)
        assert len(open_rows(path).shards()) > 3
        np.testing.assert_allclose(features(path), dummies(business()), atol=1e-6)


@pytest.mark.parametrize("name", ["SemiSupervisedClassifier", "LSR", "ReLSR", "SSGReLSR"])
def test_a_category_decides_and_a_saved_model_reuses_the_schema(name, tmp_path):
    model = getattr(ls, name)().fit(business(), Y)
    assert np.mean(model.transduction_ == TRUTH) > 0.9
    assert list(model.feature_names_in_) == list(business()) and model.n_features_in_ == 4
    assert list(model.encoded_features_[3:6]) == ["income is empty", "plan=", "plan=a"]
    model.save(tmp_path / "model")
    # A few rows have other medians and fewer categories than the fit had.
    few = ls.load(tmp_path / "model").predict_proba(business(1)[:3])
    np.testing.assert_allclose(few, model.predict_proba(business(1))[:3], atol=1e-4)


def test_a_regression_reads_tables_too():
    frame = business().assign(copy=(y := 10.0 * TRUTH + business().age))
    model = ls.KLRegressor().fit(frame, y)
    assert model.understood_.left_out == {"copy": "restates the labels"}
    np.testing.assert_allclose(model.predict(business()), y, atol=1)


@pytest.fixture(scope="module")
def fitted():
    return ls.LSR().fit(business(), Y)


@pytest.mark.parametrize("kind", FORMATS)
def test_columns_are_found_by_name(fitted, kind, tmp_path):
    new = business(1).assign(extra=1e9, note="new", when=pd.Timestamp(2024, 1, 1))
    expected = fitted.predict_proba(business(1))
    for seed in range(3):
        source = FORMATS[kind](new[np.random.default_rng(seed).permutation(new.columns)], tmp_path)
        np.testing.assert_allclose(np.asarray(fitted.predict_proba(source)), expected, atol=1e-5)
    with pytest.raises(ls.InputError, match=r"lack 2 of the 4 columns.*'income', 'age'"):
        np.asarray(fitted.predict(FORMATS[kind](new.drop(columns=["age", "income"]), tmp_path)))


@pytest.mark.parametrize("layout", [np.array, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("kind", ["object", "h5ad", "frame"])
def test_genes_are_found_by_name(layout, kind, tmp_path):
    anndata, rng = pytest.importorskip("anndata"), np.random.default_rng(0)
    X, genes = rng.poisson(0.05, (60, 1100)).astype("f4"), np.array([f"g{j}" for j in range(1100)])

    def cells(order):
        if kind == "frame":
            frame = pd.DataFrame(X[:, order], columns=genes[order])
            return frame if layout is np.array else frame.astype(pd.SparseDtype("f4", 0))
        adata = anndata.AnnData(layout(X[:, order]), var=pd.DataFrame(index=genes[order]))
        return adata if kind == "object" else adata.write_h5ad(path := tmp_path / "c.h5ad") or path

    model = ls.LSR().fit(cells(np.arange(1050)), Y[:60])
    found = np.asarray(model.predict_proba(cells(rng.permutation(1100))))
    np.testing.assert_allclose(found, model.predict_proba(X[:, :1050]), atol=1e-4)
    with pytest.raises(ls.InputError, match=r"lack 1 of the 1,050 columns.*'g0'"):
        model.predict(cells(np.arange(1, 1100)))


def test_repeated_names_are_refused_only_where_they_leave_a_doubt():
    frame = pd.DataFrame(np.random.default_rng(0).random((N, 3)), columns=list("aab"))
    model = ls.LSR().fit(frame, Y)
    np.testing.assert_array_equal(model.predict(frame.assign(c=1)), model.predict(frame.to_numpy()))
    with pytest.raises(ls.InputError, match="share the name 'a'"):
        model.predict(frame.iloc[:, ::-1])


def test_unseen_categories_set_no_indicator_and_kinds_are_those_of_the_fit(tmp_path):
    frame = pd.DataFrame(
        {"grade": np.array(["1", "2", "top", "low"])[np.arange(N) % 4], "size": TRUTH % 2 + 0.5}
    )
    model = ls.LSR().fit(frame, Y)
    (tmp_path / "new.csv").write_text("size,grade\n0.5,2\n,7\n0.5,8\n")
    known, unseen, other = np.asarray(model.predict_proba(tmp_path / "new.csv"))
    np.testing.assert_allclose(known, model.predict_proba(pd.DataFrame({"grade": ["2"], "size": [0.5]}))[0])
    np.testing.assert_array_equal(unseen, other)
    assert not np.allclose(known, unseen)


def test_nan_in_an_array_is_still_an_error(fitted):
    numbers = business()[["income", "age"]]
    with pytest.raises(ls.InputError, match="holds NaN"):
        ls.LSR().fit(numbers.to_numpy(), Y)
    with pytest.raises(ls.InputError, match="holds NaN"):
        ls.LSR().fit(numbers, Y).predict(numbers.to_numpy())
    with pytest.raises(ls.InputError, match="needs a table"):
        fitted.predict(np.zeros((2, 4)))


def test_a_table_of_numbers_is_its_array_and_a_rare_gap_changes_no_other_row():
    X = np.random.default_rng(0).normal(size=(N + 1, 3)) * [1, 10, 1000]
    np.testing.assert_array_equal(features(pd.DataFrame(X)), X)
    X[5, 1] = np.nan
    np.testing.assert_array_equal(np.delete(features(pd.DataFrame(X)), 5, 0), np.delete(X, 5, 0))
    assert abs(features(pd.DataFrame(X))[5, 1] - np.nanmedian(X[:, 1])) < 0.1


def test_a_wild_cell_does_not_rescale_its_column():
    frame = business()
    frame.loc[200, "age"] = 999_999_999
    np.testing.assert_allclose(features(frame)[:200], features(business())[:200], atol=0.06)


RNG = np.random.default_rng(0)
STRAYS = {
    "n": (np.arange(N) + 1, "a row counter or ids"),
    "line": (np.arange(N) % 150, "a row counter or ids"),
    "account": (RNG.permutation(N) * 10 + 5000, "a row counter or ids"),
    "customerID": (RNG.integers(9, size=N), "named like ids"),
    "sku": ([f"K{i}" for i in RNG.permutation(N)], "ids or free text"),
    "remark": ([f"call, again {i}" if i % 2 else None for i in range(N)], "ids or free text"),
    "host": ([f"10.0.{i % 250}.{i // 9}" for i in range(N)], "ids or free text"),
    "place": ([f"({i / 7:.2f}, {i / 9:.2f})" for i in range(N)], "ids or free text"),
    "seen": (pd.Timestamp(2024, 1, 1) + pd.to_timedelta(RNG.integers(5, size=N), "D"), "dates or times"),
    "due": ([f"{1 + i % 9}/3/2024" for i in range(N)], "dates or times"),
    "created_at": (1.7e9 + RNG.integers(10**8, size=N), "dates or times"),
    "answer": (np.array(["x", "y", "z"])[TRUTH], "restates the labels"),
    "code": (TRUTH * 10, "restates the labels"),
    "checked_by": (np.where(Y < 0, None, np.array(["Al", "Bo"])[np.arange(N) % 2]), "restates the labels"),
    "source": (["web"] * N, "the same in every row"),
    "nothing": (np.full(N, np.nan), "empty"),
}


@pytest.mark.parametrize("kind", ["pandas", "csv", "parquet"])
def test_what_is_no_feature_stays_out_and_is_named(kind, tmp_path, fitted):
    source = FORMATS[kind](business().assign(**{n: cells for n, (cells, _) in STRAYS.items()}), tmp_path)
    with pytest.warns(UserWarning, match="Left out.*'answer', 'code', 'checked_by' .restates"):
        model = ls.LSR().fit(source, Y)
    assert model.understood_.left_out == {name: why for name, (_, why) in STRAYS.items()}
    np.testing.assert_allclose(model.predict_proba(business(1)), fitted.predict_proba(business(1)), atol=1e-5)


@pytest.mark.parametrize("kind", ["pandas", "csv", "parquet"])
def test_amounts_kept_as_text_are_numbers(kind, tmp_path):
    frame = pd.DataFrame({"fare": (fares := RNG.integers(10**6, size=N) / 4), "x": TRUTH / 2})
    source = FORMATS[kind](frame.assign(fare=[f"${fare:,.2f}" for fare in fares]), tmp_path)
    np.testing.assert_array_equal(features(source), frame)


def test_measurements_that_resemble_those_stay_in():
    price = np.sort(RNG.choice(10**6, N, replace=False))
    frame = business().assign(price=price, hour=np.arange(N) % 24, category=RNG.choice(["p", "q"], N))
    assert left_out(frame.assign(noisy=np.where(np.arange(N) % 9, TRUTH, 0))) == {}
    assert left_out(business().assign(few=TRUTH), np.where(np.arange(N) < 6, Y, -1)) == {}
    assert left_out(pd.DataFrame({"colour": STRAYS["answer"][0]})) == {}


def test_columns_can_be_chosen_and_dropped():
    frame = business().assign(n=np.arange(N), code=TRUTH, day=STRAYS["seen"][0])
    plan = ls.LSR().plan(ls.open_data(frame, columns=["n,AGE", "code"]), Y)
    assert plan.understood.columns == ["age", "n", "code"]
    assert features(business(), drop_columns=["plan", "income"]).shape == (N, 2)
    for options, cause in (
        ({"drop_columns": ["aeg"]}, "no column 'aeg'.*'age'"),
        ({"columns": ["day"]}, "holds dates or times"),
    ):
        with pytest.raises(ls.InputError, match=cause):
            features(frame, **options)
    with pytest.raises(ls.InputError, match="no names"):
        open_rows(np.eye(2), columns=["a"])


def test_a_table_without_a_header_is_matched_by_order(tmp_path):
    business().assign(n=np.arange(N)).to_csv(path := tmp_path / "t.csv", header=False, index=False)
    model = ls.LSR().fit(path, Y)
    assert not hasattr(model, "feature_names_in_")
    np.testing.assert_array_equal(model.predict(path), model.predict(business()))


def test_the_plan_says_what_was_understood():
    names = np.array(["no", "yes", "maybe", ""])[Y]
    understood = ls.LSR().plan(business().assign(n=np.arange(N)), names).understood
    gaps, counts = business().income.isna().sum(), np.bincount(TRUTH[:45])
    assert understood.lines() == [
        "Read 300 rows of 4 feature columns, which make 10 features: 'income', 'plan', 'age', 'member'.",
        "Categories: 'plan' (6).",
        f"Empty cells, taken as their column's median: 'income' ({gaps}).",
        "Left out: 'n' (a row counter or ids).",
        f"45 labels in 3 classes: 'maybe' ({counts[2]}), 'no' ({counts[0]}), 'yes' ({counts[1]}).",
    ]
