"""Finding the memory that a job really has, and leaving the host program's allocator as it was."""

import numpy as np
import pytest
from problems import blobs

import largescale as ls
from largescale.engine import memory

LIMIT = 500 << 20


@pytest.mark.parametrize(
    ("own", "files", "environment"),
    [
        ("0::/", {"memory.max": LIMIT}, {}),
        (
            "0::/slurm/job_7/step_0",
            {"slurm/job_7/memory.max": LIMIT, "slurm/job_7/step_0/memory.max": "max"},
            {},
        ),
        ("0::/user.slice/run.scope", {"user.slice/run.scope/memory.high": LIMIT, "other/memory.max": 1}, {}),
        ("5:cpu:/a\n4:memory:/slurm/job_7", {"memory/slurm/job_7/memory.limit_in_bytes": LIMIT}, {}),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": LIMIT}, {}),
        ("0::/", {}, {"SLURM_MEM_PER_NODE": "500"}),
        ("0::/", {}, {"SLURM_MEM_PER_NODE": "0", "SLURM_MEM_PER_CPU": "125", "SLURM_CPUS_ON_NODE": "4"}),
    ],
)
def test_the_default_limit_is_the_job_s_own(own, files, environment, tmp_path, monkeypatch):
    for name, value in {**files, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{value}\n")
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert memory.resolve_limit(None) == int(0.8 * LIMIT)


@pytest.fixture
def allocator(monkeypatch):
    class Allocator(dict):
        mallopt = dict.__setitem__

        def malloc_trim(self, _):
            pass

    monkeypatch.setattr(memory, "_allocator", lambda fake=Allocator(): fake)  # noqa: B008
    memory.reuse_temporaries.cache_clear()
    return memory._allocator()


def test_a_fit_changes_no_setting_of_the_allocator(allocator):
    X, _, y = blobs()
    assert np.isfinite(ls.LSR().fit(X, y).coef_).all() and not allocator


def test_a_worker_s_allocator_is_restored_when_its_last_task_ends(allocator, monkeypatch):
    monkeypatch.setattr(memory, "_fixed_thresholds", lambda: (65536, 131072))
    with memory.worker_allocator():
        with memory.worker_allocator():
            pass
        assert allocator[memory.M_MMAP_THRESHOLD] == memory.RECYCLED_BYTES
    assert allocator == {memory.M_TRIM_THRESHOLD: 65536, memory.M_MMAP_THRESHOLD: 131072}
