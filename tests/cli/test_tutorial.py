"""The commands and Python blocks of the tutorial and the README, run as a reader would."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import largescale as ls
from largescale.cli.main import cli

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
THRESHOLD = re.compile(r"largescale export .* --min-confidence (\S+)")


def steps_of(page):
    """Each Python block as text, and each `largescale` command as its arguments."""
    for language, text in BLOCK.findall((ROOT / page).read_text("utf-8")):
        if language == "python":
            yield text
            continue
        for line in text.replace("\\\n", " ").splitlines():
            if line.startswith("largescale "):
                yield shlex.split(line, comments=True)[1:]


def follow(steps, namespace=None):
    """Run the steps in one namespace. Returns what each command printed, with its name."""
    namespace, printed = {"__name__": "reader"} if namespace is None else namespace, []
    for step in steps:
        if isinstance(step, str):
            exec(step, namespace)
            continue
        if step[0] == "export" and printed and (told := THRESHOLD.search(printed[-1][1])):
            step[step.index("--min-confidence") + 1] = told[1]
        result = CliRunner().invoke(cli, step, catch_exceptions=False)
        assert result.exit_code == 0, f"largescale {shlex.join(step)}\n{result.output}"
        warned = [
            line for line in result.stderr.splitlines() if "Warning" in line and "unreached" not in line
        ]
        assert not warned, f"largescale {shlex.join(step)}"
        printed.append((step[0], result.stdout))
    return printed


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.filterwarnings("ignore::largescale.GraphWarning")
def test_the_tutorial_finds_the_zeros_and_keeps_its_promise():
    printed = follow(steps_of("docs/tutorial.md"), namespace := {})
    truth = pd.Series(namespace["truth"])
    first, second, third = (pd.read_csv(f"round{number}.csv") for number in (1, 2, 3))
    assert first["scan"].equals("scans/" + first["image"].str[4:] + ".png")
    assert first["label"].isna().any() and not set(first["image"]) & {*second["image"], *third["image"]}
    grown = [text for name, text in printed if name == "fit"][2]
    assert 7 < float(re.search(r"Unreached: .*?([\d.]+)%", grown)[1]) < 13
    largest_group = Path("report.html").read_text("utf-8").split("<h3>Group ")[1].partition("</ul>")[0]
    assert set(truth[re.findall(r"img-\d+", largest_group)]) == {"zero"}
    assert "It is unreached" in dict(printed)["why"]
    assert (third["label"][0], third["reason"][0]) == ("zero", "unlike any labelled row")
    assert [each.n_labelled for each in ls.load("run").rounds_] == [58, 118, 138]
    assert THRESHOLD.search(dict(printed)["evaluate"])
    for table in (pd.read_csv("sure.csv"), pd.read_parquet("sure.parquet"), pd.read_csv("predicted.csv")):
        filled = table["label"].notna()
        assert filled.mean() > 0.8 and (table["label"] == truth.to_numpy())[filled].mean() > 0.95


def test_the_examples_of_the_review_page_run():
    follow(steps_of("docs/review.md"))


def test_the_readme_runs():
    steps = list(steps_of("README.md"))
    if not any(step[:1] == ["demo"] and "digits" in step for step in steps):
        steps.insert(0, ["demo", "--out", "digits"])
    assert all(text for _, text in follow(steps))
