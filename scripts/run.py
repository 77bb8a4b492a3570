"""Run largescale from a checkout, in an environment of its own. Needs nothing but Python 3.11 or later.

python scripts/run.py demo         any largescale command
python scripts/run.py test         the tests; further arguments go to pytest
python scripts/run.py lint         ruff, mypy and the import order
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
LINTERS = [["ruff", "check", "."], ["ruff", "format", "--check", "."], ["mypy"], ["lint-imports"]]


def prepare(extras):
    """Install the checkout with these extras, unless that was done since its dependencies last changed."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = ENVIRONMENT / f"installed-{extras}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing largescale[{extras}] into {ENVIRONMENT}", file=sys.stderr, flush=True)
    if not (ENVIRONMENT / "pyvenv.cfg").exists():
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    # Most of what is installed is never imported, so it is not worth compiling in advance.
    pip = [
        PROGRAMS / "python",
        "-m",
        "pip",
        "install",
        "--quiet",
        "--disable-pip-version-check",
        "--no-compile",
    ]
    if subprocess.call([*pip, "--editable", f"{ROOT}[{extras}]"], stdout=sys.stderr):
        sys.exit("The installation failed: see pip's message above.")
    stamp.write_text(wanted)


def main(arguments):
    if arguments[:1] not in (["test"], ["lint"]):
        prepare("all")
        return subprocess.call([PROGRAMS / "largescale", *arguments])
    prepare("test,lint")
    commands = (
        LINTERS
        if arguments[0] == "lint"
        else [["pytest", "-n", "auto", "--dist", "loadfile", *arguments[1:]]]
    )
    return max(abs(subprocess.call([PROGRAMS / name, *rest], cwd=ROOT)) for name, *rest in commands)


if __name__ == "__main__":
    # Without cached bytecode, every start would compile the libraries again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.exit(main(sys.argv[1:]))
