"""The user's own graph, in every form, against a dense matrix."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import largescale as ls
from largescale.engine.running import running
from largescale.errors import InputError
from largescale.graph import given, setting
from largescale.graph.knn_graph import Graph

N = 40
IDS = np.array([f"cell-{i}" for i in np.random.default_rng(0).permutation(N)], object)
FEATURES = np.random.default_rng(0).normal(size=(N, 3))
FRAME = pd.DataFrame(FEATURES, columns=list("abc"), index=IDS)
UPPER = sparse.triu(sparse.random_array((N, N), density=0.2, rng=0), 1).tocoo()
UPPER.data = np.round(UPPER.data + 0.1, 2)
WEIGHTS = (UPPER + UPPER.T).toarray()
ONCE = pd.DataFrame({"source": UPPER.row, "target": UPPER.col, "weight": UPPER.data})
BY_ID = ONCE.assign(source=IDS[UPPER.row], target=IDS[UPPER.col])
ORDER = np.random.default_rng(1).permutation(N)


def opened(graph, X=FEATURES, work_dir=None, n_rows=N):
    data = ls.open_data(X)
    with running(None, work_dir, 1, False, data) as job:
        return setting.open_graph(job, graph, data, n_rows)


def weights(graph, X=FEATURES):
    return opened(graph, X).read(0, N).toarray()


def cells(order=slice(None)):
    anndata = pytest.importorskip("anndata")
    adata = anndata.AnnData(FEATURES[order], obs=pd.DataFrame(index=IDS[order]))
    adata.obsp["connectivities"] = sparse.csr_matrix(WEIGHTS[order][:, order])
    return adata


def written(path, write):
    write(path)
    return str(path)


FORMS = {
    "matrix": lambda folder: sparse.csr_array(WEIGHTS),
    "directed, with loops": lambda folder: 2 * UPPER + sparse.eye_array(N),
    "dense": lambda folder: WEIGHTS,
    "npz": lambda folder: written(folder / "g.npz", lambda p: sparse.save_npz(p, sparse.csr_array(WEIGHTS))),
    "coo npz": lambda folder: written(folder / "g.npz", lambda p: sparse.save_npz(p, 2 * UPPER)),
    "frame": lambda folder: ONCE,
    "array": lambda folder: ONCE.to_numpy(),
    "npy": lambda folder: written(folder / "g.npy", lambda p: np.save(p, ONCE.to_numpy())),
    "csv": lambda folder: written(folder / "g.csv", ONCE.to_csv),
    "ids": lambda folder: written(folder / "g.tsv", lambda p: BY_ID.to_csv(p, sep="\t", index=False)),
    "both ways": lambda folder: written(
        folder / "g.parquet",
        pd.concat([BY_ID, BY_ID[::2].rename(columns={"source": "target", "target": "source"})]).to_parquet,
    ),
    "anndata": lambda folder: cells(ORDER),
    "h5ad": lambda folder: written(folder / "g.h5ad", cells(ORDER).write_h5ad),
    "zarr": lambda folder: written(folder / "g.zarr", cells().write_zarr) + "/obsp/connectivities",
    "obsp as data": lambda folder: ls.open_data(cells(ORDER), key="obsp/connectivities"),
    "no header": lambda folder: written(folder / "g.txt", lambda p: np.savetxt(p, ONCE, "%g")),
    "named matrix": lambda folder: pd.DataFrame(WEIGHTS, IDS, IDS).iloc[ORDER],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_weights(form, tmp_path):
    np.testing.assert_allclose(weights(FORMS[form](tmp_path), FRAME), WEIGHTS)


def test_the_data_may_hold_its_own_graph(tmp_path):
    cells().write_h5ad(path := tmp_path / "cells.h5ad")
    for data in (cells(), path):
        np.testing.assert_allclose(weights("obsp/connectivities", data), WEIGHTS)
    with pytest.raises(InputError, match="holds distances"):
        opened("obsp/distances", path)


def test_cells_that_are_only_numbered_are_matched_too():
    adata = cells()
    adata.obs_names = list(map(str, range(N)))
    shuffled = adata[ORDER].copy()
    np.testing.assert_allclose(weights(adata, shuffled), WEIGHTS[ORDER][:, ORDER])
    np.testing.assert_allclose(weights(shuffled, adata), WEIGHTS)
    ls.knn_graph(shuffled, 5).to_anndata(adata)
    np.testing.assert_allclose(
        adata.obsp["distances"].toarray(), ls.knn_graph(adata, 5).to_scipy("distance").toarray(), 1e-4
    )


def test_many_pieces_and_blocks_give_the_same_weights(monkeypatch):
    monkeypatch.setattr(given, "TASK_EDGES", 60)
    graph = opened(BY_ID.sample(frac=1, random_state=0), FRAME)
    assert len(graph.parts) > 4
    np.testing.assert_allclose(graph.read(0, N).toarray(), WEIGHTS)
    assert graph.degree == np.count_nonzero(WEIGHTS) / N


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (-WEIGHTS, "negative"),
        (ONCE.assign(weight=np.nan), "empty or non-finite"),
        (sparse.eye_array(N + 1), "shape"),
        (ONCE.assign(target=N), "numbered 0 to 39"),
        (BY_ID, "--id-column"),
        (ONCE.rename(columns={"weight": "distance"}), "holds distances"),
        (ONCE.set_axis(list("abc"), axis=1), "needs the columns source"),
        (ONCE.assign(source=None), "lacks one of its ends"),
        ("obsp/connectivities", "not an AnnData"),
        ("nowhere", "does not exist"),
    ],
)
def test_a_doubtful_graph_is_refused(graph, cause):
    with pytest.raises(InputError, match=cause):
        opened(graph)


def test_edges_to_ids_that_have_left_are_set_aside_unless_they_are_most():
    with pytest.warns(UserWarning, match="set aside"):
        graph = opened(BY_ID, FRAME[2:], n_rows=N - 2)
    np.testing.assert_allclose(graph.read(0, N - 2).toarray(), WEIGHTS[2:, 2:])
    with pytest.raises(InputError, match="not in the data"):
        opened(BY_ID, FRAME[30:], n_rows=N - 30)


def test_a_stored_graph_is_reused_until_its_file_or_the_ids_change(tmp_path, monkeypatch):
    BY_ID.to_csv(path := tmp_path / "g.csv", index=False)
    builds, build = [], given._build
    monkeypatch.setattr(given, "_build", lambda *arguments: builds.append(1) or build(*arguments))
    for _ in range(2):
        opened(path, FRAME, tmp_path / "work")
    assert len(builds) == 1
    shuffled = opened(path, FRAME.iloc[ORDER], tmp_path / "work")
    np.testing.assert_allclose(shuffled.read(0, N).toarray(), WEIGHTS[ORDER][:, ORDER])
    BY_ID[:1].to_csv(path, index=False)
    assert opened(path, FRAME, tmp_path / "work").read(0, N).nnz == 2


def test_patches_are_bounded_and_hold_most_edges():
    rng, m = np.random.default_rng(0), 4000
    groups = rng.permutation(m).reshape(20, -1)
    edges = np.column_stack(
        [np.repeat(groups, 8), rng.permuted(np.repeat(groups, 8, axis=1), axis=1).ravel()]
    )
    data = ls.open_data(np.zeros((m, 1)))
    with running(None, None, 1, False, data) as job:
        cut = setting.open_graph(job, edges, data, m).edges(job, patch_rows=1000)
        home, rows = cut.read(0, m)
    assert np.bincount(home).max() <= 1000
    assert home.max() < cut.n_patches
    assert np.mean(home[rows.tocoo().row] == home[rows.indices]) > 0.8


def test_a_saved_graph_for_rows_in_another_order_is_refused(tmp_path):
    ls.knn_graph(FRAME, 5).save(tmp_path / "graph")
    assert opened(tmp_path / "graph", FRAME).indices.shape == (N, 5)
    with pytest.raises(InputError, match="another order"):
        opened(tmp_path / "graph", FRAME.iloc[ORDER])


def test_a_graph_alone_gives_the_rows_and_their_ids():
    data = setting.graph_rows(BY_ID)
    ids = np.concatenate(list(data.ids()))
    rows = pd.Index(IDS).get_indexer(ids)
    assert sorted(rows) == list(range(N))
    np.testing.assert_allclose(weights(BY_ID, data), WEIGHTS[rows][:, rows])
    assert setting.graph_rows(ONCE).source.shape == (N, 1)
    assert setting.graph_rows(ONCE, np.zeros(N + 3)).source.shape == (N + 3, 1)
    scattered = setting.graph_rows(ONCE[["source", "target"]] * 1000)
    assert np.concatenate(list(scattered.ids())).tolist() == list(range(0, 1000 * N, 1000))


def test_a_graph_goes_into_obsp_by_id():
    graph, adata = ls.knn_graph(FRAME, 5), cells(ORDER)
    graph.to_anndata(adata)
    for key, mode in (("connectivities", "weight"), ("distances", "distance")):
        np.testing.assert_allclose(adata.obsp[key].toarray(), graph.to_scipy(mode).toarray()[ORDER][:, ORDER])
        assert adata.uns["neighbors"][f"{key}_key"] == key
    assert adata.uns["neighbors"]["params"]["n_neighbors"] == 6
    Graph(None, given=opened(WEIGHTS)).to_anndata(adata, "own")
    np.testing.assert_allclose(adata.obsp[adata.uns["own"]["connectivities_key"]].toarray(), WEIGHTS)
    adata.obs_names = [f"other-{i}" for i in range(N)]
    with pytest.raises(InputError, match="not each on one row"):
        graph.to_anndata(adata)


def test_a_graph_with_no_features_labels_its_rows():
    groups = np.arange(N) % 2
    joined = np.argwhere(np.triu(groups[:, None] == groups, 1))
    edges = pd.DataFrame({"source": IDS[joined[:, 0]], "target": IDS[joined[:, 1]]}).sample(
        frac=1, random_state=0
    )
    model = ls.SemiSupervisedClassifier(graph=edges).fit(None, dict(zip(IDS[:6], groups[:6], strict=True)))
    assert ls.evaluate(model, pd.Series(groups, IDS)).accuracy == 1
    assert model.graph_.to_scipy().nnz == 2 * len(edges)
