"""The commands and Python blocks of the tutorial and the README, run as a reader would."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

from largescale.cli.main import cli

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def steps_of(page):
    """Each Python block as text, and each `largescale` command as its arguments."""
    for language, text in BLOCK.findall((ROOT / page).read_text("utf-8")):
        if language == "python":
            yield text
            continue
        for line in text.replace("\\\n", " ").splitlines():
            if line.startswith("largescale "):
                yield shlex.split(line, comments=True)[1:]


def follow(steps):
    """Run the steps in one namespace. Returns what each command printed, with its name."""
    namespace, printed = {"__name__": "reader"}, []
    for step in steps:
        if isinstance(step, str):
            exec(step, namespace)
            continue
        result = CliRunner().invoke(cli, step, catch_exceptions=False)
        assert result.exit_code == 0, f"largescale {shlex.join(step)}\n{result.output}"
        assert "Warning" not in result.stderr, f"largescale {shlex.join(step)}\n{result.stderr}"
        printed.append((step[0], result.stdout))
    return printed


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_tutorial_improves_its_labels():
    printed = follow(steps_of("docs/tutorial.md"))
    assert {name for name, _ in printed} == {"graph", "suggest", "fit", "evaluate", "report", "predict"}
    first, second = (
        float(re.match(r"Accuracy: ([\d.]+)%", text)[1]) for name, text in printed if name == "evaluate"
    )
    assert 80 < first < second
    for table in ("labels.csv", "predicted.csv"):
        lines = Path(table).read_text().splitlines()
        assert len(lines) == 1798
        assert lines[1].startswith("0,img-0000,zero,")


def test_the_readme_runs():
    steps = list(steps_of("README.md"))
    if not any(step[:1] == ["demo"] and "digits" in step for step in steps):
        steps.insert(0, ["demo", "--out", "digits"])
    assert all(text for _, text in follow(steps))
