"""Files written by other people's tools. They are not part of the project, so these tests may be skipped."""

from pathlib import Path

import numpy as np
import pytest
import zarr
from sklearn.datasets import load_svmlight_file

from largescale.blocks import dense
from largescale.errors import InputError
from largescale.io.formats import open_rows
from largescale.io.rows import Rows

anndata = pytest.importorskip("anndata")
ROOT = Path(__file__).resolve().parents[3] / "shared" / "data" / "formats"
pytestmark = [
    pytest.mark.skipif(not ROOT.is_dir(), reason="the sample files are absent"),
    pytest.mark.filterwarnings("ignore"),
]
STORES = sorted(ROOT.glob("zarrs/*/*.zarr")) + sorted(ROOT.glob("zarrs/*.zarr"))


def everything(rows):
    blocks = [rows.read(0, rows.shape[0])] if isinstance(rows, Rows) else rows.batches()
    return np.vstack([dense(block) for block in blocks])


@pytest.mark.parametrize("path", STORES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_zarr_stores_are_read_as_zarr_reads_them_or_refused(path):
    try:
        node = zarr.open(path, mode="r")
        arrays = dict(node.members(None)) if isinstance(node, zarr.Group) else {None: node}
        expected = {key: array[...] for key, array in arrays.items() if isinstance(array, zarr.Array)}
    except Exception:
        expected = {}
    usable = {key: a for key, a in expected.items() if a.ndim == 2 and a.dtype.kind in "biuf"}
    for key, array in usable.items():
        np.testing.assert_array_equal(everything(open_rows(path, key=key)), array)
    if not usable:
        with pytest.raises(InputError, match=path.name):
            everything(open_rows(path))


@pytest.mark.parametrize("name", ["adata.h5ad", "adata.zarr.zip"])
@pytest.mark.parametrize("version", ["v0.7.0", "v0.7.8", "v0.11.4"])
def test_anndata_files_are_read_as_anndata_reads_them(version, name):
    path = ROOT / "anndata" / version / name
    adata = (
        anndata.read_h5ad(path) if name.endswith("h5ad") else anndata.read_zarr(zarr.storage.ZipStore(path))
    )
    members = {"X": adata.X} | {f"layers/{k}": v for k, v in adata.layers.items()}
    members |= {f"obsm/{k}": v for k, v in adata.obsm.items()}
    for key, expected in members.items():
        if not hasattr(expected, "dtype"):
            with pytest.raises(InputError, match=r"has no 'X'|is stored as"):
                open_rows(path, key=key)
            continue
        np.testing.assert_array_equal(everything(rows := open_rows(path, key=key)), dense(expected))
        for column, series in [("obs_names", adata.obs.index.to_series()), *adata.obs.items()]:
            values = np.concatenate(list(rows.column(column))).tolist()
            assert values == series.astype(object).where(series.notna(), None).tolist()


def test_svmlight_files():
    path = ROOT / "svmlight" / "svmlight_classification.txt"
    expected, labels = load_svmlight_file(path, zero_based=True)
    np.testing.assert_array_equal(everything(rows := open_rows(path)), expected.toarray())
    np.testing.assert_array_equal(next(rows.column("label")), labels)
    for name, cause in {
        "invalid": "python",
        "invalid_order": "sorted",
        "multilabel": "one numeric label",
    }.items():
        with pytest.raises(InputError, match=cause):
            everything(open_rows(ROOT / "svmlight" / f"svmlight_{name}.txt"))
