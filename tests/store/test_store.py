import json
import traceback
from dataclasses import dataclass

import numpy as np
import pytest
import zarr
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from problems import blobs
from scipy import sparse

import largescale as ls
from largescale.engine import regroup
from largescale.engine.job import Job
from largescale.io.formats.location import Location
from largescale.io.labels import Labels
from largescale.store import records, runs
from largescale.store.files import Files
from largescale.store.lazy import LazyArray
from largescale.store.stores import FileStore, MemoryStore


def round_trip(value):
    return records.decode(b"".join(records.encode(value)))


@given(
    arrays.arrays(
        arrays.scalar_dtypes() | arrays.unicode_string_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)
    )
)
def test_any_array_survives_a_record(array):
    found = round_trip({"nested": [(array.T, None)]})["nested"][0][0]
    assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.T.shape, array.T.tobytes())


def test_dataclasses_sparse_arrays_and_names_survive_a_record():
    matrix = sparse.random_array((5, 9), density=0.3, rng=0, format="csr")
    labels, found = round_trip((Labels(np.arange(2), np.arange(2), np.array(["é", "=1"], object)), matrix))
    assert labels.classes.tolist() == ["é", "=1"] and (found != matrix).nnz == 0


def test_a_record_cannot_name_code_outside_the_package():
    @dataclass
    class Stranger:
        pass

    Stranger.__module__, Stranger.__name__ = "largescale.store.stores", "Sequence"
    with pytest.raises(TypeError, match="needs a tag"):
        records.encode(Stranger())
    encoded = b"".join(records.encode(Stranger(), scratch=True))
    with pytest.raises(records.UnknownKindError):
        records.decode(encoded)
    with pytest.raises(ValueError, match="not a kind of record"):
        records.decode(encoded, scratch=True)


@given(st.data())
def test_a_lazy_array_indexes_like_numpy(data):
    values = np.arange(46).reshape(23, 2)
    column = MemoryStore().column("values", values.shape, values.dtype, 5)
    column.write(0, values)
    rows = arrays.arrays(int, st.integers(0, 6), elements=st.integers(-23, 22))
    index = data.draw(arrays.basic_indices(values.shape, allow_newaxis=True) | rows | arrays.arrays(bool, 23))
    np.testing.assert_array_equal(LazyArray(column)[index], values[index], strict=True)
    assert LazyArray(column).sum(axis=1).tolist() == values.sum(axis=1).tolist()


def test_a_chunk_is_written_whole_or_not_at_all():
    with pytest.raises(ValueError, match="whole chunks"):
        MemoryStore().column("values", (300,), int, 100).write(70, np.zeros(70))


@pytest.mark.parametrize("direct_keys", [512, 2])
@pytest.mark.parametrize("on_disk", [False, True])
def test_regrouping_equals_a_stable_sort_in_one_hop_and_two(direct_keys, on_disk, monkeypatch):
    monkeypatch.setattr(regroup, "DIRECT_KEYS", direct_keys)
    monkeypatch.setattr(regroup, "WAVES", 3)
    rng = np.random.default_rng(0)
    keys, matrix = rng.integers(10, size=130), sparse.random_array((130, 7), density=0.3, rng=0, format="csr")
    with Job(None, None, 2) as job:
        job.small = not on_disk
        moved = regroup.Regroup(stage := job.passing(), 13, 11)
        for sender, rows in enumerate(np.split(np.arange(130), 13)):
            moved.send(sender, keys[rows], rows, matrix[rows])
        moved.deliver(stage)
        for key in range(11):
            rows, part = moved.receive(key)
            np.testing.assert_array_equal(rows, np.flatnonzero(keys == key))
            np.testing.assert_array_equal(part.toarray(), matrix.toarray()[rows])


@given(st.integers(0, 400), st.sampled_from(["flip", "cut", "zero"]))
def test_a_damaged_piece_is_never_read_as_something_else(tmp_path_factory, place, how):
    store = FileStore(Files(folder := tmp_path_factory.mktemp("pieces")))
    store.put("piece", [np.full(8, i) for i in range(4)])
    data = bytearray((folder / "piece").read_bytes())
    data[place:] = {
        "flip": bytes([data[place] ^ 4]) + data[place + 1 :],
        "cut": b"",
        "zero": bytes(len(data) - place),
    }[how]
    (folder / "piece").write_bytes(data)
    with pytest.raises(ls.DamagedStoreError, match="piece"):
        for i in range(4):
            np.testing.assert_array_equal(store.pick(["piece"], i)[0], np.full(8, i))


def test_zarr_reads_what_a_run_holds(tmp_path, small_blocks):
    X, _, y = blobs(700)
    model = ls.SSGReLSR().fit(X, y)
    model.save(tmp_path / "run.zarr", training=True)
    members = dict(zarr.open_group(tmp_path / "run.zarr", mode="r").members(max_depth=None))
    by_name = {
        path.rpartition("/")[2]: member[...]
        for path, member in members.items()
        if isinstance(member, zarr.Array)
    }
    np.testing.assert_array_equal(by_name["indices"], model.graph_.indices)
    np.testing.assert_array_equal(by_name["classes"][:, 0], model.transduction_)


@pytest.mark.parametrize("how", ["flip", "cut", "delete"])
def test_damage_to_any_chunk_is_named_on_reading_and_mended_by_a_refit(how, tmp_path):
    X, _, y = blobs()
    np.save(tmp_path / "rows.npy", X)
    model = ls.SSGLReLSR(work_dir=tmp_path / "work", n_candidates=5)

    def read():
        return (
            model.label_distributions_[:],
            model.unreached_[:],
            model.graph_.to_scipy().toarray(),
            model.graph_.to_scipy("distance").toarray(),
        )

    model.fit(tmp_path / "rows.npy", y)
    expected, chunks = read(), sorted((tmp_path / "work").rglob("c.*"))
    assert len(chunks) == 10
    for chunk in chunks:
        model.fit(tmp_path / "rows.npy", y)
        data = chunk.read_bytes()
        chunk.unlink() if how == "delete" else chunk.write_bytes(
            data[:-9] + (b"" if how == "cut" else bytes([data[-9] ^ 1]) + data[-8:])
        )
        if chunk.parent.name not in ("record", "home"):
            with pytest.raises(ls.DamagedStoreError, match=chunk.parent.name):
                read()
        model.fit(tmp_path / "rows.npy", y)
        for found, wanted in zip(read(), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_only_our_own_stores_are_replaced(tmp_path):
    X, _, y = blobs()
    model = ls.LSR().fit(X, y)
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "thesis.txt").write_text("mine")
    zarr.create_array(tmp_path / "rows.zarr", data=X)
    model.save(tmp_path / "run.zarr", training=True)
    ls.LSR(work_dir=tmp_path / "cache").fit(X, y)
    for name in ("notes", "notes/thesis.txt", "rows.zarr", "run.zarr", "cache"):
        with pytest.raises(ls.InputError, match="Choose a new path"):
            model.save(tmp_path / name)
    assert (tmp_path / "notes" / "thesis.txt").read_text() == "mine"
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "rows.zarr"), X)
    np.testing.assert_array_equal(ls.load(tmp_path / "run.zarr").transduction_, model.transduction_)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "zarr.json").write_text(json.dumps({"attributes": {"largescale": {"store_format": 99}}}))
    with pytest.raises(ls.InputError, match="Upgrade"):
        ls.load(tmp_path)


@given(st.lists(st.sampled_from("/@:?#=+%&"), max_size=2), st.sampled_from(["", "?token=zq3", "?by=zq3@zq4"]))
@example(["/"], "")
@example(["@", "/"], "?token=zq3")
def test_no_part_of_a_password_in_a_url_is_shown(marks, query):
    password = "zq" + "".join(f"{mark}zq{number}" for number, mark in enumerate(marks))
    url = f"memory://user:{password}@place/run.zarr{query}"
    messages = [str(Files(url).damaged("chunk")), runs.shown(url)]
    for opener in ls.load, ls.open_data:
        for address in url, url.replace("memory", "unknown"):
            with pytest.raises(ls.InputError) as refusal:
                opener(address)
            messages.append("".join(traceback.format_exception(refusal.value)))
    assert all("place/run.zarr" in message and "zq" not in message for message in messages)


@pytest.mark.parametrize("echo", ["user:hunter2@", "user%3Ahunter2%40", "password_hunter2"])
def test_a_password_that_a_library_echoes_is_hidden_whatever_it_touches(echo):
    with pytest.raises(ls.InputError) as refusal, Location.of("memory://user:hunter2@place/a.npy").reading():
        raise ValueError(f"refused {echo}")
    assert "refused" in str(refusal.value) and "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("url", ["memory://bucket/a@b/run.zarr", "memory://host:9000/a@b/run.zarr"])
def test_a_url_without_secrets_is_shown_whole(url):
    assert runs.shown(url) == url


def test_a_file_s_stamp_follows_whatever_its_server_tells_of_changes(monkeypatch):
    def stamps(*infos):
        told = iter(infos)
        monkeypatch.setattr(type(place.fs), "info", lambda *_: {"size": 9, **next(told)})
        return len({place.stamp() for _ in infos})

    place = Location.of("memory://place/rows.csv")
    assert stamps(*({"Last-Modified": day} for day in ("Mon", "Mon", "Tue"))) == 2
    # With the size alone, nothing may be reused.
    assert stamps({}, {}) == 2
