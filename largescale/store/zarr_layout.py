"""The one kind of zarr 3 array that a store holds: chunks of whole rows, uncompressed, with a CRC32C.

They are read here and not by the zarr library, which would take a missing chunk for zeros.
"""

import json
from typing import Any

import google_crc32c
import numpy as np

from largescale.blocks import Array
from largescale.store.files import Files


def group_metadata(attributes: dict[str, Any]) -> bytes:
    return _metadata(node_type="group", attributes=attributes)


def write_group(files: Files, path: str) -> None:
    files.write(f"{path}/zarr.json", [group_metadata({})])


def write_array(files: Files, path: str, shape: tuple[int, ...], dtype: str, chunk_rows: int) -> None:
    metadata = _metadata(
        node_type="array",
        shape=shape,
        data_type=dtype,
        chunk_grid={"name": "regular", "configuration": {"chunk_shape": (chunk_rows, *shape[1:])}},
        chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
        fill_value={"f": "NaN", "i": -1, "u": 0}[np.dtype(dtype).kind],
        codecs=[{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
    )
    files.write(f"{path}/zarr.json", [metadata])


def _metadata(**fields: Any) -> bytes:
    return json.dumps({"zarr_format": 3, **fields}).encode()


def chunk_path(path: str, number: int, ndim: int) -> str:
    return f"{path}/c.{number}" + ".0" * (ndim - 1)


def write_chunk(files: Files, path: str, values: Array, chunk_rows: int) -> None:
    data = values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()
    data = data.ljust(chunk_rows * values[0].nbytes, b"\0")
    files.write(path, [data, google_crc32c.value(data).to_bytes(4, "little")])


def read_chunk(files: Files, path: str) -> memoryview:
    data = files.read(path)
    # Any data followed by its own CRC32C has this one.
    if len(data) <= 4 or google_crc32c.value(data) != 0x48674BC7:
        raise files.damaged(path)
    return memoryview(data)[:-4]
