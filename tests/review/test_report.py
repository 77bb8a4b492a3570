"""The report's content, its map, and how a browser shows it."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.datasets import load_digits, make_blobs
from sklearn.manifold import trustworthiness

import largescale as ls
from largescale.cli.main import cli
from largescale.review.layout import lay_out

X, TRUTH = make_blobs(300, 5, centers=3, cluster_std=3, random_state=0)
NAMES = np.array(["<script>alert(1)</script>", "=SUM(A1)", "a-very-long-name" * 8])
SECTIONS = [
    "map",
    "accuracy",
    "rounds",
    "unreached",
    "suspects",
    "classes",
    "confidence",
    "graph",
    "convergence",
    "choices",
    "costs",
]


def sections(path):
    found = re.findall(r'<section id="(\w+)">(.*?)</section>', path.read_text("utf-8"), re.DOTALL)
    return {name: " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split()) for name, body in found}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """The default model, with awkward names and one wrong label, and its report."""
    folder = tmp_path_factory.mktemp("private")
    given = dict(enumerate(NAMES[TRUTH[:45]].tolist())) | {7: NAMES[(TRUTH[7] + 1) % 3]}
    table = pd.DataFrame(X).add_prefix("x").assign(sku=[f"<b>{row}" for row in range(300)])
    table.assign(text=[f"<script>note {row}" for row in range(300)]).to_parquet(folder / "table.parquet")
    data = ls.open_data(folder / "table.parquet", id_column="sku", drop_columns=["text"])
    model = ls.SemiSupervisedClassifier(work_dir=folder / "work", n_jobs=1).fit(data, given)
    model.save(folder / "run", training=True)
    result = CliRunner().invoke(
        cli, ["report", str(folder / "run"), "--out", str(folder / "a.html"), "--show", "text", "--json"]
    )
    assert json.loads(result.stdout) == {"out": str(folder / "a.html")}
    return model, folder / "a.html"


def test_the_page_states_the_fit(awkward):
    model, path = awkward
    text = sections(path)
    assert list(text) == SECTIONS
    for estimate in (model.estimated_accuracy_, model.baseline_accuracy_):
        assert f"{estimate[0]:.1%}" in text["accuracy"]
    for name in NAMES:
        assert f"{name} {(model.transduction_ == name).sum()} " in text["classes"]
    assert f"255 rows that had no label, {(model.confidence_[45:] >= 0.9).sum()} are" in text["confidence"]
    assert f"7 · <b>7 {NAMES[(TRUTH[7] + 1) % 3]} {NAMES[TRUTH[7]]}" in text["suspects"]
    assert "text <script>note 7" in text["suspects"]
    assert f"{model.graph_.recall:.1%}" in text["graph"]
    assert all(title in text["costs"] for title in model._fitted.training.costs)


def test_the_page_stands_alone(awkward):
    page = awkward[1].read_text("utf-8")
    assert not re.search(r"<script|<link|<img|src=|href=|url\(|@import|://", page)
    assert awkward[1].parent.name not in page


@pytest.mark.parametrize("name", ["LSR", "SSGLReLSR", "WFLR"])
@pytest.mark.parametrize("y", [TRUTH == 0, TRUTH], ids=["two classes", "three"])
def test_other_models(name, y, tmp_path):
    model = getattr(ls, name)(n_jobs=1).fit(X, dict(enumerate(y[:30])))
    ls.report(model, tmp_path / "a.html")
    text = sections(tmp_path / "a.html")
    assert "270 rows, placed by their class probabilities" in text["map"]
    assert "alpha" in text["choices"]
    assert ("uses no graph" in text["graph"]) == (name != "SSGLReLSR")
    assert "nan" not in (tmp_path / "a.html").read_text("utf-8")


def test_a_thousand_classes_all_labelled(tmp_path):
    ls.report(ls.LSR().fit(np.random.default_rng(0).random((1000, 8)), np.arange(1000)), tmp_path / "a.html")
    text = sections(tmp_path / "a.html")
    assert "of the 80 largest classes" in text["map"]
    assert "988 more" in text["classes"]
    assert "Every row had a given label" in text["confidence"]
    assert (tmp_path / "a.html").stat().st_size < 600_000


def test_a_label_is_suspect_only_if_it_is_more_likely_wrong_than_right(awkward, tmp_path):
    model = ls.load(awkward[1].parent / "run")
    for doubt in (0.09, 0.49, 0.51):
        model.label_doubt_[:] = doubt
        ls.report(model, tmp_path / "a.html")
        assert (f"{doubt:.1%}" in sections(tmp_path / "a.html")["suspects"]) == (doubt > 0.5)


@pytest.mark.filterwarnings("ignore::largescale.GraphWarning")
def test_unreached_groups_and_rounds(tmp_path):
    rows, island = make_blobs([70, 70, 60, 40], 5, center_box=(-60, 60), shuffle=False, random_state=0)
    model = ls.SemiSupervisedClassifier(n_jobs=1)
    for step in (14, 7):
        model.fit(rows, {row: island[row] for row in range(0, 140, step)})
    ls.report(model, tmp_path / "a.html", show="kind", data={"kind": [f"island{i}" for i in island]})
    text = sections(tmp_path / "a.html")
    groups = re.split(r"Group \d", text["unreached"])[1:]
    assert [set(re.findall(r"island\d", group)) for group in groups[:2]] == [{"island2"}, {"island3"}]
    assert "about 60 rows" in groups[0] and "Group 1" in text["map"]
    last = model.rounds_[1]
    assert f"2 20 {last.estimated_accuracy[0]:.1%} {last.changed:.1%}" in text["rounds"]


def test_bad_destinations_are_refused(awkward):
    run = awkward[1].parent / "run"
    for path, cause in ((run / "a.html", "lies inside"), (run.parent / "a.csv", "must be one of .html")):
        with pytest.raises(ls.InputError, match=cause):
            ls.report(run, path)
        assert not path.exists()


def test_the_map_keeps_neighbours_together():
    digits = load_digits().data[:600].astype(np.float32)
    assert trustworthiness(digits, lay_out(digits, 0)) > 0.97


@pytest.mark.parametrize("points", [np.zeros((50, 3)), np.eye(2), np.arange(5.0)[:, None]])
def test_the_map_of_degenerate_rows_stays_in_its_square(points):
    assert (np.abs(lay_out(points.astype(np.float32), 0) - 0.5) <= 0.5).all()


#: The page runs no script, so a frame around it does the measuring.
FRAME = """<iframe src="a.html" style="width: 360px; height: 600px"></iframe><script>
onload = () => {
  const page = frames[0].document, all = (query) => [...page.querySelectorAll(query)];
  document.body.textContent = JSON.stringify({
    overflow: [page.documentElement, ...all("section")].filter((e) => e.scrollWidth > e.clientWidth).length,
    scripts: page.scripts.length,
    names: all("#classes .name").map((e) => e.textContent),
    colours: new Set(all(".map > path").map((e) => getComputedStyle(e).stroke)).size,
    map: page.querySelector(".map").getBoundingClientRect().width,
    background: getComputedStyle(page.body).backgroundColor.match(/\\d+/g).map(Number),
  });
};
</script>"""
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
)


@pytest.mark.skipif(shutil.which("chromium") is None, reason="needs chromium on PATH")
@pytest.mark.parametrize("dark", [False, True])
def test_chromium_shows_it_on_a_phone(awkward, tmp_path, dark):
    shutil.copy(awkward[1], tmp_path)
    (tmp_path / "frame.html").write_text(FRAME)
    flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--force-dark-mode"] * dark + ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *flags, (tmp_path / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert (seen["overflow"], seen["scripts"], seen["colours"]) == (0, 0, 3)
    assert sorted(seen["names"]) == sorted(NAMES)
    assert seen["map"] > 280
    assert (max(seen["background"]) < 128) == dark
