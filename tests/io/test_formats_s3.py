"""Reading and writing S3, against a mock on this machine."""

import fsspec
import numpy as np
import pytest
import zarr

from largescale.errors import InputError
from largescale.io.formats import open_rows
from largescale.io.label_files import read_labels
from largescale.io.tables import check_destination, write_table

s3fs = pytest.importorskip("s3fs")
moto = pytest.importorskip("moto.server")

X = np.random.default_rng(0).random((30, 4))


@pytest.fixture(scope="module")
def bucket():
    server = moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": endpoint, "key": "test", "secret": "test"})
        fs = fsspec.filesystem("s3")
        fs.mkdir("formats")
        yield fs
    s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def test_rows_are_read_from_a_bucket(bucket):
    zarr.create_array("s3://formats/rows.zarr", data=X, chunks=(7, 4))
    for i in range(3):
        with bucket.open(f"formats/shards/{i * 5}.npy", "wb") as file:
            np.save(file, X[i * 10 : i * 10 + 10])
    for name in ("rows.zarr", "shards/", "shards/*.npy"):
        np.testing.assert_array_equal(open_rows(f"s3://formats/{name}").read(3, 25), X[3:25])
    with pytest.raises(InputError, match="no such file"):
        open_rows("s3://formats/missing.zarr")


@pytest.mark.parametrize("suffix", [".csv", ".zarr"])
def test_tables_are_written_to_a_bucket(bucket, suffix):
    for names in (["a", "b"], ["c", "d"]):
        write_table(
            url := f"s3://formats/out/t{suffix}", [{"row": np.arange(2), "label": np.array(names)}], 2
        )
        assert read_labels([url], 2).classes.tolist() == names
    assert not [path for path in bucket.find("formats/out") if "partial" in path]
    with pytest.raises(InputError, match="Cannot write s3://absent"):
        check_destination(f"s3://absent/t{suffix}")
