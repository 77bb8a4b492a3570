"""What is a label: marks of a missing one, placeholders, slips of the hand, and a model's own guesses."""

import unicodedata
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import largescale as ls
from largescale.cli.label_options import _renames
from largescale.errors import InputError
from largescale.io.data import training_labels


def read(y, n_rows=None, **naming):
    n_rows = n_rows or len(y)
    labels = training_labels(ls.open_data(np.zeros((n_rows, 1)), **naming), y, n_rows)
    found = np.full(n_rows, None)
    found[labels.rows] = labels.classes[labels.codes]
    return found.tolist()


@pytest.fixture(params=["array", "file"])
def read_names(request, tmp_path):
    def read_names(names, **naming):
        pd.DataFrame({"row": range(len(names)), "label": names}).to_csv(
            path := tmp_path / "y.csv", index=False
        )
        return read(path if request.param == "file" else np.array(names), len(names), **naming)

    return read_names


MASKED = np.ma.array([1, 0, 0], mask=[False, True, False])
MISSING = {
    "masked": MASKED,
    "masked column": MASKED[:, None],
    "masked dask": da.from_array(MASKED, 2),
    "masked items": list(MASKED),
    "nullable": pd.Series([1, pd.NA, 0], dtype="Int64"),
    "pandas array": pd.array([1, pd.NA, 0]),
    "categorical": pd.Categorical([1, None, 0]),
    "NaT": [1, pd.NaT, 0],
    "arrow": pa.chunked_array([[1, None], [0]]),
    "R's integer": np.array([1, -(2**31), 0], np.int32),
    "cast NaN": np.array([1, -(2**63), 0]),
}


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize("kind", MISSING)
def test_each_mark_of_a_missing_value_is_unlabelled(kind):
    assert read(MISSING[kind], 3) == [1, None, 0]


def test_polars_nulls_are_unlabelled():
    polars = pytest.importorskip("polars")
    assert read(polars.Series([1, None, 0])) == [1, None, 0]
    assert read(polars.DataFrame({"row": [2, 0, 1], "label": ["a", "b", None]})) == ["b", None, "a"]


@pytest.mark.parametrize("mark", ["nan", "NaN", "<NA>", "NaT", "#N/A", r"\N", " "])
def test_a_missing_value_turned_into_text_is_unlabelled(read_names, mark):
    assert read_names(["a", mark, "b"]) == ["a", None, "b"]


@pytest.mark.parametrize("name", ["Unknown", "None", "unassigned", "not_labeled", "NA", "?", "-"])
def test_a_placeholder_is_refused_with_the_choice(read_names, name):
    names = ["a", name, "b"]
    with pytest.raises(InputError, match=r"--unlabelled.*--keep-class"):
        read_names(names)
    assert read_names(names, unlabelled=name) == ["a", None, "b"]
    assert read_names(names, keep_classes=[name]) == names


@pytest.mark.parametrize("y", [np.array([0, -999, 1]), np.array([0, 255, 1], np.uint8)])
def test_a_number_that_stands_for_none_is_refused_with_the_choice(y):
    with pytest.raises(InputError, match="--unlabelled"):
        read(y)
    assert read(y, unlabelled=y[1]) == [0, None, 1]


def test_any_number_can_be_declared(read_names):
    assert read_names([0.0, 1.0, 2.0], unlabelled="0") == [None, 1, 2]
    assert read_names([-1, 1], keep_classes=-1) == [-1, 1]


@pytest.mark.parametrize(
    ("slip", "meant"),
    [
        *(
            (slip, "card_arrival")
            for slip in ("card_arival", "card_arrivla", "card_arrivals", "card arrival")
        ),
        *((slip, "rose") for slip in ("rose.", "Rose", "rose\u200b")),
        *((slip, "a") for slip in ("a;b", "a#b", "b#a", "a, b", "a/b", "['a', 'b']")),
    ],
)
def test_a_slip_of_the_hand_is_named(read_names, slip, meant):
    names = [*["card_arrival", "rose", "a", "b"] * 4, slip]
    with pytest.raises(InputError, match="--keep-class") as refusal:
        read_names(names)
    assert repr(slip) in str(refusal.value)
    assert read_names(names, rename={slip: meant})[-1] == meant
    assert read_names(names, keep_classes=slip)[-1] == slip


@pytest.mark.parametrize(
    "names",
    [
        ["CD4 T", "CD8 T"],
        ["CD14+ Mono", "CD14- Mono"],
        ["class_1", "class_2", "class_12"],
        ["Type A", "Type B"],
        ["typical", "atypical"],
        ["house", "mouse"],
        ["cat", "car"],
        ["C", "C#", "C++"],
        ["+", "-"],
        ["other", "1-2", "12"],
    ],
)
def test_names_that_are_only_alike_stay_apart(read_names, names):
    names = names[:1] * 8 + names
    with warnings.catch_warnings(action="error"):
        assert read_names(names) == names


def test_every_slip_is_named_at_once(read_names):
    with pytest.raises(InputError, match=r"'rose\.'.*'card_arival'.*'a#b'"):
        read_names([*["card_arrival", "rose", "a", "b"] * 4, "card_arival", "rose.", "a#b"])


def test_one_accent_in_two_forms_is_one_class(read_names):
    assert read_names(["café", unicodedata.normalize("NFD", "café"), "thé"]) == ["café", "café", "thé"]


def test_classes_are_renamed_merged_and_swapped(read_names):
    assert read_names(["a", "b", "c", "d"], rename={"a": "b", "b": "a", "c": "a"}) == ["b", "a", "a", "d"]
    assert read_names([0, 1, 2], rename={"2": "1"}) == [0, 1, 1]
    assert read_names([0, 1, 2], rename={0: "cat", 1: "dog"}) == ["cat", "dog", "2"]
    with pytest.warns(UserWarning, match="nothing to rename"):
        read_names(["a", "b"], rename={"A": "c"})
    assert _renames(("<=50K.=<=50K", "a b=c")) == {"<=50K.": "<=50K", "a b": "c"}


def test_a_fit_reads_true_labels_as_it_read_its_own():
    truth = np.array(["fern", "moss", "lichen", "Unknown"])[np.arange(40) % 4]
    X = 8.0 * np.eye(2)[(truth == "fern").astype(int)] + np.random.default_rng(0).normal(size=(40, 2))
    data = ls.open_data(X, unlabelled="Unknown", rename={"lichen": "moss"})
    result = ls.evaluate(ls.LSR().fit(data, np.where(np.arange(40) < 12, truth, "")), truth)
    assert (result.accuracy, result.n_rows, list(result.per_class)) == (1, 21, ["fern", "moss"])


def test_measurements_are_not_taken_for_classes():
    with pytest.raises(InputError, match=r"3,000 classes.*KLRegressor"):
        read(np.arange(3000) * 25)
    assert len(set(read(np.arange(3000)))) == 3000


RESULT = pd.DataFrame(
    {
        "row": range(5),
        "label": ["a", "b", "a", "b", None],
        "confidence": 0.9,
        "source": ["given", "inferred", "inferred", "unreached", "inferred"],
        "predicted": ["a", "b", "b", "b", "a"],
    }
)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_only_given_and_changed_rows_of_a_result_count(suffix, tmp_path):
    path = tmp_path / f"result{suffix}"
    RESULT.to_csv(path, index=False) if suffix == ".csv" else RESULT.to_parquet(path)
    assert read(path, 5) == ["a", None, "a", None, None]


def test_guesses_joined_to_the_data_do_not_count():
    joined = RESULT.set_axis(["x", "kind", "z", "kind_source", "kind_predicted"], axis=1)
    assert training_labels(ls.open_data(joined, label_column="kind"), None, 5).rows.tolist() == [0, 2]


@pytest.mark.parametrize(
    "table",
    [
        RESULT.drop(columns="predicted"),
        RESULT.assign(predicted=None),
        RESULT.drop(columns="source").fillna("a"),
    ],
)
def test_guesses_that_cannot_be_told_apart_are_refused(table):
    with pytest.raises(InputError, match="the model's own guesses"):
        read(table)


def test_every_filled_cell_of_a_sheet_counts():
    assert read(RESULT.drop(columns="source"), 6) == ["a", "b", "a", "b", None, None]
