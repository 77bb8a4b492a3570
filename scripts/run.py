"""Run largescale from a checkout, in an environment of its own. Needs nothing but Python 3.11 or later.

python scripts/run.py demo         any largescale command
python scripts/run.py test         the tests; further arguments go to pytest
python scripts/run.py test-lowest  the quick tests, at the lowest declared versions and without the extras
python scripts/run.py lint         ruff, mypy and the import order
"""

import hashlib
import os
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
USUAL, LOWEST = ROOT / ".venv", ROOT / ".venv-lowest"
LINTERS = [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], ["lint-imports"]]
PYTEST = ["pytest", "-n", "auto", "--dist", "loadfile"]
#: Between them these call every dependency but pynndescent, which takes minutes to compile.
QUICK_TESTS = [
    "tests/cli/test_cli.py::test_the_demo_beats_its_baseline",
    "tests/cli/test_cli.py::test_fit_and_predict_agree_with_the_library",
    "tests/cli/test_cli.py::test_a_graph_alone_is_fitted_and_reviewed",
    "tests/io",
    "tests/store/test_publishing.py",
    "tests/store/test_released_formats.py",
    "tests/engine/test_cluster.py::test_an_adaptive_cluster_may_start_empty_and_lose_every_worker",
    "tests/engine/test_cluster.py::test_local_workers_listen_on_loopback_only",
    "tests/engine/test_faults.py::test_failures_that_pass_go_unnoticed",
]


def program(environment, name):
    return environment / ("Scripts" if os.name == "nt" else "bin") / name


def prepare(environment, extras, *others):
    """Install the checkout with these extras, unless that was done since its dependencies last changed."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = environment / f"installed-{extras}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing largescale[{extras}] into {environment}", file=sys.stderr, flush=True)
    if not (environment / "pyvenv.cfg").exists():
        venv.create(environment, with_pip=True, symlinks=os.name != "nt")
    pip = [program(environment, "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    # Most of what is installed is never imported, so it is not worth compiling in advance.
    if subprocess.call([*pip, "--no-compile", "--editable", f"{ROOT}[{extras}]", *others], stdout=sys.stderr):
        sys.exit("The installation failed: see pip's message above.")
    stamp.write_text(wanted)


def lowest_versions():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [requirement.replace(">=", "==") for requirement in declared]


def run(environment, *commands):
    return max(
        abs(subprocess.call([program(environment, name), *rest], cwd=ROOT)) for name, *rest in commands
    )


def main(arguments):
    match arguments:
        case ["test-lowest", *options]:
            prepare(LOWEST, "test-core", *lowest_versions())
            # Two versions of numba would overwrite each other's caches beside the source.
            os.environ["NUMBA_CACHE_DIR"] = str(LOWEST / "numba-cache")
            return run(LOWEST, [*PYTEST, *QUICK_TESTS, *options])
        case ["test", *options]:
            prepare(USUAL, "test,lint")
            return run(USUAL, [*PYTEST, *options])
        case ["lint", *_]:
            prepare(USUAL, "test,lint")
            return run(USUAL, *LINTERS)
    prepare(USUAL, "all")
    return subprocess.call([program(USUAL, "largescale"), *arguments])


if __name__ == "__main__":
    # Without cached bytecode, every start would compile the libraries again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.exit(main(sys.argv[1:]))
