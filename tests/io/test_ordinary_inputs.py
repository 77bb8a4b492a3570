"""Inputs that resemble a mistake and are none, beside the mistakes that they resemble."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from problems import blobs

import largescale as ls
from largescale.errors import InputError
from largescale.io.data import training_labels
from largescale.io.formats import text_table

pytestmark = pytest.mark.filterwarnings("ignore:Left out of the features")
N = 300
RNG = np.random.default_rng(0)
TRUE = RNG.integers(3, size=N)
X = (8 * np.eye(3)[TRUE] + RNG.normal(size=(N, 3))).round(3)
FRAME = pd.DataFrame(X, columns=list("abc"))
KNOWN = np.arange(N) < 30
Y = np.where(KNOWN, TRUE, -1)
ORDER = RNG.permutation(N)
CODES = np.array([f"AC{i:03}-1" for i in RNG.permutation(N)], object)


def understood(data, y=Y, **options):
    return ls.LSR().plan(ls.open_data(data, **options), y).understood


def labels_of(data, y, n_rows=N, **options):
    labels = training_labels(ls.open_data(data, **options), y, n_rows)
    found = np.full(n_rows, None)
    found[labels.rows] = labels.classes[labels.codes]
    return found.tolist()


@pytest.mark.parametrize(
    ("name", "values", "stays"),
    [
        ("year", 1700 + np.arange(N), True),
        ("salesRank", ORDER + 1, True),
        ("depth", 5 * np.arange(N), True),
        ("population", np.sort(RNG.integers(7e8, 3e9, N)), True),
        ("cpu_time", RNG.integers(2e7, 9e8, N), True),
        ("bytes_at_rest", RNG.integers(7e8, 9e8, N), True),
        ("salary", RNG.integers(40_000, 46_000, N), True),
        ("day", np.arange(N), False),
        ("ticket", 1700 + np.arange(N), False),
        ("OrderDate", RNG.integers(45_000, 45_200, N), False),
        ("time", 20240101 + RNG.integers(28, size=N), False),
        ("sold_at", RNG.integers(1.6e12, 1.7e12, N), False),
    ],
)
def test_quantities_stay_and_counters_and_times_go(name, values, stays):
    assert (name in understood(FRAME.assign(**{name: values})).columns) == stays


def test_a_flag_that_agrees_with_a_few_labels_stays_unless_something_ties_it_to_them():
    truth = np.where(TRUE == 0, "sick", "well")
    flag = (TRUE == 0) ^ (~KNOWN & (RNG.random(N) < 0.07))
    table = FRAME.assign(smoker=flag, true_state=flag, outcome_code=flag, other=truth)
    found = understood(table.assign(outcome=np.where(KNOWN, truth, None)), None, label_column="outcome")
    assert set(found.left_out) == {"true_state", "outcome_code", "other"}
    assert "smoker" in understood(FRAME.assign(smoker=TRUE == 0), truth).left_out


@pytest.mark.parametrize("unlabelled", [np.nan, -1, 0])
def test_a_stale_copy_of_the_labels_stays_out(unlabelled):
    copy = np.where(KNOWN, TRUE, unlabelled)
    copy[0], copy[1], copy[200] = (TRUE[0] + 1) % 3, unlabelled, 2  # Corrected, added and withdrawn since.
    assert understood(FRAME.assign(earlier=copy)).left_out == {"earlier": "restates the labels"}


def test_a_rare_flag_stays_although_the_sample_misses_its_unlabelled_rows():
    n = 40_000
    y, alarm = np.full(n, -1), np.zeros(n)
    y[:30], alarm[:10], alarm[1000:1020] = np.arange(30) < 12, 1, 1
    assert not understood(pd.DataFrame({"a": RNG.normal(size=n), "alarm": alarm}), y).left_out


def test_gaps_all_over_a_table_get_no_flags():
    table = pd.DataFrame(np.tile(X, 4)).add_prefix("m")
    gappy = table.mask(RNG.random(table.shape) < 0.2)
    assert understood(gappy).features == 12
    assert understood(table.assign(m0=gappy.m0)).features == 13


@pytest.mark.parametrize(
    "printed",
    [
        lambda v: "[" + ", ".join(f"np.float32({x})" for x in v) + "]",
        lambda v: "c(" + ", ".join(map(str, v)) + ")",
        lambda v: f"tensor({v.tolist()}, device='cuda:0')",
        lambda v: f"array({v.tolist()}, dtype=float32)",
    ],
)
def test_vectors_as_python_and_r_print_them(printed):
    table = pd.DataFrame({"v": list(map(printed, X)), "n_tokens": ORDER % 40})
    assert np.allclose(ls.LSR().fit(table, Y).coef_, ls.LSR().fit(X, Y).coef_)


def test_no_fit_on_a_stray_column():
    wide = pd.DataFrame(np.tile(X, 4)).add_prefix("m")
    boxed = wide.assign(box=list(RNG.random((N, 4))))
    with pytest.raises(InputError, match=r"--key box .* --drop-columns box"):
        understood(boxed)
    assert understood(boxed, key="box").features == 4
    assert understood(boxed, drop_columns=["box"]).features == 12
    with pytest.raises(InputError, match="'packed'"):
        understood(pa.table({"packed": wide.to_dict("records"), "weight": RNG.random(N)}))


def test_new_rows_without_names():
    counted = FRAME.assign(n=np.arange(N))[["a", "n", "b", "c"]]
    model = ls.LSR().fit(counted, Y)
    assert model.score(counted.to_numpy(), TRUE) == model.score(X, TRUE) == 1
    numbered = pd.DataFrame(X, columns=[7157, 672, 1956])
    assert ls.LSR().fit(numbered, Y).score(numbered.iloc[:, ::-1], TRUE) == 1


@pytest.mark.parametrize(
    ("fitted", "new"),
    [
        (["01", "02", "x"], [1, 2, "X"]),
        ([1, 2, 3], ["1.0", "2.0", "3.0"]),
        (["a", "A", "b"], ["a", "A", "B"]),
    ],
)
def test_categories_that_were_saved_another_way(fitted, new):
    def table(texts):
        return pd.DataFrame({"noise": X[ORDER, 0], "kind": pd.Categorical(np.array(texts)[TRUE])})

    model = ls.LSR().fit(ls.open_data(table(fitted), columns=["noise", "kind"]), Y)
    assert model.score(table(new), TRUE) == 1


def test_a_model_of_a_graph_alone_labels_no_new_rows():
    edges = np.array([(i, j) for i in range(30) for j in range(i) if TRUE[i] == TRUE[j]])
    model = ls.SemiSupervisedClassifier(graph=edges).fit(None, np.where(np.arange(30) < 15, TRUE[:30], -1))
    assert "no features" in model.understood_.lines()[0]
    with pytest.raises(InputError, match="no features"):
        model.predict(X[:, :1])


def test_a_column_of_codes_names_the_rows_whatever_it_is_called():
    data, sheet = (
        FRAME.assign(sku=CODES),
        pd.DataFrame({"item": CODES, "by": "me", "label": TRUE}).iloc[ORDER],
    )
    assert labels_of(data, sheet.reset_index(drop=True)) == TRUE.tolist()
    assert ls.evaluate(ls.LSR().fit(data, Y), sheet.reset_index(drop=True)).accuracy == 1
    assert ls.open_data(data, drop_columns=["sku"]).ids is None


@pytest.mark.parametrize(
    ("own", "theirs", "index", "cause"),
    [
        ({}, {}, True, "numbers the rows in another order"),
        ({"id": CODES}, {"barcode": [code[:-2] for code in CODES], "n": 1}, False, "not as the data's 'id'"),
        (both := {"plate": ORDER // 30, "well": ORDER % 30}, both, False, "'plate' in another order"),
        ({"sku": ORDER + 1000}, {"item": ORDER + 1000}, False, "'sku' in another order"),
    ],
)
def test_lines_that_show_another_order_are_not_taken_by_position(tmp_path, own, theirs, index, cause):
    data, sheet = pd.DataFrame(own | dict(FRAME)), pd.DataFrame(theirs | {"label": TRUE})
    sheet.iloc[ORDER].to_csv(path := tmp_path / "y.csv", index=index)
    with pytest.raises(InputError, match=cause):
        labels_of(data, path)
    if "id" not in own:
        sheet.to_csv(path, index=index)
        assert labels_of(data, path) == TRUE.tolist()


def test_an_index_of_fractions_names_no_row_numbers():
    assert labels_of(FRAME, pd.Series(TRUE, ORDER / 7)) == TRUE.tolist()


def test_guesses_by_id_are_refused_without_their_source():
    with pytest.raises(InputError, match="own guesses"):
        labels_of(FRAME.assign(id=CODES), pd.DataFrame({"id": CODES, "label": TRUE, "confidence": 0.9}))


@pytest.mark.parametrize("separator", [",", " "])
def test_rs_bare_na_is_unlabelled_and_its_quoted_one_is_not(tmp_path, separator):
    def read(*cells):
        lines = ['"a"|"b"|"kind"', *(f"1.5|{i}.5|{cell}" for i, cell in enumerate(cells))]
        (path := tmp_path / "r.txt").write_text("\n".join(lines).replace("|", separator))
        return labels_of(path, None, len(cells), label_column="kind")

    assert read('"EU"', "NA", '"AS"') == ["EU", None, "AS"]
    with pytest.raises(InputError, match="could be a class"):
        read('"EU"', '"NA"', '"AS"')


@pytest.mark.parametrize("pair", [("Shirt", "Skirt"), ("horse", "house"), ("Ireland", "Iceland")])
def test_two_short_words_are_two_classes(pair):
    names = [pair[0]] * 6 + [pair[1]]
    with pytest.warns(UserWarning, match="differ by one letter"):
        assert labels_of(X[:7], names, 7) == names


@pytest.mark.parametrize("pair", [("horse", "hotse"), ("negative", "negitive")])
def test_a_neighbouring_key_or_a_long_name_is_a_slip(pair):
    with pytest.raises(InputError, match="differ by one letter"):
        labels_of(X[:7], [pair[0]] * 6 + [pair[1]], 7)


@pytest.mark.parametrize("y", [np.repeat(37 * np.arange(1200), 4), np.array([0, 255, 255], np.uint8)])
def test_odd_integers_that_are_classes(y):
    with warnings.catch_warnings(action="ignore"):
        assert labels_of(np.zeros((len(y), 1)), y, len(y)) == y.tolist()


def test_a_missing_shard_is_named(tmp_path):
    for i in (0, 2):
        FRAME.to_parquet(tmp_path / f"train-0000{i}-of-00003.parquet")
    with pytest.warns(UserWarning, match="only 2 of the 3 shards"):
        ls.open_data(tmp_path)


@pytest.mark.parametrize("name", ["y.csv", "y.xlsx"])
def test_a_mistyped_label_file_is_refused_before_the_rows_are_read(tmp_path, monkeypatch, name):
    monkeypatch.delattr("largescale.engine.intake.read")
    with pytest.raises(InputError, match=name):
        ls.LSR().fit(X, tmp_path / name)


def test_the_plan_counts_the_reading_of_the_labels(monkeypatch):
    monkeypatch.setattr("largescale.base.model.LABEL_BYTES", 10**7)
    assert ls.LSR().plan(X, TRUE).memory > N * 10**7


def test_one_column_has_the_rows_of_the_whole_table(tmp_path, monkeypatch):
    monkeypatch.setattr(text_table, "CHUNK_CHARS", 1)
    lines = [f"{'x' * (i % 9 == 0)},{i},{i % 5}.5" for i in range(4000)]
    lines[900], lines[1800], lines[2700], lines[3600] = ",,", "", "y,,1", "z,7"
    (path := tmp_path / "t.csv").write_text("\n".join(["label,a,b", *lines]))
    text = ls.open_data(path).source.text
    for j in range(3):
        whole = [cell for cells in text.cells() for cell in cells.column(j).to_pylist()]
        assert len(whole) == 3998
        assert [cell for cells in text.column(j) for cell in cells.to_pylist()] == whole


@pytest.mark.parametrize("name", ["SemiSupervisedClassifier", "ReLSR"])
def test_a_row_with_every_cell_empty_is_unreached(name):
    X, _, y = blobs(200, spread=3)
    table, empty = pd.DataFrame(X, columns=list("abcdef")), np.flatnonzero(y < 0)[[3, 4, 90]]
    table.iloc[empty] = np.nan
    with pytest.warns(match="no feature filled in"):
        model = getattr(ls, name)().fit(table, y)
    assert model.unreached_[empty].all() and model.unreached_.sum() < 10
    if name == "SemiSupervisedClassifier":
        with pytest.warns(match="no feature filled in"):
            assert (model.predict_novelty(table)[empty] == 1).all()
