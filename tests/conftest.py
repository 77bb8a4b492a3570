import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def shared_set():
    """Loads a public data set that is kept beside the checkout, or skips the test."""

    def load(name):
        path = Path(__file__).parents[2] / "shared" / "data" / f"{name}.npz"
        if not path.exists():
            pytest.skip(f"{name} is not beside the checkout")
        with np.load(path) as file:
            return file["X"], file["y"]

    return load


@pytest.fixture
def run_cli(tmp_path):
    """Runs the command as a separate program in the test's folder."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "largescale", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280, **options)
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes inputs of a few thousand rows span many blocks."""
    monkeypatch.setattr("largescale.engine.dataset.MOST_BLOCK_ROWS", 256)
